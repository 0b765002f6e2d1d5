package ollama

import (
	"container/heap"
	"fmt"
	"strings"
	"unicode/utf8"
)

const spaceMark = "▁"

// A sentencePiece joins the neighbours that make the best-scored token, until none make one.
// Ollama's library merges only by rank, which such a vocabulary does not have.
type sentencePiece struct {
	lexicon
	ids         map[string]int32
	scores      []float64
	spacePrefix bool // text gets a space at its start and after each special token
	wholeText   bool // a text that is a token is taken without merging

	byteIDs [256]int32     // -1 where the vocabulary lacks one
	bytes   map[int32]byte // the reverse
}

func newSentencePiece(lex lexicon, scores []float64, spacePrefix, wholeText bool) *sentencePiece {
	s := &sentencePiece{
		lexicon: lex, ids: lex.ids(), spacePrefix: spacePrefix, wholeText: wholeText,
		scores: make([]float64, len(lex.tokens)), bytes: map[int32]byte{},
	}
	copy(s.scores, scores)
	for b := range s.byteIDs {
		s.byteIDs[b] = -1
		if id, ok := s.ids[fmt.Sprintf("<0x%02X>", b)]; ok {
			s.byteIDs[b], s.bytes[id] = id, byte(b)
		}
	}
	return s
}

func (s *sentencePiece) Encode(text string, _ bool) (tokens []int32) {
	if s.spacePrefix {
		text = " " + text
	}
	text = strings.ReplaceAll(text, " ", spaceMark)
	if id, ok := s.ids[text]; ok && s.wholeText {
		return []int32{id}
	}

	// The symbol that starts at byte i ends at end[i], which is 0 once it has been joined to its left.
	end, previous := make([]int, len(text)+1), make([]int, len(text)+1)
	var queue joins
	offer := func(left int) {
		if right := end[left]; right < len(text) {
			if id, ok := s.ids[text[left:end[right]]]; ok {
				heap.Push(&queue, join{s.scores[id], left, end[right]})
			}
		}
	}
	for i := 0; i < len(text); i = end[i] {
		_, n := utf8.DecodeRuneInString(text[i:])
		end[i], previous[i+n] = i+n, i
	}
	for i := 0; i < len(text); i = end[i] {
		offer(i)
	}
	for len(queue) > 0 {
		j := heap.Pop(&queue).(join)
		right := end[j.start]
		if right == 0 || end[right] != j.end {
			continue // one of the two has changed since
		}
		end[j.start], end[right], previous[j.end] = j.end, 0, j.start
		if j.start > 0 {
			offer(previous[j.start])
		}
		offer(j.start)
	}

	for i := 0; i < len(text); i = end[i] {
		if id, ok := s.ids[text[i:end[i]]]; ok {
			tokens = append(tokens, id)
			continue
		}
		for _, b := range []byte(text[i:end[i]]) {
			if id := s.byteIDs[b]; id >= 0 {
				tokens = append(tokens, id)
			}
		}
	}
	return tokens
}

func (s *sentencePiece) Decode(tokens []int32) string {
	var text []byte
	for _, id := range tokens {
		if b, ok := s.bytes[id]; ok {
			text = append(text, b)
		} else {
			text = append(text, s.tokens[id]...)
		}
	}
	return strings.ReplaceAll(string(text), spaceMark, " ")
}

// A join is two neighbouring symbols that together are a token.
type join struct {
	score      float64
	start, end int
}

// joins is a heap with the best score on top, and of equals the leftmost.
type joins []join

func (q joins) Len() int      { return len(q) }
func (q joins) Swap(i, j int) { q[i], q[j] = q[j], q[i] }
func (q joins) Less(i, j int) bool {
	return q[i].score > q[j].score || q[i].score == q[j].score && q[i].start < q[j].start
}
func (q *joins) Push(x any) { *q = append(*q, x.(join)) }
func (q *joins) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}
