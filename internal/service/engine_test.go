package service

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/internal/enginetest"
	"github.com/warmkv/warmkv/kvstore/disk"
)

var memoryShapes = []string{"tiny", "tiny-hybrid", "tiny-swa"}

func newConnectorFixture(t *testing.T, config fixtureConfig) *fixture {
	if runtime.GOOS != "linux" {
		t.Skip("the connector needs Linux")
	}
	config.transfer = chat.ViaConnector
	return newFixture(t, config)
}

func TestDisplacedAndOverlappedPrefixesAreRestored(t *testing.T) {
	enginetest.ForEachTransfer(t, func(t *testing.T, transfer chat.Transfer) {
		f, head := newFixture(t, fixtureConfig{transfer: transfer, shape: "tiny", slots: 1}), generateDocument(1, 900)
		document := head + generateDocument(2, 600)
		first := f.send(newRequest("a", document, "Who?")).Receipt
		f.expectHit(newRequest("a", document, "When?"), 20, chat.FromSlot)
		f.expectHit(newRequest("a", head+generateDocument(3, 600), "Who?"), 650, chat.FromSlot)
		request := newRequest("a", document, "Why?")
		reply := f.expectHit(request, 20, chat.FromRAM)
		if r := reply.Receipt; r.ColdBasis != "measured" || r.ColdTTFT != first.ColdTTFT || r.Bill.Billed >= r.Bill.Uncached {
			t.Errorf("got %+v", r)
		}
		f.compareWithColdRun(request, reply)
		f.expectHit(newRequest("a", generateDocument(1, 300), "A short system prompt inside a long one?"), 40, chat.FromRAM)
	})
}

func TestReadsRenewTheTTLAndExpiryRemovesStateAndQuotations(t *testing.T) {
	enginetest.ForEachTransfer(t, func(t *testing.T, transfer chat.Transfer) {
		f, document := newFixture(t, fixtureConfig{transfer: transfer, shape: "tiny", slots: 1}), generateDocument(1, 600)
		f.send(newRequest("a", document, "The PIN is 2468."))
		quoting := f.send(newRequest("a", document, "Who?")).Receipt
		for range 3 {
			f.clockOffset.Add(int64(40 * time.Minute))
			f.expectHit(newRequest("a", document, "Who?"), 1, chat.FromSlot)
		}
		f.clockOffset.Add(int64(61 * time.Minute))
		if r := f.send(newRequest("a", document, "Who?")).Receipt; r.ReusedTokens != 0 || r.Miss.Cause != chat.Expired {
			t.Errorf("reused %d tokens; miss %+v", r.ReusedTokens, r.Miss)
		}
		f.expireQuotations()
		if kept, _ := f.Receipt(chat.Viewer{Key: "a"}, quoting.ID); quoting.Miss.Before == "" || kept.Miss.Before+kept.Miss.Now != "" {
			t.Errorf("the miss was %+v, and after the TTL is %+v", quoting.Miss, kept.Miss)
		}
	})
}

func TestBurstComputesItsPrefixOnceThoughItsLeaderCancels(t *testing.T) {
	enginetest.ForEachTransfer(t, func(t *testing.T, transfer chat.Transfer) {
		for _, shape := range memoryShapes {
			f, document := newFixture(t, fixtureConfig{transfer: transfer, shape: shape, slots: 4}), generateDocument(1, 3000)
			ctx, cancel := context.WithCancel(t.Context())
			var followers errgroup.Group
			_, err := f.Complete(ctx, newRequest("a", document, "Lead?"), func(event chat.Event) error {
				if event.Progress == nil && event.Prefilled == nil {
					return nil
				}
				for i := range 4 {
					followers.Go(func() error {
						_, err := f.Complete(t.Context(), newRequest("a", document, fmt.Sprint("Question ", i)), nil)
						return err
					})
				}
				cancel()
				return ctx.Err()
			})
			cancel()
			f.check(followers.Wait())
			stats := f.Stats()
			if !errors.Is(err, context.Canceled) || stats.ComputedTokens < 3000 || stats.ComputedTokens > 3000+5*100 {
				t.Errorf("%s: computed %d tokens; the leader got %v", shape, stats.ComputedTokens, err)
			}
			if transfer == chat.ViaConnector && shape == "tiny" && stats.ImportedBytes > 0 {
				t.Errorf("the burst copied %d bytes, expected it to share cells", stats.ImportedBytes)
			}
		}
	})
}

