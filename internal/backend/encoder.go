package backend

import (
	"context"

	"github.com/warmkv/warmkv/internal/chat"
)

// A TaskLibrary is a Library that may also hold embedding and reranking models. Their engines are Encoders.
type TaskLibrary interface {
	// ResolveTask is Resolve among the models that serve task.
	ResolveTask(ctx context.Context, name string, task chat.Task) (string, error)
	// GetTask returns the task of a listed name.
	GetTask(name string) chat.Task
}

// An Encoder is the engine of an embedding or a reranking model. It keeps no state between calls.
type Encoder interface {
	// GetTokenLimit is how many tokens fit beside the special ones: of an input, or of a query and a document.
	GetTokenLimit() int
	// Embed returns an unnormalized vector for each input. It adds the special tokens, and counts them too.
	Embed(ctx context.Context, inputs [][]int32) (vectors [][]float32, tokenCount int, err error)
	// Rerank returns a score for each document.
	Rerank(ctx context.Context, query string, documents []string) (scores []float64, tokenCount int, err error)
}
