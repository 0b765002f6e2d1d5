package server

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tidwall/gjson"
	"github.com/tmaxmax/go-sse"

	"github.com/warmkv/warmkv/internal/billing"
	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/wire"
)

// A fake is a service that plays back a script and keeps what it was asked.
type fake struct {
	wire.Service
	output  []chat.Event
	finish  chat.Finish
	stop    string
	prompt  *chat.Prompt
	queued  time.Duration // between Accepted and Prefilled
	refusal error         // instead of Accepted
	fault   error         // after the output

	mu       sync.Mutex
	requests []*chat.Request
	observer func(*chat.Receipt)
	ended    chan error // if set, gets each request's outcome
}

var fakeUsage = chat.Usage{PromptTokens: 1000, ReusedTokens: 700, WrittenTokens: 260, OutputTokens: 9}

func (f *fake) Complete(ctx context.Context, req *chat.Request, emit func(chat.Event) error) (_ *chat.Reply, err error) {
	f.mu.Lock()
	f.requests = append(f.requests, req)
	f.mu.Unlock()
	if f.ended != nil {
		defer func() { f.ended <- err }()
	}
	if f.refusal != nil {
		return nil, f.refusal
	}
	if emit == nil {
		emit = func(chat.Event) error { return nil }
	}
	if err := emit(chat.Event{Accepted: &chat.Accepted{ID: "r1", Model: "m", PromptTokens: 1000, Prompt: f.prompt}}); err != nil {
		return nil, err
	}
	select {
	case <-time.After(f.queued):
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	input := fakeUsage
	input.OutputTokens = 0
	reply := &chat.Reply{Finish: chat.Stopped, StopSequence: f.stop, Usage: fakeUsage, Receipt: &chat.Receipt{
		ID: "r1", Model: "m", Protocol: req.Protocol, PromptTokens: 1000, ReusedTokens: 700, Source: chat.FromRAM, TTFT: 30,
		Ignored: req.Ignored, Bill: chat.Bill{Price: "p", Billed: 0.25},
	}}
	if f.finish != "" {
		reply.Finish = f.finish
	}
	for _, e := range append([]chat.Event{{Progress: &chat.Progress{Done: 800, Total: 1000}}, {Prefilled: &input}}, f.output...) {
		if err := emit(e); err != nil {
			return nil, err
		}
		add(reply, e)
	}
	if f.fault != nil {
		return nil, f.fault
	}
	f.observer(reply.Receipt)
	return reply, nil
}

func add(reply *chat.Reply, e chat.Event) {
	reply.Reasoning += e.Reasoning
	reply.Text += e.Text
	reply.Logprobs = append(reply.Logprobs, e.Logprobs...)
	for _, d := range e.ToolCalls {
		if d.Index == len(reply.ToolCalls) {
			reply.ToolCalls = append(reply.ToolCalls, chat.ToolCall{ID: d.ID, Name: d.Name})
		}
		reply.ToolCalls[d.Index].Arguments += d.Arguments
	}
}

func (f *fake) last() *chat.Request {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.requests[len(f.requests)-1]
}

func (f *fake) Receipt(v chat.Viewer, id string) (*chat.Receipt, bool) {
	return &chat.Receipt{ID: id}, id == "r1" && v.Sees(f.last().Tenant.Key)
}

func (f *fake) Models(context.Context) ([]chat.Model, error) {
	return []chat.Model{{Name: "hf:a/b", Context: 4096}}, nil
}
func (f *fake) Model(_ context.Context, name string) (chat.Model, error) {
	return chat.Model{Name: name, Context: 4096}, nil
}
func (f *fake) CountTokens(context.Context, *chat.Request) (int, error) { return 42, nil }
func (f *fake) Totals(chat.Viewer) []billing.Total                      { return []billing.Total{{Price: "p"}} }
func (f *fake) Ready() error                                            { return f.refusal }
func (f *fake) Stats() chat.Stats                                       { return chat.Stats{Queued: 3, RAMBytes: 512, ComputedTokens: 300} }
func (f *fake) Observe(observer func(*chat.Receipt))                    { f.observer = observer }

// busyAnswer thinks, speaks and calls two tools, with text in the middle of a call.
func busyAnswer() *fake {
	return &fake{finish: chat.CalledTools, output: []chat.Event{
		{Reasoning: "Hm"}, {Reasoning: "m."}, {Text: "Let me "}, {Text: "look."},
		{ToolCalls: []chat.ToolCallDelta{{Index: 0, ID: "c1", Name: "read", Arguments: `{"z":`}}},
		{ToolCalls: []chat.ToolCallDelta{{Index: 0, Arguments: `1,"a":2}`}, {Index: 1, ID: "c2", Name: "list"}}},
		{ToolCalls: []chat.ToolCallDelta{{Index: 1, Arguments: `{}`}}},
	}}
}

const (
	chatPath      = "/v1/chat/completions"
	textPath      = "/v1/completions"
	messagesPath  = "/v1/messages"
	responsesPath = "/v1/responses"
)

// hello is the smallest body for each path.
var hello = map[string]string{
	chatPath:      `"messages":[{"role":"user","content":"hi"}]`,
	textPath:      `"prompt":"hi"`,
	messagesPath:  `"max_tokens":9,"messages":[{"role":"user","content":"hi"}]`,
	responsesPath: `"input":"hi"`,
}

// with is hello's body with more fields, which override its own.
func with(path, fields string) string {
	return "{" + strings.TrimSuffix(hello[path]+","+fields, ",") + "}"
}

// call sends a POST, or a GET if the body is empty. Headers come as name and value in turn.
func call(h http.Handler, path, body string, headers ...string) *httptest.ResponseRecorder {
	method := http.MethodPost
	if body == "" {
		method = http.MethodGet
	}
	req := httptest.NewRequest(method, "http://localhost:8640"+path, strings.NewReader(body))
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	w := httptest.NewRecorder()
	h.ServeHTTP(w, req)
	return w
}

// translate is the request that the service gets for a body.
func translate(t *testing.T, path, body string) *chat.Request {
	t.Helper()
	f := &fake{finish: chat.Length} // an empty answer then violates no constraint
	if w := call(New(f, Config{}), path, body); w.Code != http.StatusOK {
		t.Fatalf("%s: %d %s", path, w.Code, w.Body)
	}
	return f.last()
}

// events is the data of each event in a stream.
func events(t *testing.T, stream io.Reader) []string {
	t.Helper()
	var all []string
	for e, err := range sse.Read(stream, nil) {
		if err != nil {
			t.Fatal(err)
		}
		if e.Type != gjson.Get(e.Data, "type").Str {
			t.Errorf("the event named %q holds %s", e.Type, e.Data)
		}
		all = append(all, e.Data)
	}
	return all
}

// expect checks values in a JSON text. They come as gjson path and text in turn.
func expect(t *testing.T, json string, want ...string) {
	t.Helper()
	for i := 0; i < len(want); i += 2 {
		if got := gjson.Get(json, want[i]).String(); got != want[i+1] {
			t.Errorf("%s is %q, want %q, in %s", want[i], got, want[i+1], json)
		}
	}
}