// startAnswer runs an endless answer until stop is called, and returns once its first token has come.
func (f *fixture) startAnswer(request *chat.Request) (stop func()) {
	ctx, cancel := context.WithCancel(f.t.Context())
	decoding, done := make(chan struct{}), make(chan error, 1)
	signal := sync.OnceFunc(func() { close(decoding) })
	go func() {
		defer signal()
		_, err := f.Complete(ctx, makeEndless(request), func(event chat.Event) error {
			if event.Text != "" {
				signal()
				time.Sleep(time.Millisecond) // the answer must outlast the test's other requests
			}
			return nil
		})
		done <- err
	}()
	<-decoding
	return func() {
		cancel()
		if err := <-done; !errors.Is(err, context.Canceled) {
			f.t.Errorf("the answer ended with %v, expected it to be cancelled", err)
		}
	}
}

func TestBusySlotIsSharedOnlyWithItsTenant(t *testing.T) {
	// A projector makes the engine discard --cache-reuse, which otherwise stops it from sharing between slots.
	for _, flags := range [][]string{nil, {"--mmproj", writeProjector(t)}} {
		f, document := newConnectorFixture(t, fixtureConfig{shape: "tiny", slots: 3, flags: flags}), generateDocument(1, 1200)
		stop := f.startAnswer(newRequest("a", document, "Go on."))
		if r := f.send(newRequest("b", document, "Go on.")).Receipt; r.ReusedTokens > 0 {
			t.Errorf("with %v, another tenant reused %d tokens", flags, r.ReusedTokens)
		}
		if f.getRunner().info.Transfer == chat.ViaConnector {
			request := newRequest("a", document, "Who?")
			f.compareWithColdRun(request, f.expectHit(request, 20, chat.FromSlot))
		}
		stop()
	}
}

func TestCancellingStopsTheAnswerAndKeepsThePrefix(t *testing.T) {
	enginetest.ForEachTransfer(t, func(t *testing.T, transfer chat.Transfer) {
		for _, shape := range memoryShapes {
			f, document := newFixture(t, fixtureConfig{transfer: transfer, shape: shape, slots: 1}), generateDocument(1, 400)
			f.startAnswer(newRequest("a", document, "Go on."))()
			if computed := f.Stats().ComputedTokens; computed < 400 {
				t.Errorf("%d tokens are counted as computed, expected the cancelled request's 400", computed)
			}
			f.expectHit(newRequest("a", document, "Stop."), 20, chat.FromSlot, chat.FromRAM)
		}
	})
}

func TestCheckpointsServeEveryBoundary(t *testing.T) {
	enginetest.ForEachTransfer(t, func(t *testing.T, transfer chat.Transfer) {
		for _, shape := range memoryShapes[1:] {
			f := newFixture(t, fixtureConfig{transfer: transfer, shape: shape, slots: 1})
			system, question := generateDocument(1, 1200), generateDocument(2, 400)
			first := newRequest("a", system, question)
			first.MaxTokens = nil // an answer that ends by itself
			answer := f.send(first).Text
			f.expectHit(newRequest("a", system, question, answer, "And?"), 20, chat.FromSlot)
			// The template renders the turn differently, the same prompt comes again, and a new chat begins.
			requests := []*chat.Request{
				newRequest("a", system, question, "Shorter.", "And?"), newRequest("a", system, question),
				newRequest("a", system, question), newRequest("a", system, "Hello."),
			}
			requests[1].MaxTokens = new(1) // it leaves the slot with exactly the prompt
			var replies []*chat.Reply
			for _, request := range requests {
				replies = append(replies, f.expectHit(request, 40, chat.FromSlot, chat.FromRAM))
			}
			f.compareWithColdRun(requests[0], replies[0])
			f.compareWithColdRun(requests[3], replies[3])
			f.expectHit(newRequest("a", system, question, "Shorter.", "Or?"), 40, chat.FromRAM)
			if count := f.Stats().EngineRestarts; count > 0 {
				t.Errorf("%s: the engine aborted %d times", shape, count)
			}
		}
	})
}

