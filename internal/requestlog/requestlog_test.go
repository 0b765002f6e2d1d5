package requestlog

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/warmkv/warmkv/internal/jsonfile"
)

const body = `{"messages":[]}`

func extract(text string) ([]Entry, error) {
	return Extract(jsonfile.Value{Text: []byte(text), Line: 7})
}

func TestExtractUnwrapsEachFormat(t *testing.T) {
	for text, isBatch := range map[string]bool{
		body: false,
		`{ "a\"" : ["}\\", {"body":1}], "input" : null, "b\u006fdy" : ` + body + ` }`:        false,
		`{"custom_id":"a","method":"POST","url":"/v1/chat/completions","body":` + body + `}`: true,
		`{"custom_id":"a","params":` + body + `}`:                                            true,
		`{"requests":[{"custom_id":"a","params":` + body + `}]}`:                             true,
		`{"key":"a","request":` + body + `}`:                                                 true,
		`{"recordId":"a","modelInput":` + body + `}`:                                         true,
		fmt.Sprintf(`{"request":%q}`, body):                                                  false,
	} {
		entries, err := extract(text)
		if err != nil || string(entries[0].Body) != body || entries[0].IsBatch != isBatch || !IsRequest([]byte(text)) {
			t.Errorf("%s: got %+v, %v", text, entries, err)
		}
	}
	if entries, err := extract(`{"url":"/v1/embeddings","body":{"input":"a"}}`); err != nil || entries[0].Body != nil {
		t.Errorf("an embedding request gave %+v, %v", entries, err)
	}
}

func TestExtractReadsTimeAndUsage(t *testing.T) {
	expected := time.Date(2027, 1, 4, 12, 0, 0, 0, time.UTC)
	for _, value := range []string{
		`1799064000`, `1799064000000.0`, `"1799064000"`, `1799064000000000000`, `"2027-01-04T12:00:00Z"`,
		`"2027-01-04 13:00:00.000 +01:00"`, `"2027-01-04 12:00:00"`, `"2027-01-04 12:00:00+00"`,
	} {
		entries, err := extract(
			`{"time":` + value + `,"body":` + body + `,"response":{"usage":{"output_tokens":12.0}}}`,
		)
		if err != nil || !entries[0].Time.Equal(expected) || entries[0].IsRelative || entries[0].OutputTokens != 12 {
			t.Errorf("%s: got %+v, %v", value, entries, err)
		}
	}
}

func TestExtractNamesTheLineAndTheCause(t *testing.T) {
	for text, expected := range map[string]string{
		`{"rows":[]}`: "line 7: expected a request body",
		`{"requests":[{"params":` + body + `},3]}`:          "line 7, requests[1]: expected a request body",
		`{"messages":[],"time":"01/02/2027"}`:               `line 7: time is "01/02/2027": expected an ISO 8601`,
		`{"messages":[],"usage":{"completion_tokens":"a"}}`: "line 7: completion_tokens is",
	} {
		if _, err := extract(text); err == nil || !strings.HasPrefix(err.Error(), expected) {
			t.Errorf("%s: got %v, expected %q", text, err, expected)
		}
	}
}
