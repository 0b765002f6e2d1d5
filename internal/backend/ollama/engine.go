package ollama

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/ollama/ollama/api"

	"github.com/warmkv/warmkv/internal/backend"
	"github.com/warmkv/warmkv/internal/chat"
)

// An engine is one model, for as long as Ollama keeps it loaded.
type engine struct {
	*profile
	client  *client
	history history
	texts   *lru.Cache[*chat.Request, string] // from Render to Generate

	calls    atomic.Int64 // begun plus ended
	inFlight atomic.Int64
	pinned   atomic.Bool // Ollama was last told to keep the model for ever

	lost chan struct{}
	lose func()
	stop context.CancelFunc // ends the watch
}

func newEngine(l *library, p *profile) *engine {
	e := &engine{profile: p, client: l.client, lost: make(chan struct{})}
	e.lose = sync.OnceFunc(func() { close(e.lost) })
	e.texts, _ = lru.New[*chat.Request, string](32)
	e.pinned.Store(true)
	var ctx context.Context
	ctx, e.stop = context.WithCancel(context.Background())
	go e.watch(ctx, l.poll)
	return e
}

func (e *engine) Info() backend.Info {
	return backend.Info{
		Model:       e.model,
		Fingerprint: fmt.Sprintf("%s %s %d", e.model.EngineBuild, e.model.Digest, e.model.Context),
		SharedCache: true,
		Prefill:     e.prefill,
	}
}

func (e *engine) Lost() <-chan struct{} { return e.lost }

// watch notices when Ollama stops, or unloads or replaces the model. Each look
// is a line in Ollama's log, so they grow rarer while no request comes.
func (e *engine) watch(ctx context.Context, least time.Duration) {
	for wait, seen := least, int64(0); ; {
		select {
		case <-ctx.Done():
			return
		case <-e.lost:
			return
		case <-time.After(wait):
		}
		calls := e.calls.Load()
		if wait = min(wait+wait/4, 30*least); calls != seen {
			wait, seen = least, calls
		}
		// A request in flight may be loading the model, and finds any fault itself.
		unloaded := e.inFlight.Load() == 0 && !e.held(ctx) && e.calls.Load() == calls
		if (unloaded || e.replaced(ctx)) && ctx.Err() == nil {
			e.lose()
		}
	}
}

// held reports whether Ollama has the model loaded as this engine left it.
func (e *engine) held(ctx context.Context) bool {
	m, err := e.client.running(ctx, e.model)
	return err == nil && m != nil && m.ContextLength == e.model.Context
}

// replaced reports whether the model's name has been deleted, or given to another.
func (e *engine) replaced(ctx context.Context) bool {
	list, err := e.client.List(ctx)
	return err == nil && !slices.ContainsFunc(list.Models, func(m api.ListModelResponse) bool {
		return m.Name == e.model.Name && m.Digest == e.model.Digest
	})
}

// call runs one exchange with Ollama.
func (e *engine) call(b *body, f func() error) error {
	e.inFlight.Add(1)
	e.calls.Add(1)
	e.pinned.Store(b.KeepAlive.Duration == forever)
	err := f()
	e.calls.Add(1)
	e.inFlight.Add(-1)
	if errors.Is(err, backend.ErrEngineLost) {
		e.lose()
	}
	return err
}

// Render also adds to req.Ignored what Ollama has no use for.
func (e *engine) Render(ctx context.Context, req *chat.Request) (text string, err error) {
	b, ignored, err := e.translate(req)
	if err != nil {
		return "", err
	}
	for _, name := range ignored {
		if !slices.Contains(req.Ignored, name) {
			req.Ignored = append(req.Ignored, name)
		}
	}
	if text, err = e.render(ctx, b); err != nil {
		return "", err
	}
	if e.outgrown(text, req.ContextTokens) {
		e.lose()
		return "", lost(
			chat.Unavailable,
			"Ollama is reloading %s with the larger context that this prompt needs; send the request again",
			e.model.Name,
		)
	}
	e.texts.Add(req, text)
	return text, nil
}

// outgrown reports whether the next load will have a larger context. A reload empties
// the cache, so a client's num_ctx counts only when its prompt would not fit without it.
func (e *engine) outgrown(text string, asked int) bool {
	asked = min(asked, e.mostContext)
	if asked <= e.model.Context || len(text) < e.model.Context {
		return false
	}
	if tokens := len(e.vocab.encode(text, true)); tokens < e.model.Context || tokens >= asked {
		return false
	}
	e.wanted.Store(int64(asked))
	return true
}

func (e *engine) render(ctx context.Context, b *body) (string, error) {
	return e.renderer.render(b, func() (text string, err error) {
		err = e.call(b, func() error {
			text, err = e.client.render(ctx, b)
			return err
		})
		return text, err
	})
}

