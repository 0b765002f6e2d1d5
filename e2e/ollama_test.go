package e2e

import (
	"cmp"
	"encoding/json/v2"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ollama/ollama/api"

	"github.com/warmkv/warmkv/internal/backend/ollama"
	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/internal/enginetest"
)

// ollamaStore starts a real Ollama that has the model "tiny", and "poet", which adds a system prompt and parameters.
func ollamaStore(t *testing.T) (*ollama.Private, ollamaUser) {
	t.Helper()
	p, err := ollama.StartPrivate(t.Context(), enginetest.Ollama(t), enginetest.Model(t, "tiny"), "tiny")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { p.Close() })
	direct := ollamaUser{t, p.URL.String()}
	// One thread: on a busy machine, two wait for each other.
	poet := &api.CreateRequest{Model: "poet", From: "tiny", System: "Answer in verse.", Parameters: map[string]any{"num_predict": 3, "num_thread": 1}}
	direct.check(direct.client().Create(t.Context(), poet, func(api.ProgressResponse) error { return nil }))
	return p, direct
}

// ollamaHTTP turns a hang into a failure of the one test.
var ollamaHTTP = &http.Client{Timeout: time.Minute}

// An ollamaUser talks to one address with Ollama's own clients, or in plain HTTP.
type ollamaUser struct {
	t   *testing.T
	url string
}

func (u ollamaUser) check(err error) {
	u.t.Helper()
	if err != nil {
		u.t.Fatal(err)
	}
}

func (u ollamaUser) client() *api.Client {
	base, _ := url.Parse(u.url)
	return api.NewClient(base, ollamaHTTP)
}

// command runs the real ollama program, and checks that its output has each of want.
func (u ollamaUser) command(args string, want ...string) {
	u.t.Helper()
	cmd := exec.CommandContext(u.t.Context(), enginetest.Ollama(u.t), strings.Fields(args)...)
	cmd.Env = append(os.Environ(), "OLLAMA_HOST="+u.url, "HOME="+u.t.TempDir())
	out, err := cmd.CombinedOutput()
	if slices.ContainsFunc(want, func(w string) bool { return !strings.Contains(string(out), w) }) || (err != nil) != slices.Contains(want, "Error:") {
		u.t.Errorf("ollama %s: %v\n%s\nwant %q", args, err, out, want)
	}
}

// An ollamaAnswer is what a reply in any protocol has, when it is not streamed.
type ollamaAnswer struct {
	Status  int          `json:"-"`
	Error   any          `json:"error"`
	Receipt chat.Receipt `json:"warmkv"`
	Count   int          `json:"prompt_eval_count"`
	Cached  int          `json:"prompt_eval_cached_count"`
}

// ask puts a question about a document through the protocol at path. Extra is more fields, each after a comma.
func (u ollamaUser) ask(path, model, document, question, extra string) (a ollamaAnswer) {
	u.t.Helper()
	system, user := fmt.Sprintf(`{"role": "system", "content": %q}`, document), fmt.Sprintf(`{"role": "user", "content": %q}`, question)
	fields := map[string]string{
		"/api/chat":            `"options": {"num_predict": 2}, "messages": [` + system + "," + user + "]",
		"/api/generate":        fmt.Sprintf(`"options": {"num_predict": 2}, "system": %q, "prompt": %q`, document, question),
		"/v1/chat/completions": `"max_tokens": 2, "messages": [` + system + "," + user + "]",
		"/v1/messages":         fmt.Sprintf(`"max_tokens": 2, "system": %q, "messages": [%s]`, document, user),
	}[path]
	resp, err := ollamaHTTP.Post(u.url+path, "application/json", strings.NewReader(fmt.Sprintf(`{"model": %q, "stream": false, %s%s}`, model, fields, extra)))
	if err == nil {
		defer resp.Body.Close()
		a.Status, err = resp.StatusCode, json.UnmarshalRead(resp.Body, &a)
	}
	if err != nil {
		u.t.Error(err)
	}
	return a
}

// chat asks through /api/chat and expects an answer.
func (u ollamaUser) chat(model, document, question, extra string) ollamaAnswer {
	u.t.Helper()
	a := u.ask("/api/chat", model, document, question, extra)
	if a.Status != http.StatusOK {
		u.t.Errorf("status %d: %v", a.Status, a.Error)
	}
	return a
}

