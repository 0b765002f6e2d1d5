package scheduler

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warmkv/warmkv/internal/backend"
	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/internal/enginetest"
	"github.com/warmkv/warmkv/kvstore"
)

type simulatorConfig struct {
	transfer        chat.Transfer
	memory          chat.Memory
	slots, cells    int
	ramBudget       int64
	tokenTime       time.Duration
	idleCellSeconds float64
	failureRate     float64
}

const testContext = 4096

var defaultConfig = simulatorConfig{
	transfer: chat.ViaConnector, memory: chat.Rewindable, slots: 4, cells: 4 * testContext, ramBudget: 1 << 30, tokenTime: time.Millisecond,
}

type simulator struct {
	*Scheduler
	t      testing.TB
	engine *fakeEngine
}

func newSimulator(t testing.TB, config simulatorConfig) *simulator {
	log := slog.New(slog.DiscardHandler)
	store, err := kvstore.Open(kvstore.Options{
		Arena: enginetest.NewArena(t), RAMBudget: func(int64) int64 { return config.ramBudget },
		IsBusy: func() bool { return false }, Now: time.Now, Log: log,
	})
	if err != nil {
		t.Fatal(err)
	}
	var transferCount atomic.Uint64
	engine := &fakeEngine{
		t: t, tokenTime: config.tokenTime, slots: make([]fakeSlot, config.slots), mainLoop: make(chan struct{}, 1),
		failTransfer: func() bool { return rand.New(rand.NewPCG(transferCount.Add(1), 0)).Float64() < config.failureRate },
		info: backend.Info{
			Slots: config.slots, Context: testContext, Transfer: config.transfer, Memory: config.memory, KVBytes: cellBytes,
			// A token moves in 1/50 of a millisecond.
			ExportRate: 50_000 * cellBytes, ImportRate: 50_000 * cellBytes, IdleCellSeconds: config.idleCellSeconds,
			Prefill: []backend.Work{{Computed: 2048, Took: 2048 * config.tokenTime}, {Reused: 2048, Computed: 2048, Took: 2048 * config.tokenTime}},
		},
	}
	if config.transfer == chat.ViaConnector {
		engine.info.Cells = config.cells
	}
	s := &simulator{New(Options{Engine: engine, Store: store, Counters: &Counters{}, Now: time.Now, Log: log}), t, engine}
	t.Cleanup(func() {
		s.Close(true)
		if err := store.Close(); err != nil || s.options.Counters.Running.Load() != 0 {
			t.Errorf("%d steps are running at the end: %v", s.options.Counters.Running.Load(), err)
		}
	})
	return s
}

func generateTokens(seed, count int) []int32 {
	random, tokens := rand.New(rand.NewPCG(uint64(seed), 0)), make([]int32, count)
	for i := range tokens {
		tokens[i] = random.Int32()
	}
	return tokens
}

func newRequest(tenant int, prompt []int32, outputTokens int) *Request {
	return &Request{
		Chat:     &chat.Request{Raw: &chat.Raw{Tokens: prompt}, MaxTokens: &outputTokens, Lora: []chat.LoraScale{{ID: tenant}}},
		Sequence: kvstore.NewSequence(kvstore.Root(fmt.Sprint(tenant)), prompt), PromptTokens: len(prompt),
		Emit: func(chat.Event) error { return nil },
	}
}

// send returns the request's outcome and its time to the first token.
func (s *simulator) send(request *Request) (outcome Outcome, ttft time.Duration) {
	start := time.Now()
	if err := s.Run(s.t.Context(), request, &outcome); err != nil {
		s.t.Error(err)
	}
	return outcome, outcome.FirstToken.Sub(start)
}

// checkInvariants compares what the scheduler believes of each idle slot with what the engine holds.
func (s *simulator) checkInvariants() {
	s.call(func() {
		s.engine.mu.Lock()
		defer s.engine.mu.Unlock()
		for _, sl := range s.slots {
			held := listTokens(s.engine.slots[sl.id].cells)
			if sl.step == nil && !s.transferring &&
				(s.movesRanges() && sl.length < len(held) || sl.verified > len(held) || !slices.Equal(held[:sl.verified], sl.sequence.Tokens[:sl.verified])) {
				s.t.Errorf("slot %d holds %d tokens; the scheduler has verified %d of %d", sl.id, len(held), sl.verified, sl.length)
			}
		}
	})
}

