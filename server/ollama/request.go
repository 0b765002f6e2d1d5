package ollama

import (
	"cmp"
	"encoding/json/jsontext"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/ollama/ollama/api"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/wire"
)

// These types stand in for api.ChatRequest and api.GenerateRequest,
// which would drop schema keywords and unknown fields without a word.

// common holds the fields that both routes take.
type common struct {
	Model       string   `json:"model"`
	Stream      *bool    `json:"stream"`
	Format      wire.Raw `json:"format"`
	Think       wire.Raw `json:"think"`
	Options     options  `json:"options"`
	KeepAlive   wire.Raw `json:"keep_alive"`
	Truncate    bool     `json:"truncate"`
	Shift       bool     `json:"shift"`
	Logprobs    bool     `json:"logprobs"`
	TopLogprobs int      `json:"top_logprobs"`
	RenderOnly  bool     `json:"_debug_render_only"`
	CacheSalt   string   `json:"cache_salt"`
}

type options struct {
	chat.Sampling
	NumCtx     int          `json:"num_ctx"`
	NumPredict *int         `json:"num_predict"`
	Stop       []string     `json:"stop"`
	Unknown    wire.Unknown `json:",embed"`
}

type chatBody struct {
	common
	Messages wire.List[turn] `json:"messages"`
	Tools    wire.List[tool] `json:"tools"`
	Unknown  wire.Unknown    `json:",embed"`
}

type turn struct {
	Role       string              `json:"role"`
	Content    string              `json:"content"`
	Thinking   string              `json:"thinking,omitempty"`
	Images     wire.List[[]byte]   `json:"images,omitempty"`
	ToolCalls  wire.List[toolCall] `json:"tool_calls,omitempty"`
	ToolName   string              `json:"tool_name,omitempty"`
	ToolCallID string              `json:"tool_call_id,omitempty"`
}

type toolCall struct {
	ID       string `json:"id,omitempty"`
	Function struct {
		Index     int    `json:"index"`
		Name      string `json:"name"`
		Arguments object `json:"arguments"`
	} `json:"function"`
}

// An object is a JSON object that is read and written with its key order intact.
type object struct{ wire.Schema }

func (o object) MarshalJSON() ([]byte, error) { return o.Schema, nil }

type tool struct {
	Function struct {
		Name        string      `json:"name"`
		Description string      `json:"description"`
		Parameters  wire.Schema `json:"parameters"`
	} `json:"function"`
}

type generateBody struct {
	common
	Prompt   string            `json:"prompt"`
	System   string            `json:"system"`
	Suffix   string            `json:"suffix"`
	Template string            `json:"template"`
	Raw      bool              `json:"raw"`
	Images   wire.List[[]byte] `json:"images"`
	Context  []int             `json:"context"`
	Unknown  wire.Unknown      `json:",embed"`

	fills bool // the engine takes a suffix
}

// marks holds the fields by which a body shows what it was written for.
type marks struct {
	Prompt    wire.Raw `json:"prompt"`
	Options   wire.Raw `json:"options"`
	KeepAlive wire.Raw `json:"keep_alive"`
	Think     wire.Raw `json:"think"`
	Format    wire.Raw `json:"format"`
	Raw       wire.Raw `json:"raw"`
	System    wire.Raw `json:"system"`
}

// Recognizes reports whether a body has fields that no other protocol has.
func Recognizes(body []byte) bool {
	var m marks
	return wire.Decode(body, &m) == nil &&
		(m.Options != nil || m.KeepAlive != nil || m.Think != nil || m.Format != nil || m.Raw != nil || m.Prompt != nil && m.System != nil)
}

// Parse translates a body written for /api/chat or /api/generate.
func Parse(data []byte) (*chat.Request, error) {
	var m marks
	if err := wire.Decode(data, &m); err != nil {
		return nil, err
	}
	if m.Prompt != nil {
		return wire.Parse(data, new(generateBody))
	}
	return wire.Parse(data, new(chatBody))
}

func (b *common) request(unknown wire.Unknown) (*chat.Request, error) {
	req := &chat.Request{
		Protocol: chat.Ollama, Model: b.Model, Tenant: chat.Tenant{Salt: b.CacheSalt},
		Sampling: b.Options.Sampling, ContextTokens: b.Options.NumCtx,
	}
	unknown.List(req, "")
	b.Options.Unknown.List(req, "options.")
	if b.Truncate { // a prompt that does not fit is an error
		wire.Ignore(req, "truncate")
	}
	if b.Shift {
		wire.Ignore(req, "shift")
	}
	if b.RenderOnly {
		return nil, wire.Invalid("_debug_render_only", "warmkv does not answer it; send this to Ollama itself")
	}
	if req.MaxTokens = b.Options.NumPredict; req.MaxTokens != nil && *req.MaxTokens <= 0 {
		req.MaxTokens = new(wire.MaxCount) // to Ollama that is no limit, and nil would leave the Modelfile's in force
	}
	req.Sampling.Stop = b.Options.Stop
	if err := wire.InRange("top_logprobs", &b.TopLogprobs, 0, 20); err != nil {
		return nil, err
	}
	if b.Logprobs {
		req.Sampling.TopLogprobs = &b.TopLogprobs
	}

	switch format := jsontext.Value(b.Format); {
	case format.Kind() == '{':
		req.Format = &chat.Format{Schema: format}
	case string(format) == `"json"`:
		req.Format = &chat.Format{}
	case format != nil && string(format) != `""`:
		return nil, wire.Invalid("format", `expected "json" or a JSON schema, got %s`, wire.Clip(string(format)))
	}

	if b.Think != nil {
		var think api.ThinkValue
		if think.UnmarshalJSON(b.Think) != nil || api.ValidateLegacyThinking(&think) != nil {
			return nil, wire.Invalid("think", `expected true, false, "low", "medium", "high" or "max", got %s`, wire.Clip(string(b.Think)))
		}
		req.Reasoning.Enabled = new(think.Bool())
		req.Reasoning.Effort, _ = think.Value.(string)
	}

	keepAlive, keepAliveErr := parseKeepAlive(b.KeepAlive)
	req.KeepAlive = keepAlive
	return req, keepAliveErr
}

