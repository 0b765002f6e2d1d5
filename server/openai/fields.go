package openai

import (
	"cmp"
	"time"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/wire"
)

// CacheFields are OpenAI's and DeepSeek's request-level cache controls.
type CacheFields struct {
	PromptCacheKey       string       `json:"prompt_cache_key"`
	PromptCacheRetention string       `json:"prompt_cache_retention"`
	PromptCacheOptions   CacheOptions `json:"prompt_cache_options"`
	UserID               string       `json:"user_id"`
}

// CacheOptions is prompt_cache_options.
type CacheOptions struct {
	Mode    string `json:"mode,omitzero"`
	TTL     TTL    `json:"ttl,omitzero"`
	Prewarm bool   `json:"prewarm,omitzero"`
}

// Apply sets req's cache hints. Call it after MaxTokens is set.
func (f *CacheFields) Apply(req *chat.Request) error {
	options := f.PromptCacheOptions
	req.Cache = chat.CacheHints{
		Key:       cmp.Or(f.PromptCacheKey, f.UserID),
		Retention: f.PromptCacheRetention,
		Explicit:  options.Mode == "explicit",
		TTL:       ttls[string(options.TTL)],
	}
	if req.Cache.Retention == "in-memory" { // the spelling of older SDKs
		req.Cache.Retention = "in_memory"
	}
	if options.Prewarm {
		req.MaxTokens = new(0)
	}
	return cmp.Or(
		wire.OneOf("prompt_cache_retention", req.Cache.Retention, "in_memory", "24h"),
		wire.OneOf("prompt_cache_options.mode", options.Mode, "implicit", "explicit"))
}

// A TTL is a cache lifetime as OpenAI spells it.
type TTL string

var ttls = map[string]time.Duration{"30m": 30 * time.Minute, "12h": 12 * time.Hour}

// UnmarshalText implements encoding.TextUnmarshaler.
func (t *TTL) UnmarshalText(text []byte) error {
	*t = TTL(text)
	return wire.Among(string(text), "30m", "12h")
}

// A Breakpoint is prompt_cache_breakpoint.
type Breakpoint struct {
	TTL TTL `json:"ttl"`
}

// Marker is nil for a nil Breakpoint.
func (b *Breakpoint) Marker() *chat.Marker {
	if b == nil {
		return nil
	}
	return &chat.Marker{TTL: ttls[string(b.TTL)]}
}

// SetEffort applies a reasoning effort, of which "none" turns thinking off.
func SetEffort(req *chat.Request, effort string) {
	if effort == "none" {
		req.Reasoning.Enabled = new(false)
	} else {
		req.Reasoning.Effort = effort
	}
}

// Format translates a response format's type and schema.
func Format(field, kind string, schema wire.Schema) (*chat.Format, error) {
	switch {
	case kind == "json_schema" && schema == nil:
		return nil, wire.Invalid(field, "the type json_schema needs a schema")
	case kind == "json_schema" || kind == "json_object":
		return &chat.Format{Schema: schema.Value()}, nil
	}
	return nil, wire.OneOf(field+".type", kind, "text", "json_object", "json_schema")
}

// ToolChoice translates a tool_choice that is a string.
func ToolChoice(mode string) (chat.ToolChoice, error) {
	return chat.ToolChoice{Mode: mode}, wire.OneOf("tool_choice", mode, "auto", "none", "required")
}

// common holds the fields that chat and text completions share.
type common struct {
	wire.Extensions
	CacheFields
	Model               string                `json:"model"`
	Stop                wire.TextOr[[]string] `json:"stop"`
	MaxTokens           *int                  `json:"max_tokens"`
	MaxCompletionTokens *int                  `json:"max_completion_tokens"`
	NPredict            *int                  `json:"n_predict"`
	N                   *int                  `json:"n"`
	JSONSchema          wire.Schema           `json:"json_schema"`
	ResponseFormat      struct {
		Type       string      `json:"type"`
		Schema     wire.Schema `json:"schema"`
		JSONSchema struct {
			Schema wire.Schema `json:"schema"`
		} `json:"json_schema"`
	} `json:"response_format"`

	Stream         bool `json:"stream"`
	ReturnProgress bool `json:"return_progress"`
	StreamOptions  struct {
		IncludeUsage bool `json:"include_usage"`
	} `json:"stream_options"`
}

func (b *common) request(protocol chat.Protocol) (*chat.Request, error) {
	req := b.Request(protocol, b.Model)
	req.Sampling.Stop = b.Stop.Value
	if b.Stop.Text != "" {
		req.Sampling.Stop = []string{b.Stop.Text}
	}
	// llama.cpp's clients send -1 for no limit.
	if limit := cmp.Or(b.MaxCompletionTokens, b.MaxTokens, b.NPredict); limit != nil && *limit != -1 {
		req.MaxTokens = limit
	}
	kind, schema := b.ResponseFormat.Type, b.ResponseFormat.JSONSchema.Schema
	if schema == nil {
		schema = b.ResponseFormat.Schema
	}
	if schema == nil && b.JSONSchema != nil {
		kind, schema = "json_schema", b.JSONSchema
	}
	var err error
	if req.Format, err = Format("response_format", kind, schema); err != nil {
		return nil, err
	}
	return req, cmp.Or(b.Apply(req),
		wire.InRange("max_tokens", req.MaxTokens, 0, wire.MaxCount), wire.InRange("n", b.N, 1, wire.MaxChoices))
}

// choices repeats req n times. They run one after another, so each later one is a hit.
func (b *common) choices(req *chat.Request) []*chat.Request {
	reqs := []*chat.Request{req}
	for i := 1; b.N != nil && i < *b.N; i++ {
		again := *req
		if seed := req.Sampling.Seed; seed != nil && *seed >= 0 {
			again.Sampling.Seed = new(*seed + int64(i))
		}
		reqs = append(reqs, &again)
	}
	return reqs
}
