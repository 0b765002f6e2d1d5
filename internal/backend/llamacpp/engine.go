package llamacpp

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/tmaxmax/go-sse"

	"github.com/warmkv/warmkv/internal/backend"
	"github.com/warmkv/warmkv/internal/chat"
)

// An engine is one llama-server with one model.
type engine struct {
	*client
	info       backend.Info
	sampling   chat.Sampling // the model's defaults
	maxTokens  *int
	adapters   int
	plainToken int32 // a whole, ordinary word
}

func (e *engine) Info() backend.Info    { return e.info }
func (e *engine) Lost() <-chan struct{} { return e.done }

func (e *engine) Close() error {
	defer e.http.CloseIdleConnections()
	return e.Process.Close()
}

func (e *engine) Render(ctx context.Context, req *chat.Request) (string, error) {
	b, err := e.translate(req)
	if err != nil {
		return "", err
	}
	if req.Raw != nil {
		return req.Raw.Text, nil
	}
	var out struct {
		Prompt string `json:"prompt"`
	}
	err = e.call(ctx, "/apply-template", b, &out)
	if refused := new(chat.Error); errors.As(err, &refused) {
		if _, why, ok := strings.Cut(refused.Message, "JSON schema conversion failed:"); ok {
			return "", chat.Errorf(chat.Invalid,
				"a JSON schema, of a tool or of the answer, cannot be used: %s", strings.TrimSpace(why))
		}
		// The engine calls a template's objection its own fault.
		return "", chat.Errorf(chat.Invalid, "the model's chat template refused the request: %s", refused.Message)
	}
	return out.Prompt, err
}

type tokenizeBody[T any] struct {
	Content    []T  `json:"content"`
	AddSpecial bool `json:"add_special"`
	WithPieces bool `json:"with_pieces"`
}

func (e *engine) Tokenize(ctx context.Context, texts []string, start bool) ([][]int32, error) {
	// Numbers pass through unchanged, so one call serves all texts.
	const separator = -1
	in := tokenizeBody[any]{AddSpecial: start}
	for _, text := range texts {
		in.Content = append(in.Content, text, separator)
	}
	var out struct {
		Tokens []int32 `json:"tokens"`
	}
	if err := e.call(ctx, "/tokenize", in, &out); err != nil {
		return nil, err
	}
	each := make([][]int32, len(texts))
	for i := range each {
		n := slices.Index(out.Tokens, separator)
		if n < 0 {
			return nil, errors.New("llama-server tokenized fewer texts than it was given")
		}
		each[i], out.Tokens = out.Tokens[:n:n], out.Tokens[n+1:]
	}
	return each, nil
}

func (e *engine) Pieces(ctx context.Context, tokens []int32) ([]string, error) {
	var out struct {
		Tokens []struct {
			Piece piece `json:"piece"`
		} `json:"tokens"`
	}
	err := e.call(ctx, "/tokenize", tokenizeBody[int32]{Content: tokens, WithPieces: true}, &out)
	pieces := make([]string, len(out.Tokens))
	for i, t := range out.Tokens {
		pieces[i] = string(t.Piece)
	}
	return pieces, err
}

// A piece is a token's text. The engine gives part of a character as a list of bytes.
type piece string

func (p *piece) UnmarshalJSONFrom(d *jsontext.Decoder) error {
	if d.PeekKind() == '"' {
		return json.UnmarshalDecode(d, (*string)(p))
	}
	var values []uint16
	err := json.UnmarshalDecode(d, &values)
	for _, v := range values {
		*p += piece([]byte{byte(v)})
	}
	return err
}

// A chunk is one event of a chat or text completion stream.
type chunk struct {
	Choices []struct {
		Text  string `json:"text"`
		Delta struct {
			Content   string `json:"content"`
			Reasoning string `json:"reasoning_content"`
			ToolCalls []tool `json:"tool_calls"`
		} `json:"delta"`
		Logprobs struct {
			Content []chat.Logprob `json:"content"`
		} `json:"logprobs"`
		Finish chat.Finish `json:"finish_reason"`
	} `json:"choices"`
	Progress *chat.Progress `json:"prompt_progress"`
	Timings  timings        `json:"timings"`
	Error    *failure       `json:"error"`
}

func (e *engine) Generate(
	ctx context.Context, slot int, req *chat.Request, emit func(chat.Event) error,
) (result backend.Result, err error) {
	b, err := e.translate(req)
	if err != nil {
		return result, err
	}
	b.Slot = slot
	filter := newOutputFilter(req, b)
	path := "/v1/chat/completions"
	if req.Raw != nil {
		path = "/v1/completions"
	}
	// A request dropped before the engine has taken it up would still run, later, over the slot's next user.
	// So hanging up takes effect only once the engine has begun to reply.
	call, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	defer hangUp()
	err = e.exchange(call, path, b, true, func(r io.Reader) error {
		defer context.AfterFunc(ctx, hangUp)()
		for event, err := range sse.Read(r, &sse.ReadConfig{MaxEventSize: 64 << 20}) {
			if err != nil {
				return e.broken(ctx, err)
			}
			if event.Data == "[DONE]" || event.Data == "" {
				continue
			}
			var c chunk
			if err := json.Unmarshal([]byte(event.Data), &c, lenient); err != nil {
				return err
			}
			if c.Error != nil {
				return c.Error.err()
			}
			if len(c.Choices) == 0 {
				continue
			}
			finish := c.Choices[0].Finish
			if err := emit(filter.apply(c.event(req), finish != "")); err != nil {
				return err
			}
			if filter.matchedStop != "" {
				finish = chat.Stopped
			}
			if finish != "" {
				result = backend.Result{
					Work:         c.Timings.work(),
					OutputTokens: c.Timings.Predicted,
					Finish:       finish,
					StopSequence: filter.matchedStop,
				}
			}
			if filter.matchedStop != "" {
				return nil
			}
		}
		if result.Finish == "" {
			return e.broken(ctx, io.ErrUnexpectedEOF)
		}
		return nil
	})
	if err == nil && filter.matchedStop != "" {
		hangUp()
		err = e.waitUntilIdle(ctx, slot)
	}
	return result, err
}

// event may be empty: the engine announces the first token even while its parser holds the text back.
func (c *chunk) event(req *chat.Request) chat.Event {
	if c.Progress != nil {
		return chat.Event{Progress: c.Progress}
	}
	choice := &c.Choices[0]
	event := chat.Event{Text: choice.Text + choice.Delta.Content, Reasoning: choice.Delta.Reasoning}
	for _, call := range choice.Delta.ToolCalls {
		event.ToolCalls = append(event.ToolCalls, chat.ToolCallDelta{
			Index: call.Index, ID: call.ID, Name: call.Function.Name, Arguments: call.Function.Arguments,
		})
	}
	if top := req.Sampling.TopLogprobs; top != nil {
		for _, l := range choice.Logprobs.Content {
			l.Top = l.Top[:min(len(l.Top), *top)]
			event.Logprobs = append(event.Logprobs, l)
		}
	}
	return event
}
