package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ollama/ollama/api"

	"github.com/warmkv/warmkv/internal/chat"
)

func TestDrivingOllama(t *testing.T) {
	store, direct := ollamaStore(t)
	address := serve(t, "--ollama", store.URL.String(), "--ctx", "4096").URL
	run := func(name string, f func(t *testing.T, u ollamaUser)) {
		t.Run(name, func(t *testing.T) { f(t, ollamaUser{t, address}) })
	}
	wantError := func(t *testing.T, a ollamaAnswer, status int, text string) {
		t.Helper()
		if a.Status != status || !strings.Contains(fmt.Sprint(a.Error), text) {
			t.Errorf("got %d %v, want %d with %q", a.Status, a.Error, status, text)
		}
	}
	paths := []string{"/api/chat", "/api/generate", "/v1/chat/completions", "/v1/messages"}
	doc := ollamaDocument(10)

	run("the ollama command", func(t *testing.T, u ollamaUser) {
		u.command("run poet --verbose hello", "eval count:           3 token(s)")
		u.command("ps", "poet", "4096", "Forever")
		u.command("show poet", "Answer in verse.", "num_predict")
		u.command("cp poet bard")
		u.command("list", "tiny", "poet", "bard")
		u.command("rm bard")
		u.command("stop poet")
		direct.awaitUnloaded()

		direct.command("run poet hello")
		u.command("stop poet")
		direct.awaitUnloaded()
	})

	run("a request lifts the Modelfile's limit, as in Ollama", func(t *testing.T, u ollamaUser) {
		ollamaUser{t, direct.url}.wantNoLimit()
		u.wantNoLimit()
	})

	run("every protocol hits, and counts as Ollama does", func(t *testing.T, u ollamaUser) {
		if cold := u.chat("poet", doc, "first", ""); cold.Cached > 10 {
			t.Errorf("cold: %+v", cold)
		}
		var last ollamaAnswer
		for _, path := range paths {
			last = u.ask(path, "poet", doc, path, "")
			u.wantHit(path, last, chat.FromSlot)
		}
		own := direct.chat("poet", doc, paths[3], `, "keep_alive": -1, "options": {"num_ctx": 4096}`)
		if r := last.Receipt; r.PromptTokens != own.Count || r.ReuseInferred != (own.Cached == 0) || r.Bill.Uncached == 0 {
			t.Errorf("Ollama says %+v, and the receipt %+v", own, r)
		}
	})

	run("the index's hope is not a hit", func(t *testing.T, u ollamaUser) {
		direct.chat("poet", ollamaDocument(11), "behind warmkv's back", `, "keep_alive": -1, "options": {"num_ctx": 4096}`)
		if r := u.chat("poet", doc, "again", "").Receipt; r.ExpectedTokens == 0 || r.ReuseInferred && r.ReusedTokens > 10 {
			t.Errorf("got %+v", r)
		}
	})

	run("waiting requests are grouped by prefix", func(t *testing.T, u ollamaUser) {
		const documents, questions = 3, 3
		receipts := make([]chat.Receipt, documents*questions)
		var wg sync.WaitGroup
		for i := range receipts {
			wg.Go(func() {
				receipts[i] = u.chat("poet", ollamaDocument(uint64(20+i%documents)), fmt.Sprint(i), "").Receipt
			})
		}
		wg.Wait()
		cold := slices.DeleteFunc(receipts, func(r chat.Receipt) bool { return r.ExpectedTokens > 0 })
		if len(cold) != documents {
			t.Errorf("%d cold prefills for %d documents", len(cold), documents)
		}
	})

	run("refusals", func(t *testing.T, u ollamaUser) {
		wantError(t, u.ask("/api/chat", "poet", doc+doc+doc, "q", ""), 400, "exceeds the context length")
		wantError(t, u.ask("/v1/chat/completions", "poet", doc+doc+doc, "q", ""), 400, "context_length_exceeded")
		for _, path := range paths {
			wantError(t, u.ask(path, "absent", "s", "q", ""), 404, "ollama pull")
			wantError(t, u.ask(path, "poet", "s", "q", `, "cache_salt": "a"`), 400, "cache_salt")
		}
		keys := filepath.Join(t.TempDir(), "keys")
		u.check(os.WriteFile(keys, []byte("first-key-0123456789\nsecond-key-0123456789\n"), 0o600))
		_, log, err := warmkv(t, "serve", "--ollama", store.URL.String(), "--api-keys", keys, "--listen", "127.0.0.1:0", "--cache-dir", t.TempDir())
		if err == nil || !strings.Contains(log, "Ollama") {
			t.Errorf("two keys: %v\n%s", err, log)
		}
	})

	run("Ollama stops in mid-stream and comes back", func(t *testing.T, u ollamaUser) {
		u.chat("poet", doc, "before", "")
		// The schema keeps the answer going for longer than Ollama takes to stop.
		endless := &api.ChatRequest{
			Model: "poet", Messages: []api.Message{{Role: "system", Content: doc}, {Role: "user", Content: "on"}},
			Options: map[string]any{"num_predict": 1000}, Format: []byte(`{"type": "array", "items": {"type": "integer"}, "minItems": 500}`),
		}
		err := u.client().Chat(t.Context(), endless, func(api.ChatResponse) error { store.Stop(); return nil })
		if err == nil || !strings.Contains(err.Error(), "Ollama") {
			t.Errorf("in mid-stream: %v", err)
		}
		for _, path := range paths {
			wantError(t, u.ask(path, "poet", doc, "q", ""), 503, "ollama serve")
		}
		u.wantHealth(503)
		u.check(store.Restart(t.Context()))
		u.wantHealth(200)
		if r := u.chat("poet", doc, "after", "").Receipt; r.ExpectedTokens != 0 || r.ReusedTokens != 0 {
			t.Errorf("after a restart: %+v", r)
		}
		u.wantHit("after that", u.chat("poet", doc, "later", ""), chat.FromSlot)
	})

	run("keep_alive unloads the model in Ollama", func(t *testing.T, u ollamaUser) {
		u.chat("poet", doc, "last", `, "keep_alive": "100ms"`)
		direct.awaitUnloaded()
		time.Sleep(1500 * time.Millisecond)
		if names := direct.loaded(); names != nil {
			t.Errorf("loaded again with no request: %v", names)
		}
		if r := u.chat("poet", doc, "anew", "").Receipt; r.ExpectedTokens != 0 {
			t.Errorf("the index kept what Ollama lost: %+v", r)
		}
	})
}
