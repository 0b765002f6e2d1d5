package replay

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"html"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/warmkv/warmkv/internal/billing"
	"github.com/warmkv/warmkv/internal/record"
	"github.com/warmkv/warmkv/kvstore"
)

const mooncake = `{"timestamp": 0, "input_length": 1500, "output_length": 10, "hash_ids": [0, 1, 2]}
{"timestamp": 1000, "input_length": 1024, "output_length": 10, "hash_ids": [0, 3]}
{"timestamp": 120000, "input_length": 1500, "output_length": 10, "hash_ids": [0, 1, 2]}
`

const weka = `{
  "id": "s", "block_size": 64, "tool_tokens": 100, "system_tokens": 20,
  "requests": [
    {"t": 0, "in": 130, "out": 5, "hash_ids": [1, 2]},
    {"t": 10, "type": "subagent", "requests": [
      {"t": 0, "in": 64, "out": 1, "hash_ids": [7]},
      {"t": 30, "in": 128, "out": 1, "hash_ids": [7, 8]}]},
    {"t": 20, "in": 200, "out": 5, "hash_ids": [1, 2, 3]}
  ]
}`

func save(t testing.TB, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "trace.jsonl")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func zipped(content string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = w.Write([]byte(content))
	w.Close()
	return b.String()
}

func try(o Options, files ...string) (*Report, error) {
	o.Prices, _ = billing.Load(nil)
	o.Today = time.Date(2027, 1, 4, 7, 0, 0, 0, time.UTC)
	in, err := Open(files)
	if err != nil {
		return nil, err
	}
	defer in.Close()
	return Run(context.Background(), in, o)
}

