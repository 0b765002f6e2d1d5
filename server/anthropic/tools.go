package anthropic

import (
	"slices"
	"strings"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/wire"
)

type tool struct {
	Type         string             `json:"type"`
	Name         string             `json:"name"`
	Description  string             `json:"description"`
	InputSchema  wire.Schema        `json:"input_schema"`
	Strict       bool               `json:"strict"`
	DeferLoading bool               `json:"defer_loading"`
	CacheControl *wire.CacheControl `json:"cache_control"`
}

// A toolChange is the subject of a tool_addition or tool_removal block: a reference or a definition.
type toolChange struct {
	Name       string `json:"name"`
	Definition *tool  `json:"definition"`
}

func (t *tool) isHosted() bool { return t.InputSchema == nil && t.Type != "" && t.Type != "custom" }

func (t *tool) translate() chat.Tool {
	return chat.Tool{Name: t.Name, Description: t.Description, Parameters: t.InputSchema.Value(), Strict: t.Strict}
}

func (t *translation) addTools(b *body) error {
	req := t.req
	// Nothing here runs a hosted search, so the tools that it would find have to be listed.
	listsDeferred := slices.ContainsFunc(
		b.Tools,
		func(d tool) bool { return strings.HasPrefix(d.Type, "tool_search_") },
	)
	t.deferred = map[string]chat.Tool{}
	for i, definition := range b.Tools {
		at := itemPath{list: "tools", index: i}
		if definition.DeferLoading {
			t.markers.forbid(definition.CacheControl, at, "defer_loading tool")
		}
		translated := definition.translate()
		translated.Marker = t.markers.add(definition.CacheControl, at)
		switch {
		case definition.isHosted() && b.ToolChoice.Type == "tool" && definition.Name == b.ToolChoice.Name:
			return wire.Invalid("tool_choice", "the hosted tool %q is not available here", wire.Clip(definition.Name))
		case definition.isHosted():
			wire.Ignore(req, "tool "+definition.Type)
			if n := len(req.Tools); n > 0 && translated.Marker != nil {
				req.Tools[n-1].Marker = translated.Marker
			}
		case definition.Name == "":
			return wire.Invalid(at.String()+".name", "Field required")
		case definition.DeferLoading && !listsDeferred:
			t.deferred[definition.Name] = translated
		default:
			req.Tools = append(req.Tools, translated)
		}
	}
	return b.translateToolChoice(req)
}

func (b *body) translateToolChoice(req *chat.Request) error {
	if b.ToolChoice.NoParallel {
		req.ParallelToolCalls = new(false)
	}
	switch choice := b.ToolChoice; {
	case choice.Type == "tool" && choice.Name == "":
		return wire.Invalid("tool_choice.name", "Field required")
	case choice.Type == "tool":
		req.ToolChoice = chat.ToolChoice{Mode: "required", Name: choice.Name}
	case choice.Type == "any":
		req.ToolChoice.Mode = "required"
	default:
		req.ToolChoice.Mode = choice.Type
	}
	return wire.OneOf("tool_choice.type", b.ToolChoice.Type, "auto", "any", "tool", "none")
}

// exceedsToolLimit reports whether wire.Check will refuse the request, which makes further work on its tools useless.
func (t *translation) exceedsToolLimit() bool {
	return len(t.req.Tools)+len(t.req.LoadedTools) > wire.MaxTools
}

// loadTool makes the named tool callable, and returns the text that stands for the reference to it.
// A deferred tool is defined once, since a body could otherwise repeat a long definition without bound.
func (t *translation) loadTool(name string) string {
	if t.exceedsToolLimit() {
		return ""
	}
	for _, tools := range [][]chat.Tool{t.req.Tools, t.req.LoadedTools} {
		for i := range tools {
			tools[i].Disabled = tools[i].Disabled && tools[i].Name != name
		}
	}
	deferred, ok := t.deferred[name]
	if !ok {
		return "The tool " + name + " is available."
	}
	delete(t.deferred, name)
	t.req.LoadTool(deferred)
	return chat.DescribeTools([]chat.Tool{deferred})
}

// applyToolChange applies a tool_addition or tool_removal block, and returns the text that stands for it.
func (t *translation) applyToolChange(b *block, at itemPath) (string, error) {
	name := b.Tool.Name
	if definition := b.Tool.Definition; definition != nil && !definition.isHosted() {
		name = definition.Name
		t.deferred[name] = definition.translate()
	}
	if name == "" {
		return "", wire.Invalid(at.String()+".tool", "expected a tool's name, or the definition of a custom tool")
	}
	if b.Type == "tool_addition" || t.exceedsToolLimit() {
		return t.loadTool(name), nil
	}
	t.req.DisableTools(func(other string) bool { return other == name })
	return "The tool " + name + " is no longer available.", nil
}
