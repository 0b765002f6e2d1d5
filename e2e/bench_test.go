package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/warmkv/warmkv/bench/report"
	"github.com/warmkv/warmkv/internal/enginetest"
)

// measuring runs a command that starts its own servers, on the tiny model.
func measuring(t *testing.T, args ...string) string {
	t.Helper()
	stdout, stderr, err := warmkv(t, append(args, "--model", "synth:tiny", "--llama-server", enginetest.LlamaServer(t), "--", "-t", "1")...)
	if err != nil {
		t.Fatalf("%v\n%s\n%s", err, stdout, stderr)
	}
	return stdout
}

func TestDemoShowsEveryTier(t *testing.T) {
	file := filepath.Join(t.TempDir(), "notes.txt")
	if err := os.WriteFile(file, []byte("\ufeff"+strings.Repeat("The tide comes in twice a day.\r\n", 300)), 0o600); err != nil {
		t.Fatal(err)
	}
	out := measuring(t, "demo", "--file", file)
	for _, want := range []string{"random weights", "Cold: all computed", "A new question: .* from the slot", "other documents: .* from RAM",
		"first line: a miss", "to the end: .* from RAM", "restart: .* from disk"} {
		if !regexp.MustCompile(want).MatchString(out) {
			t.Errorf("no %q in:\n%s", want, out)
		}
	}
}

func TestBenchCountsTokensBesideTheEngine(t *testing.T) {
	dir := t.TempDir()
	measuring(t, "bench", "-w", "overlap:2048", "--repeats", "1", "--peers", "warmkv,llama-np1", "--out", dir)
	r, err := report.Read(dir)
	if err != nil {
		t.Fatal(err)
	}
	back := report.Case{Workload: "overlap", Tokens: 2048, Step: "back"}
	own, alone := r.Row(back, "warmkv"), r.Row(back, "llama-np1")
	if own.Prompt != alone.Prompt || own.Prompt < 1950 || own.Prompt > 2200 {
		t.Errorf("prompts of %d and %d tokens, want the same 2K", own.Prompt, alone.Prompt)
	}
	// Whether the engine alone keeps the document depends on its build.
	if own.Fewest < 5 || *own.Computed < own.Fewest || *own.Computed > own.Fewest+64 || *alone.Computed < own.Fewest {
		t.Errorf("computed %d and %d, where %d would do", *own.Computed, *alone.Computed, own.Fewest)
	}
	saved, err := os.ReadFile(filepath.Join(dir, "result.json"))
	if err != nil || regexp.MustCompile(`"/|127\.0\.0\.1|\.gguf`).Match(saved) {
		t.Errorf("the result names a path or host (%v):\n%s", err, saved)
	}
	if out, _, err := warmkv(t, "bench", "compare", dir, dir); err != nil || !strings.Contains(out, "1.00x") {
		t.Errorf("compare: %v\n%s", err, out)
	}
	if _, log, err := warmkv(t, "bench", "--model", "missing.gguf", "--out", dir); err == nil || !strings.Contains(log, "already holds result.json") {
		t.Errorf("a second run into the folder: %v\n%s", err, log)
	}
}

// On a busy machine the control may miss the cache by time, so this rests on what holds at any load.
func TestAuditFindsALeakOnlyInTheEngineAlone(t *testing.T) {
	out, log, _ := warmkv(t, "audit", "--samples", "16", "--model", "synth:tiny", "--llama-server", enginetest.LlamaServer(t), "--", "-t", "1")
	want := `(?s)warmkv, probed with the same key.*16 of 16.*warmkv, probed with another key.* 0 of 16.*` +
		`Verdict on warmkv: (no leak found|inconclusive).*Verdict on llama-server alone: LEAK`
	if !regexp.MustCompile(want).MatchString(out) {
		t.Errorf("got:\n%s\n%s", out, log)
	}
}