func TestRandomTrafficKeepsEveryInvariant(t *testing.T) {
	transfers := []chat.Transfer{chat.ViaConnector, chat.ViaConnector, chat.ViaSlotFiles, chat.NoTransfer}
	for seed := range 64 {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				random, config := rand.New(rand.NewPCG(uint64(seed), 1)), defaultConfig
				config.transfer, config.memory = transfers[seed%4], []chat.Memory{chat.Rewindable, chat.ExtendOnly}[seed/4%2]
				config.slots, config.cells = 1+random.IntN(4), []int{1200, 4 * testContext}[random.IntN(2)]
				config.idleCellSeconds = []float64{0, 1e-6}[random.IntN(2)]
				if seed%5 == 0 {
					config.ramBudget, config.failureRate = 20_000, 0.1
				}
				s := newSimulator(t, config)
				var clients sync.WaitGroup
				for client := range 5 {
					clients.Go(func() { s.runRandomClient(rand.New(rand.NewPCG(uint64(seed), uint64(client))), client%2) })
				}
				clients.Wait()
			})
		})
	}
}

func (s *simulator) runRandomClient(random *rand.Rand, tenant int) {
	var prompt []int32
	for range 10 {
		switch kind := random.IntN(6); {
		case kind == 0 || len(prompt) == 0 || len(prompt) > 800:
			prompt = generateTokens(random.IntN(3), 100+random.IntN(600))
		case kind == 1:
			prompt = prompt[:1+random.IntN(len(prompt))]
		}
		if random.IntN(8) > 0 {
			prompt = slices.Concat(prompt, generateTokens(random.Int(), 1+random.IntN(150)))
		}
		request := newRequest(tenant, prompt, random.IntN(3)*random.IntN(40))
		request.Boundaries, request.Chat.DisableReuse = []int{random.IntN(len(prompt)), len(prompt) - 3}, random.IntN(15) == 0
		// The engine renders other tokens than were hashed. It then leaves the cells that it shared, so it needs more.
		if random.IntN(10) == 0 && !request.Chat.WarmOnly() && s.info.Cells%testContext == 0 {
			request.Chat.Raw = &chat.Raw{Tokens: slices.Clone(prompt)}
			request.Chat.Raw.Tokens[random.IntN(len(prompt))] = 1
		}
		timeout := time.Hour
		if random.IntN(6) == 0 {
			timeout = time.Duration(random.IntN(800)) * time.Millisecond
		}
		ctx, cancel := context.WithTimeout(s.t.Context(), timeout)
		var outcome Outcome
		err := s.Run(ctx, request, &outcome)
		cancel()
		if err != nil && (timeout == time.Hour || !errors.Is(err, context.DeadlineExceeded)) {
			s.t.Errorf("the request failed: %v", err)
		}
		if random.IntN(40) == 0 {
			s.Clear(func(time.Time) bool { return true })
		}
		s.checkInvariants()
		prompt = slices.Concat(prompt, slices.Repeat([]int32{answerToken}, outcome.Result.OutputTokens))
		time.Sleep(time.Duration(random.IntN(3)*random.IntN(100)) * time.Millisecond)
	}
}

// The naive model is an endless cache: a prompt computes only what no earlier one of its tenant had.
func TestSequentialTrafficComputesTheFewestTokens(t *testing.T) {
	for seed := range 12 {
		synctest.Test(t, func(t *testing.T) {
			random, config := rand.New(rand.NewPCG(uint64(seed), 2)), defaultConfig
			config.slots, config.idleCellSeconds = 1+seed%3, float64(seed%2)*1e-6
			s := newSimulator(t, config)
			var history []kvstore.Sequence
			for range 30 {
				prompt, tenant := generateTokens(random.IntN(4), 100+random.IntN(1200)), random.IntN(2)
				request := newRequest(tenant, slices.Concat(prompt, generateTokens(random.Int(), 1+random.IntN(300))), 2)
				fewest := request.PromptTokens
				for _, earlier := range history {
					fewest = min(fewest, request.PromptTokens-earlier.CommonPrefix(request.Sequence))
				}
				if outcome, _ := s.send(request); outcome.ComputedTokens < fewest || outcome.ComputedTokens >= fewest+2*block {
					t.Errorf("seed %d: computed %d tokens, and the fewest is %d", seed, outcome.ComputedTokens, fewest)
				}
				history = append(history, request.Sequence)
			}
		})
	}
}

