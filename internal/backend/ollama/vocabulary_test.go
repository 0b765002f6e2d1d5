package ollama

import (
	"strings"
	"testing"
)

// pieceModel declares a SentencePiece vocabulary in which "bc" outscores "ab", and nothing merges into "cca".
func pieceModel() metadata {
	return metadata{
		"tokenizer.ggml.model":      "llama",
		"tokenizer.ggml.tokens":     []any{"<s>", "\n", "\n\n", "<0xC3>", "<0xA9>", "▁", "a", "b", "c", "ab", "bc", "▁a", "cca"},
		"tokenizer.ggml.token_type": []any{3.0, 4.0, 4.0, 6.0, 6.0},
		"tokenizer.ggml.scores":     []any{0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, -3.0, -1.0, -2.0, -4.0},
	}
}

func TestOllamasCountsChooseTheRunnersRules(t *testing.T) {
	const text = "abcé\n\ncca"
	for _, want := range [][]string{
		{"<s>", " a", "bc", "\xc3", "\xa9", "\n\n", " ", "c", "c", "a"}, // llama.cpp
		{"<s>", "a", "bc", "\xc3", "\xa9", "\n", "\n", "cca"},           // the native runner
		{"a", "bc", "\xc3", "\xa9", "\n", "\n", "cca"},                  // the same without BOS
	} {
		v, exact, err := newVocabulary(pieceModel(), []probe{{text, len(want)}})
		if err != nil || !exact {
			t.Fatalf("%q: exact %v, %v", want, exact, err)
		}
		if got := must(v.pieces(v.encode(text, true))); strings.Join(got, "|") != strings.Join(want, "|") {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	if v, exact, _ := newVocabulary(pieceModel(), []probe{{text, 99}}); v == nil || exact {
		t.Error("a count that no rules give was called exact")
	}
}

func TestTokensBecomeTextOnlyIfItTokenizesBack(t *testing.T) {
	v, _, _ := newVocabulary(pieceModel(), nil)
	if text, ok := v.text(v.encode("abc", true)); !ok || text != "abc" {
		t.Errorf("got %q, %v", text, ok)
	}
	for _, tokens := range [][]int32{{0, 5, 9, 8}, {0, 99}, {-1}, {}} {
		if text, ok := v.text(tokens); ok {
			t.Errorf("%v became %q", tokens, text)
		}
	}
}
