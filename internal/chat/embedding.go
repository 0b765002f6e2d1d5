package chat

import (
	"math"
	"time"
)

// A Task is the kind of request that a model serves.
type Task string

// The tasks.
const (
	TaskChat      Task = ""
	TaskEmbedding Task = "embedding"
	TaskRerank    Task = "reranking"
)

func (t Task) String() string {
	if t == TaskChat {
		return "chat"
	}
	return string(t)
}

// An EmbeddingRequest asks for one vector for each input.
type EmbeddingRequest struct {
	Model      string
	KeepAlive  *time.Duration
	Inputs     []string
	Dimensions int  // keeps this many leading components; 0 keeps all
	Normalize  bool // scale each vector to unit length
	Truncate   bool // truncate an input that exceeds the context, instead of failing
}

// A RerankRequest asks for the relevance of each document to the query.
type RerankRequest struct {
	Model             string
	Query             string
	Documents         []string
	MaxDocumentTokens int  // truncate longer documents; 0 has no limit
	Truncate          bool // truncate a document that exceeds the context, instead of failing
}

// An EncodingUsage describes the work for an EmbeddingRequest or a RerankRequest.
type EncodingUsage struct {
	Model      string
	TokenCount int
	Truncated  []int // indexes of the inputs or documents
	LoadTime   time.Duration
	TotalTime  time.Duration
}

// Embeddings has a vector for each input, in the request's order.
type Embeddings struct {
	EncodingUsage
	Vectors [][]float32
}

// Ranking has the model's score for each document, in the request's order. Higher is more relevant.
type Ranking struct {
	EncodingUsage
	Scores []float64
}

// ComputeNorm returns the Euclidean length of vector.
func ComputeNorm(vector []float32) float64 {
	var sum float64
	for _, value := range vector {
		sum += float64(value) * float64(value)
	}
	return math.Sqrt(sum)
}
