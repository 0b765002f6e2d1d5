package llamacpp

import (
	"strings"
	"testing"

	"github.com/warmkv/warmkv/internal/backend"
	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/internal/enginetest"
	"github.com/warmkv/warmkv/internal/schema"
)

// generateText returns the answer's text, or its calls' arguments if it has any.
func generateText(t *testing.T, e *engine, req *chat.Request) (string, backend.Result) {
	t.Helper()
	req.Sampling.Temperature, req.MaxTokens = new(0.0), new(300)
	if req.Messages == nil {
		req.Messages, _ = buildHistory("user")
	}
	var text, arguments strings.Builder
	result, err := e.Generate(t.Context(), 0, req, func(event chat.Event) error {
		text.WriteString(event.Text)
		for _, call := range event.ToolCalls {
			arguments.WriteString(call.Arguments)
		}
		return nil
	})
	if err != nil {
		t.Errorf("Generate: %v", err)
	}
	if arguments.Len() > 0 {
		return arguments.String(), result
	}
	return text.String(), result
}

func TestGrammarHoldsForSchemasThatTheEngineRefuses(t *testing.T) {
	e := load(t, enginetest.Model(t, "tiny"))
	for _, property := range []string{
		`{"type":"string","maxLength":2000}`, `{"type":"string","minLength":1,"maxLength":1999}`,
		`{"type":"array","items":{"type":"string","maxLength":1000},"maxItems":5000}`,
		`{"type":"array","items":{"type":"integer"},"maxItems":256}`,
		`{"type":"integer","minimum":3,"exclusiveMinimum":true,"maximum":4}`,
		`{"type":"integer","minimum":-9007199254740991,"maximum":1e300}`,
		`{"type":"array","prefixItems":[{"const":1}],"items":false}`,
		`{"type":"array","items":{"$ref":"#"}}`, `true`, `{"type":"string","pattern":"^(?!x)[a-c]+?$"}`,
		`{"type":"string","pattern":"^a{1,5000}$"}`, `{"anyOf":[{"enum":[0.25,0.5]},{"type":"integer","minimum":7}]}`,
	} {
		text := []byte(`{"type":"object","properties":{"a":` + property + `},"required":["a"]}`)
		validator, err := schema.Compile(text)
		if err != nil {
			t.Fatal(err)
		}
		tools := []chat.Tool{{Name: "f", Parameters: text}}
		for _, req := range []*chat.Request{
			{Format: &chat.Format{Schema: text}, Tools: tools, ToolChoice: chat.ToolChoice{Mode: "none"}},
			{Format: &chat.Format{}, Tools: tools, ToolChoice: chat.ToolChoice{Mode: "required"}},
		} {
			answer, _ := generateText(t, e, req)
			if err := validator.Validate(answer); err != nil {
				t.Errorf("%s, tool_choice %s: %q: %v", property, req.ToolChoice.Mode, answer, err)
			}
		}
	}
}

func TestGenerateIsTheSameOnEveryBuild(t *testing.T) {
	e := load(t, enginetest.Model(t, "tiny"), "--no-prefill-assistant")
	whole, wholeResult := generateText(t, e, &chat.Request{})

	t.Run("stop sequence across tokens", func(t *testing.T) {
		space := strings.Index(whole[20:], " ") + 20
		stop := whole[space-3 : space+3]
		req := &chat.Request{Protocol: chat.Anthropic, Sampling: chat.Sampling{Stop: []string{"absent", stop}}}
		text, result := generateText(t, e, req)
		if expected, _, _ := strings.Cut(whole, stop); text != expected || result.StopSequence != stop {
			t.Errorf("got %q, %+v; expected %q", text, result, expected)
		}
		if result.OutputTokens < 2 || result.OutputTokens >= wholeResult.OutputTokens || result.Computed == 0 {
			t.Errorf("counts: %+v", result)
		}
		req.Sampling.Stop = []string{whole[len(whole)-2:] + "absent"}
		if text, result := generateText(t, e, req); text != whole || result.StopSequence != "" {
			t.Errorf("after a partial match: got %q, %+v", text, result)
		}
	})
	t.Run("continuation is not echoed", func(t *testing.T) {
		req := &chat.Request{}
		req.Messages, _ = buildHistory("user assistant")
		req.Messages[1].Parts[0].Text = "ONE TWO"
		if prompt, err := e.Render(t.Context(), req); err != nil || !strings.HasSuffix(prompt, "ONE TWO") {
			t.Errorf("prompt %q, %v", prompt, err)
		}
		if text, _ := generateText(t, e, req); text == "" || strings.Contains(text, "TWO") {
			t.Errorf("got %q", text)
		}
		req.ContinueFinal = new(false)
		if prompt, err := e.Render(t.Context(), req); err != nil || !strings.HasSuffix(prompt, "assistant\n") {
			t.Errorf("with continue_final_message false: prompt %q, %v", prompt, err)
		}
	})
	t.Run("penalty window of the whole context", func(t *testing.T) {
		req := &chat.Request{Sampling: chat.Sampling{RepeatLastN: new(-1), DryPenaltyLastN: new(-1)}}
		if text, _ := generateText(t, e, req); text != whole {
			t.Errorf("got %q, expected %q", text, whole)
		}
	})
}

func TestCheckGrammar(t *testing.T) {
	for grammar, expectedError := range map[string]string{
		"# list\r\nroot ::=\n (item # one\n | \"\\x41\"){1, 3} [^\\]#]* |\n !<[5]> .\n\nitem ::= \"a\" root?\n": "",
		`root ::= ("a"`: "expected )", `root ::= other`: `"other" is not defined`, `a ::= "a"`: `"root" is not defined`,
		`root ::= "\q"`: "GBNF token", "root ::= \"a\"\n| \"b\"": "line 2", `root = "a"`: "GBNF token",
		"root ::= \"a\"? b\nb ::= root": "left-recursive", `root ::= "a"{0,2000}`: "at most 1999",
		`root ::= *`: "end of the rule", `root ::= "a"{3,2}`: "minimum", `root ::= my_rule`: "GBNF token",
	} {
		err := checkGrammar(grammar)
		if (err == nil) != (expectedError == "") || err != nil && !strings.Contains(err.Error(), expectedError) {
			t.Errorf("%q: got %v, expected %q", grammar, err, expectedError)
		}
	}
}
