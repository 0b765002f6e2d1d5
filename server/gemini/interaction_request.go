package gemini

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"slices"
	"strings"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/wire"
)

type interactionBody struct {
	Model             string                           `json:"model"`
	Input             wire.TextOr[repeated[inputStep]] `json:"input"`
	SystemInstruction string                           `json:"system_instruction"`
	Tools             wire.List[interactionTool]       `json:"tools"`
	Config            interactionConfig                `json:"generation_config"`
	Formats           repeated[responseFormat]         `json:"response_format"`
	MIMEType          string                           `json:"response_mime_type"`
	Modalities        []string                         `json:"response_modalities"`
	Stream            bool                             `json:"stream"`
	Store             *bool                            `json:"store"`
	Background        bool                             `json:"background"`
	PreviousID        string                           `json:"previous_interaction_id"`
	CacheKey          string                           `json:"prompt_cache_key"`
	CacheSalt         string                           `json:"cache_salt"`
	Unknown           wire.Unknown                     `json:",embed"`

	history []chat.Message // of PreviousID
}

type interactionTool struct {
	Type        string      `json:"type"`
	Name        string      `json:"name"`
	Description string      `json:"description"`
	Parameters  wire.Schema `json:"parameters"`
}

type interactionConfig struct {
	Temperature     *float64 `json:"temperature"`
	TopP            *float64 `json:"top_p"`
	Seed            *int64   `json:"seed"`
	MaxOutputTokens *int     `json:"max_output_tokens"`
	StopSequences   []string `json:"stop_sequences"`
	ThinkingLevel   string   `json:"thinking_level"`
	Summaries       string   `json:"thinking_summaries"`
	ToolChoice      wire.TextOr[struct {
		Allowed struct {
			Mode  string   `json:"mode"`
			Tools []string `json:"tools"`
		} `json:"allowed_tools"`
	}] `json:"tool_choice"`
	Unknown wire.Unknown `json:",embed"`
}

type responseFormat struct {
	Type     string      `json:"type"`
	MIMEType string      `json:"mime_type"`
	Schema   wire.Schema `json:"schema"`
}

// An inputStep has the fields of every type of step and of content.
type inputStep struct {
	Type      string                           `json:"type"`
	Content   wire.TextOr[repeated[inputStep]] `json:"content"`
	Text      string                           `json:"text"`
	Data      string                           `json:"data"`
	MIMEType  string                           `json:"mime_type"`
	URI       string                           `json:"uri"`
	Signature string                           `json:"signature"`
	Summary   repeated[inputStep]              `json:"summary"`
	ID        string                           `json:"id"`
	CallID    string                           `json:"call_id"`
	Name      string                           `json:"name"`
	Arguments wire.Schema                      `json:"arguments"`
	Result    wire.Raw                         `json:"result"`
}

// ParseInteraction translates a body of the Interactions API's create call.
func ParseInteraction(data []byte) (*chat.Request, error) {
	return wire.Parse(data, new(interactionBody))
}

// Translate implements wire.Translator.
func (b *interactionBody) Translate() (*chat.Request, error) {
	switch {
	case b.Background:
		return nil, wire.Invalid("background", "not supported: stream the interaction instead")
	case b.PreviousID != "" && b.history == nil:
		return nil, wire.Invalid("previous_interaction_id", "a saved request must have the whole conversation in input")
	case !b.Input.IsText && len(b.Input.Value) == 0:
		return nil, wire.Invalid("input", "send a string, contents or steps")
	}
	config := &b.Config
	req := &chat.Request{
		Protocol: chat.GeminiInteractions, Model: strings.TrimPrefix(b.Model, modelPrefix),
		Tenant: chat.Tenant{Salt: b.CacheSalt}, Cache: chat.CacheHints{Key: b.CacheKey},
		MaxTokens: config.MaxOutputTokens, Sampling: chat.Sampling{
			Temperature: config.Temperature, TopP: config.TopP, Seed: config.Seed, Stop: config.StopSequences,
		},
	}
	b.Unknown.List(req, "")
	config.Unknown.List(req, "generation_config.")
	if b.SystemInstruction != "" {
		parts := []chat.Part{{Text: b.SystemInstruction}}
		req.Messages = []chat.Message{{Role: chat.System, Where: "system_instruction", Parts: parts}}
	}
	req.Messages = slices.Concat(req.Messages, b.history)
	choice := config.ToolChoice.Value.Allowed
	return req, cmp.Or(
		refuseFields(b.Unknown, "", "agent", "cached_content", "continuation_token", "environment"),
		b.addInput(req), b.addTools(req), b.applyFormat(req), checkModalities("response_modalities", b.Modalities),
		applyToolChoice(req, "generation_config.tool_choice", config.ToolChoice.Text+choice.Mode, choice.Tools),
		thinkingConfig{Level: config.ThinkingLevel}.apply(req),
		wire.InRange("generation_config.max_output_tokens", config.MaxOutputTokens, 0, wire.MaxCount),
	)
}

