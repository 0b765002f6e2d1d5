package ollama

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/ollama/ollama/api"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/openai"
	"github.com/warmkv/warmkv/server/wire"
)

func init() { gin.SetMode(gin.ReleaseMode) }

// A service plays back one answer, and keeps the request that it was given.
type service struct {
	wire.Service
	events []chat.Event
	reply  chat.Reply
	err    error
	got    *chat.Request
}

func (s *service) Complete(_ context.Context, req *chat.Request, emit func(chat.Event) error) (*chat.Reply, error) {
	s.got = req
	for _, e := range s.events {
		if emit != nil {
			_ = emit(e)
		}
	}
	return &s.reply, s.err
}

func (s *service) Load(_ context.Context, req *chat.Request) error {
	s.got = req
	return s.err
}

func answering(reply chat.Reply) *service {
	reply.Usage = chat.Usage{PromptTokens: 300, ReusedTokens: 256, OutputTokens: 7}
	reply.Receipt = &chat.Receipt{ID: "r1", Model: "m", TTFT: 50, Decode: 70, Phases: chat.Phases{Load: 5, Restore: 10, Prefill: 30}}
	return &service{reply: reply, events: []chat.Event{
		{Accepted: &chat.Accepted{ID: "r1", Model: "m"}}, {Prefilled: &reply.Usage}, {Reasoning: reply.Reasoning}, {Text: reply.Text},
	}}
}

func start(t *testing.T, svc wire.Service, upstream *url.URL) (*api.Client, string) {
	r := gin.New()
	Mount(r, r, svc, upstream, "1.2.3")
	s := httptest.NewServer(r)
	t.Cleanup(s.Close)
	base, _ := url.Parse(s.URL)
	return api.NewClient(base, s.Client()), s.URL
}

func send(t *testing.T, method, address, body string) (int, string) {
	t.Helper()
	req, _ := http.NewRequestWithContext(t.Context(), method, address, strings.NewReader(body))
	req.Header = http.Header{"Authorization": {"Bearer secret"}, "X-Api-Key": {"secret"}, "Cookie": {"a=secret"}}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	text, _ := io.ReadAll(resp.Body)
	return resp.StatusCode, string(text)
}

var hello = []api.Message{{Role: "user", Content: "hello"}}

func TestAConversationEqualsItsOpenAITwin(t *testing.T) {
	const tools = `"tools": [{"type": "function", "function": {"name": "f", "description": "d", "parameters":
		{"type": "object", "properties": {"z": {"type": "integer", "minimum": 1}, "a": {"$ref": "#/x"}}, "additionalProperties": false}}}]`
	ours, err := Parse([]byte(`{` + tools + `, "messages": [{"role": "System", "content": "s"}, {"role": "user", "content": "u"},
		{"role": "assistant", "content": "", "thinking": "t", "tool_calls": [
			{"function": {"name": "f", "arguments": {"z": 12345678901234567890, "a": "<"}}}, {"function": {"name": "g"}}]},
		{"role": "tool", "tool_name": "g", "content": "2"}, {"role": "tool", "content": "1"}]}`))
	if err != nil {
		t.Fatal(err)
	}
	twin, err := openai.ParseChat([]byte(`{` + tools + `, "messages": [{"role": "system", "content": "s"}, {"role": "user", "content": "u"},
		{"role": "assistant", "content": "", "reasoning_content": "t", "tool_calls": [
			{"id": "call00001", "type": "function", "function": {"name": "f", "arguments": "{\"z\": 12345678901234567890, \"a\": \"<\"}"}},
			{"id": "call00002", "type": "function", "function": {"name": "g", "arguments": "{}"}}]},
		{"role": "tool", "tool_call_id": "call00002", "content": "2"}, {"role": "tool", "tool_call_id": "call00001", "content": "1"}]}`))
	if err != nil {
		t.Fatal(err)
	}
	if !reflect.DeepEqual(ours.Messages, twin.Messages) || !reflect.DeepEqual(ours.Tools, twin.Tools) {
		t.Errorf("got  %+v %s\nwant %+v %s", ours.Messages, ours.Tools[0].Parameters, twin.Messages, twin.Tools[0].Parameters)
	}
}