// parseKeepAlive returns nil for an absent value.
func parseKeepAlive(value wire.Raw) (*time.Duration, error) {
	if value == nil {
		return nil, nil
	}
	var d api.Duration
	if d.UnmarshalJSON(value) != nil {
		const format = `expected seconds, or a duration such as "10m", got %s`
		return nil, wire.Invalid("keep_alive", format, wire.Clip(string(value)))
	}
	if d.Duration == math.MaxInt64 { // how Ollama reads any negative value
		d.Duration = -1
	}
	return &d.Duration, nil
}

func (b *chatBody) Translate() (*chat.Request, error) {
	req, err := b.request(b.Unknown)
	if err != nil {
		return nil, err
	}
	for i, t := range b.Tools {
		if t.Function.Name == "" {
			return nil, wire.Invalid(wire.At("tools", i)+".function.name", "a tool needs a name")
		}
		req.Tools = append(req.Tools, chat.Tool{Name: t.Function.Name, Description: t.Function.Description, Parameters: t.Function.Parameters.Value()})
	}
	req.Messages, err = messages(b.Messages)
	return req, err
}

var roles = []chat.Role{chat.System, chat.Developer, chat.User, chat.Assistant, chat.ToolResult}

// messages also ties each tool result to its call. Ollama's clients may give no IDs,
// and chat templates need them, so they are made up from the calls' order.
func messages(turns []turn) ([]chat.Message, error) {
	var out []chat.Message
	var open []chat.ToolCall // the latest calls that have no result yet
	calls := 0
	for i, t := range turns {
		m := chat.Message{
			Role: chat.Role(strings.ToLower(t.Role)), Where: wire.At("messages", i),
			Parts: parts(t.Content, t.Images), Reasoning: t.Thinking,
		}
		if !slices.Contains(roles, m.Role) {
			return nil, wire.Invalid(m.Where+".role", "expected system, user, assistant or tool, got %q", wire.Clip(t.Role))
		}
		for _, call := range t.ToolCalls {
			calls++
			id := cmp.Or(call.ID, fmt.Sprintf("call%05d", calls)) // Mistral's template wants nine characters
			m.ToolCalls = append(m.ToolCalls, chat.ToolCall{ID: id, Name: call.Function.Name, Arguments: wire.Arguments(string(call.Function.Arguments.Schema))})
		}
		if m.ToolCalls != nil {
			open = slices.Clone(m.ToolCalls)
		}
		if m.Role == chat.ToolResult {
			at := slices.IndexFunc(open, func(c chat.ToolCall) bool {
				return c.ID == t.ToolCallID || t.ToolCallID == "" && c.Name == cmp.Or(t.ToolName, c.Name)
			})
			if at < 0 {
				m.ToolCallID, m.Name = t.ToolCallID, t.ToolName
			} else {
				m.ToolCallID = open[at].ID
				open = slices.Delete(open, at, at+1)
			}
		}
		out = append(out, m)
	}
	return out, nil
}

// parts puts images first, as Ollama does.
func parts(text string, images [][]byte) []chat.Part {
	var out []chat.Part
	for _, image := range images {
		if len(image) > 0 {
			out = append(out, chat.Part{Image: image})
		}
	}
	return append(out, chat.Part{Text: text})
}

func (b *generateBody) Translate() (*chat.Request, error) {
	req, err := b.request(b.Unknown)
	switch {
	case err != nil:
		return nil, err
	case b.Prompt == "": // only loads or unloads
		return req, nil
	case b.Template != "":
		return nil, wire.Invalid("template", "warmkv applies only the model's own template; write the whole prompt and set raw")
	case b.Raw && (b.System != "" || len(b.Context) > 0 || len(b.Images) > 0):
		return nil, wire.Invalid("raw", "raw mode does not support system, context or images")
	case b.Raw:
		req.Raw = &chat.Raw{Text: b.Prompt}
		return req, nil
	case b.Suffix != "" && !b.fills:
		return nil, wire.Invalid("suffix", "only Ollama has a model's fill-in-the-middle template; use warmkv's --ollama, or write the whole prompt and set raw")
	case b.Suffix != "":
		req.Raw = &chat.Raw{Text: b.Prompt, Suffix: b.Suffix}
		return req, nil
	}
	if req.Messages, err = readContext(b.Context); err != nil {
		return nil, err
	}
	if b.System != "" {
		req.Messages = slices.DeleteFunc(req.Messages, func(m chat.Message) bool { return m.Role == chat.System })
		req.Messages = slices.Insert(req.Messages, 0, chat.Message{Role: chat.System, Where: "system", Parts: parts(b.System, nil)})
	}
	req.Messages = append(req.Messages, chat.Message{Role: chat.User, Where: "prompt", Parts: parts(b.Prompt, b.Images)})
	return req, nil
}
