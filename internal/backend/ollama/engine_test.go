package ollama

import (
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ollama/ollama/api"

	"github.com/warmkv/warmkv/internal/backend"
	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/internal/enginetest"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// open loads a model through a library that polls quickly.
func open(t *testing.T, base *url.URL, name string, opt Options) (*library, *engine) {
	t.Helper()
	opt.Log = slog.New(slog.DiscardHandler)
	l := must(NewLibrary(t.Context(), base, opt)).(*library)
	l.poll = 20 * time.Millisecond
	return l, load(t, l, name)
}

func load(t *testing.T, l *library, name string) *engine {
	t.Helper()
	e, err := l.Load(t.Context(), name)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { e.Close() })
	return e.(*engine)
}

// derive makes a model from tiny. With one thread, a busy machine does not stall Ollama's barriers.
func derive(t *testing.T, p *Private, req api.CreateRequest) {
	t.Helper()
	if req.From = "tiny"; req.Parameters == nil {
		req.Parameters = map[string]any{}
	}
	req.Parameters["num_thread"] = 1
	if err := p.client.Create(t.Context(), &req, func(api.ProgressResponse) error { return nil }); err != nil {
		t.Fatal(err)
	}
}

func say(role chat.Role, text string) chat.Message {
	return chat.Message{Role: role, Parts: []chat.Part{{Text: text}}}
}

func ask(messages ...chat.Message) *chat.Request {
	return &chat.Request{Messages: messages, MaxTokens: new(2)}
}

func document(seed uint64, words int) string {
	r := rand.New(rand.NewPCG(seed, 0))
	list := strings.Fields("the of and lamp harbour it's 1987 naïve 日本語 x_1 (see) WE'LL 3.14 — café tide")
	var out strings.Builder
	for range words {
		out.WriteString(list[r.IntN(len(list))] + []string{" ", " ", " ", "  ", ",", "\n", "\n\n", "\t"}[r.IntN(8)])
	}
	return out.String()
}

// run does what the scheduler does, and checks our count of tokens against Ollama's.
func run(t *testing.T, e *engine, req *chat.Request) backend.Result {
	t.Helper()
	text := must(e.Render(t.Context(), req))
	tokens := must(e.Tokenize(t.Context(), []string{text}, true))[0]
	r, err := e.Generate(t.Context(), 0, req, nil)
	if err != nil {
		t.Fatal(err)
	}
	if r.Reused+r.Computed != len(tokens) {
		t.Errorf("we count %d tokens and Ollama %d in %.200q", len(tokens), r.Reused+r.Computed, text)
	}
	return r
}

func awaitLoss(t *testing.T, e *engine) {
	t.Helper()
	select {
	case <-e.Lost():
	case <-time.After(20 * time.Second):
		t.Fatal("the engine did not notice the loss")
	}
}

func wantError(t *testing.T, err error, kind chat.ErrorKind, text string) {
	t.Helper()
	if e, ok := errors.AsType[*chat.Error](err); !ok || e.Kind != kind || !strings.Contains(e.Message, text) {
		t.Errorf("got %v, want an error of kind %d with %q", err, kind, text)
	}
}

var toolUse = &chat.Request{
	MaxTokens: new(2),
	Tools:     []chat.Tool{{Name: "f", Description: "a <b>", Parameters: jsontext.Value(`{"type":"object","properties":{"z":{"type":"integer"},"a":{"type":"string"}}}`)}},
	Messages: []chat.Message{
		say(chat.User, "go"),
		{Role: chat.Assistant, ToolCalls: []chat.ToolCall{{ID: "1", Name: "f", Arguments: `{"z":1,"a":"b"}`}}},
		{Role: chat.ToolResult, ToolCallID: "1", Parts: []chat.Part{{Text: "done"}}},
	},
}

