package e2e

import (
	"bytes"
	"encoding/json/v2"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warmkv/warmkv/bench/child"
	"github.com/warmkv/warmkv/bench/client"
	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/internal/enginetest"
	"github.com/warmkv/warmkv/internal/scheduler"
)

// serveOn starts a server with one slot, so that any other prompt displaces the last.
func serveOn(t testing.TB, dir, shape string, args ...string) *child.Server {
	t.Helper()
	return serve(t, append([]string{"--cache-dir", dir, "--model", "synth:" + shape, "--slots", "1", "--ctx", "8192"}, args...)...)
}

func mustRun(t testing.TB, args ...string) string {
	t.Helper()
	out, log, err := warmkv(t, args...)
	if err != nil {
		t.Fatalf("warmkv %v: %v\n%s", args, err, log)
	}
	return out
}

type cacheRow struct {
	Model  string `json:"model"`
	Tokens int    `json:"tokens"`
}

func onDisk(t testing.TB, dir string, args ...string) (entries []cacheRow) {
	t.Helper()
	if err := json.Unmarshal([]byte(mustRun(t, append([]string{"cache", "ls", "--json", "--cache-dir", dir}, args...)...)), &entries); err != nil {
		t.Fatal(err)
	}
	return entries
}

// filesUnder lists the files in a folder, which may be changing.
func filesUnder(dir string) (paths []string) {
	_ = filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		if err == nil && !d.IsDir() {
			paths = append(paths, path)
		}
		return nil
	})
	return paths
}

func TestLogprobsTellDocumentsApart(t *testing.T) {
	for _, shape := range memoryKinds {
		s := serveOn(t, t.TempDir(), shape)
		// Only the early text differs, as it would if the wrong snapshot were restored.
		a := mustScore(t, s, about(filler(1, 300)+filler(3, 300), "Why?"))
		b := mustScore(t, s, about(filler(2, 300)+filler(3, 300), "Why?"))
		if gap := logprobGap(a.top, b.top); gap < 2*batchingNoise {
			t.Errorf("%s: another document moves log-probabilities by only %.3f", shape, gap)
		}
		mustStop(t, s)
	}
}

func TestConversationsOutliveTrafficAndARestart(t *testing.T) {
	enginetest.ForEachTransfer(t, testConversationsOutliveTrafficAndARestart)
}

func testConversationsOutliveTrafficAndARestart(t *testing.T, transfer chat.Transfer) {
	for _, shape := range memoryKinds {
		t.Run(shape, func(t *testing.T) {
			dir, doc := t.TempDir(), filler(1, 900)
			s := serveOn(t, dir, shape, selectTransfer(transfer))
			if !strings.Contains(s.Log(), "state_transfer="+string(transfer)) {
				t.Errorf("the start-up line does not name %s", transfer)
			}
			cold := startCold(t, s, shape)
			talks := []dialogue{about(doc, "Who?"), about(doc, "And when?")}
			var first scored
			for turn := range 4 {
				if turn == 2 {
					mustStop(t, s)
					s = serveOn(t, dir, shape, selectTransfer(transfer), "--ctx", "4096")
				}
				for i, d := range talks {
					got := cold.ask(t, s, d)
					if turn == 0 && i == 0 {
						first = got
					} else {
						wantDocument(t, got, first)
					}
					if turn == 2 && i == 0 && got.Source != chat.FromDisk {
						t.Errorf("after the restart the source is %s", got.Source)
					}
					talks[i] = d.then(got.text, filler(10*turn+i, 90))
					mustScore(t, s, about(filler(100+10*turn+i, 200), "What else?"))
				}
			}
			wantDocument(t, cold.ask(t, s, about(doc, "A new chat?")), first)

			// An identical prompt aborts some engine builds on a hybrid model.
			again := cold.ask(t, s, talks[0])
			if transfer != chat.ViaConnector { // a smaller gain is not saved to a slot file
				again.PromptTokens -= scheduler.MinSnapshotTokens
			}
			wantDocument(t, cold.ask(t, s, talks[0]), again)
			if n := statsOf(t, s).EngineRestarts; n > 0 {
				t.Errorf("the engine restarted %d times", n)
			}
		})
	}
}

