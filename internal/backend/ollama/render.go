package ollama

import (
	"context"
	jsonv1 "encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/ollama/ollama/api"
	"github.com/ollama/ollama/model/renderers"
	"github.com/ollama/ollama/template"
	"github.com/zeebo/xxh3"

	"github.com/warmkv/warmkv/internal/chat"
)

// A renderer applies a model's template with Ollama's own code, in this process. Ollama reads
// the model's whole vocabulary for every request, so asking it to render would add that time to each hit.
//
// The running Ollama may be another release. So it renders the first prompt of each shape
// too, and goes on rendering every shape on which the two differ.
type renderer struct {
	template *template.Template // nil if it does not parse
	builtin  string             // the name of a renderer that stands in for the template
	system   string
	messages []api.Message
	thinks   bool
	agrees   *lru.Cache[xxh3.Uint128, bool] // by shape
}

func newRenderer(show *api.ShowResponse, thinks bool) *renderer {
	r := &renderer{builtin: directive(show.Modelfile, "RENDERER"), system: show.System, messages: show.Messages, thinks: thinks}
	if t, err := template.Parse(show.Template); err == nil {
		r.template = t
	}
	r.agrees, _ = lru.New[xxh3.Uint128, bool](1024)
	return r
}

// directive finds a Modelfile's first one-line command of that name.
func directive(modelfile, name string) string {
	_, rest, _ := strings.Cut(modelfile, "\n"+name+" ")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}

// render gives the prompt that Ollama makes of b. It calls ask for Ollama's own rendering.
func (r *renderer) render(b *body, ask func() (string, error)) (string, error) {
	if b.Raw {
		return b.Prompt, nil
	}
	key := shape(b)
	agrees, seen := r.agrees.Get(key)
	if seen && !agrees {
		return ask()
	}
	ours, ok := r.local(b)
	if ok && agrees {
		return ours, nil
	}
	theirs, err := ask()
	if err == nil {
		r.agrees.Add(key, ok && ours == theirs)
	}
	return theirs, err
}

// shape hashes what templates branch on: the tools, the thinking, and which kinds of turn follow which.
func shape(b *body) xxh3.Uint128 {
	type turn struct {
		role                                    chat.Role
		empty, padded, tagged, thought, picture bool
		calls                                   int
	}
	pairs := map[[2]turn]bool{}
	var last turn
	for _, m := range b.Messages {
		t := turn{
			role: m.Role, empty: m.Content == "", padded: m.Content != strings.TrimSpace(m.Content),
			tagged: strings.Contains(m.Content, "think>"), thought: m.Thinking != "", picture: m.Images != nil, calls: min(len(m.ToolCalls), 2),
		}
		pairs[[2]turn{last, t}], last = true, t
	}
	var names []string
	for pair := range maps.Keys(pairs) {
		names = append(names, fmt.Sprint(pair))
	}
	slices.Sort(names)
	h := xxh3.New()
	fmt.Fprint(h, names, last, b.Think != nil, b.Think.String(), b.Think.IsBool())
	for _, t := range b.Tools {
		fmt.Fprintf(h, "%s\x00%s\x00%s\x00", t.Function.Name, t.Function.Description, []byte(t.Function.Parameters))
	}
	return h.Sum128()
}

// local follows Ollama's chat handler. It fails for what it cannot do the same way.
func (r *renderer) local(b *body) (text string, ok bool) {
	values := template.Values{Prompt: b.Prompt, Suffix: b.Suffix}
	if len(b.Messages) > 0 && b.Messages[0].Role != chat.System && r.system != "" {
		values.Messages = []api.Message{{Role: string(chat.System), Content: r.system}}
	}
	values.Messages = append(values.Messages, r.messages...)
	for _, m := range b.Messages {
		out := api.Message{Role: string(m.Role), Content: m.Content, Thinking: m.Thinking, ToolName: m.ToolName, ToolCallID: m.ToolCallID}
		for _, c := range m.ToolCalls {
			call := api.ToolCall{ID: c.ID, Function: api.ToolCallFunction{Name: c.Function.Name}}
			if call.Function.Arguments.UnmarshalJSON(c.Function.Arguments) != nil {
				return "", false
			}
			out.ToolCalls = append(out.ToolCalls, call)
		}
		values.Messages = append(values.Messages, out)
	}
	for _, t := range b.Tools {
		out := api.Tool{Type: t.Type, Function: api.ToolFunction{Name: t.Function.Name, Description: t.Function.Description}}
		if schema := t.Function.Parameters; schema != nil && jsonv1.Unmarshal(schema, &out.Function.Parameters) != nil {
			return "", false
		}
		values.Tools = append(values.Tools, out)
	}
	think := b.Think
	if think == nil && r.thinks {
		think = &api.ThinkValue{Value: true}
	}

	if r.builtin != "" && b.Suffix == "" {
		text, err := renderers.RenderWithRenderer(r.builtin, values.Messages, values.Tools, think)
		return text, err == nil
	}
	values.Think, values.ThinkLevel, values.IsThinkSet = think.Bool(), think.String(), think != nil
	var out strings.Builder
	ok = r.template != nil && r.template.Execute(&out, values) == nil
	return out.String(), ok
}

// render has Ollama show the prompt that it makes of b. It does so beside
// a running generation, so that waiting requests can be put in order.
func (c *client) render(ctx context.Context, b *body) (string, error) {
	only := *b
	only.RenderOnly, only.Options.NumPredict = true, 1
	last, err := c.stream(ctx, &only, nil)
	if err != nil {
		return "", err
	}
	if last.DebugInfo == nil {
		return "", chat.Errorf(chat.Unavailable, "this Ollama is too old to show a rendered prompt; update it")
	}
	return last.DebugInfo.RenderedTemplate, nil
}