// wantHit checks that nearly all of the prompt was reused, from one of the sources.
func (u ollamaUser) wantHit(what string, a ollamaAnswer, from ...chat.Source) {
	u.t.Helper()
	if r := a.Receipt; r.ReusedTokens < r.PromptTokens*3/4 || !slices.Contains(from, r.Source) {
		u.t.Errorf("%s: want a hit from %v, got %+v", what, from, a)
	}
}

// wantNoLimit checks that a request lifts poet's num_predict of 3. The schema asks for a longer answer, and ends it.
func (u ollamaUser) wantNoLimit() {
	u.t.Helper()
	for _, n := range []int{-1, -2, 0} {
		req := &api.GenerateRequest{
			Model: "poet", Prompt: "on", Stream: new(false), Options: map[string]any{"num_predict": n},
			Format: []byte(`{"enum": ["one 2 three 4 five 6 seven 8"]}`),
		}
		u.check(u.client().Generate(u.t.Context(), req, func(r api.GenerateResponse) error {
			if r.EvalCount <= 3 || r.DoneReason != "stop" {
				u.t.Errorf("num_predict %d gave %d tokens, ending in %q", n, r.EvalCount, r.DoneReason)
			}
			return nil
		}))
	}
}

func (u ollamaUser) wantHealth(status int) {
	u.t.Helper()
	resp, err := ollamaHTTP.Get(u.url + "/health")
	u.check(err)
	defer resp.Body.Close()
	if resp.StatusCode != status {
		u.t.Errorf("/health is %d, want %d", resp.StatusCode, status)
	}
}

func (u ollamaUser) loaded() (names []string) {
	u.t.Helper()
	ps, err := u.client().ListRunning(u.t.Context())
	u.check(err)
	for _, m := range ps.Models {
		names = append(names, m.Name)
	}
	return names
}

func (u ollamaUser) awaitUnloaded() {
	u.t.Helper()
	for end := time.Now().Add(30 * time.Second); u.loaded() != nil; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(end) {
			u.t.Fatalf("still loaded: %v", u.loaded())
		}
	}
}

// ollamaDocument has about 2,000 tokens, and shares no block with another seed's.
func ollamaDocument(seed uint64) string {
	r := rand.New(rand.NewPCG(seed, 0))
	words := strings.Fields("the keeper of a lamp wrote each night what passed in harbour and tide while ships came home")
	var out strings.Builder
	for range 1300 {
		out.WriteString(words[r.IntN(len(words))] + " ")
	}
	return out.String()
}

