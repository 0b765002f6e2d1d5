package report

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/warmkv/warmkv/bench/client"
	"github.com/warmkv/warmkv/bench/peer"
	"github.com/warmkv/warmkv/internal/chat"
)

func repeat(reused *int, millis ...time.Duration) (r Repeat) {
	for _, ms := range millis {
		r.Samples = append(r.Samples, client.Sample{TTFT: ms * time.Millisecond, Prompt: 100, Reused: reused})
	}
	return r
}

var back = Case{"overlap", 2048, "back"}

func example() *Result {
	r := &Result{Format: Format, Model: chat.Model{Name: "<script>"}}
	r.Add(back, "warmkv", repeat(new(90), 10, 20))
	r.Add(back, "ollama", repeat(nil, 900))
	r.Add(back, "llama-np1", repeat(new(60), 500))
	r.Add(back, "warmkv", repeat(new(90), 30, 40))
	r.Add(Case{"sweep", 1024, "cold"}, "warmkv", repeat(new(0), 700))
	r.Rows[0].Fewest = 32
	return r
}

func TestRowsSumUpRepeats(t *testing.T) {
	r := example()
	if row := r.Row(back, "warmkv"); row.Mean != 25 || row.P50 != 25 || row.P95 != 38.5 || *row.Computed != 40 || row.Repeats[1] != 35 {
		t.Errorf("got %+v", row)
	}
	if row := r.Row(back, "ollama"); row.Computed != nil {
		t.Errorf("a peer that gives no count computed %d", *row.Computed)
	}
	var out strings.Builder
	r.Print(&out)
	if !regexp.MustCompile(`llama-np1\W+500 ms\W+25.0 ms\W+20x\W+1.25x`).MatchString(out.String()) {
		t.Errorf("the summary does not compare with the best peer:\n%s", &out)
	}
}

func TestFiles(t *testing.T) {
	dir := t.TempDir()
	if err := example().Save(dir); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{
		"result.csv": "overlap,2048,back,warmkv,2,4,25,25,38.5,15,35,,400,40,32,", "result.md": "| 20x |", "result.png": "PNG", "report.html": "&lt;script&gt;",
	} {
		data, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil || !strings.Contains(string(data), want) || name == "report.html" && strings.Contains(string(data), "<script>") {
			t.Errorf("%s lacks %q, or holds markup from the model's name: %v", name, want, err)
		}
	}
	if r, err := Read(dir); err != nil || r.Row(back, "warmkv").Mean != 25 {
		t.Errorf("got %+v, %v", r, err)
	}
}

func TestAResultNamesWhatRan(t *testing.T) {
	for _, v := range []struct{ peers, urlModel, want, not string }{
		{"url", "/models/big.gguf", "Model at --url: big\n", "small|b123|GPU|models"},
		{"ollama", "big", "(?s)Model: small.*Engine: Ollama", "b123|big"},
		{"warmkv url", "big", `url \(big, not small\).*1.00x if the same model`, "Client"},
		{"warmkv url", "org/Small", `(?s)b123.*1.00x`, "not small|if the same"},
	} {
		r := &Result{Model: chat.Model{Name: "small", EngineBuild: "b123"}}
		for name := range strings.FieldsSeq(v.peers) {
			r.Add(back, name, repeat(nil, 10))
		}
		r.NameWhatRan(&peer.Lab{URL: client.Endpoint{Model: v.urlModel}})
		var out strings.Builder
		if r.Print(&out); !regexp.MustCompile(v.want).MatchString(out.String()) || regexp.MustCompile(v.not).MatchString(out.String()) {
			t.Errorf("%+v: got\n%s", v, &out)
		}
	}
}

func TestFlagsLoseTheirPaths(t *testing.T) {
	m := WithoutPaths(chat.Model{EngineFlags: []string{"--lora", "/home/me/a.gguf", "--rpc", "box:50052", "-t", "2"}})
	if got := strings.Join(m.EngineFlags, " "); got != "--lora a.gguf --rpc HOSTS -t 2" {
		t.Errorf("got %q", got)
	}
}

func TestRead(t *testing.T) {
	const first = `{"format":1,"rows":[{"workload":"overlap","tokens":512,"step":"back","peer":"warmkv","mean_ms":5}]}`
	path := filepath.Join(t.TempDir(), "r.json")
	for text, want := range map[string]string{
		first: "5.00x", "\ufeff" + first: "5.00x", `{"format":2}`: "newer", `{}`: "not a result", `{"format":1,"rows":[null]}`: "not a result", "workload,tokens": "r.json is not a result",
	} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		var got strings.Builder
		if r, err := Read(path); err != nil {
			got.WriteString(err.Error())
		} else {
			Compare(&got, example(), r)
		}
		if !strings.Contains(got.String(), want) {
			t.Errorf("%s: got %s, want %q", text, &got, want)
		}
	}
}

func TestVerdictCountsOnlyDifferencesBeyondTheSpread(t *testing.T) {
	r, noisy, lost := example(), Case{"hit", 64, "noisy"}, Case{"hit", 64, "lost"}
	for _, milliseconds := range []time.Duration{10, 20} {
		r.Add(noisy, "warmkv", repeat(nil, milliseconds))
		r.Add(noisy, "llama-np1", repeat(nil, 18))
		r.Add(lost, "warmkv", repeat(nil, 30))
		r.Add(lost, "llama-np1", repeat(nil, 20))
	}
	verdict := strings.Join(r.Verdict(), " ")
	if !regexp.MustCompile(`faster in 1 of 3 cases, within the noise in 1, and slower in 1.*gain was overlap.*loss was hit:64, lost`).MatchString(verdict) {
		t.Errorf("got %q", verdict)
	}
}
