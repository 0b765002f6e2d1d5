package e2e

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warmkv/warmkv/bench/child"
	"github.com/warmkv/warmkv/bench/client"
	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/kvstore"
)

// TestSoak runs seeded traffic with faults on each kind of model, and on one with slot files. SOAK_REQUESTS sets the total, and SOAK_SEED the seed.
func TestSoak(t *testing.T) {
	requests, seed := numberFromEnvironment(t, "SOAK_REQUESTS", 480), numberFromEnvironment(t, "SOAK_SEED", 1)
	shapes := append(slices.Clone(memoryKinds), memoryKinds[seed%len(memoryKinds)])
	for i, shape := range shapes {
		transfer := chat.ViaConnector
		if i == len(memoryKinds) {
			transfer = chat.ViaSlotFiles
		}
		t.Run(shape+"/"+string(transfer), func(t *testing.T) {
			s := &soak{t: t, shape: shape, transfer: transfer, dir: t.TempDir(), engine: limitableEngine(t), seed: uint64(seed*len(shapes) + i)}
			s.run((requests + len(shapes) - 1) / len(shapes))
		})
	}
}

func numberFromEnvironment(t *testing.T, name string, otherwise int) int {
	n, err := strconv.Atoi(cmp.Or(os.Getenv(name), strconv.Itoa(otherwise)))
	if err != nil || n <= 0 {
		t.Fatalf("%s must be a positive whole number", name)
	}
	return n
}

const (
	soakClients = 4
	soakRound   = 12 // requests for each fault
)

// A soak is one model's run. It goes in rounds: the clients send requests, a fault strikes meanwhile, and all come to rest.
type soak struct {
	t                  *testing.T
	shape, dir, engine string
	transfer           chat.Transfer
	seed               uint64
	server             *child.Server
	cold               coldEngine
	strangers          atomic.Int64

	mu                     sync.Mutex
	sources                map[chat.Source]int
	broken, prompt, reused int
	worstGap               float64
}

// A soakUser is one client's seeded habits. The first two are one tenant, so that they meet on shared prefixes.
type soakUser struct {
	*rand.Rand
	key, salt string
	talks     [3]dialogue
}

func (s *soak) start() {
	// The budgets are small, so that every tier evicts.
	s.server = serveOn(s.t, s.dir, s.shape, "--slots", "2", "--ram-budget", "6MiB", "--disk-budget", "24MiB", "--engine-timeout", "3s", "--llama-server", s.engine, selectTransfer(s.transfer))
}

func (s *soak) run(requests int) {
	t, rng := s.t, rand.New(rand.NewPCG(s.seed, 0))
	s.start()
	s.cold, s.sources = startCold(t, s.server, s.shape), map[chat.Source]int{}
	users := make([]*soakUser, soakClients)
	for i := range users {
		users[i] = &soakUser{Rand: rand.New(rand.NewPCG(s.seed, uint64(i+1))), key: []string{"a", "a", "a", "b"}[i], salt: []string{"", "", "salt", ""}[i]}
	}
	faults := s.faults()
	rounds := (requests + soakRound - 1) / soakRound
	var loads []soakLoad
	for round := range rounds {
		// The server is killed only early on, so that one process runs for long enough to show a leak.
		if round%8 == 1 && round <= rounds/8 {
			s.killServer(users)
			loads = nil
		}
		fault := faults[round%len(faults)]
		if round%100 == 50 { // rarely, as each takes many seconds
			fault = func() func() { s.signalEngine(syscall.SIGSTOP); return nil }
		}
		var g errgroup.Group
		for _, u := range users {
			g.Go(func() error {
				for range soakRound / soakClients {
					if err := s.request(t.Context(), u); err != nil {
						return err
					}
				}
				return nil
			})
		}
		time.Sleep(time.Duration(rng.IntN(150)) * time.Millisecond)
		undo := fault()
		if err := g.Wait(); err != nil {
			t.Fatalf("round %d, fault %d: %v", round, round%len(faults), err)
		}
		if undo != nil {
			undo()
		}
		loads = append(loads, s.rest())
	}

	t.Logf("%d requests, %d ended by a fault; %d%% of tokens reused; sources %v; %d engine restarts; largest log-probability gap %.4f",
		rounds*soakRound, s.broken, 100*s.reused/s.prompt, s.sources, statsOf(t, s.server).EngineRestarts, s.worstGap)
	if s.reused < s.prompt/5 || s.broken > rounds {
		t.Error("too little was reused, or too many requests failed")
	}
	s.wantFlat(loads)
	stopClean(t, s.server, s.dir)
}

