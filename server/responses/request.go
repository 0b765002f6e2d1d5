package responses

import (
	"cmp"
	"slices"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/openai"
	"github.com/warmkv/warmkv/server/wire"
)

type body struct {
	wire.Extensions
	openai.CacheFields
	Model             string                  `json:"model"`
	Instructions      string                  `json:"instructions"`
	Input             wire.Content[inputItem] `json:"input"`
	Tools             wire.List[tool]         `json:"tools"`
	ToolChoice        wire.TextOr[toolChoice] `json:"tool_choice"`
	ParallelToolCalls *bool                   `json:"parallel_tool_calls"`
	MaxOutputTokens   *int                    `json:"max_output_tokens"`
	TopLogprobs       *int                    `json:"top_logprobs"`
	Include           []string                `json:"include"`
	Stream            bool                    `json:"stream"`
	Metadata          wire.Schema             `json:"metadata"`
	Reasoning         reasoningConfig         `json:"reasoning"`
	Text              textConfig              `json:"text"`
	Store             *bool                   `json:"store"`
	PreviousID        string                  `json:"previous_response_id"`
	Background        bool                    `json:"background"`
	Unknown           wire.Unknown            `json:",embed"`

	toolRegistry *toolRegistry // filled by Translate
	history      []inputItem   // of PreviousID; nil unless a storage has resolved it
}

type reasoningConfig struct {
	Effort string `json:"effort"`
}

type textConfig struct {
	Format struct {
		Type   string      `json:"type"`
		Schema wire.Schema `json:"schema"`
	} `json:"format"`
	Unknown wire.Unknown `json:",embed"`
}

// applyConfiguration applies the settings of a body, or of a configuration_update item in place of earlier ones.
func applyConfiguration(req *chat.Request, reasoning reasoningConfig, text textConfig) (err error) {
	text.Unknown.List(req, "text.")
	if reasoning.Effort != "" {
		req.Reasoning = chat.Reasoning{}
		openai.SetEffort(req, reasoning.Effort)
	}
	if text.Format.Type != "" {
		req.Format, err = openai.Format("text.format", text.Format.Type, text.Format.Schema)
	}
	return err
}

const needsWholeInput = "a saved request cannot refer to a stored response: put the whole conversation in input"

// Parse translates a body of /v1/responses.
func Parse(data []byte) (*chat.Request, error) { return wire.Parse(data, new(body)) }

// Translate implements wire.Translator.
func (b *body) Translate() (req *chat.Request, err error) {
	// To ignore one of these would be to answer another prompt than the client means.
	for _, field := range []string{"conversation", "prompt"} {
		if b.Unknown.Has(field) {
			return nil, wire.Invalid(field, "not supported: use previous_response_id, or send everything in input")
		}
	}
	if b.PreviousID != "" && b.history == nil {
		return nil, wire.Invalid("previous_response_id", needsWholeInput)
	}
	if b.Background {
		return nil, wire.Invalid("background", "not supported: stream the response instead")
	}
	req = b.Request(chat.OpenAIResponses, b.Model)
	b.Unknown.List(req, "")
	if err := applyConfiguration(req, b.Reasoning, b.Text); err != nil {
		return nil, err
	}
	req.MaxTokens, req.ParallelToolCalls = b.MaxOutputTokens, b.ParallelToolCalls
	if top := cmp.Or(b.TopLogprobs, new(0)); *top > 0 || slices.Contains(b.Include, "message.output_text.logprobs") {
		req.Sampling.TopLogprobs = top
	}
	b.toolRegistry = newToolRegistry()
	return req, cmp.Or(
		b.toolRegistry.list(
			req,
			"tools",
			b.Tools,
		),
		b.addInput(req),
		b.translateToolChoice(req),
		b.Apply(req),
		b.Finish(req, b.Unknown),
		wire.InRange("max_output_tokens", b.MaxOutputTokens, 0, wire.MaxCount),
		wire.InRange("top_logprobs", b.TopLogprobs, 0, wire.MaxLogprobs),
	)
}
