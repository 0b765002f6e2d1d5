package llamacpp

import (
	"fmt"
	"regexp"
	"regexp/syntax"
	"strconv"
	"strings"
	"unicode"
)

const (
	// maxPatternBytes bounds the translated patterns of one schema, since a class such as \p{L} takes kilobytes.
	maxPatternBytes = 64 << 10
	// maxPatternRepetition bounds the sum of one pattern's counts. It is also the largest count that Go parses.
	maxPatternRepetition = 1000
)

var (
	unicodeEscape = regexp.MustCompile(`\\u([[:xdigit:]]{4})`)
	// patternToken matches an escape, a class, the opening of a look-around, a count, or any other character.
	patternToken = regexp.MustCompile(`(?s)\\.|\[(?:[^\]\\]|\\.)*\]|(\(\?<?[=!])|\{(\d+),(\d{4,})\}|.`)
)

// A patternWriter writes a pattern for the JSON text of the strings that match a regular expression.
type patternWriter struct {
	strings.Builder
	maxBytes                     int
	repetitionCount              int
	hasStartAnchor, hasEndAnchor bool
}

// translatePattern rewrites a pattern in the subset that every engine build converts to a grammar: anchored, greedy,
// and without class escapes such as \d. The result may match more strings than pattern does.
// It fails if Go cannot parse pattern, as with a back-reference, or if the result exceeds maxBytes.
func translatePattern(pattern string, maxBytes int) (string, bool) {
	parsed, err := syntax.Parse(unicodeEscape.ReplaceAllString(loosenPattern(pattern), `\x{$1}`), syntax.Perl)
	if err != nil {
		return "", false
	}
	w := patternWriter{maxBytes: maxBytes}
	w.write(parsed)
	if w.Len() == 0 || w.Len() > maxBytes {
		return "", false
	}
	text, anyText := w.String(), formatClass([]rune{0, unicode.MaxRune})+"*"
	if !w.hasStartAnchor {
		text = anyText + text
	}
	if !w.hasEndAnchor {
		text += anyText
	}
	return "^" + text + "$", true
}

// loosenPattern removes the look-arounds and the large upper counts, which Go does not parse.
func loosenPattern(pattern string) string {
	var loosened strings.Builder
	depth := 0 // of the groups inside a look-around
	for _, match := range patternToken.FindAllStringSubmatch(pattern, -1) {
		token, isLookAround, minCount := match[0], match[1] != "", match[2]
		switch {
		case isLookAround || depth > 0 && token == "(":
			depth++
		case depth > 0 && token == ")":
			depth--
		case depth > 0:
		case minCount != "":
			loosened.WriteString("{" + minCount + ",}")
		default:
			loosened.WriteString(token)
		}
	}
	return loosened.String()
}

func (w *patternWriter) write(re *syntax.Regexp) {
	if w.Len() > w.maxBytes {
		return
	}
	switch re.Op {
	case syntax.OpBeginText:
		w.hasStartAnchor = true
	case syntax.OpEndText:
		w.hasEndAnchor = true
	case syntax.OpLiteral:
		for _, r := range re.Rune {
			if re.Flags&syntax.FoldCase == 0 {
				w.WriteString(formatClass([]rune{r, r}))
			} else {
				other := unicode.SimpleFold(r)
				w.WriteString(formatClass([]rune{r, r, other, other}))
			}
		}
	case syntax.OpCharClass:
		w.WriteString(formatClass(re.Rune))
	case syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		w.WriteString(formatClass([]rune{' ', unicode.MaxRune}))
	case syntax.OpConcat, syntax.OpCapture:
		for _, sub := range re.Sub {
			w.write(sub)
		}
	case syntax.OpAlternate, syntax.OpStar, syntax.OpPlus, syntax.OpQuest, syntax.OpRepeat:
		separator := "("
		for _, sub := range re.Sub {
			w.WriteString(separator)
			w.write(sub)
			separator = "|"
		}
		w.WriteString(")" + w.formatRepetition(re))
	}
}

func (w *patternWriter) formatRepetition(re *syntax.Regexp) string {
	if re.Op == syntax.OpRepeat {
		w.repetitionCount += max(re.Min, re.Max)
		if w.repetitionCount > maxPatternRepetition {
			return fmt.Sprintf("{%d,}", min(re.Min, 1))
		}
		return fmt.Sprintf("{%d,%s}", re.Min, strings.TrimPrefix(strconv.Itoa(re.Max), "-1"))
	}
	return map[syntax.Op]string{syntax.OpStar: "*", syntax.OpPlus: "+", syntax.OpQuest: "?"}[re.Op]
}

// formatClass matches one character of the ranges, which come as pairs of ends, as it is written in a JSON string.
func formatClass(ranges []rune) string {
	var plain strings.Builder
	var escaped []string
	for i := 0; i < len(ranges); i += 2 {
		for _, ok := range [][2]rune{{' ', '!'}, {'#', '['}, {']', unicode.MaxRune}} {
			if lo, hi := max(ranges[i], ok[0]), min(ranges[i+1], ok[1]); lo <= hi {
				fmt.Fprintf(&plain, `\U%08X-\U%08X`, lo, hi)
			}
		}
		for k, r := range "\"\\\n\r\t" {
			if ranges[i] <= r && r <= ranges[i+1] {
				escaped = append(escaped, fmt.Sprintf(`[\x5C][\x%02X]`, `"\nrt`[k]))
			}
		}
	}
	if plain.Len() > 0 {
		escaped = append(escaped, "["+plain.String()+"]")
	}
	return "(" + strings.Join(escaped, "|") + ")"
}
