package chat

import (
	"sort"
	"strings"
)

// A Prompt is a request as the model sees it.
type Prompt struct {
	Text   string
	Tokens []int32
	Cuts   []Cut // ascending, ending at the end of Text
}

// A Cut is a place where a byte offset and a token offset are both known.
type Cut struct{ Byte, Token int }

// TokenAt estimates how many tokens precede a byte offset. It is exact at each Cut.
func (p *Prompt) TokenAt(offset int) int {
	i := sort.Search(len(p.Cuts), func(i int) bool { return p.Cuts[i].Byte > offset })
	if i == len(p.Cuts) {
		return len(p.Tokens)
	}
	var lo Cut
	if i > 0 {
		lo = p.Cuts[i-1]
	}
	hi := p.Cuts[i]
	return lo.Token + (offset-lo.Byte)*(hi.Token-lo.Token)/(hi.Byte-lo.Byte)
}

// A Span is where one part of a message lies in the rendered text.
type Span struct {
	Message, Part int
	Start, End    int // bytes; equal when the template rewrote or dropped the part
}

// Locate finds every message part in the rendered text, and returns them in order.
// It works from the end, since templates put tools and other additions in front.
func (p *Prompt) Locate(messages []Message) []Span {
	n := 0
	for _, m := range messages {
		n += len(m.Parts)
	}
	spans := make([]Span, n)
	pos := len(p.Text)
	for i := len(messages) - 1; i >= 0; i-- {
		for j := len(messages[i].Parts) - 1; j >= 0; j-- {
			n--
			start, end := findLast(p.Text[:pos], strings.TrimSpace(messages[i].Parts[j].Text))
			spans[n] = Span{Message: i, Part: j, Start: start, End: end}
			pos = start
		}
	}
	return spans
}

// findLast returns the last place of part in text, or an empty range at the end.
func findLast(text, part string) (start, end int) {
	// The reach keeps a thousand absent parts from each scanning the whole prompt.
	const needleBytes, reach = 48, 64 << 10
	needle := part[max(0, len(part)-needleBytes):]
	from := max(0, len(text)-reach)
	i := strings.LastIndex(text[from:], needle)
	// A short part such as "a" is also found inside the template's own words.
	for k := i; k >= 0 && len(part) < needleBytes; k = strings.LastIndex(text[from:from+k], needle) {
		if part == "" || !inWord(text, from+k) && !inWord(text, from+k+len(needle)) {
			i = k
			break
		}
	}
	if i < 0 {
		return len(text), len(text)
	}
	end = from + i + len(needle)
	if strings.HasSuffix(text[:end], part) {
		return end - len(part), end
	}
	return end - len(needle), end
}

// inWord reports whether a lower-case letter stands on both sides of an offset.
func inWord(text string, offset int) bool {
	letter := func(i int) bool { return i >= 0 && i < len(text) && text[i] >= 'a' && text[i] <= 'z' }
	return letter(offset-1) && letter(offset)
}