func (b *interactionBody) addTools(req *chat.Request) error {
	for i, t := range b.Tools {
		switch {
		case t.Type != "function":
			wire.Ignore(req, "tool "+t.Type)
		case t.Name == "":
			return wire.Invalid(wire.At("tools", i)+".name", "a function needs a name")
		default:
			translated := chat.Tool{Name: t.Name, Description: t.Description, Parameters: t.Parameters.Value()}
			req.Tools = append(req.Tools, translated)
		}
	}
	return nil
}

func (b *interactionBody) applyFormat(req *chat.Request) error {
	var schema jsontext.Value
	mimeType := b.MIMEType
	for _, format := range b.Formats {
		if format.Type != "text" {
			return wire.Invalid("response_format", `send {"type":"text","mime_type":"application/json","schema":…}`)
		}
		mimeType, schema = cmp.Or(format.MIMEType, mimeType), format.Schema.Value()
	}
	if mimeType == jsonMIMEType || schema != nil {
		req.Format = &chat.Format{Schema: schema}
	}
	return wire.OneOf("response_format.mime_type", mimeType, "text/plain", jsonMIMEType)
}

func isContent(step inputStep) bool {
	return slices.Contains([]string{"text", "image", "document", "audio", "video"}, step.Type)
}

func (b *interactionBody) addInput(req *chat.Request) error {
	if b.Input.IsText || isContent(b.Input.Value[0]) {
		return addStepContent(req, chat.Message{Role: chat.User, Where: "input"}, b.Input, "input")
	}
	for i := range b.Input.Value {
		if err := addStep(req, &b.Input.Value[i], wire.At("input", i)); err != nil {
			return err
		}
	}
	return nil
}

func addStep(req *chat.Request, step *inputStep, where string) error {
	m := chat.Message{Role: chat.Assistant, Where: where}
	switch step.Type {
	case "user_input":
		m.Role = chat.User
		return addStepContent(req, m, step.Content, where+".content")
	case "model_output":
		return addStepContent(req, m, step.Content, where+".content")
	case "function_result":
		m.Role, m.ToolCallID, m.Name = chat.ToolResult, step.CallID, step.Name
		return addStepContent(req, m, parseResult(step.Result), where+".result")
	case "thought":
		var summary strings.Builder
		for _, item := range step.Summary {
			summary.WriteString(item.Text)
		}
		m.Reasoning = cmp.Or(readSignature(step.Signature), summary.String())
	case "function_call":
		if step.Name == "" {
			return wire.Invalid(where+".name", "a call needs a name")
		}
		m.ToolCalls = []chat.ToolCall{{ID: step.ID, Name: step.Name, Arguments: cmp.Or(string(step.Arguments), "{}")}}
	default:
		return wire.Invalid(where+".type", "%q is not one of user_input, model_output, thought, function_call, "+
			"function_result", wire.Clip(step.Type))
	}
	appendMessage(req, m)
	return nil
}

// parseResult reads a function's result: a string, a list of contents, or any other JSON as text.
func parseResult(result wire.Raw) (parsed wire.TextOr[repeated[inputStep]]) {
	isString, isList := jsontext.Value(result).Kind() == '"', jsontext.Value(result).Kind() == '['
	if (isString || isList) && json.Unmarshal(result, &parsed, wire.Lenient) == nil {
		if isString || len(parsed.Value) > 0 && isContent(parsed.Value[0]) {
			return parsed
		}
	}
	return wire.TextOr[repeated[inputStep]]{IsText: true, Text: string(result)}
}

func addStepContent(req *chat.Request, m chat.Message, contents wire.TextOr[repeated[inputStep]], field string) error {
	if contents.IsText {
		appendPart(&m, chat.Part{Text: contents.Text})
	}
	for i, item := range contents.Value {
		p, where := chat.Part{Text: item.Text}, wire.At(field, i)
		var err error
		switch {
		case item.Type == "text":
		case item.URI != "":
			err = wire.Invalid(where+".uri", inlineOnly+", as data")
		case isContent(item):
			p, err = decodeFile(where, cmp.Or(item.MIMEType, item.Type), item.Data)
		default:
			err = wire.Invalid(where+".type", "%q is not one of text, image, document", wire.Clip(item.Type))
		}
		if err != nil {
			return err
		}
		appendPart(&m, p)
	}
	appendMessage(req, m)
	return nil
}