func TestDamagedCacheIsAMiss(t *testing.T) {
	sound, doc := t.TempDir(), filler(1, 900)
	s := serveOn(t, sound, "tiny")
	cold := startCold(t, s, "tiny")
	first := mustScore(t, s, about(doc, "Who?"))
	mustStop(t, s)

	for _, part := range []string{"header", "tokens", "state", "truncated"} {
		t.Run(part, func(t *testing.T) {
			dir := t.TempDir()
			if err := os.CopyFS(filepath.Join(dir, "disk"), os.DirFS(filepath.Join(sound, "disk"))); err != nil {
				t.Fatal(err)
			}
			for _, path := range filesUnder(filepath.Join(dir, "disk", "objects")) {
				b, err := os.ReadFile(path)
				if err != nil {
					t.Fatal(err)
				}
				if part == "truncated" {
					b = b[:len(b)-1]
				} else {
					headerEnd := bytes.IndexByte(b[24:], '}') + 24
					b[map[string]int{"header": 40, "tokens": headerEnd + 2, "state": len(b) - 100}[part]] ^= 0x01
				}
				if err := os.WriteFile(path, b, 0o600); err != nil {
					t.Fatal(err)
				}
			}
			s := serveOn(t, dir, "tiny")
			got := cold.ask(t, s, about(doc, "When?"))
			if got.ReusedTokens > 0 || got.Miss == nil || !strings.Contains(got.Miss.Detail, "corrupt") {
				t.Errorf("%d tokens were reused; miss: %+v", got.ReusedTokens, got.Miss)
			}
			mustStop(t, s)
			wantDocument(t, cold.ask(t, serveOn(t, dir, "tiny"), about(doc, "Where?")), first)
		})
	}
}

func TestRestartWithOtherSettings(t *testing.T) {
	dir, d := t.TempDir(), about(filler(1, 900), "Who?")
	s := serveOn(t, dir, "tiny", "--", "-ctk", "f16")
	first := mustScore(t, s, d)
	mustStop(t, s)
	for _, args := range [][]string{{"--", "-ctk", "f32"}, {"--disk-budget", "0", "--", "-ctk", "f16"}} {
		s = serveOn(t, dir, "tiny", args...)
		if got := mustScore(t, s, d); got.ReusedTokens > 0 {
			t.Errorf("with %v, %d tokens were reused", args, got.ReusedTokens)
		}
		mustStop(t, s)
	}
	wantDocument(t, mustScore(t, serveOn(t, dir, "tiny", "--slots", "3", "--ctx", "2048", "--", "-ctk", "f16"), d), first)
}

func TestTTLRunsWhileNoServerDoes(t *testing.T) {
	const ttl = 3 * time.Second
	dir, d := t.TempDir(), about(filler(1, 900), "Who?")
	s := serveOn(t, dir, "tiny", "--ttl", ttl.String())
	mustScore(t, s, d)
	expiry := time.Now().Add(ttl)
	mustStop(t, s)
	objects := filepath.Join(dir, "disk", "objects")
	if len(filesUnder(objects)) == 0 && time.Now().Before(expiry) {
		t.Fatal("nothing was stored")
	}
	time.Sleep(time.Until(expiry))
	s = serveOn(t, dir, "tiny", "--ttl", "1h")
	waitUntil(t, "the expired bytes are erased", func() bool { return len(filesUnder(objects)) == 0 })
	if got := mustScore(t, s, d); got.ReusedTokens > 0 {
		t.Errorf("%d expired tokens were reused", got.ReusedTokens)
	}
}

func TestCacheDirectoryIsPrivate(t *testing.T) {
	const key, salt = "sk-a-secret-key", "a-secret-salt"
	dir := filepath.Join(t.TempDir(), "cache")
	s := serveOn(t, dir, "tiny")
	body := greedy(about(filler(1, 900), "Who?"), 1)
	body.Salt = salt
	if _, err := score(t.Context(), client.Endpoint{URL: s.URL, Key: key}, body); err != nil {
		t.Fatal(err)
	}
	mustStop(t, s)
	if len(onDisk(t, dir)) == 0 {
		t.Fatal("nothing was stored")
	}
	for _, path := range append(filesUnder(dir), dir) {
		b, _ := os.ReadFile(path)
		if bytes.Contains(b, []byte(key)) || bytes.Contains(b, []byte(salt)) {
			t.Errorf("%s holds the key or the salt", path)
		}
		if info, _ := os.Stat(path); runtime.GOOS != "windows" && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
	}
}

func TestTwoServersShareADirectoryAndItsBudget(t *testing.T) {
	const budget, documents = 4 << 20, 10
	dir := t.TempDir()
	start := func() *child.Server { return serveOn(t, dir, "tiny", "--disk-budget", fmt.Sprint(budget)) }
	servers := []*child.Server{start(), start()}
	var g errgroup.Group
	for i, s := range servers {
		g.Go(func() error {
			for doc := range documents {
				if _, err := score(t.Context(), client.Endpoint{URL: s.URL}, greedy(about(filler(doc, 900), filler(100+i, 80)), 1)); err != nil {
					return err
				}
			}
			return s.Stop()
		})
	}
	if err := g.Wait(); err != nil {
		t.Fatal(err)
	}
	var size int64
	for _, path := range filesUnder(dir) {
		info, _ := os.Stat(path)
		size += info.Size()
	}
	if size > budget {
		t.Errorf("the folder takes %d bytes", size)
	}

	s := start()
	cold := startCold(t, s, "tiny")
	if got := cold.ask(t, s, about(filler(documents-1, 900), "Who?")); got.Source != chat.FromDisk {
		t.Errorf("the newest document came from %s", got.Source)
	}
	if got := cold.ask(t, s, about(filler(0, 900), "Who?")); got.Source != chat.FromNone {
		t.Errorf("the oldest document came from %s", got.Source)
	}
}

