// Package prose writes seeded filler text of a wanted length in tokens.
package prose

import (
	"math"
	"math/rand/v2"
	"strings"
)

var words = strings.Fields(`the of and to in is that it for on with as at by from this be are was not or an have has
	will can all one two three time day year work part place case point group number world house water light line
	road field river stone paper table door room book word name side end hand head night week small large long
	short high low old new good first last next other same early late open close make take give find keep hold
	turn move show read write run set put see know think come go over under after before between through`)

// A Writer gives the same text for the same seed.
type Writer struct {
	rand          *rand.Rand
	tokensPerWord float64
}

// New returns a Writer for a tokenizer that spends tokensPerWord on this package's words.
func New(seed uint64, tokensPerWord float64) *Writer {
	return &Writer{rand.New(rand.NewPCG(seed, 0)), tokensPerWord}
}

// Length is how many words make the given tokens.
func (w *Writer) Length(tokens int) int {
	return max(1, int(math.Round(float64(tokens)/w.tokensPerWord)))
}

// Text returns fresh text of about the given tokens.
func (w *Writer) Text(tokens int) string { return strings.TrimSpace(w.Words(w.Length(tokens))) }

// Words returns n fresh words in sentences and paragraphs, with white space after each.
func (w *Writer) Words(n int) string {
	var text strings.Builder
	for range n {
		text.WriteString(words[w.rand.IntN(len(words))])
		switch r := w.rand.IntN(96); {
		case r == 0:
			text.WriteString(".\n")
		case r < 7:
			text.WriteString(". ")
		default:
			text.WriteByte(' ')
		}
	}
	return text.String()
}

// Tokens estimates the length of text that a Writer wrote.
func (w *Writer) Tokens(text string) int {
	return int(float64(strings.Count(text, " ")+strings.Count(text, "\n")+1) * w.tokensPerWord)
}