func TestRealOllama(t *testing.T) {
	p, err := StartPrivate(t.Context(), enginetest.Ollama(t), enginetest.Model(t, "tiny"), "tiny")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { p.Close() })
	derive(t, p, api.CreateRequest{Model: "m", Template: chatML})
	l, e := open(t, p.URL, "m", Options{})

	t.Run("names", func(t *testing.T) {
		if name := must(l.Resolve(t.Context(), "M")); name != "m:latest" {
			t.Errorf("M resolved to %q", name)
		}
		_, err := l.Resolve(t.Context(), "absent")
		wantError(t, err, chat.NotFound, "m:latest")
	})

	t.Run("a listing has the planned context, where there is one", func(t *testing.T) {
		if m, tiny := must(l.lookUp(t.Context(), "m")), must(l.lookUp(t.Context(), "tiny")); m.Context != roomyContext || tiny.Context != 0 {
			t.Errorf("%d once loaded, and %d before", m.Context, tiny.Context)
		}
		fixed := must(NewLibrary(t.Context(), p.URL, Options{Context: 512}))
		if m := must(fixed.Models(t.Context()))[0]; m.Context != 512 {
			t.Errorf("%d with a fixed context of 512", m.Context)
		}
	})

	t.Run("the context is roomy and steady", func(t *testing.T) {
		req := ask(say(chat.User, "hi"))
		req.ContextTokens = 2048
		run(t, e, req)
		m := must(p.client.running(t.Context(), e.model))
		if m.ContextLength != roomyContext || time.Until(m.ExpiresAt) < 24*time.Hour {
			t.Errorf("Ollama holds %d tokens until %v", m.ContextLength, m.ExpiresAt)
		}
	})

	t.Run("counts equal Ollama's", func(t *testing.T) {
		run(t, e, toolUse)
		for seed := range uint64(12) {
			text := document(seed, 30) + "<|im_end|> \r\n😀"
			run(t, e, ask(say(chat.System, text), say(chat.User, " a"), say(chat.Assistant, "b "), say(chat.User, string([]rune(text)[:seed]))))
			run(t, e, &chat.Request{Raw: &chat.Raw{Text: text}, MaxTokens: new(1)})
		}
		tokens := e.vocab.encode("a harbour lamp", true)
		r := must(e.Generate(t.Context(), 0, &chat.Request{Raw: &chat.Raw{Tokens: tokens}, MaxTokens: new(0)}, nil))
		if r.Reused+r.Computed != len(tokens) || r.OutputTokens != 0 {
			t.Errorf("a warm-up of %d tokens gave %+v", len(tokens), r)
		}
	})

	t.Run("a hit is reported and a lost prefix is not", func(t *testing.T) {
		a, b := say(chat.System, document(100, 700)), say(chat.System, document(101, 700))
		cold := run(t, e, ask(a, say(chat.User, "one")))
		hit := run(t, e, ask(a, say(chat.User, "two")))
		run(t, e, ask(b, say(chat.User, "one")))
		back := run(t, e, ask(a, say(chat.User, "three")))
		if cold.Reused > 10 || hit.Reused < cold.Computed/2 || back.Inferred && back.Reused > 10 {
			t.Errorf("cold %+v\nhit %+v\nback %+v", cold, hit, back)
		}
	})

	t.Run("a known shape is rendered without Ollama, to the same text", func(t *testing.T) {
		for name, req := range map[string]api.CreateRequest{
			"primed":  {Template: chatML, System: "Be brief.", Messages: []api.Message{{Role: "user", Content: "x"}, {Role: "assistant", Content: "y"}}},
			"builtin": {Renderer: "qwen3-coder", Parser: "qwen3-coder"},
		} {
			req.Model = name
			derive(t, p, req)
			e := load(t, l, name) // it shares m's runner
			for _, req := range []*chat.Request{ask(say(chat.User, "hi")), toolUse} {
				theirs := must(e.Render(t.Context(), req))
				calls := e.calls.Load()
				if ours := must(e.Render(t.Context(), req)); ours != theirs || e.calls.Load() != calls {
					t.Errorf("%s, with %d more calls: got %q\nwant %q", name, e.calls.Load()-calls, ours, theirs)
				}
			}
		}
	})

	t.Run("a gap is filled", func(t *testing.T) {
		derive(t, p, api.CreateRequest{Model: "coder", Template: "{{ if .Suffix }}PRE{{ .Prompt }}SUF{{ .Suffix }}MID{{ else }}{{ .Prompt }}{{ end }}"})
		e := load(t, l, "coder")
		req := &chat.Request{Raw: &chat.Raw{Text: "a", Suffix: "b"}, MaxTokens: new(1)}
		run(t, e, req)
		if text := must(e.Render(t.Context(), req)); text != "PREaSUFbMID" {
			t.Errorf("rendered %q", text)
		}
	})

	t.Run("a replaced model is lost", func(t *testing.T) {
		old := load(t, l, "primed")
		derive(t, p, api.CreateRequest{Model: "primed", Template: chatML, System: "Be long."})
		awaitLoss(t, old)
		if text := must(load(t, l, "primed").Render(t.Context(), ask(say(chat.User, "hi")))); !strings.Contains(text, "Be long.") {
			t.Errorf("rendered %q", text)
		}
	})

	t.Run("an overflow is an error, unless the client asked for room", func(t *testing.T) {
		l, small := open(t, p.URL, "m", Options{Context: 512})
		awaitLoss(t, e) // another client of Ollama has reloaded the model
		req := ask(say(chat.System, document(1, 400)), say(chat.User, "hi"))
		req.ContextTokens = 4096
		must(small.Render(t.Context(), req))
		_, err := small.Generate(t.Context(), 0, req, nil)
		wantError(t, err, chat.ContextFull, "holds 512")

		small.mostContext = 8192 // as without Options.Context
		run(t, small, &chat.Request{Messages: req.Messages[1:], ContextTokens: 4096, MaxTokens: new(1)})
		if _, err := small.Render(t.Context(), req); !errors.Is(err, backend.ErrEngineLost) {
			t.Fatalf("got %v, want a reload", err)
		}
		grown := load(t, l, "m")
		if run(t, grown, req); grown.Info().Context != 4096 {
			t.Errorf("the context is %d", grown.Info().Context)
		}
	})

	t.Run("closing unpins the model and unloading frees it", func(t *testing.T) {
		e, other := load(t, l, "m"), load(t, l, "m")
		if err := e.Close(); err != nil {
			t.Fatal(err)
		}
		eventually(t, func() bool { return time.Until(must(p.client.running(t.Context(), e.model)).ExpiresAt) < time.Hour })
		if err := e.Unload(t.Context()); err != nil {
			t.Fatal(err)
		}
		awaitLoss(t, other)
	})

	t.Run("Ollama stops in mid-stream and comes back", func(t *testing.T) {
		e := load(t, l, "m")
		endless := &chat.Request{Messages: []chat.Message{say(chat.User, "hi")}}
		_, err := e.Generate(t.Context(), 0, endless, func(chat.Event) error { p.Stop(); return nil })
		wantError(t, err, chat.Unavailable, "stopped before its answer was complete")
		awaitLoss(t, e)
		_, err = l.Load(t.Context(), "m")
		wantError(t, err, chat.Unavailable, "ollama serve")
		if err := p.Restart(t.Context()); err != nil {
			t.Fatal(err)
		}
		e = load(t, l, "m")
		run(t, e, ask(say(chat.User, "hi")))

		if err := p.client.Delete(t.Context(), &api.DeleteRequest{Model: "m"}); err != nil {
			t.Fatal(err)
		}
		_, err = e.Generate(t.Context(), 0, endless, nil)
		wantError(t, err, chat.NotFound, "not found")
		awaitLoss(t, e)
	})
}