// faults lists what can go wrong while requests run. Each may return a function that ends it.
func (s *soak) faults() []func() (undo func()) {
	onEngine := func(f func(engineProcess) func()) func() func() {
		return func() func() {
			if engines := enginesOf(s.server); len(engines) > 0 {
				return f(engines[0])
			}
			return nil
		}
	}
	fill := func(pid int) func() {
		lift, _ := limitFiles(pid, 100_000) // fails only if the process has ended
		return lift
	}
	calm := func() func() { return nil }
	return []func() func(){
		calm,
		calm,
		func() func() { s.signalEngine(syscall.SIGKILL); return nil },
		onEngine(func(e engineProcess) func() { return fill(e.pid) }),
		func() func() { return fill(s.server.Cmd.Process.Pid) },
		onEngine(func(e engineProcess) func() {
			e.signal(syscall.SIGSTOP)
			time.Sleep(200 * time.Millisecond)
			e.signal(syscall.SIGCONT)
			return nil
		}),
		onEngine(func(e engineProcess) func() { emptyFolder(e.snapshots); return nil }),
		func() func() {
			for _, path := range filesUnder(filepath.Join(s.dir, "disk", "objects")) {
				if f, err := os.OpenFile(path, os.O_WRONLY, 0); err == nil {
					_, _ = f.WriteAt(make([]byte, 8192), 20_000)
					f.Close()
				}
			}
			return nil
		},
		func() func() { os.RemoveAll(s.dir); return nil },
		calm,
	}
}

func (s *soak) signalEngine(sig syscall.Signal) {
	for _, e := range enginesOf(s.server) {
		e.signal(sig)
	}
}

// killServer ends the server under traffic, and starts another.
func (s *soak) killServer(users []*soakUser) {
	var traffic sync.WaitGroup
	for _, u := range users {
		traffic.Go(func() {
			_, _ = score(s.t.Context(), client.Endpoint{URL: s.server.URL, Key: u.key}, greedy(u.next(), 4))
		})
	}
	time.Sleep(60 * time.Millisecond)
	_ = s.server.Cmd.Process.Kill()
	<-s.server.Done()
	traffic.Wait()
	s.start()
}

// next is a conversation's next turn, its last turn again, an edit of its document, or a new one. All tenants use the same documents.
func (u *soakUser) next() dialogue {
	d := &u.talks[u.IntN(len(u.talks))]
	question := filler(u.Int(), 5+u.IntN(90))
	switch n := u.IntN(10); {
	case len(*d) == 0 || len(*d) > 10 || n < 2:
		doc := u.IntN(4)
		*d = about(filler(doc, 200+130*doc), question)
	case n == 2:
		doc := (*d)[0].Content
		*d = about(doc[:len(doc)/2]+filler(u.Int(), 150), question)
	case n > 3:
		*d = d.then(filler(u.Int(), 20), question)
	}
	return *d
}

