package e2e

import (
	"context"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/warmkv/warmkv/bench/child"
	"github.com/warmkv/warmkv/bench/client"
	"github.com/warmkv/warmkv/bench/prose"
	"github.com/warmkv/warmkv/internal/backend/llamacpp"
	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/internal/enginetest"
	"github.com/warmkv/warmkv/kvstore"
)

// memoryKinds has a model for each kind of memory.
var memoryKinds = []string{"tiny", "tiny-hybrid", "tiny-swa"}

// filler is n seeded words. Each is about a token.
func filler(seed, n int) string { return prose.New(uint64(seed), 1).Text(n) }

// A dialogue is a prompt: a system message, then the user's and the assistant's in turn.
type dialogue []client.Message

func about(document, question string) dialogue {
	return dialogue{{Role: "system", Content: document}, {Role: "user", Content: question}}
}

func (d dialogue) then(answer, question string) dialogue {
	return slices.Concat(d, dialogue{{Role: "assistant", Content: answer}, {Role: "user", Content: question}})
}

// greedyBody asks for a repeatable answer with its log-probabilities.
type greedyBody struct {
	Model       string   `json:"model,omitzero"`
	Messages    dialogue `json:"messages"`
	MaxTokens   int      `json:"max_tokens"`
	Temperature float64  `json:"temperature"`
	IgnoreEOS   bool     `json:"ignore_eos"`
	Logprobs    bool     `json:"logprobs"`
	TopLogprobs int      `json:"top_logprobs"`
	Stream      bool     `json:"stream"`
	Salt        string   `json:"cache_salt,omitzero"`
	CachePrompt *bool    `json:"cache_prompt,omitzero"`
}

func greedy(d dialogue, tokens int) greedyBody {
	return greedyBody{Messages: d, MaxTokens: tokens, IgnoreEOS: true, Logprobs: true, TopLogprobs: 10}
}

// A scored answer has the likeliest first tokens. Greedy text alone would hide damaged state.
type scored struct {
	chat.Receipt
	text string
	top  []chat.Logprob
}

func score(ctx context.Context, e client.Endpoint, body greedyBody) (scored, error) {
	var reply struct {
		Choices []struct {
			Message  client.Message `json:"message"`
			Logprobs struct {
				Content []chat.Logprob `json:"content"`
			} `json:"logprobs"`
		} `json:"choices"`
		Receipt chat.Receipt `json:"warmkv"`
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	if err := e.Call(ctx, "/v1/chat/completions", body, &reply); err != nil {
		return scored{}, err
	}
	if len(reply.Choices) != 1 || len(reply.Choices[0].Logprobs.Content) == 0 || len(reply.Choices[0].Logprobs.Content[0].Top) == 0 {
		return scored{}, fmt.Errorf("the reply has no log-probabilities: %+v", reply)
	}
	c := reply.Choices[0]
	return scored{reply.Receipt, c.Message.Content, c.Logprobs.Content[0].Top}, nil
}

func mustScore(t testing.TB, s *child.Server, d dialogue) scored {
	t.Helper()
	got, err := score(t.Context(), client.Endpoint{URL: s.URL}, greedy(d, 4))
	if err != nil {
		t.Fatal(err)
	}
	return got
}

// batchingNoise is how far other batch sizes may move a log-probability. TestLogprobsTellDocumentsApart shows that wrong state moves them further.
const batchingNoise = 0.05

// logprobGap is the largest difference in a token's log-probability. A token that one list lacks is taken to come just after its last.
func logprobGap(a, b []chat.Logprob) (gap float64) {
	for _, pair := range [][2][]chat.Logprob{{a, b}, {b, a}} {
		for _, x := range pair[0] {
			other := min(x.Logprob, pair[1][len(pair[1])-1].Logprob)
			if i := slices.IndexFunc(pair[1], func(y chat.Logprob) bool { return y.Token == x.Token }); i >= 0 {
				other = pair[1][i].Logprob
			}
			gap = max(gap, math.Abs(x.Logprob-other))
		}
	}
	return gap
}

// A coldEngine is a bare llama-server that reuses nothing: what it answers is right by definition.
type coldEngine struct{ client.Endpoint }

// startCold runs a shape with the tuning that s gives it.
func startCold(t testing.TB, s *child.Server, shape string) coldEngine {
	t.Helper()
	model, _, err := client.Endpoint{URL: s.URL, Model: "synth:" + shape}.Status(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	args := []string{"-m", enginetest.Model(t, shape), "-c", "16384", "-np", "1", "--cache-ram", "0", "--ctx-checkpoints", "0"}
	p, err := llamacpp.StartAlone(t.Context(), enginetest.LlamaServer(t), slices.Concat(args, model.EngineFlags, []string{"-t", "1"}))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { p.Close() })
	return coldEngine{client.Endpoint{URL: p.URL}}
}

func (c coldEngine) gap(ctx context.Context, d dialogue, got scored) (float64, error) {
	body := greedy(d, 1)
	body.CachePrompt = new(false)
	want, err := score(ctx, c.Endpoint, body)
	if err != nil {
		return 0, err
	}
	return logprobGap(got.top, want.top), nil
}

func (c coldEngine) check(t testing.TB, d dialogue, got scored) {
	t.Helper()
	if gap, err := c.gap(t.Context(), d, got); err != nil || gap > batchingNoise {
		t.Fatalf("with %d tokens from %s, log-probabilities are %.3f from a cold run's (%v)", got.ReusedTokens, got.Source, gap, err)
	}
}

// ask asks s, and checks its answer against a cold run.
func (c coldEngine) ask(t testing.TB, s *child.Server, d dialogue) scored {
	t.Helper()
	got := mustScore(t, s, d)
	c.check(t, d, got)
	return got
}

// wantDocument checks that an answer reused the whole blocks of the document in an earlier short prompt.
func wantDocument(t testing.TB, got, first scored) {
	t.Helper()
	const question = 24 // tokens, with the template's
	if want := (first.PromptTokens - question) / kvstore.BlockTokens * kvstore.BlockTokens; got.ReusedTokens < want {
		t.Fatalf("%d tokens were reused from %s, want the document's %d; miss: %+v", got.ReusedTokens, got.Source, want, got.Miss)
	}
}

func statsOf(t testing.TB, s *child.Server) chat.Stats {
	t.Helper()
	_, stats, err := client.Endpoint{URL: s.URL}.Status(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return stats
}

func waitUntil(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func mustStop(t testing.TB, s *child.Server) {
	t.Helper()
	if err := s.Stop(); err != nil {
		t.Fatal(err)
	}
}
