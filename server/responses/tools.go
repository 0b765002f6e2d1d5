package responses

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"strings"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/internal/schema"
	"github.com/warmkv/warmkv/server/openai"
	"github.com/warmkv/warmkv/server/wire"
)

type tool struct {
	Type         string          `json:"type"`
	Name         string          `json:"name"`
	Description  string          `json:"description"`
	Parameters   wire.Schema     `json:"parameters"`
	Strict       bool            `json:"strict"`
	DeferLoading bool            `json:"defer_loading"`
	Execution    string          `json:"execution"` // of tool_search
	Tools        wire.List[tool] `json:"tools"`     // of a namespace
	Format       struct {
		Syntax     string `json:"syntax"`
		Definition string `json:"definition"`
	} `json:"format"`
}

type toolChoice struct {
	Type      string `json:"type"`
	Name      string `json:"name,omitzero"`
	Namespace string `json:"namespace,omitzero"`
	Mode      string `json:"mode,omitzero"`

	Tools wire.List[toolChoice] `json:"tools,omitzero"` // of allowed_tools
}

// A toolRegistry maps the names that the model sees back to the client's tools.
// Chat templates know only a flat list of functions with JSON arguments.
type toolRegistry struct {
	refs     map[string]toolRef
	isAdded  map[string]bool // to the request's Tools or LoadedTools
	deferred []chat.Tool
}

type toolRef struct {
	namespace, name string
	// kind is "function", "tool_search", or "custom" for free text, which the model gives as the argument "input".
	kind string
}

// searchToolName is both the type of the tool that loads others and the name by which the model calls it.
const searchToolName = "tool_search"

func newToolRegistry() *toolRegistry {
	return &toolRegistry{refs: map[string]toolRef{}, isAdded: map[string]bool{}}
}

var customSchema = jsontext.Value(`{"type":"object","properties":{"input":{"type":"string"}},"required":["input"]}`)

type customArguments struct {
	Input *string `json:"input"`
}

// maxNamespaceBytes bounds a name that is repeated in each of a namespace's tools.
const maxNamespaceBytes = 256

func flattenName(namespace, name string) string {
	if namespace == "" || namespace == "functions" { // the namespace of tools that have none
		return name
	}
	return strings.TrimSuffix(namespace, "__") + "__" + name
}

// visit calls use with each function of a list, which belongs to namespace if that is not nil.
func (registry *toolRegistry) visit(
	req *chat.Request, list string, namespace *tool, tools []tool, use func(definition chat.Tool, isDeferred bool),
) error {
	for i := range tools {
		t := &tools[i]
		if t.Type == searchToolName && t.Execution == "client" {
			t.Name = searchToolName
		} else if t.Type != "function" && t.Type != "custom" && t.Type != "namespace" {
			wire.Ignore(req, "tool "+t.Type)
			continue
		}
		switch {
		case t.Name == "":
			return wire.Invalid(wire.At(list, i)+".name", "a tool needs a name, beside its type")
		case t.Type == "namespace" && (namespace != nil || len(t.Name) > maxNamespaceBytes):
			return wire.Invalid(wire.At(list, i),
				"a namespace cannot be in another, and its name has a limit of %d bytes", maxNamespaceBytes)
		case t.Type == "namespace":
			if err := registry.visit(req, wire.At(list, i)+".tools", t, t.Tools, use); err != nil {
				return err
			}
			continue
		}
		ref, definition := toolRef{name: t.Name, kind: t.Type}, t.translate(req)
		if namespace != nil {
			ref.namespace, definition.Name = namespace.Name, flattenName(namespace.Name, t.Name)
			if i == 0 && namespace.Description != "" {
				definition.Description = namespace.Description + "\n\n" + definition.Description
			}
		}
		if known, ok := registry.refs[definition.Name]; ok && known != ref {
			return wire.Invalid(
				wire.At(list, i)+".name",
				"another tool also comes to the name %q",
				wire.Clip(definition.Name),
			)
		}
		registry.refs[definition.Name] = ref
		use(definition, t.DeferLoading)
	}
	return nil
}

