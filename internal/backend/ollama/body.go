package ollama

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"maps"
	"slices"
	"time"

	"github.com/ollama/ollama/api"

	"github.com/warmkv/warmkv/internal/chat"
)

// A body is a request to /api/chat, or without messages to /api/generate. It stands
// in for api.ChatRequest, whose tools would lose schema keywords and key order.
type body struct {
	Model    string    `json:"model"`
	Messages []message `json:"messages,omitempty"`
	Tools    []tool    `json:"tools,omitempty"`
	Prompt   string    `json:"prompt,omitempty"`
	Suffix   string    `json:"suffix,omitempty"`
	Raw      bool      `json:"raw,omitzero"`

	Format      jsontext.Value  `json:"format,omitzero"`
	Think       *api.ThinkValue `json:"think,omitzero"`
	Options     options         `json:"options"`
	Logprobs    bool            `json:"logprobs,omitzero"`
	TopLogprobs int             `json:"top_logprobs,omitzero"`
	KeepAlive   api.Duration    `json:"keep_alive"`
	RenderOnly  bool            `json:"_debug_render_only,omitzero"`

	// Always false: left out, either lets Ollama drop part of a prompt without a word.
	Truncate bool `json:"truncate"`
	Shift    bool `json:"shift"`
}

func (b *body) route() string {
	if len(b.Messages) > 0 {
		return "/api/chat"
	}
	return "/api/generate"
}

type options struct {
	NumCtx     int                       `json:"num_ctx,omitzero"`
	NumPredict int                       `json:"num_predict,omitzero"`
	Stop       []string                  `json:"stop,omitempty"`
	Sampling   map[string]jsontext.Value `json:",embed"`
}

type message struct {
	Role       chat.Role  `json:"role"`
	Content    string     `json:"content"`
	Thinking   string     `json:"thinking,omitempty"`
	Images     [][]byte   `json:"images,omitempty"`
	ToolCalls  []toolCall `json:"tool_calls,omitempty"`
	ToolName   string     `json:"tool_name,omitempty"`
	ToolCallID string     `json:"tool_call_id,omitempty"`
}

type tool struct {
	Type     string   `json:"type"`
	Function function `json:"function"`
}

type toolCall struct {
	ID       string   `json:"id,omitempty"`
	Function function `json:"function"`
}

type function struct {
	Name        string         `json:"name"`
	Description string         `json:"description,omitempty"`
	Parameters  jsontext.Value `json:"parameters,omitzero"`
	Arguments   jsontext.Value `json:"arguments,omitzero"`
}

const forever = -time.Second

// samplers are the fields of chat.Sampling that Ollama has, under the same names.
var samplers = []string{
	"temperature", "top_k", "top_p", "min_p", "typical_p", "seed",
	"repeat_last_n", "repeat_penalty", "presence_penalty", "frequency_penalty",
}

// body is the part that all of the engine's requests share. Ollama reloads
// the model, and so loses its cache, whenever the context differs.
func (p *profile) body() *body {
	return &body{
		Model:     p.model.Name,
		KeepAlive: api.Duration{Duration: forever},
		Options:   options{NumCtx: p.model.Context},
	}
}

// translate writes req for Ollama, and lists the fields that Ollama has no use for.
func (p *profile) translate(req *chat.Request) (b *body, ignored []string, err error) {
	if req.Sampling.Grammar != "" {
		return nil, nil, chat.Errorf(
			chat.Invalid,
			"Ollama takes no grammar; use a JSON schema, or serve the model with --model",
		)
	}
	if len(req.Lora) > 0 {
		return nil, nil, chat.Errorf(
			chat.Invalid,
			"Ollama cannot scale adapters for one request; serve the model with --model",
		)
	}
	b = p.body()
	if req.KeepAlive != nil && *req.KeepAlive > 0 { // zero is left to Unload, after the waiting requests have run
		b.KeepAlive.Duration = *req.KeepAlive
	}
	if req.MaxTokens != nil {
		b.Options.NumPredict = max(1, *req.MaxTokens) // to Ollama, 0 is no limit
	}
	if top := req.Sampling.TopLogprobs; top != nil {
		b.Logprobs, b.TopLogprobs = true, *top
	}
	if f := req.Format; f != nil && len(req.ListCallableTools()) == 0 {
		if b.Format = f.Schema; len(b.Format) == 0 {
			b.Format = jsontext.Value(`"json"`)
		}
	}
	if len(req.Sampling.Stop) > 0 { // a request's list replaces the model's, which ends its turns
		b.Options.Stop = slices.Concat(req.Sampling.Stop, p.stops)
	}
	if ignored, err = b.Options.sample(req.Sampling); err != nil {
		return nil, nil, err
	}
	if req.DisableReuse {
		ignored = append(ignored, "cache_prompt")
	}
	if req.Raw != nil {
		b.Raw, b.Suffix = req.Raw.Suffix == "", req.Raw.Suffix
		b.Prompt, err = p.rawText(req.Raw)
		return b, ignored, err
	}

	b.Think, b.Tools = p.think(req), tools(req)
	if b.Think != nil && !p.thinks { // Ollama would refuse what agents send by default
		if b.Think.Bool() {
			ignored = append(ignored, thinkField(req))
		}
		b.Think = nil
	}
	endsWithAssistant := len(req.Messages) > 0 && req.Messages[len(req.Messages)-1].Role == chat.Assistant
	if endsWithAssistant && req.ContinueFinal != nil && !*req.ContinueFinal {
		return nil, nil, chat.Errorf(chat.Invalid,
			"continue_final_message: Ollama always continues a final assistant message")
	}
	if len(req.TemplateKwargs) > 0 {
		ignored = append(ignored, "chat_template_kwargs")
	}
	if req.HasImages() && !p.model.Vision {
		return nil, nil, chat.Errorf(chat.Invalid, "the model %s does not take images", p.model.Name)
	}
	b.Messages, err = messages(req.Messages)
	return b, ignored, err
}

