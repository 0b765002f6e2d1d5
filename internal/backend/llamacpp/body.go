package llamacpp

import (
	"cmp"
	"encoding/base64"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"reflect"
	"slices"

	"github.com/warmkv/warmkv/internal/chat"
)

// A body is all that a request can say to the engine. Nothing else gets through.
type body struct {
	Prompt   any       `json:"prompt,omitzero"` // a string or tokens
	Messages []message `json:"messages,omitempty"`

	Tools          []tool         `json:"tools,omitempty"`
	ToolChoice     string         `json:"tool_choice,omitzero"`
	Parallel       *bool          `json:"parallel_tool_calls,omitzero"`
	Schema         jsontext.Value `json:"json_schema,omitzero"`
	TemplateKwargs *kwargs        `json:"chat_template_kwargs,omitzero"`
	ThinkingBudget *int           `json:"thinking_budget_tokens,omitzero"`

	ContinueFinal       bool `json:"continue_final_message"`
	AddGenerationPrompt bool `json:"add_generation_prompt"`
	Echo                bool `json:"echo,omitzero"`
	// PromptHints is always false, so that tool_choice does not change the prompt.
	PromptHints bool `json:"prompt_hints"`

	chat.Sampling
	Stop    []string         `json:"stop,omitempty"`
	Probs   int              `json:"n_probs,omitzero"` // the engine refuses "logprobs" beside tools in a stream
	Predict *int             `json:"n_predict,omitzero"`
	Lora    []chat.LoraScale `json:"lora,omitempty"`

	Slot     int  `json:"id_slot"`
	Cache    bool `json:"cache_prompt"`
	Stream   bool `json:"stream"`
	Progress bool `json:"return_progress"`

	TimingsPerToken bool `json:"timings_per_token,omitzero"`

	// CacheReuse is always 0, so that the engine never shifts KV cells, whatever its --cache-reuse is.
	CacheReuse int `json:"n_cache_reuse"`
}

type kwargs struct {
	Thinking *bool          `json:"enable_thinking,omitzero"`
	Effort   string         `json:"reasoning_effort,omitzero"`
	Tools    []tool         `json:"tools,omitempty"`
	Rest     jsontext.Value `json:",embed"`
}

type message struct {
	Role       chat.Role `json:"role"`
	Content    any       `json:"content"` // a string or parts
	Name       string    `json:"name,omitzero"`
	Reasoning  string    `json:"reasoning_content,omitzero"`
	ToolCalls  []tool    `json:"tool_calls,omitempty"`
	ToolCallID string    `json:"tool_call_id,omitzero"`
}

type part struct {
	Type  string  `json:"type"`
	Text  *string `json:"text,omitzero"`
	Image struct {
		URL string `json:"url"`
	} `json:"image_url,omitzero"`
}

// A tool is a definition or a call.
type tool struct {
	Type     string   `json:"type"`
	ID       string   `json:"id,omitzero"`
	Index    int      `json:"index,omitzero"`
	Function function `json:"function"`
}

type function struct {
	Name        string         `json:"name"`
	Description string         `json:"description"`
	Parameters  jsontext.Value `json:"parameters,omitzero"`
	Arguments   string         `json:"arguments,omitzero"`
}

func (e *engine) translate(req *chat.Request) (*body, error) {
	b := &body{
		Sampling: applyDefaults(req.Sampling, e.sampling), Predict: cmp.Or(req.MaxTokens, e.maxTokens), Lora: req.Lora,
		ToolChoice: req.ToolChoice.Mode, Parallel: req.ParallelToolCalls, ThinkingBudget: req.Reasoning.Budget,
		Cache: true, Stream: true, Progress: true,
	}
	b.Stop = b.Sampling.Stop
	if top := req.Sampling.TopLogprobs; top != nil {
		b.Probs = max(1, *top)
	}
	for _, window := range []**int{&b.RepeatLastN, &b.DryPenaltyLastN} {
		if *window != nil && **window == -1 { // the whole context; current builds refuse -1
			*window = new(e.info.Context)
		}
	}
	if b.Grammar != "" {
		if err := checkGrammar(b.Grammar); err != nil {
			return nil, &chat.Error{Kind: chat.Invalid, Param: "grammar", Message: "grammar: " + err.Error()}
		}
	}
	if req.Format != nil && len(req.ListCallableTools()) == 0 {
		var err error
		if b.Schema, err = relaxSchema(req.Format.Schema); err != nil {
			return nil, chat.Errorf(chat.Invalid, "the answer's schema: %v", err)
		}
		if len(b.Schema) == 0 {
			b.Schema = jsontext.Value(`{"type":"object"}`)
		}
	}
	for _, l := range req.Lora {
		if l.ID < 0 || l.ID >= e.adapters {
			return nil, chat.Errorf(chat.Invalid,
				"lora: there is no adapter %d; the engine was started with %d", l.ID, e.adapters)
		}
	}
	switch {
	case req.Raw != nil && req.Raw.Tokens != nil:
		b.Prompt = req.Raw.Tokens
	case req.Raw != nil:
		b.Prompt = req.Raw.Text
	default:
		return b, e.translateChat(req, b)
	}
	return b, nil
}