func run(t testing.TB, o Options, files ...string) *Report {
	t.Helper()
	r, err := try(o, files...)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func bill(r *Report, price string) billing.TraceBill {
	return r.Bills[slices.IndexFunc(r.Bills, func(b billing.TraceBill) bool { return b.Price == price })]
}

func TestMooncake(t *testing.T) {
	path := save(t, mooncake)
	for _, v := range []struct {
		o              Options
		reused, blocks int64
	}{
		{Options{}, 512 + 1500, 4},
		{Options{TTL: time.Minute}, 512, 1},
		{Options{Capacity: 3 * 512}, 512 + 1024, 3}, // the tail went, and the head stayed
	} {
		if r := run(
			t,
			v.o,
			path,
		); r.ReusedTokens != v.reused || r.BlocksHit != v.blocks ||
			r.HitRate != float64(v.reused)/4024 {
			t.Errorf("%+v: got %+v", v, r.Point)
		}
	}
	r := run(t, Options{KVBytes: 10}, path)
	if r.PeakBytes != 4*512*10 || r.Seconds != 120 {
		t.Errorf("got %+v over %v s", r.Point, r.Seconds)
	}
	if got := bill(r, "claude-opus-5-5").Billed; got != (2012*5+2012*0.2+30*20)/1e6 {
		t.Errorf("Opus bills %v", got)
	}
	if got := bill(r, "deepseek-flash").Uncached; got != (4024*0.15+30*0.6)/1e6 {
		t.Errorf("DeepSeek bills %v for a trace with no dates, which is not the off-peak price", got)
	}
}

func TestATraceReadsAlikeHoweverItIsSaved(t *testing.T) {
	for _, clean := range []string{mooncake, weka} {
		want := run(t, Options{}, save(t, clean))
		windows := strings.ReplaceAll(clean, "\n", "\r\n\r\n")
		utf16, _ := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(windows)
		for i, content := range []string{"\ufeff\n" + windows, utf16, zipped("\ufeff" + clean), strings.TrimSpace(clean),
			"[" + strings.ReplaceAll(strings.TrimSpace(clean), "}\n{", "},\n{") + "]",
			regexp.MustCompile(`\d+`).ReplaceAllString(clean, "$0.0"),
		} {
			if got := run(t, Options{}, save(t, content)); !reflect.DeepEqual(got, want) {
				t.Errorf("form %d gives %+v, want %+v", i, got.Point, want.Point)
			}
		}
	}
}

func TestWekaSessions(t *testing.T) {
	path := save(t, zipped(weka))
	s, err := ReadSession(path)
	if err != nil {
		t.Fatal(err)
	}
	want := &Session{BlockTokens: 64, ToolTokens: 100, SystemTokens: 20, Requests: []Request{
		{0, 130, 5, []uint64{1, 2}}, {10 * time.Second, 64, 1, []uint64{7}},
		{20 * time.Second, 200, 5, []uint64{1, 2, 3}}, {40 * time.Second, 128, 1, []uint64{7, 8}},
	}}
	if !reflect.DeepEqual(s, want) {
		t.Errorf("got %+v", s)
	}
	files, _ := Files([]string{filepath.Dir(path), path})
	if r := run(t, Options{}, files...); r.BlocksHit != 6 || r.Seconds != 80 {
		t.Errorf("two sessions share ids or a clock: %d blocks hit in %v s", r.BlocksHit, r.Seconds)
	}
}

func TestARecordReplaysAtItsOwnDates(t *testing.T) {
	path := filepath.Join(t.TempDir(), "record.jsonl")
	peak := time.Date(2026, 12, 30, 7, 0, 0, 0, time.UTC)
	for i := range 2 {
		w, err := record.Open(path)
		if err != nil {
			t.Fatal(err)
		}
		chain := kvstore.NewChain(kvstore.Root(), make([]int32, 1000), kvstore.BlockTokens)
		if err := errors.Join(w.Add(peak.Add(time.Duration(i)*time.Minute), chain, 1000, 0), w.Close()); err != nil {
			t.Fatal(err)
		}
	}
	r := run(t, Options{}, path)
	if r.ReusedTokens != 960 || r.Seconds != 60 || bill(r, "deepseek-flash").Uncached != 0.0006 ||
		bill(r, "gemini-3.8-flash").Uncached != 0.0015 {
		t.Errorf("got %+v", r)
	}
}

func TestBadTraces(t *testing.T) {
	for want, content := range map[string]string{
		"line 5: ":                         mooncake + "\n{\"timestamp\": 1,\n",
		"line 1: ":                         "timestamp,input_length\n",
		"line 4: a request needs":          mooncake + `{"timestamp": 1}`,
		"line 2: lengths must":             strings.Replace(mooncake, "1024", "-1", 1),
		"line 2: 2 hash_ids are too many":  strings.Replace(mooncake, "1024", "128", 1),
		"line 3: the time":                 strings.Replace(mooncake, "120000", "1e30", 1),
		"[0]: 1 hash_ids are too few":      strings.Replace(weka, "[1, 2]", "[1]", 1),
		"line 2: hash_ids: expected":       strings.Replace(mooncake, "[0, 3]", "[0, null]", 1),
		"line 4: expected an object":       mooncake + "7",
		"ends early, at line 6":            weka[:strings.Index(weka, "[7]")],
		"newer warmkv":                     `{"warmkv_record": 2}`,
		"replay them apart":                mooncake + `{"warmkv_record": 1, "block_size": 64}` + "\n" + startingAt(200),
		"no requests":                      "\n",
		"unexpected EOF":                   zipped(mooncake)[:60],
		"requests[1]: requests[0]: a requ": strings.Replace(weka, `"in": 64,`, "", 1),
		"block_size":                       strings.Replace(weka, `"block_size": 64,`, "", 1),
	} {
		if _, err := try(Options{}, save(t, content)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error is %v, want one with %q", err, want)
		}
	}
	const few = "line 1: 3 hash_ids are too few for 1500 tokens in blocks of 64; check --block-tokens"
	if _, err := try(Options{BlockTokens: 64}, save(t, mooncake)); err == nil || !strings.Contains(err.Error(), few) {
		t.Errorf("with the wrong block size, the error is %v", err)
	}
	if _, err := try(Options{Capacity: 100}, save(t, mooncake)); err == nil {
		t.Error("a capacity under one block was taken, as if it were endless")
	}
}

// startingAt is a request for each time in seconds. Its ids stop early, as before an image, if blocks have 64 tokens.
func startingAt(seconds ...int) (text string) {
	for _, s := range seconds {
		text += fmt.Sprintf(`{"timestamp": %d, "input_length": 512, "hash_ids": [%d]}`+"\n", 1000*s, s%3)
	}
	return text
}

func TestDisorderIsSortedOrRefused(t *testing.T) {
	seconds := make([]int, 2*windowRequests)
	for i := range seconds {
		seconds[i] = i
	}
	ordered := startingAt(seconds...)
	want := run(t, Options{}, save(t, ordered))
	slices.Reverse(seconds[:windowRequests])
	if got := run(t, Options{}, save(t, startingAt(seconds...))); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if _, err := try(
		Options{},
		save(t, ordered+ordered),
	); err == nil ||
		!regexp.MustCompile("line 2001: .*sort the file").MatchString(err.Error()) {
		t.Errorf("for two logs joined, the error is %v", err)
	}
}

func TestARecordKeepsItsOrder(t *testing.T) {
	const header = `{"warmkv_record": 1, "block_size": 64}` + "\n"
	if r := run(
		t,
		Options{},
		save(t, header+startingAt(5, 2, 9)+header+startingAt(20, 19)),
	); r.Seconds != 15 ||
		r.Notes != nil {
		t.Errorf("in order of completion: %v s, notes %q", r.Seconds, r.Notes)
	}
	if r := run(
		t,
		Options{},
		save(t, header+startingAt(3600, 0, 1)),
	); !strings.Contains(
		r.Text(),
		"up to 1h before an earlier one (trace.jsonl, line 3)",
	) {
		t.Errorf("with a clock set back, the notes are %q", r.Notes)
	}
	if _, err := try(
		Options{},
		save(t, header+startingAt(0, 9)+header+startingAt(5)),
	); err == nil ||
		!strings.Contains(err.Error(), "line 5: it starts") {
		t.Errorf("for two records that overlap, the error is %v", err)
	}
}

// conversations is a seeded trace in Mooncake's format, and its requests.
func conversations(n int) (string, []Request) {
	rng := rand.New(rand.NewPCG(1, 2))
	var text strings.Builder
	var requests []Request
	var next uint64
	var at time.Duration
	for range n {
		var ids []uint64
		if len(requests) > 0 && rng.IntN(2) == 0 {
			ids = requests[max(0, len(requests)-1-rng.IntN(100))].IDs
			ids = slices.Clone(ids[:len(ids)-rng.IntN(min(3, len(ids)))])
		}
		for range 1 + rng.IntN(28) {
			next++
			ids = append(ids, next)
		}
		at += time.Duration(rng.IntN(10)) * time.Second
		requests = append(requests, Request{At: at, Input: int64(512*len(ids) - rng.IntN(512)), IDs: ids})
		fmt.Fprintf(&text, `{"timestamp": %d, "input_length": %d, "hash_ids": %s}`+"\n",
			at.Milliseconds(), requests[len(requests)-1].Input, strings.ReplaceAll(fmt.Sprint(ids), " ", ", "))
	}
	return text.String(), requests
}

// naive counts the blocks that a list in order of use would hit.
func naive(requests []Request, p Point) (hits int64) {
	var order []uint64
	read := map[uint64]time.Duration{}
	for _, r := range requests {
		for _, id := range r.IDs {
			if !slices.Contains(order, id) || p.TTL > 0 && (r.At-read[id]).Seconds() >= p.TTL {
				break
			}
			hits++
		}
		for _, id := range r.IDs {
			read[id] = r.At
		}
		order = append(
			slices.Clone(r.IDs),
			slices.DeleteFunc(order, func(id uint64) bool { return slices.Contains(r.IDs, id) })...)
		if p.Capacity > 0 {
			order = order[:min(len(order), int(p.Capacity/512))]
		}
	}
	return hits
}

func TestEveryPointAgreesWithANaiveCache(t *testing.T) {
	text, requests := conversations(300)
	for _, o := range []Options{{Sweep: true}, {Sweep: true, Capacity: 300_000, TTL: 6 * time.Minute}} {
		r := run(t, o, save(t, text))
		for _, p := range append(r.ByCapacity, r.ByTTL...) {
			if want := naive(requests, p); p.BlocksHit != want || o.Capacity > 0 && p.PeakTokens > o.Capacity {
				t.Errorf("%+v: want %d blocks hit", p, want)
			}
		}
		if len(r.ByCapacity) < 4 || len(r.ByTTL) < 4 || r.ByCapacity[0].BlocksHit >= r.BlocksHit {
			t.Errorf("the curves are short or flat: %+v", r)
		}
	}
}

func TestReports(t *testing.T) {
	for _, o := range []Options{{Sweep: true}, {Capacity: 512, TTL: time.Second}} {
		o.Model, o.KVBytes = "<script>", 1024
		r := run(t, o, save(t, mooncake))
		var page strings.Builder
		if err := r.WriteHTML(&page); err != nil {
			t.Fatal(err)
		}
		for _, out := range []string{r.Text(), page.String()} {
			if !strings.Contains(out, "Hit rate "+percent(r.HitRate)) ||
				!strings.Contains(out, billing.USD(r.Bills[0].Billed)) {
				t.Errorf("a figure is missing from:\n%s", out)
			}
		}
		svg, _ := base64.StdEncoding.DecodeString(
			html.UnescapeString(regexp.MustCompile(`base64,([^"]*)`).FindStringSubmatch(page.String())[1]),
		)
		if !bytes.Contains(svg, []byte("Hit rate against TTL")) || strings.Contains(page.String(), "<script>") {
			t.Error("the page has no plot, or the model's name became markup")
		}
	}
}

// WARMKV_MOONCAKE_TRACE names conversation_trace.jsonl from github.com/kvcache-ai/Mooncake (FAST'25, Apache-2.0).
func TestThePublishedMooncakeTrace(t *testing.T) {
	path := os.Getenv("WARMKV_MOONCAKE_TRACE")
	if path == "" {
		t.Skip("WARMKV_MOONCAKE_TRACE is not set")
	}
	var got []string
	for _, p := range run(t, Options{Sweep: true}, path).ByCapacity {
		got = append(got, fmt.Sprint(percent(p.HitRate), " ", p.BlocksHit))
	}
	want := []string{
		"4.25% 12030",
		"4.27% 12079",
		"4.30% 12168",
		"5.60% 15857",
		"18.51% 52381",
		"34.15% 96618",
		"37.36% 105710",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func BenchmarkReplay(b *testing.B) {
	for _, n := range []int{12_000, 120_000} {
		text, _ := conversations(n)
		path := save(b, text)
		b.Run(fmt.Sprint(n, " requests"), func(b *testing.B) {
			for b.Loop() {
				run(b, Options{Capacity: 16 << 20}, path)
			}
		})
	}
}