func simulate(t *testing.T, config simulatorConfig, test func(*testing.T, *simulator)) {
	synctest.Test(t, func(t *testing.T) { test(t, newSimulator(t, config)) })
}

func TestBurstSharesCellsAndCopiesNothing(t *testing.T) {
	simulate(t, defaultConfig, func(t *testing.T, s *simulator) {
		var clients sync.WaitGroup
		for i := range 4 {
			clients.Go(func() { s.send(newRequest(0, append(generateTokens(1, 2000), int32(i), 1, 2), 16)) })
		}
		clients.Wait()
		counters := s.options.Counters
		if computed := counters.ComputedTokens.Load(); computed != 2012 || counters.ImportedBytes.Load() > 0 || s.engine.maxCells > 2100 {
			t.Errorf("computed %d tokens, imported %d bytes, used %d cells", computed, counters.ImportedBytes.Load(), s.engine.maxCells)
		}
	})
}

func TestRequestsWaitForCells(t *testing.T) {
	config := defaultConfig
	config.cells = testContext
	simulate(t, config, func(_ *testing.T, s *simulator) {
		var clients sync.WaitGroup
		for i := range 4 { // the engine fails the test if two of these are in the buffer together
			clients.Go(func() { s.send(newRequest(0, generateTokens(i, 2000), 100)) })
		}
		clients.Wait()
	})
}

func TestColdPromptBesideShortClientsIsAnsweredWithinTheBound(t *testing.T) {
	simulate(t, defaultConfig, func(t *testing.T, s *simulator) {
		const clientCount, shortTime, coldTime = 32, 24 * time.Millisecond, 3 * time.Second
		var done atomic.Bool
		var clients sync.WaitGroup
		for client := range clientCount {
			clients.Go(func() {
				for i := 0; !done.Load() && i < 1000; i++ {
					s.send(newRequest(0, generateTokens(1000*client+i+2, 20), 5))
				}
			})
		}
		time.Sleep(time.Second)
		_, ttft := s.send(newRequest(0, generateTokens(1, 3000), 1))
		done.Store(true)
		clients.Wait()
		// Three times its own work, the requests that were queued at its deadline, and a tenth for transfers.
		if bound := (3*coldTime + clientCount*shortTime) * 11 / 10; ttft > bound {
			t.Errorf("the first token took %s, and the bound is %s", ttft, bound)
		}
	})
}

func TestHitWaitsForOneChunkOfAnotherPrefill(t *testing.T) {
	for _, slots := range []int{1, 4} {
		config := defaultConfig
		config.slots = slots
		simulate(t, config, func(t *testing.T, s *simulator) {
			s.send(newRequest(0, generateTokens(1, 1000), 1))
			var long sync.WaitGroup
			long.Go(func() {
				if outcome, _ := s.send(newRequest(0, generateTokens(2, 4000), 1)); outcome.ComputedTokens > 4000+block {
					t.Errorf("the long prompt computed %d tokens", outcome.ComputedTokens)
				}
			})
			time.Sleep(time.Second)
			if _, ttft := s.send(newRequest(0, generateTokens(1, 1010), 1)); ttft > chunkTime+100*time.Millisecond {
				t.Errorf("with %d slots, the hit took %s", slots, ttft)
			}
			long.Wait()
		})
	}
}

func TestIdleSequencesStayOnlyWhereTheyCostNothing(t *testing.T) {
	for idleCellSeconds, expected := range map[float64]chat.Source{0: chat.FromSlot, 1e-6: chat.FromRAM} {
		config := defaultConfig
		config.idleCellSeconds = idleCellSeconds
		simulate(t, config, func(t *testing.T, s *simulator) {
			s.send(newRequest(0, generateTokens(1, 1000), 4))
			s.send(newRequest(0, generateTokens(2, 1000), 4))
			if outcome, _ := s.send(newRequest(0, generateTokens(1, 1010), 4)); outcome.Source != expected || outcome.ComputedTokens != 10 {
				t.Errorf("at %g s for an idle cell, %d tokens were computed after %s", idleCellSeconds, outcome.ComputedTokens, outcome.Source)
			}
		})
	}
}

