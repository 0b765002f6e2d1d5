package client

import (
	"encoding/json/jsontext"
	"strings"
	"time"

	"github.com/warmkv/warmkv/internal/chat"
)

// A Protocol is a way to ask. The zero value means Chat.
type Protocol string

// The protocols.
const (
	Chat        Protocol = "chat"
	Completions Protocol = "completions"
	Messages    Protocol = "messages"
	Responses   Protocol = "responses"
	Ollama      Protocol = "ollama"
)

// A Message is one turn.
type Message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
	// These are sent only in Chat.
	Reasoning  string         `json:"reasoning_content,omitzero"`
	ToolCalls  jsontext.Value `json:"tool_calls,omitzero"`
	ToolCallID string         `json:"tool_call_id,omitzero"`
}

// A Tool is a function that the model is offered.
type Tool struct {
	Name        string         `json:"name"`
	Description string         `json:"description"`
	Parameters  jsontext.Value `json:"parameters"`
}

// A Request is a prompt and how to send it.
type Request struct {
	System   string
	Turns    []Message
	Tools    []Tool
	Output   int // tokens to generate; 0 means 1
	Protocol Protocol
	Whole    bool                // not streamed
	Pause    time.Duration       // that a benchmark waits before it sends this
	Untimed  bool                // a benchmark leaves it out of the results
	Progress func(chat.Progress) // called during prefill, if set
}

// Ask is a question about a document.
func Ask(document, question string) Request {
	return Request{System: document, Turns: []Message{{Role: "user", Content: question}}}
}

// body has the fields of every protocol.
type body struct {
	Model    string    `json:"model"`
	Stream   bool      `json:"stream"`
	Messages []Message `json:"messages,omitempty"`
	Input    []Message `json:"input,omitempty"`
	Prompt   string    `json:"prompt,omitzero"`
	System   string    `json:"system,omitzero"`
	Tools    []anyTool `json:"tools,omitempty"`

	MaxTokens       int            `json:"max_tokens,omitzero"`
	MaxOutputTokens int            `json:"max_output_tokens,omitzero"`
	IgnoreEOS       bool           `json:"ignore_eos,omitzero"`
	ReturnProgress  bool           `json:"return_progress,omitzero"`
	StreamOptions   jsontext.Value `json:"stream_options,omitzero"`
	Options         ollamaOptions  `json:"options,omitzero"`
}

type anyTool struct {
	Type        string         `json:"type,omitzero"`
	Function    Tool           `json:"function,omitzero"`
	Name        string         `json:"name,omitzero"`
	Description string         `json:"description,omitzero"`
	Parameters  jsontext.Value `json:"parameters,omitzero"`
	InputSchema jsontext.Value `json:"input_schema,omitzero"`
}

type ollamaOptions struct {
	NumPredict int `json:"num_predict,omitzero"`
	NumCtx     int `json:"num_ctx,omitzero"`
}

func (e Endpoint) encode(req Request) (path string, b body) {
	b = body{Model: e.Model, Stream: !req.Whole}
	output := max(req.Output, 1)
	all := req.Turns
	if req.System != "" {
		all = append([]Message{{Role: "system", Content: req.System}}, all...)
	}
	for _, t := range req.Tools {
		b.Tools = append(b.Tools, t.as(req.Protocol))
	}
	switch req.Protocol {
	case Messages:
		b.System, b.Messages, b.MaxTokens = req.System, req.Turns, output
		return "/v1/messages", b
	case Responses:
		b.Input, b.MaxOutputTokens = all, output
		return "/v1/responses", b
	case Ollama:
		b.Messages, b.Options = all, ollamaOptions{output, e.NumCtx}
		return "/api/chat", b
	}
	b.MaxTokens, b.IgnoreEOS, b.ReturnProgress = output, output > 1, req.Progress != nil
	if b.Stream {
		b.StreamOptions = jsontext.Value(`{"include_usage":true}`)
	}
	if req.Protocol == Completions {
		var prompt strings.Builder
		for _, m := range all {
			prompt.WriteString(m.Content + "\n")
		}
		b.Prompt = prompt.String()
		return "/v1/completions", b
	}
	b.Messages = all
	return "/v1/chat/completions", b
}

func (t Tool) as(p Protocol) anyTool {
	switch p {
	case Messages:
		return anyTool{Name: t.Name, Description: t.Description, InputSchema: t.Parameters}
	case Responses:
		return anyTool{Type: "function", Name: t.Name, Description: t.Description, Parameters: t.Parameters}
	default:
		return anyTool{Type: "function", Function: t}
	}
}