func TestRetryAfterEngineLossIsNeitherReuseNorABilledHit(t *testing.T) {
	f, document := newConnectorFixture(t, fixtureConfig{shape: "tiny-hybrid", slots: 1}), generateDocument(1, 1400)
	first := f.getRunner()
	done := make(chan error, 1)
	go func() {
		for running := f.RunningRequests(chat.Viewer{Owner: true}); len(running) == 0 || running[0].OutputTokens < 2; {
			time.Sleep(time.Millisecond)
			running = f.RunningRequests(chat.Viewer{Owner: true})
		}
		done <- first.engine.Close()
	}()
	request := makeEndless(newRequest("a", document, "Why?"))
	request.MaxTokens = new(400)
	r := f.send(request).Receipt
	f.check(<-done)
	if f.Stats().EngineRestarts != 1 || r.ReusedTokens != 0 || r.Miss.Cause != chat.New || r.Bill.Billed < r.Bill.Uncached {
		t.Errorf("after %d restarts: reused %d tokens, miss %+v, bill %+v", f.Stats().EngineRestarts, r.ReusedTokens, r.Miss, r.Bill)
	}
}

func TestRefusalsLeaveTheCacheIntact(t *testing.T) {
	f, document := newFixture(t, fixtureConfig{transfer: chat.ViaSlotFiles, shape: "tiny", slots: 1}), generateDocument(1, 600)
	f.send(newRequest("a", document, "Who?"))
	lora := newRequest("a", document, "Who?")
	lora.Lora = []chat.LoraScale{{ID: 3, Scale: 1}}
	withSchema := func(text string) *chat.Request {
		request := newRequest("a", document, "Who?")
		request.Format = &chat.Format{Schema: []byte(text)}
		return request
	}
	reasoning := newRequest("a", document, "Who?")
	reasoning.Sampling.Grammar, reasoning.Reasoning.Effort = `root ::= "yes"`, "high"
	for kind, requests := range map[chat.ErrorKind][]*chat.Request{
		chat.ContextFull: {newRequest("a", generateDocument(2, 9000), "Who?")},
		chat.Invalid: {
			lora, reasoning, {Raw: &chat.Raw{}}, withSchema(`{"type":"string","minLength":5,"maxLength":2}`),
			withSchema(`{"type":"integer","exclusiveMinimum":0,"exclusiveMaximum":1}`),
		},
	} {
		for _, request := range requests {
			_, err := f.Complete(t.Context(), request, nil)
			if refusal, ok := errors.AsType[*chat.Error](err); !ok || refusal.Kind != kind {
				t.Errorf("got %v, expected kind %d", err, kind)
			}
		}
	}
	f.expectHit(newRequest("a", document, "When?"), 20, chat.FromSlot)
}

func TestDisableReuseComputesTheWholePrompt(t *testing.T) {
	f, request := newConnectorFixture(t, fixtureConfig{shape: "tiny", slots: 2}), newRequest("a", generateDocument(1, 900), "Who?")
	f.send(request)
	request.DisableReuse = true
	if r := f.send(request).Receipt; r.ReusedTokens > 0 || r.Miss.LostTokens > 0 {
		t.Errorf("reused %d tokens; miss: %+v", r.ReusedTokens, r.Miss)
	}
}