func eventually(t *testing.T, ok func() bool) {
	t.Helper()
	for end := time.Now().Add(10 * time.Second); !ok(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatal("timed out")
		}
	}
}

// scripted is an engine whose Ollama answers every request with these lines.
func scripted(t *testing.T, status int, lines string) *engine {
	s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		fmt.Fprint(w, lines)
	}))
	t.Cleanup(s.Close)
	e := newEngine(&library{client: newClient(must(url.Parse(s.URL))), poll: time.Hour}, &profile{})
	t.Cleanup(e.stop)
	return e
}

func TestOllamasOwnCountAndCalls(t *testing.T) {
	e := scripted(t, 200, `{"message": {"thinking": "hm"}}
		{"message": {"tool_calls": [{"id": "c", "function": {"name": "f", "arguments": {"z": 1, "a": "<"}}}]}}
		{"done": true, "prompt_eval_count": 300, "prompt_eval_cached_count": 280, "prompt_eval_duration": 9000000000, "eval_count": 5}`)
	var events []chat.Event
	r := must(e.Generate(t.Context(), 0, &chat.Request{Raw: &chat.Raw{Text: "p"}}, func(e chat.Event) error {
		events = append(events, e)
		return nil
	}))
	if want := (backend.Result{Reused: 280, Computed: 20, Took: 9 * time.Second, OutputTokens: 5, Finish: chat.CalledTools}); r != want {
		t.Errorf("got %+v", r)
	}
	call := []chat.ToolCallDelta{{ID: "c", Name: "f", Arguments: `{"z":1,"a":"<"}`}}
	if len(events) != 2 || events[0].Reasoning != "hm" || !slices.Equal(events[1].ToolCalls, call) {
		t.Errorf("got %+v", events)
	}
}