func TestFields(t *testing.T) {
	for fields, ok := range map[string]func(*chat.Request) bool{
		`"options": {"temperature": 0, "top_k": 40.0, "stop": ["x"], "num_ctx": 9000, "num_predict": 5}`: func(r *chat.Request) bool {
			s := r.Sampling
			return *s.Temperature == 0 && *s.TopK == 40 && s.Stop[0] == "x" && r.ContextTokens == 9000 && *r.MaxTokens == 5 && r.Ignored == nil
		},
		`"options": {"num_predict": -1}`:    func(r *chat.Request) bool { return *r.MaxTokens == wire.MaxCount },
		`"options": {"num_predict": 0}`:     func(r *chat.Request) bool { return *r.MaxTokens == wire.MaxCount },
		`"options": {}`:                     func(r *chat.Request) bool { return r.MaxTokens == nil },
		`"options": null, "format": ""`:     func(r *chat.Request) bool { return r.Format == nil },
		`"format": "json"`:                  func(r *chat.Request) bool { return r.Format != nil && r.Format.Schema == nil },
		`"format": {"z": 1, "minimum": 2}`:  func(r *chat.Request) bool { return string(r.Format.Schema) == `{"z":1,"minimum":2}` },
		`"think": false`:                    func(r *chat.Request) bool { return !*r.Reasoning.Enabled },
		`"think": "high"`:                   func(r *chat.Request) bool { return *r.Reasoning.Enabled && r.Reasoning.Effort == "high" },
		`"think": null, "keep_alive": null`: func(r *chat.Request) bool { return r.Reasoning.Enabled == nil && r.KeepAlive == nil },
		`"keep_alive": "10m"`:               func(r *chat.Request) bool { return *r.KeepAlive == 10*time.Minute },
		`"keep_alive": 1.5`:                 func(r *chat.Request) bool { return *r.KeepAlive == 1500*time.Millisecond },
		`"keep_alive": -1`:                  func(r *chat.Request) bool { return *r.KeepAlive < 0 },
		`"keep_alive": 1e30`:                func(r *chat.Request) bool { return *r.KeepAlive < 0 },
		`"logprobs": true`:                  func(r *chat.Request) bool { return *r.Sampling.TopLogprobs == 0 },
		`"cache_salt": "s"`:                 func(r *chat.Request) bool { return r.Tenant.Salt == "s" },
		`"id_slot": 1, "truncate": true, "options": {"num_gpu": 1}`: func(r *chat.Request) bool {
			return slices.Equal(r.Ignored, []string{"id_slot", "options.num_gpu", "truncate"})
		},
	} {
		for _, prompt := range []string{`"prompt": "p"`, `"messages": [{"role": "user", "content": "p"}]`} {
			if req, err := Parse([]byte("{" + prompt + "," + fields + "}")); err != nil || !ok(req) || req.Messages[0].Text() != "p" {
				t.Errorf("%s, %s: got %+v, %v", prompt, fields, req, err)
			}
		}
	}
}

