// Package synth writes GGUF models with random weights in real models' shapes.
// They cost an engine what the real model would, and their text means nothing.
package synth

import (
	"fmt"
	"slices"
	"strings"
)

// revision is part of each file's name. Raise it with any change to the bytes written.
const revision = 2

const contextTokens = 131072

// One architecture for each kind of model memory.
const (
	plain   = "llama"
	hybrid  = "lfm2"
	sliding = "gemma3"
	bert    = "bert" // no memory
)

// A Shape is a model's architecture and sizes.
type Shape struct {
	name, arch string
	weights    encoding

	layers, width, feedForward int
	heads, kvHeads, headWidth  int
	vocabulary                 int

	attending []int // hybrid: the layers with attention; the rest are convolutions
	window    int   // sliding: how far back five layers in six see
	pooling   int   // of an embedding model
}

// No shape has F16 weights: without AVX2 they make a short batch three times slower than Q8_0 does.
var shapes = []Shape{
	{name: "tiny", arch: plain, weights: f32, layers: 2, width: 128, feedForward: 128, heads: 4, kvHeads: 2, headWidth: 32, vocabulary: 16384},
	{name: "tiny-hybrid", arch: hybrid, weights: f32, layers: 4, width: 128, feedForward: 64, heads: 4, kvHeads: 2, headWidth: 32, vocabulary: 16384, attending: []int{1, 3}},
	{name: "tiny-swa", arch: sliding, weights: f32, layers: 6, width: 96, feedForward: 64, heads: 2, kvHeads: 1, headWidth: 32, vocabulary: 16384, window: 128},
	{name: "15m", arch: plain, weights: q8, layers: 6, width: 256, feedForward: 1024, heads: 4, kvHeads: 2, headWidth: 64, vocabulary: 16384},
	// SmolLM2
	{name: "135m", arch: plain, weights: q8, layers: 30, width: 576, feedForward: 1536, heads: 9, kvHeads: 3, headWidth: 64, vocabulary: 49152},
	{name: "360m", arch: plain, weights: q8, layers: 32, width: 960, feedForward: 2560, heads: 15, kvHeads: 5, headWidth: 64, vocabulary: 49152},
	// Llama 3.2 and Llama 3
	{name: "1b", arch: plain, weights: q8, layers: 16, width: 2048, feedForward: 8192, heads: 32, kvHeads: 8, headWidth: 64, vocabulary: 128256},
	{name: "3b", arch: plain, weights: q4, layers: 28, width: 3072, feedForward: 8192, heads: 24, kvHeads: 8, headWidth: 128, vocabulary: 128256},
	{name: "8b", arch: plain, weights: q4, layers: 32, width: 4096, feedForward: 14336, heads: 32, kvHeads: 8, headWidth: 128, vocabulary: 128256},
	// LFM2-350M
	{name: "hybrid-350m", arch: hybrid, weights: q8, layers: 16, width: 1024, feedForward: 4608, heads: 16, kvHeads: 8, headWidth: 64, vocabulary: 65536, attending: []int{2, 5, 8, 10, 12, 14}},
	// Gemma 3 270M
	{name: "swa-270m", arch: sliding, weights: q8, layers: 18, width: 640, feedForward: 2048, heads: 4, kvHeads: 1, headWidth: 256, vocabulary: 262144, window: 512},
	// Embedding and reranking models
	{
		name: "embed", arch: bert, weights: f32, layers: 2, width: 128, feedForward: 128,
		heads: 4, kvHeads: 4, headWidth: 32, vocabulary: 16384, pooling: meanPooling,
	},
	{
		name: "embed-causal", arch: plain, weights: f32, layers: 2, width: 128, feedForward: 128,
		heads: 4, kvHeads: 2, headWidth: 32, vocabulary: 16384, pooling: lastPooling,
	},
	{
		name: "rerank", arch: bert, weights: f32, layers: 2, width: 128, feedForward: 128,
		heads: 4, kvHeads: 4, headWidth: 32, vocabulary: 16384,
	},
}

// Names lists the shapes.
func Names() []string {
	names := make([]string, len(shapes))
	for i, s := range shapes {
		names[i] = s.name
	}
	return names
}

// Lookup finds a shape by name, in any case.
func Lookup(name string) (Shape, error) {
	i := slices.Index(Names(), strings.ToLower(name))
	if i < 0 {
		return Shape{}, fmt.Errorf("there is no shape %q; choose from %s", name, strings.Join(Names(), ", "))
	}
	return shapes[i], nil
}

// FileName is a name under which the shape's bytes never change.
func (s Shape) FileName() string { return fmt.Sprintf("%s-r%d.gguf", s.name, revision) }

func (s Shape) attends(layer int) bool {
	return s.arch != hybrid || slices.Contains(s.attending, layer)
}
