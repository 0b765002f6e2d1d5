package chat

import (
	"encoding/json/jsontext"
	"slices"
	"strings"
)

// A Tool is a function that the model may call.
type Tool struct {
	Name        string
	Description string
	Parameters  jsontext.Value // the JSON schema that the model is shown, key order intact
	Marker      *Marker

	GrammarSchema jsontext.Value // the schema that constrains the arguments, if it is not Parameters
	Strict        bool           // a call that violates the schema is an error
	Disabled      bool           // it stays in the prompt, so that the prefix is unchanged, but cannot be called
}

// GetParameters returns Parameters, or the schema of a function without parameters.
func (t Tool) GetParameters() jsontext.Value {
	if len(t.Parameters) == 0 {
		return jsontext.Value(`{"type":"object","properties":{}}`)
	}
	return t.Parameters
}

// GetGrammarSchema returns the schema that constrains the arguments.
func (t Tool) GetGrammarSchema() jsontext.Value {
	if t.GrammarSchema != nil {
		return t.GrammarSchema
	}
	return t.GetParameters()
}

// ListCallableTools returns the tools that the answer may call. A loaded tool replaces a listed one of the same name.
func (r *Request) ListCallableTools() []Tool {
	if r.ToolChoice.Mode == "none" {
		return nil
	}
	isLoaded := make(map[string]bool, len(r.LoadedTools))
	for _, t := range r.LoadedTools {
		isLoaded[t.Name] = true
	}
	listed := slices.DeleteFunc(slices.Clone(r.Tools), func(t Tool) bool { return isLoaded[t.Name] })
	return slices.DeleteFunc(append(listed, r.LoadedTools...), func(t Tool) bool {
		return t.Disabled || r.ToolChoice.Name != "" && t.Name != r.ToolChoice.Name
	})
}

// LoadTool adds t to LoadedTools, in place of an earlier definition.
func (r *Request) LoadTool(t Tool) {
	r.LoadedTools = append(slices.DeleteFunc(r.LoadedTools, func(other Tool) bool { return other.Name == t.Name }), t)
}

// DisableTools disables the tools whose names match.
func (r *Request) DisableTools(matches func(name string) bool) {
	for _, tools := range [][]Tool{r.Tools, r.LoadedTools} {
		for i := range tools {
			tools[i].Disabled = tools[i].Disabled || matches(tools[i].Name)
		}
	}
}

// DescribeTools returns the text that defines tools inside a message, apart from the template's own list.
func DescribeTools(tools []Tool) string {
	var text strings.Builder
	text.WriteString("You can call these tools:")
	for _, t := range tools {
		text.WriteString("\n\n## " + t.Name + "\n" + t.Description + "\nParameters: " + string(t.GetParameters()))
	}
	return text.String()
}
