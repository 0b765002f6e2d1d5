package gemini

import (
	"slices"
	"strings"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/wire"
)

type tool struct {
	Functions repeated[struct {
		Name        string      `json:"name"`
		Description string      `json:"description"`
		Parameters  wire.Schema `json:"parameters"`
		JSONSchema  wire.Schema `json:"parametersJsonSchema,case:ignore"`
	}] `json:"functionDeclarations,case:ignore"`
	Hosted wire.Unknown `json:",embed"`
}

type toolConfig struct {
	Calling struct {
		Mode    string   `json:"mode"`
		Allowed []string `json:"allowedFunctionNames,case:ignore"`
	} `json:"functionCallingConfig,case:ignore"`
	Unknown wire.Unknown `json:",embed"`
}

func addTools(req *chat.Request, tools []tool) error {
	for i, t := range tools {
		t.Hosted.List(req, "tool ")
		for j, function := range t.Functions {
			field := wire.At(wire.At("tools", i)+".functionDeclarations", j)
			if function.Name == "" {
				return wire.Invalid(field+".name", "a function needs a name")
			}
			schema, err := selectSchema(field+".parameters", function.Parameters, function.JSONSchema)
			if err != nil {
				return err
			}
			translated := chat.Tool{Name: function.Name, Description: function.Description, Parameters: schema}
			req.Tools = append(req.Tools, translated)
		}
	}
	return nil
}

func (t *toolConfig) apply(req *chat.Request) error {
	if t == nil {
		return nil
	}
	t.Unknown.List(req, "toolConfig.")
	return applyToolChoice(req, "toolConfig.functionCallingConfig", t.Calling.Mode, t.Calling.Allowed)
}

// applyToolChoice disables the tools that are not allowed. They stay in the prompt, so that the prefix is unchanged.
func applyToolChoice(req *chat.Request, field, mode string, allowed []string) error {
	switch strings.ToUpper(mode) {
	case "", "MODE_UNSPECIFIED", "AUTO":
	case "NONE":
		req.ToolChoice.Mode = "none"
	case "ANY":
		req.ToolChoice.Mode = "required"
	case "VALIDATED":
		for i := range req.Tools {
			req.Tools[i].Strict = true
		}
	default:
		return wire.OneOf(field+".mode", mode, "AUTO", "ANY", "NONE", "VALIDATED")
	}
	if len(allowed) > wire.MaxTools {
		return wire.Invalid(field, "%d allowed functions are over the limit of %d", len(allowed), wire.MaxTools)
	}
	for _, name := range allowed {
		if !slices.ContainsFunc(req.Tools, func(t chat.Tool) bool { return t.Name == name }) {
			return wire.Invalid(field, "the allowed function %q is not declared", wire.Clip(name))
		}
	}
	if len(allowed) > 0 {
		req.DisableTools(func(name string) bool { return !slices.Contains(allowed, name) })
	}
	return nil
}
