package gemini

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"slices"
	"strings"

	"github.com/gin-gonic/gin"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/wire"
)

// repeated is a list for which a single object may stand.
type repeated[T any] []T

func (r *repeated[T]) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	if dec.PeekKind() != '{' {
		return (*wire.List[T])(r).UnmarshalJSONFrom(dec)
	}
	*r = make(repeated[T], 1)
	return json.UnmarshalDecode(dec, &(*r)[0])
}

// A prompt has the fields that a request and an explicit cache have in common.
type prompt struct {
	Model             string            `json:"model"`
	Contents          repeated[content] `json:"contents"`
	SystemInstruction *content          `json:"systemInstruction,case:ignore"`
	Tools             repeated[tool]    `json:"tools"`
	ToolConfig        *toolConfig       `json:"toolConfig,case:ignore"`
	CacheSalt         string            `json:"cacheSalt,case:ignore"`
}

// translate starts a request. fieldPrefix precedes the field names in errors and receipts.
func (p *prompt) translate(fieldPrefix string) (*chat.Request, error) {
	req := &chat.Request{
		Protocol: chat.Gemini, Model: strings.TrimPrefix(p.Model, modelPrefix), Tenant: chat.Tenant{Salt: p.CacheSalt},
	}
	if p.SystemInstruction != nil {
		if err := addContent(req, chat.System, p.SystemInstruction, fieldPrefix+"systemInstruction"); err != nil {
			return nil, err
		}
	}
	return req, cmp.Or(
		addContents(req, p.Contents, fieldPrefix+"contents"), addTools(req, p.Tools), p.ToolConfig.apply(req))
}

type body struct {
	prompt
	Config        generationConfig `json:"generationConfig,case:ignore"`
	CachedContent string           `json:"cachedContent,case:ignore"`
	Unknown       wire.Unknown     `json:",embed"`

	cache *explicitCache // set by resolve
}

type generationConfig struct {
	Temperature      *float64       `json:"temperature"`
	TopP             *float64       `json:"topP,case:ignore"`
	TopK             *int           `json:"topK,case:ignore"`
	Seed             *int64         `json:"seed"`
	PresencePenalty  *float64       `json:"presencePenalty,case:ignore"`
	FrequencyPenalty *float64       `json:"frequencyPenalty,case:ignore"`
	CandidateCount   *int           `json:"candidateCount,case:ignore"`
	MaxOutputTokens  *int           `json:"maxOutputTokens,case:ignore"`
	StopSequences    []string       `json:"stopSequences,case:ignore"`
	ResponseLogprobs bool           `json:"responseLogprobs,case:ignore"`
	Logprobs         *int           `json:"logprobs"`
	MIMEType         string         `json:"responseMimeType,case:ignore"`
	Schema           wire.Schema    `json:"responseSchema,case:ignore"`
	JSONSchema       wire.Schema    `json:"responseJsonSchema,case:ignore"`
	Modalities       []string       `json:"responseModalities,case:ignore"`
	Thinking         thinkingConfig `json:"thinkingConfig,case:ignore"`
	Unknown          wire.Unknown   `json:",embed"`
}

type thinkingConfig struct {
	IncludeThoughts bool   `json:"includeThoughts,case:ignore"`
	Budget          *int   `json:"thinkingBudget,case:ignore"`
	Level           string `json:"thinkingLevel,case:ignore"`
}

// Parse translates a body of generateContent.
func Parse(data []byte) (*chat.Request, error) { return wire.Parse(data, new(body)) }

// resolve translates a decoded body for the caller, after the explicit cache that it names.
func (b *body) resolve(c *gin.Context, svc wire.Service, model string) (req *chat.Request, err error) {
	b.Model = model
	if b.CachedContent != "" {
		b.cache, err = loadCacheForModel(c, svc, b.CachedContent, model)
		if err != nil {
			return nil, err
		}
	}
	req, err = b.Translate()
	if err != nil {
		return nil, err
	}
	wire.Stamp(c, req)
	return req, wire.Check(req)
}

// Translate implements wire.Translator.
func (b *body) Translate() (req *chat.Request, err error) {
	switch {
	case len(b.Contents) == 0:
		return nil, wire.Invalid("contents", "send at least one content")
	case b.CachedContent == "":
		req, err = b.translate("")
	default:
		req, err = b.continueCache()
	}
	if err != nil {
		return nil, err
	}
	b.Unknown.List(req, "")
	return req, cmp.Or(refuseFields(b.Unknown, "", "continuationToken", "continuation_token"), b.Config.apply(req))
}