func TestAnswerEndsAtTheContextThoughTheBufferIsLarger(t *testing.T) {
	f := newConnectorFixture(t, fixtureConfig{shape: "tiny", slots: 2})
	reply := f.send(makeEndless(newRequest("a", generateDocument(1, 8100), "Go on.")))
	if total := reply.Usage.PromptTokens + reply.Usage.OutputTokens; total != 8192 || reply.Finish != chat.Length {
		t.Errorf("the prompt and answer have %d tokens, and ended with %q", total, reply.Finish)
	}
}

func TestTwelveConversationsStoreTheirDocumentOnce(t *testing.T) {
	const conversationCount, documentTokens, turnTokens = 12, 3500, 250
	f := newConnectorFixture(t, fixtureConfig{shape: "tiny", slots: 2, diskBudget: 1 << 30, ramBudget: 2 * 9700 << 10})
	document, bytesPerToken := generateDocument(1, documentTokens), f.getRunner().info.KVBytes
	conversations, uniqueTokens := make([][]string, conversationCount), documentTokens
	for turn := range 2 {
		for i := range conversations {
			if turn == 0 {
				conversations[i] = []string{document}
			}
			conversations[i] = append(conversations[i], generateDocument(uint64(100*turn+i+2), turnTokens))
			request := newRequest("a", conversations[i]...)
			before := f.Stats()
			reply := f.send(request)
			f.waitUntilStored(request)
			computed := reply.Usage.PromptTokens - reply.Usage.ReusedTokens
			if (turn > 0 || i > 0) && (computed > turnTokens+block || reply.Receipt.Source == chat.FromDisk) {
				t.Errorf("turn %d of conversation %d computed %d tokens, from %s", turn, i, computed, reply.Receipt.Source)
			}
			// A turn's first block was partly stored before.
			limit := int64(computed+2*block) * bytesPerToken * 21 / 20
			if after := f.Stats(); turn > 0 && max(after.ExportedBytes-before.ExportedBytes, after.DiskWrittenBytes-before.DiskWrittenBytes) > limit {
				t.Errorf("a turn of %d tokens exported %d bytes and wrote %d", computed,
					after.ExportedBytes-before.ExportedBytes, after.DiskWrittenBytes-before.DiskWrittenBytes)
			}
			conversations[i] = append(conversations[i], reply.Text)
			if turn == 1 {
				uniqueTokens += reply.Usage.PromptTokens + reply.Usage.OutputTokens - documentTokens
			}
		}
	}
	limit := int64(uniqueTokens) * bytesPerToken * 115 / 100
	if stats := f.Stats(); stats.RAMBytes > limit || stats.DiskBytes > limit {
		t.Errorf("RAM holds %d bytes and disk %d, expected at most %d", stats.RAMBytes, stats.DiskBytes, limit)
	}
}

func TestClearReachesBusySlotsAndTheTokenizer(t *testing.T) {
	directory := t.TempDir()
	f := newConnectorFixture(t, fixtureConfig{shape: "tiny", slots: 2, diskBudget: 1 << 30, directory: directory})
	document := generateDocument(1, 1200)
	stop := f.startAnswer(newRequest("a", document, "Go on."))
	f.check(disk.Directory(directory).AnnounceClearing(disk.Filter{}, time.Now()))
	f.followClearings()
	stop()
	if size := f.getRunner().tokenizer.Len(); size > 0 {
		t.Errorf("the tokenizer still has %d spans of text", size)
	}
	if r := f.send(newRequest("a", document, "Who?")).Receipt; r.ReusedTokens > 0 || r.Miss.Before != "" {
		t.Errorf("reused %d tokens from %s; miss: %+v", r.ReusedTokens, r.Source, r.Miss)
	}
}

func TestEvictionOnAHybridModelIsNamedAsSuch(t *testing.T) {
	f := newConnectorFixture(t, fixtureConfig{shape: "tiny-hybrid", slots: 1, ramBudget: 1})
	f.send(newRequest("a", generateDocument(1, 400), "Who?"))
	f.send(newRequest("a", generateDocument(2, 400), "Who?"))
	if miss := f.send(newRequest("a", generateDocument(1, 400), "Who?")).Receipt.Miss; miss.Cause != chat.Evicted {
		t.Errorf("got %+v", miss)
	}
}

