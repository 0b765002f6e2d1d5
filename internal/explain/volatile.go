package explain

import (
	"bytes"
	"regexp"
	"slices"

	"github.com/warmkv/warmkv/internal/chat"
)

// A volatile is a kind of value that differs in every request.
type volatile struct {
	pattern, noun string
	shape         *regexp.Regexp
}

const month = `(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*\.?`

var (
	timestamp = &volatile{"timestamp", "A date or time", regexp.MustCompile(
		`\b\d{4}[-/]\d\d[-/]\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?)?` +
			`|\b\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AaPp][Mm])?` +
			`|\b\d{1,2}[./]\d{1,2}[./]\d{4}\b|\b\d{1,2}/\d{1,2}/\d\d\b` +
			`|\b\d{1,2} ` + month + `(?: \d{4})?|\b` + month + ` +\d{1,4}(?:st|nd|rd|th)?(?:, \d{4})?` +
			`|\b(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day\b|\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? (?:\d|` + month + `)` +
			`|\b[12]\d{9}(?:\d{3}){0,3}(?:\.\d+)?\b`)} // Unix time
	identifier = &volatile{"id", "An id", regexp.MustCompile(`[0-9A-Za-z][0-9A-Za-z_-]{4,}`)}
	counter    = &volatile{"counter", "A number", regexp.MustCompile(`\d+(?:[.,]\d+)*`)}
	volatiles  = []*volatile{timestamp, identifier, counter}

	// Letters after digits tell a random id from a word with a number, such as "step12".
	mixed = regexp.MustCompile(`\d[_-]?[A-Za-z]|^[A-Za-z_-]*\d{8,}$`)
)

// volatile returns the kind of value that stands at the parting in both prompts, or nil.
func (p parting) volatile() *volatile {
	for _, v := range volatiles {
		before, now := v.find(p.before, p.offset), v.find(p.now, p.offset)
		if before == nil || now == nil || bytes.Equal(before, now) {
			continue
		}
		if v != identifier || mixed.Match(before) || mixed.Match(now) {
			return v
		}
	}
	return nil
}

// Volatile reports whether a miss was caused by a value that differs in every request.
func Volatile(m *chat.Miss) bool {
	return slices.ContainsFunc(volatiles, func(v *volatile) bool { return v.pattern == m.Pattern })
}

// find returns the value that holds the byte at offset, or ends just before it.
func (v *volatile) find(text []byte, offset int) []byte {
	const reach = 64
	from := max(0, offset-reach)
	window := text[from:min(len(text), offset+reach)]
	for _, m := range v.shape.FindAllIndex(window, -1) {
		if m[0] <= offset-from && offset-from <= m[1] {
			return window[m[0]:m[1]]
		}
	}
	return nil
}

func (v *volatile) at(where string) finding {
	return finding{
		where: where, pattern: v.pattern,
		detail: v.noun + " changed, so all that follows it was computed again.",
		fix:    "Move it to the end of the last message, or leave it out.",
	}
}
