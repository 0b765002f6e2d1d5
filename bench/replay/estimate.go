package replay

import (
	"github.com/zeebo/xxh3"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/kvstore"
)

const (
	// bytesPerToken is the usual estimate for English. Bytes suit other scripts better than characters do.
	bytesPerToken = 4
	blockBytes    = kvstore.BlockTokens * bytesPerToken
)

// estimatePrompt is a billing.Renderer without a model. It hashes the request's text in the providers' order, tools
// first. The prompt has a token count and neither ids nor text, so billing positions each part by its size.
func estimatePrompt(r *chat.Request) (*chat.Prompt, kvstore.Chain, error) {
	if r.Raw != nil && r.Raw.Tokens != nil {
		prompt := &chat.Prompt{Tokens: r.Raw.Tokens}
		return prompt, hashTokens(r, prompt), nil
	}
	var h blockHasher
	if r.Raw != nil {
		h.addText(r.Raw.Text)
	}
	for _, t := range r.Tools {
		h.addText(t.Name, t.Description, string(t.Parameters))
	}
	for _, m := range r.Messages {
		h.addMetadata(string(m.Role), m.Name, m.ToolCallID)
		h.addText(m.Reasoning)
		for _, part := range m.Parts {
			h.state = xxh3.HashSeed(part.Image, h.state)
			h.addText(part.Text)
		}
		for _, call := range m.ToolCalls {
			h.addMetadata(call.ID)
			h.addText(call.Name, call.Arguments)
		}
	}
	prompt := &chat.Prompt{Tokens: getZeroTokens((h.byteCount + bytesPerToken - 1) / bytesPerToken)}
	return prompt, chainOf(xxh3.HashString(r.Tenant.Scope()), h.ids), nil
}

// A blockHasher computes an id for each blockBytes of text, without concatenating the text.
type blockHasher struct {
	ids       []uint64
	state     uint64
	byteCount int
}

func (h *blockHasher) addText(texts ...string) {
	for _, text := range texts {
		for text != "" {
			length := min(len(text), blockBytes-h.byteCount%blockBytes)
			h.state = xxh3.HashString(text[:length]) + h.state*hashMultiplier
			h.byteCount, text = h.byteCount+length, text[length:]
			if h.byteCount%blockBytes == 0 {
				h.ids, h.state = append(h.ids, h.state), 0
			}
		}
	}
}

// hashMultiplier is odd, so that the multiplication loses no bits and makes the hash depend on order.
const hashMultiplier = 0x9e3779b97f4a7c15

// addMetadata adds values that distinguish prompts and count as no tokens.
func (h *blockHasher) addMetadata(values ...string) {
	for _, value := range values {
		h.state = xxh3.HashStringSeed(value, h.state)
	}
}

// zeroTokens is never written, so prompts share it.
var zeroTokens [1 << 20]int32

func getZeroTokens(count int) []int32 {
	if count > len(zeroTokens) {
		return make([]int32, count)
	}
	return zeroTokens[:count:count]
}

func hashTokens(r *chat.Request, prompt *chat.Prompt) kvstore.Chain {
	return kvstore.NewChain(kvstore.Root(r.Tenant.Scope()), prompt.Tokens, kvstore.BlockTokens)
}
