package openai

import (
	"cmp"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/wire"
)

type chatBody struct {
	common
	Messages          wire.List[message] `json:"messages"`
	Tools             wire.List[tool]    `json:"tools"`
	ToolChoice        wire.TextOr[tool]  `json:"tool_choice"`
	ParallelToolCalls *bool              `json:"parallel_tool_calls"`
	Logprobs          bool               `json:"logprobs"`
	TopLogprobs       *int               `json:"top_logprobs"`
	ReasoningEffort   string             `json:"reasoning_effort"`
	ThinkingBudget    *int               `json:"thinking_budget_tokens"`
	Thinking          struct {           // DeepSeek's switch
		Type string `json:"type"`
	} `json:"thinking"`
	CacheControl *wire.CacheControl `json:"cache_control"`
	Unknown      wire.Unknown       `json:",embed"`
}

type message struct {
	Role             chat.Role           `json:"role"`
	Name             string              `json:"name"`
	Content          wire.Content[part]  `json:"content"`
	ReasoningContent string              `json:"reasoning_content"`
	Reasoning        string              `json:"reasoning"`
	ToolCalls        wire.List[sentCall] `json:"tool_calls"`
	ToolCallID       string              `json:"tool_call_id"`
}

type sentCall struct {
	ID       string `json:"id"`
	Function struct {
		Name      string                `json:"name"`
		Arguments wire.TextOr[wire.Raw] `json:"arguments"`
	} `json:"function"`
}

type part struct {
	Type     string `json:"type"`
	Text     string `json:"text"`
	Refusal  string `json:"refusal"`
	ImageURL wire.TextOr[struct {
		URL string `json:"url"`
	}] `json:"image_url"`
	Breakpoint   *Breakpoint        `json:"prompt_cache_breakpoint"`
	CacheControl *wire.CacheControl `json:"cache_control"` // as gateways to Claude take it
}

// A tool is a definition, or a reference to one in tool_choice.
type tool struct {
	Type     string `json:"type"`
	Function struct {
		Name        string      `json:"name"`
		Description string      `json:"description"`
		Parameters  wire.Schema `json:"parameters"`
		Strict      bool        `json:"strict"`
	} `json:"function"`
	CacheControl *wire.CacheControl `json:"cache_control"`
	AllowedTools struct {
		Mode  string          `json:"mode"`
		Tools wire.List[tool] `json:"tools"`
	} `json:"allowed_tools"`
}

// ParseChat translates a body of /v1/chat/completions.
func ParseChat(body []byte) (*chat.Request, error) { return wire.Parse(body, new(chatBody)) }

// Translate implements wire.Translator.
func (b *chatBody) Translate() (*chat.Request, error) {
	req, err := b.request(chat.OpenAIChat)
	if err != nil {
		return nil, err
	}
	b.Unknown.List(req, "")
	if len(b.Messages) == 0 {
		return nil, wire.Invalid("messages", "send at least one message")
	}
	req.Messages = make([]chat.Message, len(b.Messages))
	for i := range b.Messages {
		if req.Messages[i], err = b.Messages[i].translate(wire.At("messages", i)); err != nil {
			return nil, err
		}
	}
	req.Cache.Marker = b.CacheControl.Marker()
	req.Reasoning.Budget = b.ThinkingBudget
	if b.Thinking.Type != "" {
		req.Reasoning.Enabled = new(b.Thinking.Type != "disabled")
	}
	SetEffort(req, b.ReasoningEffort)
	if b.Logprobs {
		req.Sampling.TopLogprobs = cmp.Or(b.TopLogprobs, new(0))
	} else if b.TopLogprobs != nil && *b.TopLogprobs != 0 {
		return nil, wire.Invalid("top_logprobs", "it needs logprobs: true")
	}
	return req, cmp.Or(
		wire.InRange("top_logprobs", b.TopLogprobs, 0, wire.MaxLogprobs), b.addTools(req), b.Finish(req, b.Unknown))
}

func (b *chatBody) addTools(req *chat.Request) (err error) {
	req.ParallelToolCalls = b.ParallelToolCalls
	for i, t := range b.Tools {
		switch f := t.Function; {
		case t.Type != "function" && t.Type != "":
			wire.Ignore(req, "tool "+t.Type)
		case f.Name == "":
			return wire.Invalid(wire.At("tools", i)+".function.name", "a tool needs a name")
		default:
			req.Tools = append(req.Tools, chat.Tool{
				Name: f.Name, Description: f.Description, Parameters: f.Parameters.Value(), Strict: f.Strict,
				Marker: t.CacheControl.Marker(),
			})
		}
	}
	switch choice := b.ToolChoice.Value; {
	case choice.Function.Name != "":
		req.ToolChoice = chat.ToolChoice{Mode: "required", Name: choice.Function.Name}
	case choice.Type == "allowed_tools":
		isAllowed := map[string]bool{}
		for _, t := range choice.AllowedTools.Tools {
			isAllowed[t.Function.Name] = true
		}
		req.DisableTools(func(name string) bool { return !isAllowed[name] })
		req.ToolChoice, err = ToolChoice(choice.AllowedTools.Mode)
	case choice.Type != "":
		err = wire.Invalid(
			"tool_choice",
			"name a function, as in {\"type\": \"function\", \"function\": {\"name\": …}}",
		)
	default:
		req.ToolChoice, err = ToolChoice(b.ToolChoice.Text)
	}
	return err
}

func (m *message) translate(where string) (chat.Message, error) {
	out := chat.Message{
		Role:       m.Role,
		Where:      where,
		Name:       m.Name,
		ToolCallID: m.ToolCallID,
		Reasoning:  cmp.Or(m.ReasoningContent, m.Reasoning),
	}
	switch m.Role {
	case chat.System, chat.Developer, chat.User, chat.Assistant, chat.ToolResult:
	case "function":
		out.Role = chat.ToolResult
	default:
		return out, wire.Invalid(
			where+".role",
			"%q is not one of system, developer, user, assistant, tool",
			wire.Clip(string(m.Role)),
		)
	}
	if m.Content.Kind == '"' {
		out.Parts = []chat.Part{{Text: m.Content.Text}}
	} else if err := m.Content.Check(where, ".content"); err != nil && (m.Role != chat.Assistant || !m.Content.Absent()) {
		return out, err
	}
	for i := range m.Content.Items {
		p, err := m.Content.Items[i].translate(where, i)
		if err != nil {
			return out, err
		}
		out.Parts = append(out.Parts, p)
	}
	for i, call := range m.ToolCalls {
		f := call.Function
		if f.Name == "" {
			return out, wire.Invalid(wire.At(where+".tool_calls", i)+".function.name", "a tool call needs a name")
		}
		arguments := wire.Arguments(f.Arguments.Text + string(f.Arguments.Value))
		out.ToolCalls = append(out.ToolCalls, chat.ToolCall{ID: call.ID, Name: f.Name, Arguments: arguments})
	}
	return out, nil
}

func (p *part) translate(where string, i int) (out chat.Part, err error) {
	out.Marker = cmp.Or(p.Breakpoint.Marker(), p.CacheControl.Marker())
	switch p.Type {
	case "text", "refusal":
		out.Text = cmp.Or(p.Text, p.Refusal)
	case "image_url":
		out.Image, err = wire.ImageURL(
			wire.At(where+".content", i)+".image_url",
			cmp.Or(p.ImageURL.Text, p.ImageURL.Value.URL),
		)
	default:
		err = wire.Invalid(
			wire.At(where+".content", i)+".type",
			"%q is not supported: send text or image_url",
			wire.Clip(p.Type),
		)
	}
	return out, err
}