func TestPromptAboveAnotherSequenceKeepsItsChunks(t *testing.T) {
	for _, ramBudget := range []int64{0, 1 << 30} {
		config := defaultConfig
		config.idleCellSeconds, config.ramBudget = 2e-7, ramBudget
		simulate(t, config, func(t *testing.T, s *simulator) {
			var answer sync.WaitGroup
			answer.Go(func() { s.send(newRequest(0, generateTokens(1, 100), 3900)) })
			time.Sleep(200 * time.Millisecond)
			if outcome, _ := s.send(newRequest(0, generateTokens(2, 2000), 4)); outcome.ComputedTokens != 2000 {
				t.Errorf("with a RAM budget of %d, %d tokens were computed, expected 2000", ramBudget, outcome.ComputedTokens)
			}
			answer.Wait()
		})
	}
}

func TestStateIsComputedWhereThatBeatsImportingIt(t *testing.T) {
	config := defaultConfig
	config.slots, config.tokenTime = 1, 10*time.Microsecond
	simulate(t, config, func(t *testing.T, s *simulator) {
		for _, seed := range []int{1, 2, 1} {
			s.send(newRequest(0, generateTokens(seed, 2000), 1))
			time.Sleep(time.Minute)
		}
		if s.engine.exportCount > 0 || s.options.Counters.ImportedBytes.Load() > 0 {
			t.Errorf("%d exports, %d bytes imported", s.engine.exportCount, s.options.Counters.ImportedBytes.Load())
		}
	})
}

func TestStateThatNoTierAcceptsIsExportedOnce(t *testing.T) {
	for _, transfer := range []chat.Transfer{chat.ViaConnector, chat.ViaSlotFiles} {
		config := defaultConfig
		config.transfer, config.ramBudget = transfer, 100
		simulate(t, config, func(t *testing.T, s *simulator) {
			s.send(newRequest(0, generateTokens(1, 2000), 1))
			time.Sleep(time.Minute)
			s.engine.run(0, func() {
				if s.engine.exportCount != 1 {
					t.Errorf("%s: %d exports", transfer, s.engine.exportCount)
				}
			})
		})
	}
}

func TestWriteThroughCostsAnAnswerUnderTwoPercent(t *testing.T) {
	config := defaultConfig
	config.tokenTime = 5 * time.Millisecond
	simulate(t, config, func(t *testing.T, s *simulator) {
		const outputTokens = 1001
		outcome, _ := s.send(newRequest(0, generateTokens(1, 3000), outputTokens))
		if alone := (outputTokens - 1) * config.tokenTime; outcome.Decode > alone*102/100 || s.options.Store.Stats().AddedCount == 0 {
			t.Errorf("decoding took %s, and alone %s; %d segments were stored", outcome.Decode, alone, s.options.Store.Stats().AddedCount)
		}
	})
}

// BenchmarkSchedule8K times all that precedes the engine's work: hashing, renewing, matching and planning.
func BenchmarkSchedule8K(b *testing.B) {
	for _, blockCount := range []int{100_000, 1_000_000} {
		b.Run(fmt.Sprint(blockCount, "_blocks"), func(b *testing.B) {
			const promptTokens = 8192
			s := newSimulator(b, defaultConfig)
			store := s.options.Store
			for seed := range blockCount * block / promptTokens {
				sequence := newRequest(0, generateTokens(seed, promptTokens), 1).Sequence
				for _, r := range store.FindMissing(sequence, backend.SegmentTokens) {
					buffer, err := store.Allocate(1, time.Now())
					if err != nil {
						b.Fatal(err)
					}
					store.Add(sequence, kvstore.Origin{}, r, buffer, time.Now())
				}
			}
			prompt := append(generateTokens(1, promptTokens), 1, 2, 3)
			for b.Loop() {
				j := &job{Request: newRequest(0, prompt, 1), Outcome: &Outcome{}, arrival: time.Now()}
				store.Touch(j.Sequence, j.arrival)
				s.call(func() {
					s.waiting = []*job{j}
					if p, _ := s.selectNext(); p.cachedTokens != promptTokens {
						b.Errorf("the plan has %d cached tokens", p.cachedTokens)
					}
					s.waiting = nil
				})
			}
		})
	}
}