func (b *body) continueCache() (*chat.Request, error) {
	switch {
	case b.cache == nil:
		return nil, wire.Invalid("cachedContent", "a saved request cannot use a cache: put its content in the request")
	case b.SystemInstruction != nil || len(b.Tools) > 0 || b.ToolConfig != nil || b.CacheSalt != "":
		return nil, wire.Invalid("cachedContent",
			"a request with a cache cannot set systemInstruction, tools, toolConfig or cacheSalt: set them in the cache")
	}
	req, err := b.cache.translate()
	if err != nil {
		return nil, err
	}
	req.Model, req.Cache.Stored.ReadTokens = b.Model, b.cache.TokenCount
	return req, addContents(req, b.Contents, "contents")
}

// refuseFields refuses unknown fields that would change the answer.
func refuseFields(unknown wire.Unknown, fieldPrefix string, names ...string) error {
	if i := slices.IndexFunc(names, unknown.Has); i >= 0 {
		return wire.Invalid(fieldPrefix+names[i], "not supported")
	}
	return nil
}

const configField = "generationConfig."

func (g *generationConfig) apply(req *chat.Request) error {
	g.Unknown.List(req, configField)
	req.MaxTokens = g.MaxOutputTokens
	req.Sampling = chat.Sampling{
		Temperature: g.Temperature, TopP: g.TopP, TopK: g.TopK, Seed: g.Seed, Stop: g.StopSequences,
		PresencePenalty: g.PresencePenalty, FrequencyPenalty: g.FrequencyPenalty,
	}
	if g.ResponseLogprobs {
		req.Sampling.TopLogprobs = cmp.Or(g.Logprobs, new(0))
	} else if g.Logprobs != nil {
		wire.Ignore(req, configField+"logprobs")
	}
	return cmp.Or(
		refuseFields(g.Unknown, configField, "responseFormat", "response_format"),
		wire.InRange(configField+"maxOutputTokens", g.MaxOutputTokens, 0, wire.MaxCount),
		wire.InRange(configField+"candidateCount", g.CandidateCount, 0, wire.MaxChoices),
		wire.InRange(configField+"logprobs", g.Logprobs, 0, wire.MaxLogprobs),
		checkModalities(configField+"responseModalities", g.Modalities), g.applyFormat(req), g.Thinking.apply(req),
	)
}

func checkModalities(field string, modalities []string) error {
	for _, modality := range modalities {
		if !strings.EqualFold(modality, "text") {
			return wire.Invalid(field, "%q is not supported: only text is generated", wire.Clip(modality))
		}
	}
	return nil
}

const jsonMIMEType = "application/json"

func (g *generationConfig) applyFormat(req *chat.Request) error {
	schema, err := selectSchema(configField+"responseSchema", g.Schema, g.JSONSchema)
	switch {
	case err != nil:
		return err
	case g.MIMEType == "text/x.enum":
		req.Sampling.Grammar, err = buildEnumGrammar(schema)
		return err
	case g.MIMEType == jsonMIMEType:
		req.Format = &chat.Format{Schema: schema}
	case schema != nil:
		return wire.Invalid(configField+"responseMimeType", "a schema needs application/json or text/x.enum")
	}
	return wire.OneOf(configField+"responseMimeType", g.MIMEType, "text/plain", jsonMIMEType, "text/x.enum")
}

func (t thinkingConfig) apply(req *chat.Request) error {
	const field = configField + "thinkingConfig."
	switch {
	case t.Budget == nil || *t.Budget == -1:
	case *t.Budget == 0:
		req.Reasoning.Enabled = new(false)
	default:
		req.Reasoning.Enabled, req.Reasoning.Budget = new(true), t.Budget
	}
	req.Reasoning.Effort = strings.TrimPrefix(strings.ToLower(t.Level), "thinking_level_unspecified")
	return cmp.Or(
		wire.InRange(field+"thinkingBudget", t.Budget, -1, wire.MaxCount),
		wire.OneOf(field+"thinkingLevel", req.Reasoning.Effort, "minimal", "low", "medium", "high", "xhigh"),
	)
}