func TestBadInputNamesItsField(t *testing.T) {
	_, address := start(t, &service{}, nil)
	for body, field := range map[string]string{
		`{"messages": [{"role": "robot"}]}`:                                                        "messages[0].role",
		`{"messages": [{"role": "user", "content": ["a"]}]}`:                                       "messages[0].content",
		`{"messages": [{"role": "user", "images": ["a.png"]}]}`:                                    "messages[0].images[0]",
		`{"messages": [{"role": "assistant", "tool_calls": [{"function": {"arguments": "{}"}}]}]}`: "messages[0].tool_calls[0].function.arguments",
		`{"tools": [{"function": {}}]}`:                                                            "tools[0].function.name",
		`{"options": {"temperature": "hot"}}`:                                                      "options.temperature",
		`{"format": "xml"}`:                                                                        "format",
		`{"think": "hard"}`:                                                                        "think",
		`{"keep_alive": "soon"}`:                                                                   "keep_alive",
		`{"top_logprobs": 21}`:                                                                     "top_logprobs",
		`{"prompt": "p", "suffix": "s"}`:                                                           "suffix",
		`{"prompt": "p", "template": "t"}`:                                                         "template",
		`{"prompt": "p", "raw": true, "system": "s"}`:                                              "raw",
		`{"prompt": "p", "context": [1, 2, 3]}`:                                                    "context",
	} {
		route := "/api/chat"
		if strings.Contains(body, `"prompt"`) {
			route = "/api/generate"
		}
		if status, text := send(t, "POST", address+route, body); status != 400 || !strings.HasPrefix(text, `{"error":"`+field+":") {
			t.Errorf("%s: got %d %s", body, status, text)
		}
	}
}

func TestChatAsTheClientSeesIt(t *testing.T) {
	calls := []chat.ToolCall{{ID: "a", Name: "f", Arguments: `{"z": 1, "a": 2}`}, {ID: "b", Name: "g"}, {ID: "c", Name: "h", Arguments: `{"cut`}}
	client, address := start(t, answering(chat.Reply{Reasoning: "hm", Text: "hi ", ToolCalls: calls, Finish: chat.Length}), nil)
	for _, stream := range []bool{true, false} {
		var said string
		var last api.ChatResponse
		err := client.Chat(t.Context(), &api.ChatRequest{Model: "asked", Messages: hello, Stream: &stream}, func(r api.ChatResponse) error {
			said, last = said+r.Message.Thinking+r.Message.Content, r
			for _, c := range r.Message.ToolCalls {
				said += fmt.Sprint("|", c.Function.Index, c.ID, c.Function.Name, c.Function.Arguments.String())
			}
			return nil
		})
		if want := `hmhi {"cut|0af{"z":1,"a":2}|1bg{}`; err != nil || said != want {
			t.Errorf("stream %v: got %s, %v; want %s", stream, said, err, want)
		}
		const ms = time.Millisecond
		want := api.Metrics{
			TotalDuration: 120 * ms, LoadDuration: 5 * ms, PromptEvalDuration: 40 * ms, EvalDuration: 70 * ms,
			PromptEvalCount: 300, PromptEvalCachedCount: new(256), EvalCount: 7,
		}
		if !last.Done || last.DoneReason != "length" || last.Model != "asked" || !reflect.DeepEqual(last.Metrics, want) {
			t.Errorf("stream %v: the last line is %+v", stream, last)
		}
	}
	_, text := send(t, "POST", address+"/api/chat", `{"messages": [{"role": "user"}]}`)
	if lines := strings.Split(strings.TrimSpace(text), "\n"); !strings.Contains(lines[len(lines)-1], `"warmkv":{"id":"r1"`) {
		t.Errorf("no receipt on the last line of\n%s", text)
	}
}

func TestContextContinuesAGeneration(t *testing.T) {
	svc := answering(chat.Reply{Text: "é\"日"})
	client, _ := start(t, svc, nil)
	var numbers []int
	for _, req := range []*api.GenerateRequest{{System: "s", Prompt: "1"}, {Prompt: "22"}, {System: "new", Prompt: "333"}} {
		req.Context = numbers
		if err := client.Generate(t.Context(), req, func(r api.GenerateResponse) error { numbers = r.Context; return nil }); err != nil {
			t.Fatal(err)
		}
	}
	var got string
	for _, m := range svc.got.Messages {
		got += fmt.Sprintf("%s:%s ", m.Role, m.Text())
	}
	if want := `system:new user:1 assistant:é"日 user:22 assistant:é"日 user:333 `; got != want {
		t.Errorf("got %s\nwant %s", got, want)
	}
	if _, err := readContext(numbers[:len(numbers)-2]); err == nil {
		t.Error("a context that was cut short was accepted")
	}
}

