// Package chat holds the protocol-neutral request, stream event and receipt.
// Wire protocols translate to these types, and engines translate from them.
package chat

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json/jsontext"
	"strings"
	"time"
)

// A Tenant is the unit of isolation: tenants share no cached state.
type Tenant struct {
	Key  string // digest of the API key, from KeyDigest; it owns the receipts
	Salt string // the request's cache_salt, which narrows the cache further
}

// KeyDigest stands for an API key everywhere past the HTTP layer, so that no key is kept in clear.
func KeyDigest(apiKey string) string {
	sum := sha256.Sum256([]byte("warmkv key\x00" + apiKey))
	return hex.EncodeToString(sum[:])
}

// Scope is a string that two tenants share only when they are equal.
func (t Tenant) Scope() string { return t.Key + "\x00" + t.Salt }

// Label is a short name that is safe in logs.
func (t Tenant) Label() string { return t.Key[:min(8, len(t.Key))] }

// Protocol names the wire protocol that a request came in by.
type Protocol string

// The protocols.
const (
	OpenAIChat         Protocol = "chat"
	OpenAICompletions  Protocol = "completions"
	OpenAIResponses    Protocol = "responses"
	Anthropic          Protocol = "anthropic"
	Ollama             Protocol = "ollama"
	Gemini             Protocol = "gemini"
	GeminiInteractions Protocol = "interactions"
)

// A Request is one call for one answer. It has either Messages or Raw.
type Request struct {
	Tenant   Tenant
	Protocol Protocol
	Arrived  time.Time // when the first byte came in; TTFT counts from here
	Model    string

	Messages []Message // in the client's order, system and developer messages included
	Raw      *Raw
	// ContinueFinal says whether a final assistant message is continued, or followed by a new one. nil continues it.
	ContinueFinal *bool

	Tools             []Tool
	LoadedTools       []Tool // callable too, but defined in the text of the message that loaded them
	ToolChoice        ToolChoice
	ParallelToolCalls *bool
	Format            *Format
	Reasoning         Reasoning
	TemplateKwargs    jsontext.Value // a JSON object for the chat template

	MaxTokens *int // nil has no limit; 0 only warms the cache
	Sampling  Sampling
	Lora      []LoraScale
	Cache     CacheHints

	DisableReuse bool // cache_prompt is false: prefill the whole prompt in an empty slot

	KeepAlive     *time.Duration // how long the model stays loaded afterwards; negative is for ever
	ContextTokens int            // the context that the client asked for, or 0

	Ignored []string // fields and hosted tools that translation dropped
}

// Raw is a prompt that bypasses the chat template: Tokens if set, else Text.
type Raw struct {
	Text   string
	Tokens []int32
	Suffix string // the text after a gap that the model is to fill; set only where Ollama is the engine
}

// Role says who wrote a message.
type Role string

// The roles.
const (
	System     Role = "system"
	Developer  Role = "developer"
	User       Role = "user"
	Assistant  Role = "assistant"
	ToolResult Role = "tool"
)

// Instructs reports whether the role is system or developer.
func (r Role) Instructs() bool { return r == System || r == Developer }

// A Message is one turn. Each tool result is a message of its own.
type Message struct {
	Role       Role
	Where      string // its place in the client's body, such as "system" or "messages[5]"
	Name       string
	Parts      []Part
	Reasoning  string
	ToolCalls  []ToolCall
	ToolCallID string // for ToolResult
}

// Text joins the message's text parts as llama-server does.
func (m Message) Text() string {
	if len(m.Parts) == 1 {
		return m.Parts[0].Text
	}
	texts := make([]string, 0, len(m.Parts))
	for _, p := range m.Parts {
		if p.Image == nil {
			texts = append(texts, p.Text)
		}
	}
	return strings.Join(texts, "\n")
}

// A Part is a run of text or one image.
type Part struct {
	Text   string
	Image  []byte // the image file itself: a URL is never fetched
	Marker *Marker
}

// A Marker is a client's cache breakpoint at the end of a block.
type Marker struct {
	TTL time.Duration // 0 is the provider's default
}

// A ToolCall is the model's use of a Tool.
type ToolCall struct {
	ID        string
	Name      string
	Arguments string // JSON text, key order intact
	Marker    *Marker
}

// ToolChoice constrains tool use.
type ToolChoice struct {
	Mode string // "", "auto", "none" or "required"
	Name string // with "required": the one tool to call
}

// Format constrains the answer to JSON, and to Schema if set.
// No engine can combine it with calls, so a backend applies it only when no tool is callable.
type Format struct {
	Schema jsontext.Value
}

// Reasoning controls thinking; the zero value leaves it to the model.
type Reasoning struct {
	Enabled *bool
	Effort  string
	Budget  *int
}

// LoraScale sets the weight of an adapter that the engine was started with.
type LoraScale struct {
	ID    int     `json:"id"`
	Scale float64 `json:"scale"`
}

// CacheHints are the request-level fields of hosted APIs' caches. They change the bill, never the answer.
type CacheHints struct {
	Marker    *Marker       // Anthropic's top-level cache_control
	Key       string        // prompt_cache_key, or DeepSeek's user_id
	Retention string        // prompt_cache_retention
	Explicit  bool          // prompt_cache_options.mode is "explicit"
	TTL       time.Duration // prompt_cache_options.ttl
	Stored    ExplicitUse   // of Gemini's cachedContents
}

// HasImages reports whether any message holds an image.
func (r *Request) HasImages() bool {
	for _, m := range r.Messages {
		for _, p := range m.Parts {
			if p.Image != nil {
				return true
			}
		}
	}
	return false
}

// WarmOnly reports whether the request asks for no output.
func (r *Request) WarmOnly() bool { return r.MaxTokens != nil && *r.MaxTokens == 0 }

// GetContinuedMessage returns the final assistant message if the answer continues it, or nil.
func (r *Request) GetContinuedMessage() *Message {
	if len(r.Messages) == 0 || r.ContinueFinal != nil && !*r.ContinueFinal {
		return nil
	}
	if last := &r.Messages[len(r.Messages)-1]; last.Role == Assistant && len(last.ToolCalls) == 0 {
		return last
	}
	return nil
}
