package ollama

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// specials are the tokens that are cut out of a text before the rest is merged.
// Where two overlap, llama.cpp takes the longer, and Ollama's native runner the one with the lower id.
type specials struct {
	ids     map[string]int32
	lengths [256][]int // of those that begin with each byte
	byID    bool
}

func newSpecials(lex lexicon, byID bool) *specials {
	s := &specials{ids: map[string]int32{}, byID: byID}
	for _, id := range lex.special {
		token := lex.tokens[id]
		s.ids[token] = id
		if !slices.Contains(s.lengths[token[0]], len(token)) {
			s.lengths[token[0]] = append(s.lengths[token[0]], len(token))
		}
	}
	return s
}

// encode tokenizes text, using plain for what lies between special tokens.
func (s *specials) encode(text string, plain func(string) []int32) (tokens []int32) {
	var cut func(text string, order []string)
	cut = func(text string, order []string) {
		if text == "" {
			return
		}
		if len(order) == 0 {
			tokens = append(tokens, plain(text)...)
			return
		}
		for {
			before, after, found := strings.Cut(text, order[0])
			if cut(before, order[1:]); !found {
				return
			}
			tokens, text = append(tokens, s.ids[order[0]]), after
		}
	}
	cut(text, s.present(text))
	return tokens
}

// present lists those that occur in text, in the order in which they are cut out. A model may have thousands.
func (s *specials) present(text string) []string {
	found := map[string]bool{}
	for i := range len(text) {
		for _, n := range s.lengths[text[i]] {
			if _, ok := s.ids[text[i:min(i+n, len(text))]]; ok {
				found[text[i:min(i+n, len(text))]] = true
			}
		}
	}
	return slices.SortedFunc(maps.Keys(found), func(a, b string) int {
		if s.byID || len(a) == len(b) {
			return cmp.Compare(s.ids[a], s.ids[b])
		}
		return len(b) - len(a)
	})
}
