package openai

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/gin-gonic/gin"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/wire"
)

type textBody struct {
	common
	Prompt   inputList    `json:"prompt"`
	Logprobs *int         `json:"logprobs"`
	NProbs   *int         `json:"n_probs"`
	Echo     bool         `json:"echo"`
	Suffix   string       `json:"suffix"`
	Unknown  wire.Unknown `json:",embed"`
}

// An inputList is a string, a list of tokens, or a list of either.
type inputList []chat.Raw

func (p *inputList) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	if dec.PeekKind() == 'n' {
		*p = nil
		return dec.SkipValue()
	}
	if dec.PeekKind() != '[' {
		*p = inputList{{}}
		return json.UnmarshalDecode(dec, &(*p)[0].Text)
	}
	if _, err := dec.ReadToken(); err != nil {
		return err
	}
	if dec.PeekKind() == '0' {
		*p = inputList{{}}
		return readTokens(dec, &(*p)[0])
	}
	for *p = nil; dec.PeekKind() != ']'; {
		var item wire.TextOr[[]int32]
		if err := json.UnmarshalDecode(dec, &item); err != nil {
			return err
		}
		if len(*p) == wire.MaxInputs {
			return fmt.Errorf("the list is over the limit of %d items", wire.MaxInputs)
		}
		*p = append(*p, chat.Raw{Text: item.Text, Tokens: item.Value})
	}
	_, err := dec.ReadToken()
	return err
}

// readTokens reads the rest of an open list of tokens.
func readTokens(dec *jsontext.Decoder, raw *chat.Raw) error {
	var token int32
	for dec.PeekKind() != ']' {
		if err := json.UnmarshalDecode(dec, &token); err != nil {
			return err
		}
		raw.Tokens = append(raw.Tokens, token)
	}
	_, err := dec.ReadToken()
	return err
}

// ParseText translates a body of /v1/completions, with the first of its prompts.
func ParseText(body []byte) (*chat.Request, error) { return wire.Parse(body, new(textBody)) }

// Translate implements wire.Translator.
func (b *textBody) Translate() (*chat.Request, error) {
	req, err := b.request(chat.OpenAICompletions)
	if err != nil {
		return nil, err
	}
	b.Unknown.List(req, "")
	req.Sampling.TopLogprobs = cmp.Or(b.Logprobs, b.NProbs)
	switch {
	case len(b.Prompt) == 0 || slices.ContainsFunc(b.Prompt, func(p chat.Raw) bool { return p.Text == "" && len(p.Tokens) == 0 }):
		return nil, wire.Invalid("prompt", "send a prompt that is not empty")
	case len(b.Prompt)**cmp.Or(b.N, new(1)) > wire.MaxChoices:
		return nil, wire.Invalid("prompt", "prompts times n is over the limit of %d choices", wire.MaxChoices)
	case b.Suffix != "":
		return nil, wire.Invalid("suffix", "not supported: put the model's fill-in-the-middle tokens in the prompt")
	case b.Echo && req.Sampling.TopLogprobs != nil:
		return nil, wire.Invalid("echo", "the engine gives no log-probabilities for the prompt")
	}
	for _, p := range b.Prompt {
		if len(p.Tokens) > 0 && b.Echo {
			return nil, wire.Invalid("echo", "it needs a prompt of text")
		} else if len(p.Tokens) > 0 && slices.Min(p.Tokens) < 0 {
			return nil, wire.Invalid("prompt", "a token is negative")
		}
	}
	req.Raw = &b.Prompt[0]
	return req, cmp.Or(
		wire.InRange("logprobs", req.Sampling.TopLogprobs, 0, wire.MaxLogprobs),
		b.Finish(req, b.Unknown),
	)
}

// newTextHandler serves text completions. With isNative, replies also have the fields of llama-server's /completion.
func newTextHandler(isNative bool) func(*gin.Context, wire.Service) error {
	return func(c *gin.Context, svc wire.Service) error { return serveText(c, svc, isNative) }
}

func serveText(c *gin.Context, svc wire.Service, isNative bool) error {
	var body textBody
	req, err := wire.Receive(c, &body)
	if err != nil {
		return err
	}
	d := &textDialect{echo: body.Echo}
	for i := range body.Prompt {
		one := *req
		one.Raw = &body.Prompt[i]
		d.reqs = append(d.reqs, body.choices(&one)...)
	}
	if isNative && len(d.reqs) > 1 {
		return wire.Invalid("prompt", "%s takes one prompt and n = 1: use /v1/completions for more", c.FullPath())
	}
	return (&exchange{dialect: d, options: &body.common, reqs: d.reqs, isNative: isNative}).serve(c, svc)
}

type textDialect struct {
	reqs   []*chat.Request
	echo   bool
	offset int // characters of the prompt and of the answer so far
}

func (*textDialect) names() (string, string, string) {
	return "cmpl-", "text_completion", "text_completion"
}

func (d *textDialect) whole(index int, reply *chat.Reply) choice {
	return d.piece(index, chat.Event{Accepted: &chat.Accepted{}, Text: reply.Text, Logprobs: reply.Logprobs})
}

func (d *textDialect) piece(index int, e chat.Event) choice {
	if e.Accepted != nil {
		prompt := d.reqs[index].Raw.Text
		if d.reqs[index].Sampling.TopLogprobs != nil {
			d.offset = utf8.RuneCountInString(prompt)
		}
		if d.echo {
			e.Text = prompt + e.Text
		}
	}
	if len(e.Logprobs) == 0 {
		return choice{Text: &e.Text}
	}
	l := new(logprobs)
	for _, t := range e.Logprobs {
		top := make(map[string]float64, len(t.Top))
		for _, other := range slices.Backward(t.Top) { // of tokens that read alike, the likeliest stays
			top[other.Token] = other.Logprob
		}
		l.Tokens, l.TokenLogprobs = append(l.Tokens, t.Token), append(l.TokenLogprobs, t.Logprob)
		l.Top, l.TextOffset = append(l.Top, top), append(l.TextOffset, d.offset)
		d.offset += utf8.RuneCountInString(t.Token)
	}
	return choice{Text: &e.Text, Logprobs: l}
}
