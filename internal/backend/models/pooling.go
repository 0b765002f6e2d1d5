package models

import (
	"slices"

	parser "github.com/gpustack/gguf-parser-go"

	"github.com/warmkv/warmkv/internal/chat"
)

// Pooling is how a model reduces its tokens' vectors to one result, as llama-server's --pooling names it.
type Pooling string

// The kinds of pooling.
const (
	MeanPooling Pooling = "mean"
	CLSPooling  Pooling = "cls"
	LastPooling Pooling = "last"
	RankPooling Pooling = "rank"
)

// poolingTypes is keyed by llama_pooling_type.
var poolingTypes = map[int64]Pooling{1: MeanPooling, 2: CLSPooling, 3: LastPooling, 4: RankPooling}

// detectTask sets m's Task, Pooling and Bidirectional from its header.
func (m *Model) detectTask() {
	h := m.header
	hasTensor := func(name string) bool {
		return slices.ContainsFunc(h.TensorInfos, func(t parser.GGUFTensorInfo) bool { return t.Name == name })
	}
	causal, _ := h.Header.MetadataKV.Get(m.Architecture + ".attention.causal")
	m.Bidirectional = causal.Value == false
	m.Pooling = poolingTypes[h.getInteger(m.Architecture+".pooling_type")]
	switch {
	// A BERT reranker has a classifier head, and usually no pooling_type.
	case m.Pooling == RankPooling || hasTensor("cls.output.weight") || m.Pooling == "" && hasTensor("cls.weight"):
		m.Task, m.Pooling = chat.TaskRerank, RankPooling
	case m.Pooling != "":
		m.Task = chat.TaskEmbedding
	case m.Bidirectional: // sentence-transformers has the same default
		m.Task, m.Pooling = chat.TaskEmbedding, MeanPooling
	}
}
