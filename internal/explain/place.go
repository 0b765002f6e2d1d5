package explain

import (
	"fmt"
	"sort"
	"strings"
	"unicode/utf8"

	"github.com/warmkv/warmkv/internal/chat"
)

// byteAt estimates where a token starts in the text.
func byteAt(p *chat.Prompt, token int) int {
	return sort.Search(len(p.Text), func(offset int) bool { return p.TokenAt(offset) >= token })
}

// placeOf names the part of the request that holds a byte of its prompt, or comes next.
func placeOf(req *chat.Request, shape outline, offset int) string {
	if len(req.Messages) == 0 {
		return "prompt"
	}
	for i, m := range shape.messages {
		if offset < m.end {
			return messagePlace(req, i)
		}
	}
	return messagePlace(req, len(req.Messages)-1)
}

func messagePlace(req *chat.Request, i int) string {
	if where := req.Messages[i].Where; where != "" {
		return where
	}
	return fmt.Sprintf("messages[%d]", i)
}

// excerpt copies the text around an offset. Within a message, it leaves out the template around it.
func excerpt(text []byte, offset int, messages []part) string {
	const lead, trail = 32, 48
	first, last := 0, len(text)
	for _, m := range messages {
		if m.start < m.end && m.start <= offset && offset <= m.end {
			first, last = m.start, m.end
			break
		}
	}
	from, to := max(first, offset-lead), min(last, offset+trail)
	for from > first && !utf8.RuneStart(text[from]) {
		from--
	}
	for to < last && !utf8.RuneStart(text[to]) {
		to++
	}
	s := strings.ToValidUTF8(string(text[from:to]), "\uFFFD")
	if from > first {
		s = "…" + s
	}
	if to < last {
		s += "…"
	}
	return s
}