func TestOllamaClientsOnAModelFromTheStore(t *testing.T) {
	store, direct := ollamaStore(t)
	list, err := direct.client().List(t.Context())
	direct.check(err)
	poet := list.Models[slices.IndexFunc(list.Models, func(m api.ListModelResponse) bool { return m.Name == "poet:latest" })]
	store.Stop() // its files are enough
	t.Setenv("OLLAMA_MODELS", store.ModelsDir)
	u := ollamaUser{t, serve(t, "--model", "ollama:poet", "--slots", "1", "--ctx", "4096").URL}
	doc := ollamaDocument(1)

	u.command("list", "poet", poet.Digest[:12])
	u.command("show poet --parameters", "num_predict                    3")
	u.command("show poet", "llama", "4096", "tools", "Answer in verse.")
	u.command("run poet --verbose hello", "eval count:           3 token(s)")
	u.command("ps", "poet", "100% CPU", "4096", "Forever")
	u.command("pull other", "Error:", "--ollama")
	u.wantNoLimit()

	generate := func(req api.GenerateRequest) (text string, last api.GenerateResponse) {
		req.Model = "poet"
		u.check(u.client().Generate(t.Context(), &req, func(r api.GenerateResponse) error {
			text, last = text+r.Response, r
			return nil
		}))
		return text, last
	}
	_, implied := generate(api.GenerateRequest{Prompt: doc})
	_, spelled := generate(api.GenerateRequest{Prompt: doc, System: "Answer in verse."})
	if implied.PromptEvalCount != spelled.PromptEvalCount || *spelled.PromptEvalCachedCount < spelled.PromptEvalCount-1 {
		t.Errorf("the model's system prompt was not used: %+v, then %+v", implied.Metrics, spelled.Metrics)
	}
	if _, next := generate(api.GenerateRequest{Prompt: "more", Context: implied.Context}); *next.PromptEvalCachedCount < implied.PromptEvalCount {
		t.Errorf("a context did not continue the prompt: %+v", next.Metrics)
	}
	thinks := api.GenerateRequest{Prompt: "why?", Think: &api.ThinkValue{Value: "high"}, Stream: new(false), Options: map[string]any{"num_predict": 20}}
	if text, last := generate(thinks); text == "" || last.Thinking == "" || last.DoneReason != "length" {
		t.Errorf("with thinking: %+v", last)
	}
	if text, last := generate(api.GenerateRequest{Prompt: "a", Raw: true}); text == "" || last.PromptEvalCount != 1 {
		t.Errorf("a raw prompt: %+v", last)
	}
	var answer struct {
		N *int `json:"n"`
	}
	text, _ := generate(api.GenerateRequest{
		Prompt: "n?", Options: map[string]any{"num_predict": 99},
		Format: []byte(`{"type": "object", "properties": {"n": {"type": "integer", "minimum": 7, "maximum": 7}}, "required": ["n"]}`),
	})
	if json.Unmarshal([]byte(text), &answer) != nil || *cmp.Or(answer.N, new(0)) != 7 {
		t.Errorf("the schema's bounds were not kept: %q", text)
	}

	const function = `"name": "f", "description": "d", "%s": {"type": "object", "properties": {"z": {"type": "integer", "minimum": 1}, "a": {"type": "string"}}}`
	tools := `, "tools": [{"type": "function", "function": {` + fmt.Sprintf(function, "parameters") + `}}]`
	cold := u.chat("poet", doc, "one", tools)
	if cold.Count != cold.Receipt.PromptTokens || cold.Cached > 64 {
		t.Errorf("cold: %+v", cold)
	}
	u.wantHit("OpenAI after Ollama", u.ask("/v1/chat/completions", "poet", doc, "two", tools), chat.FromSlot)
	u.wantHit("Anthropic after Ollama", u.ask("/v1/messages", "poet", doc, "three", `, "tools": [{`+fmt.Sprintf(function, "input_schema")+`}]`), chat.FromSlot)

	u.chat("poet", ollamaDocument(2), "one", "")
	u.wantHit("after another document", u.chat("poet", doc, "four", tools), chat.FromRAM)

	u.chat("poet", ollamaDocument(3), "one", "")
	u.command("stop poet")
	if names := u.loaded(); names != nil {
		t.Errorf("loaded after stop: %v", names)
	}
	back := u.ask("/api/generate", "poet", ollamaDocument(3), "two", "")
	if u.wantHit("after stop", back, chat.FromRAM, chat.FromDisk); back.Cached != back.Receipt.ReusedTokens || back.Receipt.Phases.Load == 0 {
		t.Errorf("after stop: %+v", back)
	}

	if a := u.ask("/api/chat", "poet", doc+doc+doc, "one", ""); a.Status != 400 || !strings.Contains(fmt.Sprint(a.Error), "exceeds the context length") {
		t.Errorf("overflow: %+v", a)
	}
}

func TestModelsSwapAndComeBackWarm(t *testing.T) {
	const first, second = "synth:tiny", "synth:tiny-swa"
	u := ollamaUser{t, serve(t, "--model", first, "--model", second, "--max-loaded", "1", "--slots", "1", "--ctx", "4096").URL}
	doc := ollamaDocument(4)
	for _, model := range []string{first, second} {
		if a := u.chat(model, doc, "one", ""); a.Cached != 0 || a.Receipt.Model != model || !slices.Equal(u.loaded(), []string{model}) {
			t.Errorf("%s: %+v, with %v loaded", model, a, u.loaded())
		}
	}
	for _, model := range []string{first, second} {
		u.wantHit("back to "+model, u.chat(model, doc, "two", ""), chat.FromRAM, chat.FromDisk)
	}
	if a := u.ask("/api/chat", "absent", doc, "one", ""); a.Status != 404 || !strings.Contains(fmt.Sprint(a.Error), second) {
		t.Errorf("an unknown name: %+v", a)
	}
}

func TestKeepAliveAndIdleUnload(t *testing.T) {
	u := ollamaUser{t, serve(t, "--idle-unload", "500ms", "--slots", "1", "--ctx", "4096").URL}
	doc := ollamaDocument(5)
	u.chat("", doc, "one", "")
	u.awaitUnloaded()

	u.wantHit("after --idle-unload", u.chat("", doc, "two", `, "keep_alive": "1h"`), chat.FromRAM, chat.FromDisk)
	time.Sleep(time.Second)
	u.command("ps", "tiny", "59 minutes from now")

	other := ollamaDocument(6)
	u.chat("", other, "one", `, "keep_alive": 0`)
	u.awaitUnloaded()
	u.wantHit("after keep_alive 0", u.chat("", other, "two", ""), chat.FromRAM, chat.FromDisk)
}