func (e *engine) Tokenize(_ context.Context, texts []string, start bool) ([][]int32, error) {
	out := make([][]int32, len(texts))
	for i, text := range texts {
		out[i] = e.vocab.encode(text, start && i == 0)
	}
	return out, nil
}

func (e *engine) Pieces(_ context.Context, tokens []int32) ([]string, error) {
	return e.vocab.pieces(tokens)
}

func (e *engine) Generate(
	ctx context.Context,
	_ int,
	req *chat.Request,
	emit func(chat.Event) error,
) (backend.Result, error) {
	b, _, err := e.translate(req)
	if err != nil {
		return backend.Result{}, err
	}
	text, ok := e.texts.Get(req)
	e.texts.Remove(req)
	if !ok {
		if text, err = e.render(ctx, b); err != nil {
			return backend.Result{}, err
		}
	}

	var last *chunk
	out := output{isSingleCall: req.ParallelToolCalls != nil && !*req.ParallelToolCalls}
	err = e.call(b, func() error {
		last, err = e.client.stream(ctx, b, func(c *chunk) error {
			if event, ok := out.add(c); ok && emit != nil && !req.WarmOnly() {
				return emit(event)
			}
			return nil
		})
		return err
	})
	if errors.Is(err, errTooLong) {
		return backend.Result{}, chat.Overflow(max(e.model.Context, len(e.vocab.encode(text, true))), e.model.Context)
	}
	defer func() { e.history.add(text + out.text.String()) }() // even a cancelled prompt leaves state behind
	if err != nil {
		return backend.Result{}, err
	}

	result := e.account(text, last.Metrics)
	switch {
	case req.WarmOnly():
		result.Finish, result.OutputTokens = chat.Length, 0
	case out.calls > 0:
		result.Finish = chat.CalledTools
	case last.DoneReason == "length":
		result.Finish = chat.Length
	}
	return result, nil
}

// account says what Ollama reused: by its own count, or else by how long it took.
func (e *engine) account(text string, m api.Metrics) backend.Result {
	r := backend.Result{OutputTokens: m.EvalCount, Finish: chat.Stopped, Inferred: m.PromptEvalCachedCount == nil}
	if r.Inferred {
		r.Reused = e.speed.infer(
			m.PromptEvalCount,
			m.PromptEvalDuration,
			e.history.shared(text, m.PromptEvalCount, e.vocab),
		)
	} else {
		r.Reused = *m.PromptEvalCachedCount
	}
	r.Computed, r.Took = m.PromptEvalCount-r.Reused, m.PromptEvalDuration
	return r
}

// An output turns Ollama's lines into events.
type output struct {
	text  strings.Builder
	calls int

	isSingleCall bool // parallel_tool_calls is false: the answer ends with its first call
}

func (o *output) add(c *chunk) (event chat.Event, ok bool) {
	event = chat.Event{Text: c.Message.Content + c.Response, Reasoning: c.Message.Thinking}
	o.text.WriteString(event.Text)
	for _, call := range c.Message.ToolCalls {
		if o.isSingleCall && o.calls > 0 {
			break
		}
		id := cmp.Or(call.ID, "call_"+rand.Text())
		arguments := jsontext.Value(call.Function.Arguments.String())
		_ = arguments.Format() // undoes Ollama's escaping of < and >; the text is valid
		event.ToolCalls = append(
			event.ToolCalls,
			chat.ToolCallDelta{Index: o.calls, ID: id, Name: call.Function.Name, Arguments: string(arguments)},
		)
		o.calls++
	}
	for _, l := range c.Logprobs {
		p := chat.Logprob{Token: l.Token, Logprob: l.Logprob, Bytes: l.Bytes}
		for _, top := range l.TopLogprobs {
			p.Top = append(p.Top, chat.Logprob{Token: top.Token, Logprob: top.Logprob, Bytes: top.Bytes})
		}
		event.Logprobs = append(event.Logprobs, p)
	}
	return event, event.Text != "" || event.Reasoning != "" || event.ToolCalls != nil || event.Logprobs != nil
}

// Unload has Ollama free the model's memory, and with it the cache.
func (e *engine) Unload(ctx context.Context) error {
	e.stop()
	e.pinned.Store(false)
	b := e.body()
	b.KeepAlive.Duration = 0
	_, err := e.client.stream(ctx, b, nil)
	return err
}

// Close leaves the model loaded for Ollama's other clients, but no longer for ever.
func (e *engine) Close() error {
	const ollamaDefault = 5 * time.Minute
	e.stop()
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	if !e.pinned.Swap(false) || !e.held(ctx) {
		return nil
	}
	b := e.body()
	b.KeepAlive.Duration = ollamaDefault
	_, err := e.client.stream(ctx, b, nil)
	return err
}