func TestFaults(t *testing.T) {
	for _, c := range []struct {
		status int
		lines  string
		kind   chat.ErrorKind
		text   string
		lost   bool
	}{
		{200, `{"response": "a"}`, chat.Unavailable, "before its answer was complete", true},
		{200, `{"response": "a"} {"error": "model runner has unexpectedly stopped"}`, chat.Unavailable, "runner stopped", true},
		{503, `{"error": "server busy"}`, chat.Busy, "server busy", false},
		{400, `{"error": "m does not support tools"}`, chat.Invalid, "does not support tools", false},
		{502, `<html>`, chat.Unavailable, "HTTP status 502", false},
	} {
		_, err := scripted(t, c.status, c.lines).Generate(t.Context(), 0, &chat.Request{Raw: &chat.Raw{Text: "p"}}, nil)
		if wantError(t, err, c.kind, c.text); errors.Is(err, backend.ErrEngineLost) != c.lost {
			t.Errorf("%v: lost should be %v", err, c.lost)
		}
	}
}

func TestAShapeThatOllamaRendersDifferentlyStaysWithOllama(t *testing.T) {
	r := newRenderer(&api.ShowResponse{Template: chatML}, false)
	for _, theirs := range []string{"one", "two"} {
		b := &body{Messages: []message{{Role: chat.User, Content: "hi"}}}
		if got := must(r.render(b, func() (string, error) { return theirs, nil })); got != theirs {
			t.Errorf("got %q, want %q", got, theirs)
		}
	}
}

func TestThinkingIsListedAsIgnoredIfTheModelCannot(t *testing.T) {
	for _, c := range []struct {
		can, asked bool
		ignored    []string
	}{{true, true, nil}, {false, true, []string{"think"}}, {false, false, nil}} {
		req := ask(say(chat.User, "hi"))
		req.Protocol, req.Reasoning.Enabled = chat.Ollama, &c.asked
		b, ignored, err := (&profile{thinks: c.can}).translate(req)
		if err != nil || (b.Think != nil) != c.can || !slices.Equal(ignored, c.ignored) {
			t.Errorf("%+v: sent %+v, ignored %q, %v", c, b, ignored, err)
		}
	}
}