func TestUnusableRAMDirectoryLeavesRestoresOn(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the test needs /proc")
	}
	// Like a full volume, /proc takes no file. The path is too long for a socket, so the engine listens on a port.
	unusable := filepath.Join(t.TempDir(), fmt.Sprintf("%0100d", 0))
	f := &fixture{t: t}
	f.check(os.Symlink("/proc", unusable))
	f = newFixture(t, fixtureConfig{
		transfer: chat.ViaSlotFiles, shape: "tiny", slots: 1, engineFiles: []string{unusable},
		flags: []string{"--rope-freq-base", fmt.Sprint(1e4 + time.Now().UnixMilli()%1e6)}, // so that no probe result is cached
	})
	f.send(newRequest("a", generateDocument(1, 600), "Who?"))
	f.send(newRequest("a", generateDocument(2, 600), "Who?"))
	f.expectHit(newRequest("a", generateDocument(1, 600), "When?"), 20, chat.FromRAM)
}

func TestEngineRenderingCountsAsTokenize(t *testing.T) {
	f, texts := newConnectorFixture(t, fixtureConfig{shape: "tiny", slots: 1}), []string{"Be brief."}
	for i := range 601 {
		texts = append(texts, fmt.Sprint(i%10))
	}
	f.send(newRequest("a", texts...))
	start := time.Now()
	_, err := f.Prompt(t.Context(), newRequest("a", texts...))
	f.check(err)
	renderTime := chat.Millis(time.Since(start))
	// One token is computed, and rendering 600 messages takes many times as long.
	if phases := f.send(newRequest("a", texts...)).Receipt.Phases; phases.Prefill > phases.Tokenize/2 {
		t.Errorf("phases are %+v, and one rendering takes %.1f ms", phases, renderTime)
	}
}

func TestTenantsSeeOnlyTheirOwn(t *testing.T) {
	f := newFixture(t, fixtureConfig{transfer: chat.ViaSlotFiles, shape: "tiny", slots: 2})
	id := f.send(newRequest("a", generateDocument(1, 300)+generateDocument(2, 300), "Who?")).Receipt.ID
	f.send(newRequest("a", generateDocument(1, 300)+generateDocument(3, 300), "Who?"))
	for viewer, sees := range map[chat.Viewer]bool{{Key: "a"}: true, {Key: "b"}: false, {Owner: true}: true} {
		_, found := f.Receipt(viewer, id)
		tree := f.Tree(viewer)
		if found != sees || (len(f.Receipts(viewer, id)) == 1) != sees || (len(tree) >= 3) != sees || sees && tree[1].Parent != tree[0].ID {
			t.Errorf("%+v: receipt %v, tree %+v", viewer, found, tree)
		}
	}
}

func TestFullQueueIsBusy(t *testing.T) {
	f := newFixture(t, fixtureConfig{transfer: chat.ViaSlotFiles, shape: "tiny", slots: 1})
	ctx, cancel := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	for range maxRequests {
		clients.Go(func() {
			_, err := f.Complete(ctx, newRequest("a", "Be brief.", "Who?"), func(chat.Event) error {
				<-ctx.Done()
				return ctx.Err()
			})
			if !errors.Is(err, context.Canceled) {
				t.Errorf("a queued request ended with %v", err)
			}
		})
	}
	f.waitUntil("the queue is full", func() bool { return f.Stats().Queued == maxRequests })
	_, err := f.Complete(t.Context(), newRequest("a", "Be brief.", "Who?"), nil)
	if busy, ok := errors.AsType[*chat.Error](err); !ok || busy.Kind != chat.Busy || busy.RetryAfter <= 0 {
		t.Errorf("got %v", err)
	}
	cancel()
	clients.Wait()
	f.send(newRequest("a", "Be brief.", "Who?"))
}
