package llamacpp

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/warmkv/warmkv/internal/chat"
)

// An encoder is one llama-server with an embedding or a reranking model.
type encoder struct {
	*engine
	prefix, suffix    []int32 // the special tokens around an embedding model's input
	specialTokenCount int
	hasKVCache        bool
	semaphore         chan struct{} // admits one batch, and is held until its state is erased
}

type encoderUsage struct {
	TokenCount int `json:"prompt_tokens"`
}

func (e *encoder) GetTokenLimit() int { return e.info.Context - e.specialTokenCount }

// runBatch calls the engine, and then empties its slot: some builds would reuse the prefix for the next tenant.
func (e *encoder) runBatch(ctx context.Context, path string, request, response any) error {
	select {
	case e.semaphore <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer func() { <-e.semaphore }()
	err := e.call(ctx, path, request, response)
	if !e.hasKVCache {
		return err
	}
	_, eraseErr := e.runSlotAction(context.WithoutCancel(ctx), 0, eraseAction, "")
	if eraseErr != nil {
		return errors.Join(err, fmt.Errorf("erasing the slot: %w", eraseErr), e.Close())
	}
	return err
}

func (e *encoder) Embed(ctx context.Context, inputs [][]int32) ([][]float32, int, error) {
	request := struct {
		Input         [][]int32 `json:"input"`
		Format        string    `json:"encoding_format"`
		Normalization int       `json:"embd_normalize"`
	}{Format: "base64", Normalization: -1}
	for _, tokens := range inputs {
		request.Input = append(request.Input, slices.Concat(e.prefix, tokens, e.suffix))
	}
	var response struct {
		Data []struct {
			Bytes []byte `json:"embedding"`
		} `json:"data"`
		Usage encoderUsage `json:"usage"`
	}
	if err := e.runBatch(ctx, "/v1/embeddings", request, &response); err != nil {
		return nil, 0, err
	}
	if len(response.Data) != len(inputs) {
		return nil, 0, fmt.Errorf("llama-server returned %d vectors for %d inputs", len(response.Data), len(inputs))
	}
	vectors := make([][]float32, len(inputs))
	for i, item := range response.Data {
		vectors[i] = make([]float32, len(item.Bytes)/4)
		if _, err := binary.Decode(item.Bytes, binary.NativeEndian, vectors[i]); err != nil {
			return nil, 0, fmt.Errorf("decoding llama-server's vector: %w", err)
		}
		// The engine reports a failure as a vector of zeros, which would corrupt the client's index.
		norm := chat.ComputeNorm(vectors[i])
		if norm == 0 || math.IsNaN(norm) || math.IsInf(norm, 0) {
			return nil, 0, fmt.Errorf("llama-server returned a vector whose norm is %v", norm)
		}
	}
	return vectors, response.Usage.TokenCount, nil
}

func (e *encoder) Rerank(ctx context.Context, query string, documents []string) ([]float64, int, error) {
	request := struct {
		Query     string   `json:"query"`
		Documents []string `json:"documents"`
	}{query, documents}
	var response struct {
		Results []struct {
			Index int      `json:"index"`
			Score *float64 `json:"relevance_score"` // null for NaN
		} `json:"results"`
		Usage encoderUsage `json:"usage"`
	}
	if err := e.runBatch(ctx, "/v1/rerank", request, &response); err != nil {
		return nil, 0, err
	}
	if len(response.Results) != len(documents) {
		return nil, 0, fmt.Errorf("llama-server scored %d of %d documents", len(response.Results), len(documents))
	}
	scores := make([]float64, len(documents))
	for _, result := range response.Results {
		if result.Score == nil || result.Index < 0 || result.Index >= len(scores) {
			return nil, 0, fmt.Errorf("llama-server returned an invalid result with index %d", result.Index)
		}
		scores[result.Index] = *result.Score
	}
	return scores, response.Usage.TokenCount, nil
}