func (s *soak) request(ctx context.Context, u *soakUser) error {
	d, kind := u.next(), u.IntN(20)
	server, body := client.Endpoint{URL: s.server.URL, Key: u.key}, greedy(d, 1+u.IntN(8))
	body.Salt = u.salt
	stranger := kind < 2
	switch kind {
	case 0: // a new tenant, by key or by salt, asks what others have just asked
		server.Key = fmt.Sprint("stranger", s.strangers.Add(1)%50)
		fallthrough
	case 1:
		body.Salt = fmt.Sprint(s.strangers.Add(1))
	case 2, 3: // hangs up at some point
		ctx, cancel := context.WithTimeout(ctx, time.Duration(u.IntN(200))*time.Millisecond)
		defer cancel()
		body.MaxTokens = 2000
		_, _ = streamUntil(ctx, server.URL, u.key, body, streamEvent.decoding)
		return nil
	case 4, 5, 6:
		protocol := []client.Protocol{client.Messages, client.Responses, client.Ollama}[kind-4]
		_, err := server.Send(ctx, client.Request{System: d[0].Content, Turns: d[1:], Protocol: protocol, Output: 4})
		return s.excuse(err)
	}
	got, err := score(ctx, server, body)
	if err != nil {
		return s.excuse(err)
	}
	if stranger && got.ReusedTokens > 0 {
		return fmt.Errorf("a new tenant reused %d tokens from %s", got.ReusedTokens, got.Source)
	}
	var gap float64
	if got.ReusedTokens >= kvstore.BlockTokens || stranger {
		if gap, err = s.cold.gap(ctx, d, got); err != nil || gap > batchingNoise {
			return fmt.Errorf("log-probabilities are %.3f from a cold run's (%v): %+v", gap, err, got.Receipt) //nolint:errorlint // it may be nil
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sources[got.Source]++
	s.prompt, s.reused, s.worstGap = s.prompt+got.PromptTokens, s.reused+got.ReusedTokens, max(s.worstGap, gap)
	return nil
}

// excuse allows one kind of failure: the engine was lost in the middle of an answer.
func (s *soak) excuse(err error) error {
	if err == nil || !strings.Contains(err.Error(), "engine stopped") {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.broken++
	return nil
}

// A soakLoad is what the server holds at rest.
type soakLoad struct{ goroutines, files, heap float64 }

func (s *soak) rest() soakLoad {
	waitUntil(s.t, "the server is at rest", func() bool {
		stats := statsOf(s.t, s.server)
		return stats.Running+stats.Queued == 0
	})
	resp, err := http.Get(s.server.URL + "/metrics")
	if err != nil {
		s.t.Fatal(err)
	}
	defer resp.Body.Close()
	page, _ := io.ReadAll(resp.Body)
	read := func(name string) float64 {
		match := regexp.MustCompile(`(?m)^` + name + ` (.+)$`).FindSubmatch(page)
		if match == nil {
			s.t.Fatalf("/metrics lacks %s", name)
		}
		value, _ := strconv.ParseFloat(string(match[1]), 64)
		return value
	}
	// The next collection's target follows the live heap, without the garbage that the heap's size includes.
	return soakLoad{read("go_goroutines"), read("process_open_fds"), read("go_memstats_next_gc_bytes") / 2}
}

// wantFlat compares the least load in the second quarter of the run with the least in the last.
func (s *soak) wantFlat(loads []soakLoad) {
	least := func(loads []soakLoad) soakLoad {
		l := loads[0]
		for _, x := range loads {
			l = soakLoad{min(l.goroutines, x.goroutines), min(l.files, x.files), min(l.heap, x.heap)}
		}
		return l
	}
	n := len(loads)
	early, late := least(loads[n/4:n/2+1]), least(loads[3*n/4:])
	s.t.Logf("goroutines %.0f to %.0f, files %.0f to %.0f, live heap %.1f to %.1f MiB",
		early.goroutines, late.goroutines, early.files, late.files, early.heap/(1<<20), late.heap/(1<<20))
	// The heap has room for the receipts and recent prompts, which fill up to their limits; the others for idle connections.
	if late.goroutines > early.goroutines+12 || late.files > early.files+8 || late.heap > early.heap+16<<20 {
		s.t.Error("the server's load grows")
	}
}
