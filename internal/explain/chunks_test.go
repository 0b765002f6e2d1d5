package explain

import (
	"fmt"
	"strings"
	"testing"

	"github.com/warmkv/warmkv/internal/chat"
)

// formatChunks numbers the chunks by position, as RAG prompts do.
func formatChunks(seeds ...uint64) string {
	var text strings.Builder
	for i, seed := range seeds {
		fmt.Fprintf(&text, "[%d] source: page-%d.md\n%s\n\n", i+1, seed, prose(seed, 400))
	}
	return text.String()
}

func newRAGRequest(seeds ...uint64) *chat.Request {
	return talk(document, formatChunks(seeds...)+"Why?")
}

func TestChunkOrder(t *testing.T) {
	newChunkMessages := func(seeds ...uint64) *chat.Request {
		request := talk(document)
		for _, seed := range seeds {
			message := chat.Message{Role: chat.User, Parts: []chat.Part{{Text: prose(seed, 400)}}}
			request.Messages = append(request.Messages, message)
		}
		return request
	}
	repeated := strings.Repeat("Answer from the handbook, and name the page that has the answer in it. ", 20)
	shortened := strings.Replace(repeated, "name ", "", 1)
	a, b := prose(2, 300), prose(3, 300)
	for _, test := range []struct {
		name            string
		first, second   *chat.Request
		expectedPattern string
	}{
		{"rotated", newRAGRequest(2, 3, 4), newRAGRequest(4, 2, 3), chunkOrder},
		{"last two swapped", newRAGRequest(2, 3, 4), newRAGRequest(2, 4, 3), chunkOrder},
		{"system prompt", talk(formatChunks(2, 3), "Why?"), talk(formatChunks(3, 2), "How?"), chunkOrder},
		{"one message each", newChunkMessages(2, 3, 4), newChunkMessages(3, 2, 4), chunkOrder},
		{"other chunks", newRAGRequest(2, 3), newRAGRequest(4, 5), ""},
		{"chunk inserted", talk(a+document, "Why?"), talk(b+a+document, "Why?"), "changed_prefix"},
		{"timestamp first", talk("09:00:01 "+a+b, "Why?"), talk("09:00:07 "+b+a, "Why?"), "timestamp"},
		{"word deleted", talk(repeated, "Why?"), talk(shortened, "Why?"), "changed_prefix"},
		{"repeated turns", talk(document, a, "x", b, "y", a), talk(document, b, "y", a, "z", b), "history_trimmed"},
	} {
		t.Run(test.name, func(t *testing.T) {
			_, miss := Pair(caseOf(test.first), caseOf(test.second))
			if miss.Pattern != test.expectedPattern || miss.Pattern == chunkOrder && miss.LostTokens < 700 {
				t.Errorf("the miss is %+v, expected the pattern %q", miss, test.expectedPattern)
			}
		})
	}
}

func TestChunkOrderIsFoundPastTheNearestPrompt(t *testing.T) {
	for scope, expectedPattern := range map[string]string{"a": chunkOrder, "another tenant": ""} {
		history, first := NewHistory(1<<20), caseOf(newRAGRequest(2, 3, 4))
		first.Scope = scope
		history.Explain(first)
		history.Explain(caseOf(newRAGRequest(5, 6, 7)))
		current := caseOf(newRAGRequest(3, 4, 2))
		current.Reused = commonPrefix(first.Prompt.Tokens, current.Prompt.Tokens)
		if miss := history.Explain(current); miss.Pattern != expectedPattern || miss.Where != "messages[0]" {
			t.Errorf("scope %q: the miss is %+v, expected the pattern %q", scope, miss, expectedPattern)
		}
	}
}
