package llamacpp

import (
	"encoding/json/v2"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/internal/enginetest"
)

func TestPatternsHoldInAnswersAndToolCalls(t *testing.T) {
	e := load(t, enginetest.Model(t, "tiny"))
	for _, pattern := range []string{`^\d{4}-\d{2}$`, `^[\w.\-]{2,3}\s(?:a|bc|)\/$`, `^\\"\n[Aa]$`, `^(x\d){2}$|^y$`,
		`^[a-c]{2,}?x+?$`, `^a{1,900}b{0,900}$`} {
		quoted, _ := json.Marshal(pattern)
		schema := fmt.Appendf(nil, `{"type":"object","properties":{"pattern":{"pattern" : %s,"type":"string"}},"required":["pattern"],"additionalProperties":false}`, quoted)
		for _, req := range []*chat.Request{
			{Format: &chat.Format{Schema: schema}},
			{Tools: []chat.Tool{{Name: "find", Parameters: schema}}, ToolChoice: chat.ToolChoice{Mode: "required"}},
		} {
			req.MaxTokens, req.Sampling.Seed = new(400), new(int64(1))
			req.Messages = []chat.Message{{Role: chat.User, Parts: []chat.Part{{Text: "Go."}}}}
			var answer string
			_, err := e.Generate(t.Context(), 0, req, func(ev chat.Event) error {
				if req.Format != nil {
					answer += ev.Text
				}
				for _, call := range ev.ToolCalls {
					answer += call.Arguments
				}
				return nil
			})
			var got struct {
				Pattern string `json:"pattern"`
			}
			if err != nil || json.Unmarshal([]byte(answer), &got) != nil || !regexp.MustCompile(pattern).MatchString(got.Pattern) {
				t.Errorf("%s with %d tools: got %q, %v", pattern, len(req.Tools), answer, err)
			}
			if prompt, err := e.Render(t.Context(), req); err != nil || req.Tools != nil && !strings.Contains(prompt, string(quoted)) {
				t.Errorf("%s: the model is shown %q, %v", pattern, prompt, err)
			}
		}
	}
}

func TestTranslatedPatternKeepsTheMeaning(t *testing.T) {
	goEscapes := regexp.MustCompile(`\\U(.{8})`)
	for _, c := range []struct {
		pattern, text string
		expected      bool
	}{
		{`\d+`, "room 12b", true}, {`\d+`, "room", false},
		{`^https://`, "https://a", true}, {`^https://`, "xhttps://", false},
		{`^\u00e9{2,}$`, "ééé", true}, {`^\S$`, `"`, false}, {`^\S$`, `\"`, true},
		{`^(?!(a|[)]))\w$`, "b", true}, {`^(?!a)\w$`, "bb", false}, {`^[(?=]\(?=$`, "((=", true},
	} {
		translated, ok := translatePattern(c.pattern, maxPatternBytes)
		matches := regexp.MustCompile(goEscapes.ReplaceAllString(translated, `\x{$1}`)).MatchString(c.text)
		if !ok || matches != c.expected {
			t.Errorf("%s on %q: translated %v, matches %v", c.pattern, c.text, ok, matches)
		}
	}
	for _, pattern := range []string{`^(a)\1$`, strings.Repeat(`\p{L}`, 100)} {
		if _, ok := translatePattern(pattern, maxPatternBytes); ok {
			t.Errorf("%.20s was translated", pattern)
		}
	}
}
