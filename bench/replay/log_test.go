package replay

import (
	"context"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/warmkv/warmkv/internal/billing"
	"github.com/warmkv/warmkv/internal/browsertest"
	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server"
)

const marker = `,"cache_control":{"type":"ephemeral"}`

// generateText returns prose of tokenCount estimated tokens, escaped for JSON.
func generateText(seed uint64, tokenCount int) string {
	words := strings.Fields("the cache holds each prefix that a request shares with an earlier one until it expires.\n")
	rng := rand.New(rand.NewPCG(seed, 1))
	var text strings.Builder
	for text.Len() < tokenCount*bytesPerToken {
		text.WriteString(words[rng.IntN(len(words))])
		text.WriteByte(" \n"[rng.IntN(16)/15])
	}
	return strings.ReplaceAll(text.String()[:tokenCount*bytesPerToken], "\n", `\n`)
}

// A logShape describes ten Messages requests that share 5,000 tokens of instructions.
type logShape struct {
	model                              string
	interval                           time.Duration
	systemMarker, topMarker            string
	hasTimestamp, hasShuffledTools     bool
	hasUniqueSystem, hasChangingEffort bool
}

func (s logShape) generate() string {
	var log strings.Builder
	for i := range 10 {
		start := time.Date(2027, 1, 4, 12, 0, 0, 0, time.UTC).Add(time.Duration(i) * max(s.interval, time.Second))
		system, tools := generateText(0, 5000), []string{"<b>get", "put"}
		if s.hasUniqueSystem {
			system = generateText(uint64(100+i), 5000)
		}
		if s.hasTimestamp {
			system = "It is " + start.Format(time.RFC3339) + ". " + system
		}
		if s.hasShuffledTools && i%2 == 1 {
			slices.Reverse(tools)
		}
		effort := ""
		if s.hasChangingEffort {
			effort = fmt.Sprintf(`,"output_config":{"effort":%q}`, []string{"low", "medium", "high"}[i%3])
		}
		fmt.Fprintf(&log, `{"timestamp":%d,"body":{"model":%q,"max_tokens":9%s%s,"tools":[`+
			`{"name":%q,"input_schema":{"type":"object"}},{"name":%q,"input_schema":{"type":"object"}}],`+
			`"system":[{"type":"text","text":"%s"%s}],"messages":[{"role":"user","content":"%s"}]}}`+"\n",
			start.Unix(), s.model, s.topMarker, effort, tools[0], tools[1], system, s.systemMarker,
			generateText(uint64(1+i), 20))
	}
	return log.String()
}

func tryLog(o LogOptions, files ...string) (report *LogReport, err error) {
	if o.Prices, err = billing.Load(nil); err != nil {
		return nil, err
	}
	o.Parse, o.Today = server.ParseRequest, time.Date(2027, 1, 4, 7, 0, 0, 0, time.UTC)
	in, err := Open(files)
	if err != nil {
		return nil, err
	}
	defer in.Close()
	if !in.IsRequestLog() {
		return nil, fmt.Errorf("%v was taken for a trace", files)
	}
	return RunLog(context.Background(), in, o)
}

func runLog(t testing.TB, o LogOptions, log string) *LogReport {
	t.Helper()
	report, err := tryLog(o, save(t, log))
	if err != nil {
		t.Fatal(err)
	}
	return report
}