func TestCacheClearReachesARunningServer(t *testing.T) {
	dir := t.TempDir()
	s := serveOn(t, dir, "tiny")
	stored, inSlot := about(filler(1, 900), "Who?"), about(filler(2, 900), "Who?")
	first := mustScore(t, s, stored)
	mustScore(t, s, inSlot)
	waitUntil(t, "a snapshot is on disk", func() bool { return len(onDisk(t, dir, "--model", "synth:tiny")) > 0 })
	if table := mustRun(t, "cache", "ls", "--cache-dir", dir); !strings.Contains(table, "synth:tiny") {
		t.Errorf("cache ls printed:\n%s", table)
	}

	mustRun(t, "cache", "clear", "--cache-dir", dir, "--older-than", "1h")
	if _, log, err := warmkv(t, "cache", "clear", "--cache-dir", dir, "--model", "tiny"); err == nil || !strings.Contains(log, "synth:tiny") {
		t.Errorf("clearing an unknown model: %v, %s", err, log)
	}
	wantDocument(t, mustScore(t, s, stored), first)
	mustScore(t, s, inSlot)

	mustRun(t, "cache", "clear", "--cache-dir", dir, "--model", "synth:tiny")
	if left := filesUnder(filepath.Join(dir, "disk", "objects")); len(left) > 0 {
		t.Errorf("clear left %v", left)
	}
	for _, d := range []dialogue{inSlot, stored} {
		if got := mustScore(t, s, d); got.Source != chat.FromNone {
			t.Errorf("after clear, %d tokens came from %s", got.ReusedTokens, got.Source)
		}
	}
}

func TestWarmServesTheFirstQuestion(t *testing.T) {
	for _, shape := range memoryKinds {
		t.Run(shape, func(t *testing.T) {
			s := serveOn(t, t.TempDir(), shape)
			cold := startCold(t, s, shape)
			a, b, c := filler(1, 600), filler(2, 600), filler(3, 600)
			cases := []struct {
				file, as string
				later    dialogue
			}{
				{"\ufeff" + strings.ReplaceAll(a+"\n", "\n", "\r\n"), "auto", about(a+"\n", "Who?")},
				{b, "user", dialogue{{Role: "user", Content: b + "\n\nWho?"}}},
				{fmt.Sprintf(`{"model":"m","system":%q,"max_tokens":500,"stream":true,"messages":[{"role":"user","content":"Hello"}]}`, c), "auto", about(c, "Who?")},
			}
			for _, c := range cases {
				path := filepath.Join(t.TempDir(), "file")
				if err := os.WriteFile(path, []byte(c.file), 0o600); err != nil {
					t.Fatal(err)
				}
				mustRun(t, "warm", path, "--as", c.as, "--server", s.URL)
			}
			for _, c := range cases {
				got := cold.ask(t, s, c.later)
				wantDocument(t, got, got)
			}
		})
	}
}

func TestCacheClearReachesAServerWithoutADiskTier(t *testing.T) {
	dir := t.TempDir()
	s := serveOn(t, dir, "tiny", "--disk-budget", "0")
	secret := about(filler(1, 400), "The PIN is 2468.")
	mustScore(t, s, secret)
	quoting := mustScore(t, s, about(filler(1, 400), "Who?"))
	if !strings.Contains(quoting.Miss.Before, "2468") {
		t.Fatalf("the miss is %+v", quoting.Miss)
	}

	t.Setenv("WARMKV_MODEL", "synth:15m") // meant for serve, so it must not narrow the clearing
	mustRun(t, "cache", "clear", "--cache-dir", dir)
	if got := mustScore(t, s, secret); got.Source != chat.FromNone || got.Miss.Before != "" {
		t.Errorf("after clear, %d tokens came from %s, with %+v", got.ReusedTokens, got.Source, got.Miss)
	}
	var kept chat.Receipt
	if err := (client.Endpoint{URL: s.URL}).Call(t.Context(), "/warmkv/receipts/"+quoting.ID, nil, &kept); err != nil || kept.Miss.Before+kept.Miss.Now != "" {
		t.Errorf("the receipt still has %+v, %v", kept.Miss, err)
	}
}

func TestRunningServersSeeEachOthersWrites(t *testing.T) {
	for _, shape := range memoryKinds[:2] {
		directory, document := t.TempDir(), filler(1, 1500)
		writer, reader := serveOn(t, directory, shape), serveOn(t, directory, shape, "--slots", "2")
		first := mustScore(t, writer, about(document, "Who?"))
		waitUntil(t, "the prompt is on disk", func() bool {
			rows := onDisk(t, directory)
			return len(rows) > 0 && rows[0].Tokens >= first.PromptTokens
		})
		wantDocument(t, startCold(t, reader, shape).ask(t, reader, about(document, "When?")), first)
	}
}