func (e *engine) translateChat(req *chat.Request, b *body) error {
	if req.HasImages() && !e.info.Vision {
		return chat.Errorf(chat.Invalid, "%s cannot read images: it was loaded without a vision projector", e.info.Name)
	}
	isInstruction := func(m chat.Message) bool { return m.Role.Instructs() }
	if e.info.System != "" && !slices.ContainsFunc(req.Messages, isInstruction) {
		b.Messages = append(b.Messages, message{Role: chat.System, Content: e.info.System})
	}
	for _, m := range req.Messages {
		b.Messages = append(b.Messages, translateMessage(m))
	}
	b.ContinueFinal = req.GetContinuedMessage() != nil
	b.AddGenerationPrompt, b.Echo = !b.ContinueFinal, b.ContinueFinal
	b.TemplateKwargs = &kwargs{Thinking: req.Reasoning.Enabled, Effort: req.Reasoning.Effort}
	if b.Grammar != "" { // it constrains the output from its first token, which would then count as reasoning
		enabled, effort := req.Reasoning.Enabled, req.Reasoning.Effort
		if enabled != nil && *enabled || enabled == nil && effort != "" && effort != "none" {
			return &chat.Error{Kind: chat.Invalid, Param: "grammar", Message: "grammar cannot be combined with reasoning: " +
				"turn reasoning off, or use a JSON schema"}
		}
		b.TemplateKwargs.Thinking = new(false)
	}
	if err := translateTools(req, b); err != nil {
		return err
	}
	if len(req.TemplateKwargs) > 0 {
		if err := json.Unmarshal(req.TemplateKwargs, b.TemplateKwargs, jsontext.AllowDuplicateNames(true)); err != nil {
			return chat.Errorf(chat.Invalid,
				"chat_template_kwargs must be an object, with a boolean enable_thinking and a string reasoning_effort")
		}
	}
	return nil
}

// translateTools gives the grammar the callable tools, and the template the listed ones. The template's
// "tools" variable is overridden where they differ, so that no constraint changes the prompt.
func translateTools(req *chat.Request, b *body) error {
	callable := req.ListCallableTools()
	if len(callable) == 0 && req.ToolChoice.Mode == "required" {
		return chat.Errorf(chat.Invalid, "tool_choice requires a call, but no tool that it allows is among the tools")
	}
	if len(callable) == 0 && len(req.Tools) > 0 {
		callable, b.ToolChoice = req.Tools, "none" // the engine converts their schemas even so
	}
	for _, t := range callable {
		parameters, err := relaxSchema(t.GetGrammarSchema())
		if err != nil {
			return chat.Errorf(chat.Invalid, "tools: the schema of %q: %v", t.Name, err)
		}
		b.Tools = append(b.Tools, defineTool(t, parameters))
	}
	var listed []tool
	for _, t := range req.Tools {
		listed = append(listed, defineTool(t, t.GetParameters()))
	}
	if !reflect.DeepEqual(listed, b.Tools) {
		b.TemplateKwargs.Tools = listed
	}
	return nil
}

func defineTool(t chat.Tool, parameters jsontext.Value) tool {
	return tool{Type: "function", Function: function{Name: t.Name, Description: t.Description, Parameters: parameters}}
}

func translateMessage(m chat.Message) message {
	out := message{Role: m.Role, Content: m.Text(), Name: m.Name, Reasoning: m.Reasoning, ToolCallID: m.ToolCallID}
	if slices.ContainsFunc(m.Parts, func(p chat.Part) bool { return p.Image != nil }) {
		parts := make([]part, len(m.Parts))
		for i, p := range m.Parts {
			if parts[i] = (part{Type: "text", Text: &p.Text}); p.Image != nil {
				parts[i] = part{Type: "image_url"}
				// The engine wants an image type here, but tells the format from the bytes.
				parts[i].Image.URL = "data:image/png;base64," + base64.StdEncoding.EncodeToString(p.Image)
			}
		}
		out.Content = parts
	}
	for _, c := range m.ToolCalls {
		call := function{Name: c.Name, Arguments: cmp.Or(c.Arguments, "{}")}
		out.ToolCalls = append(out.ToolCalls, tool{Type: "function", ID: c.ID, Function: call})
	}
	return out
}

// applyDefaults fills the fields that a request left out from the model's own parameters.
func applyDefaults(s, defaults chat.Sampling) chat.Sampling {
	to, from := reflect.ValueOf(&s).Elem(), reflect.ValueOf(defaults)
	for i := range to.NumField() {
		if to.Field(i).IsZero() {
			to.Field(i).Set(from.Field(i))
		}
	}
	return s
}
