package llamacpp

import (
	"cmp"
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/warmkv/warmkv/internal/backend"
	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/internal/enginetest"
	"github.com/warmkv/warmkv/tokenizer"
)

func newTestOptions(t *testing.T, path string, flags ...string) Options {
	return Options{
		Models: []string{path}, Program: enginetest.LlamaServer(t), Flags: append(flags, "-t", "1"), Slots: 2, Context: 2048,
		Home: t.TempDir(), Directories: []string{t.TempDir()}, Arena: enginetest.NewArena(t), NoConnector: "not under test",
		HealthCheckTimeout: time.Minute, FreeMemory: func() int64 { return 8 << 30 },
		Now: time.Now, Progress: io.Discard, Log: slog.New(slog.NewTextHandler(t.Output(), nil)),
	}
}

func tryLoadEngine(t *testing.T, options Options) (*controlledEngine, error) {
	t.Helper()
	l, err := NewLibrary(t.Context(), options)
	if err != nil {
		return nil, err
	}
	e, err := l.Load(t.Context(), l.(*library).models[0].Name)
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() { check(t, e.Close()) })
	return e.(*controlledEngine), nil
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func loadEngine(t *testing.T, options Options) *controlledEngine {
	t.Helper()
	e, err := tryLoadEngine(t, options)
	check(t, err)
	return e
}

// load returns an engine that uses slot files.
func load(t *testing.T, path string, flags ...string) *engine {
	t.Helper()
	return loadEngine(t, newTestOptions(t, path, flags...)).engine
}

// anyModel lets a test run on real weights too.
func anyModel(t *testing.T) string {
	return cmp.Or(os.Getenv("TEST_GGUF"), enginetest.Model(t, "tiny"))
}

func TestSettingsThatChangeStateChangeTheFingerprint(t *testing.T) {
	path := enginetest.Model(t, "tiny")
	fingerprint := func(flags ...string) string {
		e := load(t, path, flags...)
		return e.Info().Fingerprint
	}
	plain := fingerprint()
	if fingerprint("-tb", "1") != plain || fingerprint("--rope-freq-base", "5000") == plain {
		t.Error("the fingerprint should follow RoPE settings, and not threads")
	}
}

func TestTokenizerAgreesWithTheEngine(t *testing.T) {
	e := load(t, anyModel(t))
	source, err := os.ReadFile("engine.go")
	if err != nil {
		t.Fatal(err)
	}
	scraps := append(strings.SplitAfter(string(source), "\n"), "<|im_start|>user\n", "<|im_end|>\n", "猫は箱の中で寝ている。", "naïve café ", "🙂🙂", "\r\n", "   ",
		"\n\n\n", "it's ", "1234567890", `{"a":"b","c":[1,2]}`, strings.Repeat("QUJD", 600), strings.Repeat(" ", 200), "\x00")
	rng, tok, text := rand.New(rand.NewPCG(2, 3)), tokenizer.New(e.Tokenize, 1<<20), ""
	for round := range 60 {
		text = strings.ToValidUTF8(text[:rng.IntN(len(text)+1)], "")
		for range rng.IntN(400) {
			text += scraps[len(scraps)-1-rng.IntN([]int{14, len(scraps)}[min(1, rng.IntN(5))])]
		}
		want, err := e.Tokenize(t.Context(), []string{text}, true)
		got, _, err2 := tok.Encode(t.Context(), "", text)
		if err != nil || err2 != nil || !slices.Equal(got, want[0]) {
			t.Fatalf("round %d: %d tokens differ from the engine's: %v", round, len(got), errors.Join(err, err2))
		}
	}
}

func TestGenerateUsesTheRenderedTokens(t *testing.T) {
	e := load(t, anyModel(t))
	req := &chat.Request{MaxTokens: new(3), Messages: []chat.Message{{Role: chat.User, Parts: []chat.Part{{Text: "Name a river in Peru."}}}}}
	text, err := e.Render(t.Context(), req)
	tokens, err2 := e.Tokenize(t.Context(), []string{text}, true)
	if err = cmp.Or(err, err2); err != nil {
		t.Fatal(err)
	}
	n := len(tokens[0])
	if _, err := e.Prefill(t.Context(), 1, tokens[0][:n-1], nil); err != nil {
		t.Fatal(err)
	}
	result, err := e.Generate(t.Context(), 1, req, func(chat.Event) error { return nil })
	if err != nil || result.Reused != n-1 || result.Computed != 1 || result.OutputTokens != 3 || result.Finish != chat.Length {
		t.Errorf("got %+v, %v for %d tokens", result, err, n)
	}
	if pieces, err := e.Pieces(t.Context(), tokens[0]); err != nil || !strings.HasSuffix(strings.Join(pieces, ""), text) {
		t.Errorf("pieces %q, %v", pieces, err)
	}

	e.Process.Close()
	if _, err := e.Render(t.Context(), req); !errors.Is(err, backend.ErrEngineLost) {
		t.Errorf("a dead engine gave %v", err)
	}
}

func TestEngineThatWillNotStartSaysWhyInOneLine(t *testing.T) {
	_, err := tryLoadEngine(t, newTestOptions(t, enginetest.Model(t, "tiny"), "--no-such-flag"))
	if err == nil || !strings.Contains(err.Error(), "--no-such-flag") || strings.Contains(err.Error(), "\n") {
		t.Errorf("got %v", err)
	}
}
