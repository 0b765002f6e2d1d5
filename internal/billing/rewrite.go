package billing

import (
	"cmp"
	"encoding/binary"
	"encoding/json/jsontext"
	"fmt"
	"hash/maphash"
	"slices"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/warmkv/warmkv/internal/chat"
)

// A toolSet is a request's tools, in the order sent.
type toolSet struct {
	key   uint64 // independent of the order of the tools and of their schemas' keys
	tools []toolSummary
}

type toolSummary struct {
	name       string
	schemaHash uint64
}

// sortTools returns r with its tools sorted by name and their schemas canonicalized, or r itself if they are.
// Markers keep their positions. canonical caches schemas by their hash.
func sortTools(r *chat.Request, canonical *lru.Cache[uint64, jsontext.Value]) (*chat.Request, toolSet) {
	var set toolSet
	tools := slices.Clone(r.Tools)
	for i, t := range tools {
		hash := maphash.Bytes(seed, t.Parameters)
		schema, found := canonical.Get(hash)
		if !found {
			schema = t.Parameters.Clone()
			if err := schema.Canonicalize(); err != nil {
				schema = t.Parameters.Clone() // absent, or with duplicate keys: it has no canonical form
			}
			canonical.Add(hash, schema)
		}
		// Padding keeps the estimated token count, which is by length, as it was.
		tools[i].Parameters = append(schema.Clone(), strings.Repeat(" ", max(0, len(t.Parameters)-len(schema)))...)
		set.key += digest(t.Name)
		set.tools = append(set.tools, toolSummary{t.Name, hash})
	}
	slices.SortStableFunc(tools, func(a, b chat.Tool) int { return cmp.Compare(a.Name, b.Name) })
	isChanged := false
	for i, sent := range r.Tools {
		tools[i].Marker = sent.Marker
		isChanged = isChanged || tools[i].Name != sent.Name || !slices.Equal(tools[i].Parameters, sent.Parameters)
	}
	if !isChanged {
		return r, set
	}
	sorted := *r
	sorted.Tools = tools
	return &sorted, set
}

// compare describes the first difference from an earlier order of the same tools.
func (s toolSet) compare(earlier toolSet) (example Example, differs bool) {
	for i := range min(len(s.tools), len(earlier.tools)) {
		before, now := earlier.tools[i], s.tools[i]
		example.Where = fmt.Sprintf("tools[%d]", i)
		if before.name != now.name {
			example.Before, example.Now, example.Detail = before.name, now.name, "The same tools come in another order."
			return example, true
		}
		if before.schemaHash != now.schemaHash {
			example.Detail = fmt.Sprintf("The JSON keys in the schema of %s come in another order.", now.name)
			return example, true
		}
	}
	return Example{}, false
}

// A variableValue is a word with digits, such as a time or an id, that a client could move to the end of its prompt.
type variableValue struct {
	key    uint64 // of its field, and of the masked text before it in that field
	text   string
	where  string
	offset int
}

const (
	// maxValuesPerEnd limits masking to values that one could move: the first and the last few of a text.
	maxValuesPerEnd = 32
	// minFollowingBytes distinguishes a value ahead of a document from one inside a question.
	minFollowingBytes = 1024

	minValueBytes, maxValueBytes = 5, 64
)

// A valueMasker replaces variable values with a constant, which is equivalent to moving them to the end.
type valueMasker struct {
	values []variableValue
}

// maskValues masks the tool descriptions, the leading instructions and the first user message. Those are the same
// parts in every turn of a conversation, so its prefix stays stable. It returns r itself if there is no value.
func maskValues(r *chat.Request) (*chat.Request, []variableValue) {
	var m valueMasker
	masked := *r
	if r.Raw != nil {
		raw := *r.Raw
		raw.Text = m.maskText(raw.Text, "prompt", len(raw.Text)-minFollowingBytes)
		masked.Raw = &raw
	}
	masked.Tools = slices.Clone(r.Tools)
	for i, t := range r.Tools {
		masked.Tools[i].Description = m.maskText(
			t.Description,
			"the description of the tool "+t.Name,
			len(t.Description),
		)
	}
	masked.Messages = slices.Clone(r.Messages)
	for i, message := range r.Messages {
		limit := -minFollowingBytes
		if message.Role.Instructs() {
			limit = 0
		}
		parts := slices.Clone(message.Parts)
		for _, p := range parts {
			limit += len(p.Text)
		}
		for j, p := range message.Parts {
			parts[j].Text = m.maskText(p.Text, message.Where, limit)
			limit -= len(p.Text)
		}
		masked.Messages[i].Parts = parts
		if !message.Role.Instructs() {
			break
		}
	}
	if len(m.values) == 0 {
		return r, nil
	}
	return &masked, m.values
}

// maskText masks the values that end at or before the byte offset limit.
func (m *valueMasker) maskText(text, where string, limit int) string {
	spans := findValues(text, limit)
	if len(spans) == 0 {
		return text
	}
	var masked strings.Builder
	masked.Grow(len(text))
	position, key := 0, digest(where)
	for _, span := range spans {
		masked.WriteString(text[position:span.start])
		masked.WriteString("00000")
		key = mix(key, digest(text[position:span.start]))
		value := strings.Clone(text[span.start:span.end])
		m.values = append(m.values, variableValue{key, value, where, span.start})
		position = span.end
	}
	masked.WriteString(text[position:])
	return masked.String()
}

type byteRange struct{ start, end int }

func findValues(text string, limit int) (spans []byteRange) {
	searched := text[:max(0, min(limit, len(text)))]
	for i := findDigit(searched, 0); i < len(searched); i = findDigit(searched, i) {
		span := byteRange{i, i}
		for span.start > 0 && isValueByte(text[span.start-1]) {
			span.start--
		}
		for span.end < len(text) && isValueByte(text[span.end]) {
			span.end++
		}
		i = span.end
		word := strings.TrimRight(text[span.start:span.end], ":./-")
		span.end = span.start + len(word)
		isShortTime := len(word) == 4 && word[1] == ':'
		if (len(word) >= minValueBytes || isShortTime) && len(word) <= maxValueBytes && span.end <= limit {
			spans = append(spans, span)
		}
	}
	if len(spans) > 2*maxValuesPerEnd {
		spans = slices.Delete(spans, maxValuesPerEnd, len(spans)-maxValuesPerEnd)
	}
	return spans
}

// findDigit returns the index of the first digit at or after start, or at least len(text) if there is none.
func findDigit(text string, start int) int {
	const ones, highBits = 0x0101010101010101, 0x8080808080808080
	for ; start+8 <= len(text); start += 8 { // eight bytes at a time: only a digit is under 10 after the XOR
		word := binary.LittleEndian.Uint64([]byte(text[start:start+8])) ^ '0'*ones
		if (word-10*ones)&^word&highBits != 0 {
			break
		}
	}
	for start < len(text) && text[start]-'0' > 9 {
		start++
	}
	return start
}

func isValueByte(c byte) bool {
	return c-'0' <= 9 || (c|0x20)-'a' < 26 || strings.IndexByte(":./_+-", c) >= 0
}
