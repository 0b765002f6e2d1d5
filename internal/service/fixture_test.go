package service

import (
	"io"
	"log/slog"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warmkv/warmkv/internal/backend/llamacpp"
	"github.com/warmkv/warmkv/internal/billing"
	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/internal/enginetest"
	"github.com/warmkv/warmkv/kvstore"
	"github.com/warmkv/warmkv/kvstore/disk"
)

const block = kvstore.BlockTokens

// A fixture is a service on the real engine, with a clock that a test can advance.
type fixture struct {
	*Service
	t           *testing.T
	clockOffset atomic.Int64
}

type fixtureConfig struct {
	transfer    chat.Transfer
	shape       string
	slots       int
	flags       []string
	ramBudget   int64 // 0 for 1 GiB
	diskBudget  int64
	directory   string
	engineFiles []string // llamacpp.Options.Directories
}

func newFixture(t *testing.T, config fixtureConfig) *fixture {
	t.Helper()
	f := &fixture{t: t}
	log := slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	arena := enginetest.NewArena(t)
	options := llamacpp.Options{
		Models: []string{"synth:" + config.shape}, Program: enginetest.LlamaServer(t), Flags: append(config.flags, "-t", "1"),
		Slots: config.slots, Context: 8192, Home: enginetest.Home(t), Directories: append(config.engineFiles, t.TempDir()),
		Arena: arena, NoConnector: "the test is of slot files", HealthCheckTimeout: time.Minute,
		FreeMemory: func() int64 { return 8 << 30 }, Now: time.Now, Progress: io.Discard, Log: log,
	}
	if config.transfer == chat.ViaConnector {
		options.Connector = enginetest.Connector(t)
	}
	library, err := llamacpp.NewLibrary(t.Context(), options)
	f.check(err)
	prices, err := billing.Load(nil)
	f.check(err)
	ledger, err := billing.NewLedger(prices, billing.DefaultPrice)
	f.check(err)
	if config.directory == "" {
		config.directory = t.TempDir()
	}
	if config.ramBudget == 0 {
		config.ramBudget = 1 << 30
	}
	f.Service, err = New(Options{
		Library: library, TTL: time.Hour, Arena: arena, RAMBudget: func(int64) int64 { return config.ramBudget },
		Directory: disk.Directory(config.directory), DiskBudget: config.diskBudget, Ledger: ledger, Log: log,
		Now: func() time.Time { return time.Now().Add(time.Duration(f.clockOffset.Load())) },
	})
	f.check(err)
	t.Cleanup(func() { f.check(f.Close()) })
	f.check(f.Load(t.Context(), &chat.Request{}))
	if info := f.getRunner().info; info.Transfer != config.transfer && !info.Vision {
		t.Fatalf("state moves by %s, expected %s: %s; %s", info.Transfer, config.transfer, info.TransferReason, info.NoRestores)
	}
	return f
}

func (f *fixture) check(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) getRunner() *runner { return f.models.listRunners()[0] }

func (f *fixture) waitUntil(description string, condition func() bool) {
	f.t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.t.Fatalf("timed out waiting until %s", description)
		}
	}
}

// waitUntilStored waits for write-through to store all of request's prompt.
func (f *fixture) waitUntilStored(request *chat.Request) {
	f.t.Helper()
	prepared, err := f.preparePrompt(f.t.Context(), f.getRunner(), request, false)
	f.check(err)
	f.waitUntil("the prompt is stored", func() bool {
		query := kvstore.Query{Limit: prepared.sequence.Len()}
		return f.store.Match(prepared.sequence, query).TokenCount == query.Limit
	})
	f.store.Flush()
}

// generateDocument returns about as many tokens as words.
func generateDocument(seed uint64, wordCount int) string {
	words := strings.Fields("the of and to in is that for it as with was on be by at this have from or one not but what all")
	random, text := rand.New(rand.NewPCG(seed, 0)), strings.Builder{}
	for range wordCount {
		text.WriteString(words[random.IntN(len(words))] + " ")
	}
	return text.String()
}

// newRequest has a system prompt, then the user's and the assistant's messages in turn.
func newRequest(key string, texts ...string) *chat.Request {
	request := &chat.Request{
		Tenant: chat.Tenant{Key: key}, MaxTokens: new(4), Sampling: chat.Sampling{Temperature: new(0.0), TopLogprobs: new(10)},
	}
	for i, text := range texts {
		role := []chat.Role{chat.Assistant, chat.User}[i%2]
		if i == 0 {
			role = chat.System
		}
		request.Messages = append(request.Messages, chat.Message{Role: role, Parts: []chat.Part{{Text: text}}})
	}
	return request
}

func makeEndless(request *chat.Request) *chat.Request {
	request.MaxTokens, request.Sampling.IgnoreEOS = nil, new(true)
	return request
}

func (f *fixture) send(request *chat.Request) *chat.Reply {
	f.t.Helper()
	reply, err := f.Complete(f.t.Context(), request, nil)
	f.check(err)
	return reply
}

// expectHit sends request, and checks that at most maxComputed tokens were computed and that one of sources served it.
func (f *fixture) expectHit(request *chat.Request, maxComputed int, sources ...chat.Source) *chat.Reply {
	f.t.Helper()
	reply := f.send(request)
	if r := reply.Receipt; !slices.Contains(sources, r.Source) || r.PromptTokens-r.ReusedTokens > maxComputed {
		f.t.Errorf("reused %d of %d tokens from %s, expected all but %d from %s; miss: %+v",
			r.ReusedTokens, r.PromptTokens, r.Source, maxComputed, sources, r.Miss)
	}
	return reply
}

func computeLogprobGap(a, b *chat.Reply) (gap float64) {
	for i, x := range a.Logprobs[0].Top {
		gap = max(gap, math.Abs(x.Logprob-b.Logprobs[0].Top[i].Logprob))
	}
	return gap
}

// batchingTolerance is how far other batch sizes may move a log-probability.
const batchingTolerance = 0.05

// compareWithColdRun sends request again as a new tenant.
func (f *fixture) compareWithColdRun(request *chat.Request, warm *chat.Reply) {
	f.t.Helper()
	other := *request
	other.Tenant.Salt = warm.Receipt.ID
	cold := f.send(&other)
	if gap := computeLogprobGap(cold, warm); cold.Usage.ReusedTokens > 0 || gap > batchingTolerance {
		f.t.Errorf("another tenant reused %d tokens, and its log-probabilities differ by %.3f", cold.Usage.ReusedTokens, gap)
	}
}