// list adds tools to the template's list at the top of the prompt, and sets aside those with defer_loading.
func (registry *toolRegistry) list(req *chat.Request, field string, tools []tool) error {
	return registry.visit(req, field, nil, tools, func(definition chat.Tool, isDeferred bool) {
		if isDeferred {
			registry.deferred = append(registry.deferred, definition)
		} else {
			registry.listOnce(req, definition)
		}
	})
}

func (registry *toolRegistry) listOnce(req *chat.Request, definition chat.Tool) {
	if !registry.isAdded[definition.Name] {
		registry.isAdded[definition.Name] = true
		req.Tools = append(req.Tools, definition)
	}
}

// listUnsearchable lists the deferred tools if the client runs no search that could load them.
func (registry *toolRegistry) listUnsearchable(req *chat.Request) {
	if registry.refs[searchToolName].kind == searchToolName {
		return
	}
	for _, definition := range registry.deferred {
		registry.listOnce(req, definition)
	}
}

// load makes tools callable from this point of the conversation, and returns the text that defines them.
func (registry *toolRegistry) load(req *chat.Request, field string, tools []tool) (string, error) {
	var loaded []chat.Tool
	err := registry.visit(
		req,
		field,
		nil,
		tools,
		func(definition chat.Tool, _ bool) { loaded = append(loaded, definition) },
	)
	if len(req.LoadedTools)+len(loaded) > wire.MaxTools {
		return "", wire.Invalid(field, "the loaded tools are over the limit of %d", wire.MaxTools)
	}
	if len(loaded) == 0 {
		return "No tools were found.", err
	}
	for _, definition := range loaded {
		req.LoadTool(definition)
	}
	return chat.DescribeTools(loaded), err
}

func (t *tool) translate(req *chat.Request) chat.Tool {
	definition := chat.Tool{
		Name:        t.Name,
		Description: t.Description,
		Parameters:  t.Parameters.Value(),
		Strict:      t.Strict,
	}
	if t.Type != "custom" {
		return definition
	}
	definition.Parameters = customSchema
	definition.Description += "\n\nGive the whole text as the argument \"input\"."
	format := t.Format
	if format.Definition == "" {
		return definition
	}
	definition.Description += " It must follow this " + format.Syntax + " grammar:\n" + format.Definition
	if format.Syntax == "regex" {
		constrained := `"string","pattern":` + schema.Quote("^(?:"+format.Definition+")$")
		definition.GrammarSchema = bytes.Replace(customSchema, []byte(`"string"`), []byte(constrained), 1)
		definition.Strict = true
	} else { // the engines have no Lark, and a refusal would stop Codex, which checks such input itself
		wire.Ignore(req, "grammar of tool "+t.Name)
	}
	return definition
}

// parseCustomInput is a custom tool's text, from the arguments that the model wrote.
func parseCustomInput(arguments string) string {
	var a customArguments
	if json.Unmarshal([]byte(arguments), &a, wire.Lenient) != nil || a.Input == nil {
		return arguments // the client's own complaint then tells the model what it wrote
	}
	return *a.Input
}

func (b *body) translateToolChoice(req *chat.Request) (err error) {
	switch choice := b.ToolChoice.Value; choice.Type {
	case "":
		req.ToolChoice, err = openai.ToolChoice(b.ToolChoice.Text)
	case "function", "custom":
		if choice.Name == "" {
			return wire.Invalid("tool_choice.name", "name the tool to call")
		}
		req.ToolChoice = chat.ToolChoice{Mode: "required", Name: flattenName(choice.Namespace, choice.Name)}
	case "allowed_tools":
		isAllowed := map[string]bool{}
		for _, t := range choice.Tools {
			isAllowed[flattenName(t.Namespace, cmp.Or(t.Name, t.Type))] = true
		}
		req.DisableTools(func(name string) bool {
			return !isAllowed[name] && !isAllowed[b.toolRegistry.refs[name].namespace]
		})
		req.ToolChoice, err = openai.ToolChoice(choice.Mode)
	case searchToolName:
		req.ToolChoice = chat.ToolChoice{Mode: "required", Name: searchToolName}
	default:
		err = wire.Invalid("tool_choice", "the hosted tool %q is not available here", wire.Clip(choice.Type))
	}
	return err
}
