package wire

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/warmkv/warmkv/internal/chat"
)

// Extensions are the fields that the OpenAI and Anthropic protocols all take beside their own.
type Extensions struct {
	chat.Sampling
	CacheSalt      string           `json:"cache_salt"`
	TemplateKwargs Schema           `json:"chat_template_kwargs"`
	Lora           []chat.LoraScale `json:"lora"`
	CachePrompt    *bool            `json:"cache_prompt"`

	ContinueFinalMessage *bool `json:"continue_final_message"`
	AddGenerationPrompt  *bool `json:"add_generation_prompt"`
}

// Request starts a request from the extensions.
func (x *Extensions) Request(protocol chat.Protocol, model string) *chat.Request {
	return &chat.Request{
		Protocol: protocol, Model: model, Tenant: chat.Tenant{Salt: x.CacheSalt},
		Sampling: x.Sampling, TemplateKwargs: x.TemplateKwargs.Value(), Lora: x.Lora,
		DisableReuse: x.CachePrompt != nil && !*x.CachePrompt,
	}
}

// unsupportedConstraints maps other servers' fields that constrain the answer to what replaces them.
var unsupportedConstraints = map[string]string{
	"functions": "tools", "function_call": "tool_choice", "guided_json": "a JSON schema",
	"structured_outputs": "a JSON schema or grammar", "guided_choice": "grammar", "guided_regex": "grammar",
	"guided_grammar": "grammar", "regex": "grammar", "ebnf": "grammar",
	"allowed_token_ids": "logit_bias", "bad_words": "logit_bias",
}

// Finish applies the extensions that depend on req's messages, and refuses the unknown fields that would constrain
// the answer. Call it once the messages are translated.
func (x *Extensions) Finish(req *chat.Request, unknown Unknown) error {
	for _, name := range slices.Sorted(maps.Keys(unsupportedConstraints)) {
		if unknown.Has(name) {
			return Invalid(name, "not supported: use %s", unsupportedConstraints[name])
		}
	}
	continues, startsTurn := x.ContinueFinalMessage, x.AddGenerationPrompt
	if continues == nil && startsTurn == nil {
		return nil
	}
	canContinue := req.GetContinuedMessage() != nil
	if continues == nil {
		continues = new(!*startsTurn)
	}
	switch {
	case startsTurn != nil && *startsTurn == *continues:
		return Invalid("add_generation_prompt", "it must be the opposite of continue_final_message")
	case *continues && !canContinue:
		return Invalid("continue_final_message", "the final message must be an assistant message without tool calls")
	}
	req.ContinueFinal = continues
	return nil
}

// A Schema is a Raw that must be an object.
type Schema Raw

// UnmarshalJSONFrom implements json.UnmarshalerFrom.
func (s *Schema) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	kind := dec.PeekKind()
	if err := (*Raw)(s).UnmarshalJSONFrom(dec); err != nil {
		return err
	}
	if kind != '{' && kind != 'n' {
		return fmt.Errorf("expected an object, got %s", KindName(kind))
	}
	return nil
}

// Value is the JSON text, or nil if there was none.
func (s Schema) Value() jsontext.Value { return jsontext.Value(s) }

// Among refuses a value that is neither empty nor allowed.
func Among(value string, allowed ...string) error {
	if value == "" || slices.Contains(allowed, value) {
		return nil
	}
	return fmt.Errorf("%q is not one of %s", Clip(value), strings.Join(allowed, ", "))
}

// OneOf is Among for a named field.
func OneOf(field, value string, allowed ...string) error {
	if err := Among(value, allowed...); err != nil {
		return Invalid(field, "%v", err)
	}
	return nil
}

// InRange refuses a number that is set and lies outside lo to hi.
func InRange(field string, n *int, lo, hi int) error {
	if n != nil && (*n < lo || *n > hi) {
		return Invalid(field, "%d is outside the limits of %d to %d", *n, lo, hi)
	}
	return nil
}

// At names an item of a list, as in messages[5].
func At(list string, i int) string { return list + "[" + strconv.Itoa(i) + "]" }

// CacheControl is Anthropic's cache marker, which some clients also send in chat completions.
type CacheControl struct {
	Type string    `json:"type"`
	TTL  markerTTL `json:"ttl"`
}

type markerTTL string

func (t *markerTTL) UnmarshalText(text []byte) error {
	*t = markerTTL(text)
	return Among(string(text), "5m", "1h")
}

// Marker is nil for a nil CacheControl.
func (c *CacheControl) Marker() *chat.Marker {
	if c == nil {
		return nil
	}
	if c.TTL == "1h" {
		return &chat.Marker{TTL: time.Hour}
	}
	return &chat.Marker{}
}

// Content is a string or a list of T. Any other value is skipped, since hosted tools put objects
// under the same names; Check refuses it where it would have been read.
type Content[T any] struct {
	Kind  jsontext.Kind
	Text  string
	Items List[T]
}

// UnmarshalJSONFrom implements json.UnmarshalerFrom.
func (c *Content[T]) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	switch *c = (Content[T]{Kind: dec.PeekKind()}); c.Kind {
	case '"':
		return json.UnmarshalDecode(dec, &c.Text)
	case '[':
		return c.Items.UnmarshalJSONFrom(dec)
	}
	return dec.SkipValue()
}

// Absent reports whether the field was left out or null.
func (c *Content[T]) Absent() bool { return c.Kind == 0 || c.Kind == 'n' }

// Check refuses content that is not a string or a list. Its field is where + name.
func (c *Content[T]) Check(where, name string) error {
	if c.Kind != '"' && c.Kind != '[' {
		return Invalid(where+name, "expected a string or an array, got %s", KindName(c.Kind))
	}
	return nil
}

// MarshalJSON lets a reply echo the schema.
func (s Schema) MarshalJSON() ([]byte, error) { return s, nil }
