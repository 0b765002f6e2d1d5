package wire

import (
	"context"
	"maps"
	"slices"

	"github.com/warmkv/warmkv/internal/chat"
)

// A TextService applies a model to text without generating any.
type TextService interface {
	// Embed and Rerank use the model of their task that request.Model stands for.
	Embed(ctx context.Context, request *chat.EmbeddingRequest) (*chat.Embeddings, error)
	Rerank(ctx context.Context, request *chat.RerankRequest) (*chat.Ranking, error)
	// Prompt renders and tokenizes req, even past the context.
	Prompt(ctx context.Context, req *chat.Request) (*chat.Prompt, error)
	// Tokenize parses special tokens. addSpecial adds those that the model puts around a prompt, such as BOS.
	Tokenize(ctx context.Context, model, text string, addSpecial bool) ([]int32, error)
	// Detokenize returns each token's bytes, which may be part of a character.
	Detokenize(ctx context.Context, model string, tokens []int32) ([]string, error)
}

// Refuse returns an error that names the first field that is not null, for a route that has no receipt to list it in.
func (u Unknown) Refuse() error {
	for _, name := range slices.Sorted(maps.Keys(u)) {
		if u.Has(name) {
			return Invalid(Clip(name), "this route does not support the field")
		}
	}
	return nil
}
