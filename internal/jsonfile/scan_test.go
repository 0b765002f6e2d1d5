package jsonfile

import (
	"fmt"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding/unicode"
)

func TestScan(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("{\"n\":1}\r\n{\"n\":2}\r\n")
	if err != nil {
		t.Fatal(err)
	}
	for text, expected := range map[string]string{
		"{\"n\":1}\n\n{\"n\":2.0}":           "1@1 2@3",
		utf16:                                "1@1 2@2",
		"\ufeff{\"n\":1}\n\ufeff{\"n\":2}\n": "1@1 2@2",
		"[\n {\n  \"n\": 1\n },\n {\"n\": 2e0}\n]\n":                  "1@2 2@5",
		"# a\n// b\n/* c\n{d} */\n```json\n{\"n\":1}\n```\n{\"n\":2}": "1@6 2@8",
		"{\"n\":1}\n```":                    "1@1",
		"{\"n\":1}\n{\"n\":2,\n{\"n\":3}\n": "1@1 line 2: not valid JSON",
		"{\"n\":1}\n{\n\"n\":\n2,\n":        "1@1 line 2: the JSON ends early, at line 4",
		"[{\"n\":1},\n{\"n\":2}":            "1@1 2@2 line 2: the JSON ends early",
		"\n{\n\"n\": 1.5}":                  "line 3: n: expected a whole number",
		"n,m\n1,2\n":                        "line 1: not valid JSON",
		"/* open":                           "line 1: a /* comment is not closed",
	} {
		for _, oneByte := range []bool{false, true} {
			reader := iotest.DataErrReader(strings.NewReader(text))
			if oneByte {
				reader = iotest.OneByteReader(reader)
			}
			var results []string
			for value, err := range Scan(reader) {
				var object struct {
					N int `json:"n"`
				}
				if err == nil {
					err = value.Decode(&object)
				}
				if err != nil {
					results = append(results, err.Error())
				} else {
					results = append(results, fmt.Sprintf("%d@%d", object.N, value.Line))
				}
			}
			actual := strings.Join(results, " ")
			hasSyntaxDetail := strings.HasPrefix(actual, expected+": invalid character")
			if actual != expected && !hasSyntaxDetail {
				t.Errorf("%q: got %q, expected %q", text, actual, expected)
			}
		}
	}
}
