package anthropic

import (
	"cmp"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/wire"
)

type body struct {
	wire.Extensions
	Model         string             `json:"model"`
	MaxTokens     *int               `json:"max_tokens"`
	System        content            `json:"system"`
	Messages      wire.List[message] `json:"messages"`
	Tools         wire.List[tool]    `json:"tools"`
	StopSequences []string           `json:"stop_sequences"`
	Stream        bool               `json:"stream"`
	CacheControl  *wire.CacheControl `json:"cache_control"`
	ToolChoice    struct {
		Type       string `json:"type"`
		Name       string `json:"name"`
		NoParallel bool   `json:"disable_parallel_tool_use"`
	} `json:"tool_choice"`
	Thinking struct {
		Type   string `json:"type"`
		Budget *int   `json:"budget_tokens"`
	} `json:"thinking"`
	OutputConfig struct {
		Effort string  `json:"effort"`
		Format *format `json:"format"`
	} `json:"output_config"`
	OutputFormat *format      `json:"output_format"` // the older place of output_config.format
	Unknown      wire.Unknown `json:",embed"`
}

type format struct {
	Schema wire.Schema `json:"schema"`
}

// A translation is a request being built, in prompt order: tools, system, messages.
type translation struct {
	req      *chat.Request
	markers  markers
	thoughts []string // the thinking blocks of the turn under way

	deferred map[string]chat.Tool // the defer_loading tools that no message has loaded yet
}

// Parse translates a body of /v1/messages.
func Parse(data []byte) (*chat.Request, error) { return wire.Parse(data, new(body)) }

// Translate implements wire.Translator.
func (b *body) Translate() (*chat.Request, error) {
	req := b.Request(chat.Anthropic, b.Model)
	b.Unknown.List(req, "")
	req.MaxTokens, req.Sampling.Stop = b.MaxTokens, b.StopSequences
	req.Cache = chat.CacheHints{Marker: b.CacheControl.Marker()}
	req.Reasoning = chat.Reasoning{Effort: b.OutputConfig.Effort, Budget: b.Thinking.Budget}
	if b.Thinking.Type != "" {
		req.Reasoning.Enabled = new(b.Thinking.Type != "disabled")
	}
	if f := cmp.Or(b.OutputConfig.Format, b.OutputFormat); f != nil {
		req.Format = &chat.Format{Schema: f.Schema.Value()}
	}
	if b.Unknown.Has("compaction") {
		return nil, wire.Invalid("compaction", "not supported: ask the model for a summary, and send that as a message")
	}
	if len(b.Messages) == 0 {
		return nil, wire.Invalid("messages", "at least one message is required")
	}
	req.Messages = make([]chat.Message, 0, len(b.Messages)+1)
	t := translation{req: req}
	if err := cmp.Or(t.addTools(b), t.addSystem(&b.System), t.addMessages(b.Messages)); err != nil {
		return nil, err
	}
	return req, cmp.Or(t.markers.check(b.CacheControl), b.checkPrewarm(req), b.Finish(req, b.Unknown),
		wire.InRange("max_tokens", b.MaxTokens, 0, wire.MaxCount))
}

// checkPrewarm refuses what Anthropic refuses beside max_tokens: 0.
func (b *body) checkPrewarm(req *chat.Request) error {
	var conflict string
	switch {
	case !req.WarmOnly():
		return nil
	case b.Stream:
		conflict = "stream: true"
	case b.Thinking.Type == "enabled":
		conflict = "thinking.type: enabled"
	case req.Format != nil:
		conflict = "output_config.format"
	case req.ToolChoice.Mode == "required":
		conflict = "tool_choice of type tool or any"
	default:
		return nil
	}
	return wire.Invalid("max_tokens", "0 only warms the cache, and cannot be used with %s", conflict)
}
