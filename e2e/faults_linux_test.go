package e2e

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/warmkv/warmkv/bench/child"
	"github.com/warmkv/warmkv/bench/client"
	"github.com/warmkv/warmkv/internal/chat"
)

// A victim is a server with one slot, and one document that has left the slot and reached the disk.
type victim struct {
	*child.Server
	t     *testing.T
	dir   string
	cold  coldEngine
	first scored
}

var storedDocument = filler(1, 900)

func newVictim(t *testing.T, args ...string) *victim {
	v := &victim{t: t, dir: t.TempDir()}
	v.Server = serveOn(t, v.dir, "tiny", args...)
	v.cold = startCold(t, v.Server, "tiny")
	v.first = mustScore(t, v.Server, about(storedDocument, "Who?"))
	v.displace()
	waitUntil(t, "the document is on disk", func() bool {
		stats := statsOf(t, v.Server)
		return stats.DiskWrittenBytes > 0 && stats.DiskPending == 0
	})
	return v
}

func (v *victim) displace() { mustScore(v.t, v.Server, about("Be brief.", "Hello")) }

// wantStored checks that the document still hits, with the right answer.
func (v *victim) wantStored() scored {
	v.t.Helper()
	got := v.cold.ask(v.t, v.Server, about(storedDocument, "Still there?"))
	wantDocument(v.t, got, v.first)
	return got
}

// wantCaching checks that a new document is saved and comes back.
func (v *victim) wantCaching(seed int) {
	v.t.Helper()
	first := v.cold.ask(v.t, v.Server, about(filler(seed, 900), "Who?"))
	v.displace()
	wantDocument(v.t, v.cold.ask(v.t, v.Server, about(filler(seed, 900), "When?")), first)
}

var longPrompt = about(filler(2, 2000), "Who?")

// duringPrefill sends a long prompt, and calls f while the engine computes it.
func (v *victim) duringPrefill(ctx context.Context, f func()) (got scored, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		got, err = score(ctx, client.Endpoint{URL: v.URL}, greedy(longPrompt, 4))
	}()
	waitUntil(v.t, "the prefill runs", func() bool { return statsOf(v.t, v.Server).Running > 0 })
	f()
	<-done
	return got, err
}

// strike signals the engine with another request waiting, which must be answered all the same.
func (v *victim) strike(sig syscall.Signal) {
	engine := engineOf(v.t, v.Server)
	engine.signal(syscall.SIGSTOP)
	time.AfterFunc(100*time.Millisecond, func() { engine.signal(sig) })
	v.displace()
}

// strikeWhile signals the engine while it has a snapshot open. The request that it was serving must get the right answer.
func (v *victim) strikeWhile(sig syscall.Signal, doing fs.FileMode) {
	engine := engineOf(v.t, v.Server)
	ctx, done := context.WithTimeout(v.t.Context(), time.Minute)
	defer done()
	var struck bool
	var watch sync.WaitGroup
	watch.Go(func() {
		defer done()
		if struck = engine.freezeWhile(ctx, doing); struck {
			engine.signal(sig)
		}
	})
	var d dialogue
	var got scored
	for i := 0; ctx.Err() == nil; i++ {
		d = about(filler(2+i%2, 900), filler(100+i, 200))
		got = mustScore(v.t, v.Server, d)
	}
	if watch.Wait(); !struck {
		v.t.Fatal("the engine never opened a snapshot")
	}
	v.cold.check(v.t, d, got)
}

func TestEngineKilledOrHung(t *testing.T) {
	phases := map[string]func(*victim, syscall.Signal){
		"prefill": func(v *victim, sig syscall.Signal) {
			got, err := v.duringPrefill(v.t.Context(), func() { v.strike(sig) })
			if err != nil {
				v.t.Fatal(err)
			}
			v.cold.check(v.t, longPrompt, got)
		},
		"decode": func(v *victim, sig syscall.Signal) {
			strike := sync.OnceFunc(func() { v.strike(sig) })
			failed, err := streamUntil(v.t.Context(), v.URL, "", greedy(about("Go on.", "Who?"), 7000), func(e streamEvent) bool {
				if e.decoding() {
					strike()
				}
				return e.Error.Message != ""
			})
			if !failed {
				v.t.Errorf("the broken stream ended without an error event (%v)", err)
			}
		},
		"save":    func(v *victim, sig syscall.Signal) { v.strikeWhile(sig, saving) },
		"restore": func(v *victim, sig syscall.Signal) { v.strikeWhile(sig, restoring) },
	}
	// All at once, since most of the time goes on waiting for the server to give up on a hung engine.
	var all sync.WaitGroup
	for fault, sig := range map[string]syscall.Signal{"killed": syscall.SIGKILL, "hung": syscall.SIGSTOP} {
		for phase, strike := range phases {
			all.Go(func() {
				t.Run(fault+" in "+phase, func(t *testing.T) {
					// A transfer through the connector opens no file by which to find its moment.
					usesFiles := phase == "save" || phase == "restore"
					v := newVictim(t, "--engine-timeout", "3s", fmt.Sprint("--no-connector=", usesFiles))
					struck := engineOf(t, v.Server)
					strike(v, sig)
					v.wantStored()
					if n := statsOf(t, v.Server).EngineRestarts; n != 1 || !struck.ended() {
						t.Errorf("%d restarts, and the old engine is in state %q", n, struck.state())
					}
					stopClean(t, v.Server, v.dir)
				})
			})
		}
	}
	all.Wait()
}

