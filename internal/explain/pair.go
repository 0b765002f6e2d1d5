package explain

import (
	"math"
	"slices"

	"github.com/warmkv/warmkv/internal/chat"
)

// Pair explains the second case on a cache that holds all of the first, and counts the tokens that it would reuse.
// The miss is nil if that is all of them.
func Pair(first, second Case) (reused int, miss *chat.Miss) {
	if field := apart(first.Request, second.Request); field != "" {
		return 0, &chat.Miss{
			Cause: chat.New, Where: field,
			Detail: "The requests differ in " + field + ", and so have different caches.",
			Fix:    "Give the same " + field + " to requests that may share a prefix.",
		}
	}
	h := NewHistory(math.MaxInt64)
	h.Explain(first)
	second.Reused = commonPrefix(first.Prompt.Tokens, second.Prompt.Tokens)
	return second.Reused, h.Explain(second)
}

// apart names the field that keeps two requests in different caches, if one does.
func apart(a, b *chat.Request) string {
	switch {
	case a.Tenant != b.Tenant:
		return "cache_salt"
	case a.Model != b.Model && a.Model != "" && b.Model != "":
		return "model"
	case !slices.Equal(a.Lora, b.Lora):
		return "lora"
	}
	return ""
}
