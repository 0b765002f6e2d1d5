package llamacpp

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/internal/enginetest"
	"github.com/warmkv/warmkv/internal/normalize"
)

// histories have one word per message. See buildHistory.
var histories = []string{
	"system user text+call result text+call result assistant user",
	"system user thought+text+call result thought+call result",
	"user call+call result result assistant user",
	"user call result system call result system",
	"system user system assistant system user",
	"user user assistant assistant user",
	"user call result user",
	"system call result", "system", "assistant user",
	"user cut result", "user call user", "user call+call result", "user result", "user call",
	"user empty user", "user call image assistant user",
}

// awkwardSchema is valid, and has the constructs on which templates fail.
const awkwardSchema = `{"type":"object","properties":{"path":{"type":"string"},"list":{"type":"array"},` +
	`"open":{"type":"object"},"any":{},"yes":true,"nullable":{"type":["string","null"]},"choice":{"enum":["a",1]},` +
	`"union":{"anyOf":[{"type":"integer"},{"type":"null"}]},"node":{"$ref":"#/$defs/node"},` +
	`"rows":{"type":"array","items":{"type":"object","required":["id"]}},"items":{"type":"array","items":{}}},` +
	`"required":["path"],"$defs":{"node":{"type":"string"}}}`

// buildHistory returns the messages, and the texts that the prompt must contain.
func buildHistory(history string) (messages []chat.Message, texts []string) {
	newText := func() string {
		texts = append(texts, fmt.Sprintf("content%02d", len(texts)))
		return texts[len(texts)-1]
	}
	callCount, resultCount := 0, 0
	for word := range strings.FieldsSeq(history) {
		m := chat.Message{Role: chat.Assistant}
		for component := range strings.SplitSeq(word, "+") {
			switch component {
			case "system", "user", "assistant":
				m.Role, m.Parts = chat.Role(component), []chat.Part{{Text: newText()}}
			case "text":
				m.Parts = []chat.Part{{Text: newText()}}
			case "thought":
				m.Reasoning = "A thought."
			case "call", "cut":
				call := chat.ToolCall{ID: fmt.Sprint("toolu_long_", callCount), Name: "read"}
				call.Arguments = `{"path":"` + newText()
				if component == "call" {
					call.Arguments += `"}`
				}
				m.ToolCalls = append(m.ToolCalls, call)
				callCount++
			case "result", "image":
				m.Role, m.ToolCallID = chat.ToolResult, fmt.Sprint("toolu_long_", resultCount)
				m.Parts = []chat.Part{{Text: newText()}}
				if component == "image" {
					m.Parts = append(m.Parts, chat.Part{Image: []byte("png")})
				}
				resultCount++
			}
		}
		messages = append(messages, m)
	}
	return messages, texts
}

// TestTemplatesRenderNormalizedHistories takes other templates from the glob in WARMKV_TEST_TEMPLATES.
func TestTemplatesRenderNormalizedHistories(t *testing.T) {
	paths, err := filepath.Glob(cmp.Or(os.Getenv("WARMKV_TEST_TEMPLATES"), "testdata/templates/*.jinja"))
	if err != nil || len(paths) == 0 {
		t.Fatalf("no templates: %v", err)
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			absolutePath, err := filepath.Abs(path)
			if err != nil {
				t.Fatal(err)
			}
			e := load(t, enginetest.Model(t, "tiny"), "--chat-template-file", absolutePath)
			checkHistories(t, e)
		})
	}
}

func checkHistories(t *testing.T, e *engine) {
	normalizer := normalize.New(e.Info().Model, e.Render)
	render := func(name string, req *chat.Request, texts ...string) string {
		normalized, err := normalizer.Normalize(t.Context(), req)
		var prompt string
		if err == nil {
			prompt, err = e.Render(t.Context(), normalized)
		}
		if err != nil {
			t.Errorf("%s: %v", name, err)
			return ""
		}
		for _, text := range texts {
			if !strings.Contains(prompt, text) {
				t.Errorf("%s: the prompt lacks %s", name, text)
			}
		}
		return prompt
	}
	supportsTools, err := normalizer.SupportsTools(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	var tools []chat.Tool
	if supportsTools {
		tools = []chat.Tool{
			{Name: "read", Parameters: []byte(`{"type":"object","properties":{"path":{"type":"string"}}}`)},
		}
	}
	for _, history := range histories {
		messages, texts := buildHistory(history)
		render(
			history,
			&chat.Request{Messages: messages, Tools: tools, Reasoning: chat.Reasoning{Effort: "medium"}},
			texts...)
	}
	if !supportsTools {
		t.Log("the template has no tools")
		return
	}
	messages, _ := buildHistory("system user")
	req := &chat.Request{Messages: messages, Tools: []chat.Tool{
		{Name: "awkward", Parameters: []byte(awkwardSchema)}, {Name: "bare"},
	}}
	expected := render("awkward schema", req, "awkward", "bare")
	req.LoadedTools = []chat.Tool{{Name: "loaded"}}
	for _, choice := range []chat.ToolChoice{{}, {Mode: "none"}, {Mode: "required", Name: "bare"}} {
		req.ToolChoice = choice
		if actual := render("tool choice", req); expected != "" && actual != expected {
			t.Errorf("a loaded tool and tool_choice %+v changed the prompt", choice)
		}
	}
}