func TestServerKilled(t *testing.T) {
	v := newVictim(t)
	for i := range 3 {
		engine := engineOf(t, v.Server)
		// The second prompt displaces the first, so the kill comes before, during or after its write to disk.
		mustScore(t, v.Server, about(filler(10+i, 900), "Who?"))
		v.displace()
		time.Sleep(time.Duration(i) * 5 * time.Millisecond)
		if err := v.Cmd.Process.Kill(); err != nil {
			t.Fatal(err)
		}
		waitUntil(t, "the engine ends with its server", engine.ended)

		v.Server = serveOn(t, v.dir, "tiny")
		waitUntil(t, "the dead server's RAM tier is gone", func() bool { return len(filesUnder(engine.snapshots)) == 0 })
		if got := v.wantStored(); got.Source != chat.FromDisk {
			t.Errorf("the source is %s", got.Source)
		}
		v.cold.ask(t, v.Server, about(filler(10+i, 900), "When?"))
	}
	stopClean(t, v.Server, v.dir)
}

func TestDiskFull(t *testing.T) {
	v := newVictim(t)
	lift, err := limitFiles(v.Cmd.Process.Pid, 100_000)
	if err != nil {
		t.Fatal(err)
	}
	v.wantCaching(2)
	v.wantStored()
	lift()
	v.wantCaching(3)
	stopClean(t, v.Server, v.dir)

	v.Server = serveOn(t, v.dir, "tiny")
	v.wantStored()
	v.cold.ask(t, v.Server, about(filler(2, 900), "Where?"))
	wantDocument(t, v.cold.ask(t, v.Server, about(filler(3, 900), "Where?")), v.first)
}

func TestSlotFileDirectoryFull(t *testing.T) {
	v := newVictim(t, "--llama-server", limitableEngine(t), "--no-connector")
	lift, err := limitFiles(engineOf(t, v.Server).pid, 100_000)
	if err != nil {
		t.Fatal(err)
	}
	for i := range 4 {
		v.cold.ask(t, v.Server, about(filler(2+i%2, 900), filler(i, 5)))
	}
	v.wantStored()
	lift()
	v.wantCaching(4)
	stopClean(t, v.Server, v.dir)
}

func TestSnapshotOverTheRAMBudget(t *testing.T) {
	v := newVictim(t, "--ram-budget", "64KiB")
	v.wantStored()
	waitUntil(t, "the RAM tier is within its budget", func() bool {
		stats := statsOf(t, v.Server)
		return stats.RAMBytes <= stats.RAMBudget
	})
	stopClean(t, v.Server, v.dir)
}

func TestFilesDeletedUnderTheServer(t *testing.T) {
	v := newVictim(t)
	ram := engineOf(t, v.Server).snapshots
	emptyFolder(ram)
	v.wantStored()
	v.wantCaching(2)

	for _, dir := range []string{ram, v.dir} {
		waitUntil(t, dir+" is deleted", func() bool { return os.RemoveAll(dir) == nil })
	}
	v.cold.ask(t, v.Server, about(storedDocument, "Gone?"))
	v.wantCaching(3)
	stopClean(t, v.Server, v.dir)

	v.Server = serveOn(t, v.dir, "tiny")
	v.wantStored()
}

func TestClientsThatHangUp(t *testing.T) {
	v := newVictim(t)
	ctx, hangUp := context.WithCancel(t.Context())
	if _, err := v.duringPrefill(ctx, hangUp); !errors.Is(err, context.Canceled) {
		t.Fatalf("hanging up in prefill: %v", err)
	}
	v.wantStored()
	if hungUp, err := streamUntil(t.Context(), v.URL, "", greedy(about(storedDocument, "Go on."), 7000), streamEvent.decoding); !hungUp {
		t.Fatalf("hanging up in decode: %v", err)
	}
	v.wantStored()
	v.cold.ask(t, v.Server, longPrompt)
	if stats := statsOf(t, v.Server); stats.Running+stats.Queued > 0 || stats.EngineRestarts > 0 {
		t.Errorf("stats = %+v", stats)
	}
	stopClean(t, v.Server, v.dir)
}

func TestSlowReaderHoldsUpNoOne(t *testing.T) {
	v := newVictim(t, "--slots", "2")
	// With its log-probabilities the answer is megabytes long.
	body := greedy(about("Go on.", "Who?"), 1500)
	body.TopLogprobs = 20
	paused := false
	finished, err := streamUntil(t.Context(), v.URL, "", body, func(e streamEvent) bool {
		if !paused && e.decoding() {
			paused = true
			time.Sleep(time.Second)
			v.wantStored()
		}
		return e.finished()
	})
	if !finished {
		t.Errorf("the slow reader's answer did not finish: %v", err)
	}
	stopClean(t, v.Server, v.dir)
}

func TestCacheClearRemovesWhatAKilledServerLeft(t *testing.T) {
	directory, ramDirectory := t.TempDir(), t.TempDir()
	s := serveOn(t, directory, "tiny", "--ram-dir", ramDirectory, "--no-connector")
	engine := engineOf(t, s)
	// A slot file exists only during a transfer, so this stands for one that the kill interrupts.
	if err := errors.Join(os.WriteFile(engine.snapshots+"/slot", []byte("a prompt"), 0o600), s.Cmd.Process.Kill()); err != nil {
		t.Fatal(err)
	}
	<-s.Done()
	mustRun(t, "cache", "clear", "--cache-dir", directory)
	if left := filesUnder(ramDirectory); len(left) > 0 {
		t.Errorf("clear left %v", left)
	}
}