// Each log's best bill must be the as-sent bill of the log with its fixes applied.
func TestLogFixesSaveWhatTheyClaim(t *testing.T) {
	const sonnet, gpt = "claude-sonnet-5-5", "gpt-6-sol"
	marked := logShape{model: sonnet, systemMarker: marker}
	longMarker := strings.Replace(marker, "}", `,"ttl":"1h"}`, 1)
	for name, c := range map[string]struct {
		sent, fixed  logShape
		codes, where string
	}{
		"well marked": {marked, marked, "", ""},
		"no marker":   {logShape{model: sonnet}, marked, "no_marker", "system"},
		"marker on the question": {
			logShape{model: sonnet, topMarker: marker}, marked, "marker_position", "system",
		},
		"implicit mode": {
			logShape{model: gpt}, logShape{model: gpt, systemMarker: marker}, "marker_position", "system",
		},
		"timestamp": {
			logShape{model: sonnet, systemMarker: marker, hasTimestamp: true}, marked, "variable_value", "system, byte 6",
		},
		"timestamp and no marker": {
			logShape{model: sonnet, hasTimestamp: true}, marked, "no_marker variable_value", "system",
		},
		"tool order": {
			logShape{model: sonnet, systemMarker: marker, hasShuffledTools: true}, marked, "tool_order", "tools[0]",
		},
		"short TTL": {
			logShape{model: sonnet, systemMarker: marker, interval: 10 * time.Minute},
			logShape{model: sonnet, systemMarker: longMarker, interval: 10 * time.Minute}, "longer_ttl", "cache_control.ttl",
		},
		"nothing repeats": {
			logShape{model: sonnet, systemMarker: marker, hasUniqueSystem: true},
			logShape{model: sonnet, hasUniqueSystem: true}, "unused_write", "messages[0]",
		},
		"changing effort": {
			logShape{model: "gpt-5", hasChangingEffort: true}, logShape{model: "gpt-5"},
			"settings_changed", "the request's settings",
		},
	} {
		t.Run(name, func(t *testing.T) {
			report, fixed := runLog(t, LogOptions{}, c.sent.generate()), runLog(t, LogOptions{}, c.fixed.generate())
			if math.Abs(report.Total.Best/fixed.Total.AsSent-1) > 0.01 {
				t.Errorf("at best %v, but the fixed log costs %v", report.Total.Best, fixed.Total.AsSent)
			}
			var codes []string
			remaining := report.Total.AsSent
			for _, f := range report.Fixes {
				codes, remaining = append(codes, f.Code), remaining-f.Saved
				if !strings.HasPrefix(f.Example.Location, "line ") {
					t.Errorf("%s has no example", f.Code)
				}
			}
			if strings.Join(codes, " ") != c.codes || math.Abs(remaining-report.Total.Best) > 1e-9 ||
				c.codes != "" && report.Fixes[0].Example.Where != c.where {
				t.Errorf("got %+v with %+v", report.Total, report.Fixes)
			}
		})
	}
}

func TestLogOfAGrowingConversation(t *testing.T) {
	generate := func(topMarker string) (log string) {
		messages := fmt.Sprintf(`{"role":"user","content":"%s"}`, generateText(0, 3000))
		for turn := range uint64(30) {
			log += `{"model":"claude-opus-5-5","max_tokens":9,"system":"Be brief."` + topMarker +
				`,"messages":[` + messages + "]}\n"
			messages += fmt.Sprintf(`,{"role":"assistant","content":"%s"},{"role":"user","content":"%s"}`,
				generateText(100+turn, 90), generateText(200+turn, 210))
		}
		return log
	}
	unmarked, marked := runLog(t, LogOptions{}, generate("")), runLog(t, LogOptions{}, generate(marker))
	if len(marked.Fixes) > 0 || len(unmarked.Fixes) != 1 || math.Abs(unmarked.Total.Best/marked.Total.AsSent-1) > 0.01 {
		t.Errorf("unmarked: %+v, %+v; marked: %+v, %+v", unmarked.Total, unmarked.Fixes, marked.Total, marked.Fixes)
	}
}

func TestLogBillsEachRequestAtItsOwnModel(t *testing.T) {
	const line = `{"custom_id":"a","body":{"model":%q,"prompt":"%s"},"response":{"usage":{"completion_tokens":100}}}` + "\n"
	text := generateText(1, 1000)
	log := fmt.Sprintf(line+line+line, "gpt-4o-2024-08-06", text, "claude-haiku-4-5", text, "house", text) +
		`{"url":"/v1/embeddings","body":{"input":"a"}}`
	report := runLog(t, LogOptions{Interval: time.Minute}, log)
	// Input and output at $2.50 and $10, $1 and $5, and the default's $4 and $20.
	if expected := (billing.LogBill{Requests: 3, Uncached: 0.011, AsSent: 0.011, Best: 0.011}); report.Total != expected {
		t.Errorf("got %+v", report.Total)
	}
	if report.Seconds != 120 || len(report.ByModel) != 3 || report.Bills[0].Uncached != 0.018 ||
		len(report.Notes) != 4 {
		t.Errorf(
			"%v s, by model %+v, first bill %+v, notes %q",
			report.Seconds,
			report.ByModel,
			report.Bills[0],
			report.Notes,
		)
	}
	if total := runLog(t, LogOptions{Price: "gpt-4o"}, log).Total; total.Uncached != 0.0105 {
		t.Errorf("with --price, got %+v", total)
	}
}

func TestLogUsesTheModelsTokens(t *testing.T) {
	tokenize := func(_ context.Context, r *chat.Request) (*chat.Prompt, error) {
		return &chat.Prompt{Text: r.Raw.Text, Tokens: []rune(r.Raw.Text)}, nil
	}
	report := runLog(t, LogOptions{Tokenize: tokenize, Model: "runes"}, `{"prompt":"café"}`)
	if report.InputTokens != 4 || !strings.Contains(report.Text(), "vocabulary of runes") {
		t.Errorf("got %s", report.Text())
	}
}