func (o *options) sample(s chat.Sampling) (ignored []string, err error) {
	data, err := json.Marshal(s)
	if err == nil {
		err = json.Unmarshal(data, &o.Sampling)
	}
	if err != nil {
		return nil, chat.Errorf(chat.Invalid, "sampling options: %v", err)
	}
	for _, name := range slices.Sorted(maps.Keys(o.Sampling)) {
		if !slices.Contains(samplers, name) {
			ignored = append(ignored, name)
			delete(o.Sampling, name)
		}
	}
	return ignored, nil
}

// rawText is the text of a raw prompt, since Ollama takes no tokens.
func (p *profile) rawText(raw *chat.Raw) (string, error) {
	if raw.Tokens == nil {
		if raw.Text == "" { // Ollama would only load the model
			return "", chat.Errorf(chat.Invalid, "the prompt is empty")
		}
		return raw.Text, nil
	}
	text, ok := p.vocab.text(raw.Tokens)
	if !ok {
		return "", chat.Errorf(
			chat.Invalid,
			"Ollama takes prompts only as text, and no text tokenizes to exactly these tokens",
		)
	}
	return text, nil
}

// thinkField names the field by which req asked for thinking.
func thinkField(req *chat.Request) string {
	switch {
	case req.Protocol == chat.Ollama:
		return "think"
	case req.Protocol == chat.OpenAIResponses:
		return "reasoning"
	case req.Reasoning.Enabled != nil:
		return "thinking"
	}
	return "reasoning_effort"
}

// think is nil if req leaves thinking to the model.
func (p *profile) think(req *chat.Request) *api.ThinkValue {
	r := req.Reasoning
	switch {
	case r.Enabled != nil && !*r.Enabled, r.Effort == "none":
		return &api.ThinkValue{Value: false}
	case p.thinkLevels && slices.Contains([]string{"low", "medium", "high"}, r.Effort):
		return &api.ThinkValue{Value: r.Effort}
	case r.Enabled != nil, r.Effort != "":
		return &api.ThinkValue{Value: true}
	}
	return nil
}

// tools offers only those that may be called, which is as near as Ollama comes to a tool choice.
// The validation of the answer enforces a required call.
func tools(req *chat.Request) []tool {
	var out []tool
	for _, t := range req.ListCallableTools() {
		out = append(
			out,
			tool{"function", function{Name: t.Name, Description: t.Description, Parameters: t.Parameters}},
		)
	}
	return out
}

func messages(in []chat.Message) ([]message, error) {
	if len(in) == 0 {
		return nil, chat.Errorf(chat.Invalid, "the request has no messages")
	}
	out := make([]message, len(in))
	called := map[string]string{} // call ID to tool name
	for i, m := range in {
		o := message{Role: m.Role, Content: m.Text(), Thinking: m.Reasoning, ToolCallID: m.ToolCallID}
		switch m.Role {
		case chat.Developer:
			o.Role = chat.System
		case chat.ToolResult:
			o.ToolName = cmp.Or(called[m.ToolCallID], m.Name)
		}
		for _, part := range m.Parts {
			if part.Image != nil {
				o.Images = append(o.Images, part.Image)
			}
		}
		for _, call := range m.ToolCalls {
			arguments := jsontext.Value(cmp.Or(call.Arguments, "{}"))
			if !arguments.IsValid() || arguments.Kind() != '{' {
				return nil, chat.Errorf(
					chat.Invalid,
					"%s: Ollama needs the arguments of the call to %q to be a JSON object",
					m.Where,
					call.Name,
				)
			}
			called[call.ID] = call.Name
			o.ToolCalls = append(o.ToolCalls, toolCall{call.ID, function{Name: call.Name, Arguments: arguments}})
		}
		out[i] = o
	}
	return out, nil
}
