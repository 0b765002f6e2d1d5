package requestlog

import (
	"bytes"

	"github.com/tidwall/gjson"
)

// An object is the members of a JSON object, unparsed and without those that are null.
type object map[string][]byte

// splitObject returns the members of text, or none if it is not an object. It jumps over strings, which are nearly
// all of a request, at ten times the speed of a parser. text has been validated, or will be as a request body.
func splitObject(text []byte) object {
	members := object{}
	if !isObject(text) {
		return members
	}
	var name string
	depth, valueStart := 0, 0
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '"':
			start := i
			i = findClosingQuote(text, i)
			if depth == 1 && valueStart == 0 {
				name = gjson.ParseBytes(text[start:min(i+1, len(text))]).Str
			}
		case c == '{' || c == '[':
			depth++
		case depth == 1 && c == ':':
			valueStart = i + 1
		case depth == 1 && (c == ',' || c == '}'):
			if value := bytes.TrimSpace(text[valueStart:i]); valueStart > 0 && string(value) != "null" {
				members[name] = value
			}
			valueStart = 0
		case c == '}' || c == ']':
			depth--
		}
	}
	return members
}

func isObject(text []byte) bool { return bytes.HasPrefix(bytes.TrimSpace(text), []byte("{")) }

// findClosingQuote returns len(text) if the string that opens at start is not closed.
func findClosingQuote(text []byte, start int) int {
	for i := start; ; {
		distance := bytes.IndexByte(text[i+1:], '"')
		if distance < 0 {
			return len(text)
		}
		i += 1 + distance
		if backslashCount := i - len(bytes.TrimRight(text[:i], `\`)); backslashCount%2 == 0 {
			return i
		}
	}
}

// find returns the first of names that is a member, or "".
func (o object) find(names []string) string {
	for _, name := range names {
		if o[name] != nil {
			return name
		}
	}
	return ""
}

func (o object) has(names []string) bool { return o.find(names) != "" }

func (o object) parse(name string) gjson.Result { return gjson.ParseBytes(o[name]) }