func TestLogOrderAndInvalidLines(t *testing.T) {
	log := logShape{model: "claude-sonnet-5-5", systemMarker: marker, interval: 10 * time.Minute}.generate()
	expected := runLog(t, LogOptions{}, log).Total
	lines := slices.Collect(strings.Lines(log))
	slices.Reverse(lines)
	if actual := runLog(t, LogOptions{}, strings.Join(lines, "")).Total; actual != expected {
		t.Errorf("newest first: got %+v, expected %+v", actual, expected)
	}
	invalid := log + `{"messages":[{"role":"robot","content":"a"}]}` + "\n"
	for text, message := range map[string]string{
		invalid + "{":             "line 11: ",
		log + "{\"prompt\":\"a\n": "line 11: not valid JSON",
		log + `{"hash_ids":[1]}`:  "line 11: expected a request body",
	} {
		if _, err := tryLog(LogOptions{}, save(t, text)); err == nil || !strings.Contains(err.Error(), message) {
			t.Errorf("got %v, expected %q", err, message)
		}
	}
	report := runLog(t, LogOptions{SkipInvalid: true}, invalid)
	if report.Total != expected || report.Skipped != 1 || !strings.Contains(report.Text(), "line 11") {
		t.Errorf("with SkipInvalid: got %s", report.Text())
	}
}

func TestLogPageEscapesTheLogsText(t *testing.T) {
	report := runLog(t, LogOptions{}, logShape{model: "gpt-5", hasShuffledTools: true}.generate())
	var page strings.Builder
	if err := report.WriteHTML(&page); err != nil {
		t.Fatal(err)
	}
	if !strings.Contains(page.String(), "&lt;b&gt;get") || strings.Contains(page.String(), "<b>") {
		t.Errorf("got %s", &page)
	}
}

func TestLogOfOneRequestHasSingularHeadline(t *testing.T) {
	if text := runLog(t, LogOptions{}, `{"prompt":"a"}`).Text(); !strings.HasPrefix(text, "1 request, with ") {
		t.Errorf("got %s", text)
	}
}

func TestLogPageFitsNarrowViewport(t *testing.T) {
	const viewportWidth = 390
	var page strings.Builder
	report := runLog(t, LogOptions{}, logShape{model: "claude-sonnet-5-5", hasShuffledTools: true}.generate())
	if err := report.WriteHTML(&page); err != nil {
		t.Fatal(err)
	}
	tab := browsertest.OpenTab(t)
	tab.SetViewport(viewportWidth, 800)
	tab.LoadPage("data:text/html," + url.PathEscape(page.String()))
	tab.WaitForText("h2", "Fixes")
	tab.SaveScreenshot("replay-narrow")
	const rightEdge = `Math.max(...[...document.querySelectorAll("table")].map(e => e.getBoundingClientRect().right))`
	if right := browsertest.Evaluate[float64](tab, rightEdge); right > viewportWidth {
		t.Errorf("a table ends at %v px, expected at most %d", right, viewportWidth)
	}
}

// BenchmarkLog replays 5,000 requests of 10,000 tokens, with shuffled tools, an id and no marker.
func BenchmarkLog(b *testing.B) {
	const sampleCount = 5000
	path := filepath.Join(b.TempDir(), "log.jsonl")
	file, err := os.Create(path)
	if err != nil {
		b.Fatal(err)
	}
	var tools []string
	for i := range 10 {
		tools = append(tools, fmt.Sprintf(`{"name":"tool%d","description":"%s","input_schema":{"type":"object"}}`,
			i, generateText(uint64(i), 90)))
	}
	system, rng := generateText(10, 6000), rand.New(rand.NewPCG(1, 2))
	for i := range sampleCount {
		rng.Shuffle(len(tools), func(i, j int) { tools[i], tools[j] = tools[j], tools[i] })
		line := fmt.Sprintf(`{"timestamp":%d,"body":{"model":"claude-sonnet-5-5","max_tokens":9,"tools":[%s],`+
			`"system":"Request %08d. %s","messages":[{"role":"user","content":"%s"}]}}`+"\n",
			1799064000+i, strings.Join(tools, ","), i, system, generateText(uint64(100+i), 3000))
		if _, err := io.WriteString(file, line); err != nil {
			b.Fatal(err)
		}
	}
	if err := file.Close(); err != nil {
		b.Fatal(err)
	}
	for b.Loop() {
		if _, err := tryLog(LogOptions{}, path); err != nil {
			b.Fatal(err)
		}
	}
}
