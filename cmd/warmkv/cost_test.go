package main

import (
	"encoding/json/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

// runOffline runs a command that needs no engine, and puts its flags back afterwards.
func runOffline(t *testing.T, args ...string) (string, error) {
	t.Helper()
	var out strings.Builder
	root.SetArgs(args)
	root.SetOut(&out)
	defer root.SetOut(nil)
	cmd, err := root.ExecuteC()
	cmd.Flags().Visit(func(f *pflag.Flag) {
		if err := f.Value.Set(f.DefValue); err != nil {
			t.Fatal(err)
		}
		f.Changed = false
	})
	return out.String(), err
}

func TestCostCommand(t *testing.T) {
	for _, args := range []string{"--price claude-opus-5-5 --prefix 100000", "--prefix 100K"} {
		out, err := runOffline(t, strings.Fields("cost --json --requests 10 "+args)...)
		var got struct {
			Uncached float64 `json:"uncached_usd"`
			Billed   float64 `json:"billed_usd"`
		}
		if err != nil || json.Unmarshal([]byte(out), &got) != nil || got.Uncached != 4 || got.Billed != 0.68 {
			t.Errorf("%s: %v\n%s", args, err, out)
		}
	}
	for args, want := range map[string]string{
		"--price claude-opus-5-5 --prefix 100,000": "$4.00 without the cache, $0.68 with it",
		"--prefix 3000":               "under the minimum of 4,096",
		"--prefix 30K --interval 10m": "loses money",
		"--prefix 8GiB":               "not a number of tokens",
		"--prefix 100.000":            "not a number of tokens",
		"--prefix -1":                 "not a number of tokens",
		"--prefix 1 --price opus-5.5": "claude-opus-5-5",
	} {
		out, err := runOffline(t, strings.Fields("cost "+args)...)
		if err != nil {
			out = err.Error()
		}
		if !strings.Contains(out, want) {
			t.Errorf("%s: want %q in:\n%s", args, want, out)
		}
	}
}

func TestReplayCommand(t *testing.T) {
	trace, page := filepath.Join(t.TempDir(), "a.jsonl"), filepath.Join(t.TempDir(), "a.html")
	lines := strings.Repeat(`{"timestamp": 0, "input_length": 2048, "hash_ids": [1, 2, 3, 4]}`+"\n", 2)
	if err := os.WriteFile(trace, []byte(lines), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := runOffline(t, "replay", "--html", trace, trace); err == nil {
		t.Error("a trace was taken for the page's name")
	}
	out, err := runOffline(t, "replay", trace, "--capacity", "1Ki", "--json", "--html", page)
	var got struct {
		HitRate float64 `json:"hit_rate"`
		Bytes   int64   `json:"peak_bytes"`
	}
	if err != nil || json.Unmarshal([]byte(out), &got) != nil || got.HitRate != 0.25 || got.Bytes != 128<<20 {
		t.Errorf("%v\n%s", err, out)
	}
	if html, _ := os.ReadFile(page); !strings.Contains(string(html), "25.00%") {
		t.Error("the page lacks the hit rate")
	}
}
