package service

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/warmkv/warmkv/internal/backend"
	"github.com/warmkv/warmkv/internal/chat"
)

// encoderBatchSize is the inputs in one call of an encoder. Requests alternate by call, so that a query does not wait
// for the whole of an indexing request.
const encoderBatchSize = 8

// withEncoder calls use with the engine of request's model for task, and fills in the rest of usage.
func (s *Service) withEncoder(
	ctx context.Context, task chat.Task, request *chat.Request, usage *chat.EncodingUsage,
	use func(*runner, backend.Encoder) error,
) error {
	start := s.options.Now()
	err := s.withTaskRunner(ctx, task, request, alwaysRetry, func(r *runner, loadTime time.Duration) error {
		if s.models.countRequests(r) > maxRequests {
			return chat.Errorf(chat.Busy, "the queue of %s is full: it holds %d requests", r.info.Name, maxRequests)
		}
		encoder, isEncoder := r.engine.(backend.Encoder)
		if !isEncoder {
			return fmt.Errorf("the engine of %s does not support %s", r.info.Name, task)
		}
		*usage = chat.EncodingUsage{Model: r.info.Name, LoadTime: usage.LoadTime + loadTime}
		err := use(r, encoder)
		if err == nil {
			s.models.recordSuccess(r)
		}
		return err
	})
	usage.TotalTime = s.options.Now().Sub(start)
	if err == nil {
		s.options.Log.Info(task.String(), "model", usage.Model, "tokens", usage.TokenCount,
			"truncated", len(usage.Truncated), "total_ms", chat.Millis(usage.TotalTime))
	}
	return err
}

// newLengthError is for a field that exceeds the context of r's model by excessTokens.
func newLengthError(r *runner, field string, excessTokens int) error {
	tokenCount := r.info.Context + excessTokens
	return &chat.Error{
		Kind: chat.ContextFull, Param: field, PromptTokens: tokenCount, ContextTokens: r.info.Context,
		Message: fmt.Sprintf("%s needs %d tokens, but the maximum context length of %s is %d tokens",
			field, tokenCount, r.info.Name, r.info.Context),
	}
}

// Embed checks every input before it computes any. It stores nothing.
func (s *Service) Embed(ctx context.Context, request *chat.EmbeddingRequest) (*chat.Embeddings, error) {
	result, target := &chat.Embeddings{}, &chat.Request{Model: request.Model, KeepAlive: request.KeepAlive}
	embed := func(r *runner, encoder backend.Encoder) error {
		if request.Dimensions > r.info.Dimensions {
			return &chat.Error{Kind: chat.Invalid, Param: "dimensions", Message: fmt.Sprintf(
				"dimensions: %d is more than the %d of %s", request.Dimensions, r.info.Dimensions, r.info.Name)}
		}
		inputs, err := r.engine.Tokenize(ctx, request.Inputs, false)
		if err != nil {
			return err
		}
		limit := encoder.GetTokenLimit()
		for i, tokens := range inputs {
			if len(tokens) <= limit {
				continue
			}
			if !request.Truncate {
				return newLengthError(r, fmt.Sprintf("input[%d]", i), len(tokens)-limit)
			}
			inputs[i], result.Truncated = tokens[:limit], append(result.Truncated, i)
		}
		result.Vectors = nil
		for batch := range slices.Chunk(inputs, encoderBatchSize) {
			vectors, tokenCount, err := encoder.Embed(ctx, batch)
			if err != nil {
				return err
			}
			for _, vector := range vectors {
				result.Vectors = append(result.Vectors, shapeVector(vector, request))
			}
			result.TokenCount += tokenCount
		}
		return nil
	}
	return result, s.withEncoder(ctx, chat.TaskEmbedding, target, &result.EncodingUsage, embed)
}

// shapeVector applies request's Dimensions and Normalize in place.
func shapeVector(vector []float32, request *chat.EmbeddingRequest) []float32 {
	if request.Dimensions > 0 {
		vector = vector[:request.Dimensions]
	}
	norm := chat.ComputeNorm(vector)
	if request.Normalize && norm > 0 {
		for i, value := range vector {
			vector[i] = float32(float64(value) / norm)
		}
	}
	return vector
}

// Rerank checks every document before it scores any. It stores nothing.
func (s *Service) Rerank(ctx context.Context, request *chat.RerankRequest) (*chat.Ranking, error) {
	result, target := &chat.Ranking{}, &chat.Request{Model: request.Model}
	rerank := func(r *runner, encoder backend.Encoder) error {
		var documents []string
		var err error
		documents, result.Truncated, err = fitDocuments(ctx, r, request, encoder.GetTokenLimit())
		if err != nil {
			return err
		}
		result.Scores = nil
		for batch := range slices.Chunk(documents, encoderBatchSize) {
			scores, tokenCount, err := encoder.Rerank(ctx, request.Query, batch)
			if err != nil {
				return err
			}
			result.Scores = append(result.Scores, scores...)
			result.TokenCount += tokenCount
		}
		return nil
	}
	return result, s.withEncoder(ctx, chat.TaskRerank, target, &result.EncodingUsage, rerank)
}

// fitDocuments returns request's documents, each of which fits in tokenLimit together with the query.
func fitDocuments(
	ctx context.Context, r *runner, request *chat.RerankRequest, tokenLimit int,
) (documents []string, truncated []int, err error) {
	tokenized, err := r.engine.Tokenize(ctx, append([]string{request.Query}, request.Documents...), false)
	if err != nil {
		return nil, nil, err
	}
	available := tokenLimit - len(tokenized[0])
	if available < 1 {
		return nil, nil, newLengthError(r, "query", 1-available)
	}
	documents = slices.Clone(request.Documents)
	for i, tokens := range tokenized[1:] {
		keptCount := len(tokens)
		if request.MaxDocumentTokens > 0 {
			keptCount = min(keptCount, request.MaxDocumentTokens)
		}
		if keptCount > available && !request.Truncate {
			return nil, nil, newLengthError(r, fmt.Sprintf("documents[%d]", i), keptCount-available)
		}
		keptCount = min(keptCount, available)
		if keptCount == len(tokens) {
			continue
		}
		truncated = append(truncated, i)
		documents[i], err = truncateText(ctx, r.engine, documents[i], len(tokens), keptCount)
		if err != nil {
			return nil, nil, err
		}
	}
	return documents, truncated, nil
}

// truncateText returns a prefix of text, which has tokenCount tokens, with at most maxTokens.
// The engine reranks only text, and detokenizing does not restore it.
func truncateText(ctx context.Context, engine backend.Engine, text string, tokenCount, maxTokens int) (string, error) {
	for tokenCount > maxTokens {
		text = strings.ToValidUTF8(text[:int64(len(text))*int64(maxTokens)/int64(tokenCount)], "")
		tokenized, err := engine.Tokenize(ctx, []string{text}, false)
		if err != nil {
			return "", err
		}
		tokenCount = len(tokenized[0])
	}
	return text, nil
}