// Clients store contexts, so this one must be read by every release.
func TestStoredContext(t *testing.T) {
	var numbers []int
	_ = json.Unmarshal([]byte(`[1073741825,5995298,7499628,6627898,2258291,6648354,2892387,7302772,6647412,2243106,6842658,8215840]`), &numbers)
	if got, err := readContext(numbers); err != nil || len(got) != 1 || got[0].Role != chat.User || got[0].Text() != "hi" {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestErrors(t *testing.T) {
	ignore := func(api.ChatResponse) error { return nil }
	client, _ := start(t, &service{err: chat.Overflow(9, 8)}, nil)
	err := client.Chat(t.Context(), &api.ChatRequest{Messages: hello}, ignore)
	if e, _ := errors.AsType[api.StatusError](err); e.StatusCode != http.StatusBadRequest || !strings.Contains(e.ErrorMessage, "exceeds the context length") {
		t.Errorf("before the stream: %v", err)
	}
	svc := answering(chat.Reply{Text: "hi"})
	svc.err = chat.Errorf(chat.Unavailable, "the engine stopped")
	client, _ = start(t, svc, nil)
	if err := client.Chat(t.Context(), &api.ChatRequest{Messages: hello}, ignore); err == nil || err.Error() != "the engine stopped" {
		t.Errorf("in the stream: %v", err)
	}
}

func TestAnEmptyPromptLoadsOrUnloads(t *testing.T) {
	svc := &service{}
	_, address := start(t, svc, nil)
	for _, route := range []string{"/api/chat", "/api/generate"} {
		for body, reason := range map[string]string{`{"model": "m"}`: "load", `{"model": "m", "keep_alive": 0}`: "unload"} {
			svc.got = nil
			if _, text := send(t, "POST", address+route, body); !strings.Contains(text, `"done":true,"done_reason":"`+reason) || svc.got.Model != "m" {
				t.Errorf("%s %s: %s", route, body, text)
			}
		}
	}
}

func TestForwarding(t *testing.T) {
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintln(w, "upstream", r.Method, r.URL.Path, string(body), r.Header)
	}))
	base, _ := url.Parse(upstream.URL)
	_, driving := start(t, &service{}, base)
	_, alone := start(t, &service{}, nil)

	for _, route := range []string{"POST /api/pull", "POST /api/embed", "POST /v1/embeddings", "DELETE /api/delete", "POST /api/blobs/sha256:0"} {
		method, path, _ := strings.Cut(route, " ")
		if _, text := send(t, method, driving+path, "{}"); !strings.HasPrefix(text, "upstream "+route+" {}") || strings.Contains(text, "secret") {
			t.Errorf("%s was forwarded as: %s", route, text)
		}
		if strings.Contains(path, "embed") {
			continue // warmkv serves these itself
		}
		if status, text := send(t, method, alone+path, "{}"); status != 400 || !strings.Contains(text, "--ollama") {
			t.Errorf("%s without Ollama: %d %s", route, status, text)
		}
	}
	for _, path := range []string{"/api/push", "/api/signout", "/api/me", "/api/unknown"} {
		if status, text := send(t, "POST", driving+path, "{}"); status < 400 {
			t.Errorf("%s: %d %s", path, status, text)
		}
	}
	upstream.Close()
	if status, text := send(t, "GET", driving+"/api/tags", ""); status != 503 || !strings.Contains(text, "ollama serve") {
		t.Errorf("with Ollama down: %d %s", status, text)
	}
}

func TestParameterTable(t *testing.T) {
	got := parameters(chat.Model{Modelfile: map[string]any{"top_k": 7.0, "stop": []any{"a", "\n"}}})
	if want := fmt.Sprintf("%-31s\"a\"\n%-31[1]s\"\\n\"\n%-31s7", "stop", "top_k"); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}
