package billing

import (
	"fmt"
	"testing"
	"time"

	"github.com/warmkv/warmkv/internal/chat"
)

// These are worked examples from the providers' pages, and arithmetic on their rules.
// Amounts are compared with ==, because the arithmetic is exact.

func quote(t *testing.T, s Scenario) Quote {
	t.Helper()
	quotes, err := Cost(builtInPrices(t), s, monday)
	if err != nil {
		t.Fatal(err)
	}
	return quotes[0]
}

func TestVectorsByCost(t *testing.T) {
	const opus, astra, deepseek, flash = "claude-opus-5-5", "gpt-6-astra", "deepseek-flash", "gemini-3.8-flash"
	for _, v := range []struct {
		name             string
		s                Scenario
		uncached, billed float64
		saved            float64
	}{
		{"ten questions", Scenario{Price: opus, Prefix: 100_000, Requests: 10}, 4, 0.68, 83},
		{"one request", Scenario{Price: opus, Prefix: 100_000, Requests: 1}, 0.40, 0.50, -25},
		{"two requests", Scenario{Price: opus, Prefix: 100_000, Requests: 2}, 0.80, 0.52, 35},
		{"two at 1h", Scenario{Price: opus, Prefix: 100_000, Requests: 2, TTL: 3600}, 0.80, 0.82, -2.5},
		{"three at 1h", Scenario{Price: opus, Prefix: 100_000, Requests: 3, TTL: 3600}, 1.20, 0.84, 30},
		{"Fable", Scenario{Price: "claude-fable-5-1", Prefix: 8000, Requests: 10}, 0.80, 0.118, 85.25},
		{"Astra with a breakpoint", Scenario{Price: astra, Prefix: 8000, Requests: 10}, 0.80, 0.172, 78.5},
		{"Astra by default", Scenario{Price: astra, Prefix: 7990, Question: 10, Requests: 10, NoMarker: true}, 0.80, 1, -25},
		{"DeepSeek off-peak", Scenario{Price: deepseek, Prefix: 8000, Requests: 10}, 0.012, 0.001416, 88.2},
		{"DeepSeek at peak", Scenario{Price: deepseek, Prefix: 8000, Requests: 10, At: monday.Add(-5 * time.Hour)}, 0.024, 0.002832, 88.2},
		// 0.002592 for the prefix, and 0.000015 for the questions.
		{"DeepSeek with a changing question", Scenario{Price: deepseek, Prefix: 8000, Question: 10, Requests: 10}, 0.012015, 0.002607, 78.3021},
		{"500 questions", Scenario{Price: opus, Prefix: 20_000, Question: 1000, Requests: 500}, 42, 4.096, 90.2476},
		{"over the minimum", Scenario{Price: "claude-opus-5", Prefix: 3000, Requests: 2}, 0.03, 0.02025, 32.5},
		{"under the minimum", Scenario{Price: "claude-opus-4-6", Prefix: 3000, Requests: 2}, 0.03, 0.03, 0},
		{"OpenAI, one read: 1.35 of 2", Scenario{Price: astra, Prefix: 100_000, Requests: 2}, 2, 1.35, 32.5},
		{"OpenAI, nine reads: 2.15 of 10", Scenario{Price: astra, Prefix: 100_000, Requests: 10}, 10, 2.15, 78.5},
		{"Gemini in 2026", Scenario{Price: flash, Prefix: 8000, Requests: 10, At: time.Date(2026, 12, 30, 0, 0, 0, 0, time.UTC)}, 0.06, 0.0114, 81},
		{"Gemini in 2027", Scenario{Price: flash, Prefix: 8000, Requests: 10}, 0.12, 0.0228, 81},
		// 0.1625 to create and keep it, and 0.0125 to read it once.
		{"Gemini explicit", Scenario{Price: "gemini-2.5-pro", Prefix: 100_000, Requests: 1, TTL: 300, Explicit: true}, 0.125, 0.175, -40},
	} {
		if q := quote(t, v.s); q.Uncached != v.uncached || q.Billed != v.billed || q.SavedPercent != v.saved {
			t.Errorf(
				"%s: %v to %v (%v%%), want %v to %v (%v%%)",
				v.name,
				q.Uncached,
				q.Billed,
				q.SavedPercent,
				v.uncached,
				v.billed,
				v.saved,
			)
		}
	}
}

func TestVectorsByLedger(t *testing.T) {
	for _, v := range []struct {
		price            string
		prefix, question int
		requests         int
		mark, explicit   bool
		want             float64
	}{
		{price: "claude-opus-5-5", prefix: 100_000, requests: 10, mark: true, want: 0.68},
		{price: "claude-opus-5-5", prefix: 20_000, question: 1000, requests: 500, mark: true, want: 4.096},
		{price: "claude-fable-5-1", prefix: 8000, requests: 10, mark: true, want: 0.118},
		{price: "claude-opus-5", prefix: 3000, requests: 2, mark: true, want: 0.02025},
		{price: "claude-opus-4-6", prefix: 3000, requests: 2, mark: true, want: 0.03},
		{price: "gpt-6-astra", prefix: 8000, question: 100, requests: 10, mark: true, explicit: true, want: 0.172 + 0.01},
		{price: "gpt-6-astra", prefix: 7900, question: 100, requests: 10, want: 1},
		{price: "deepseek-flash", prefix: 8000, requests: 10, want: 0.001416},
		{price: "deepseek-flash", prefix: 8000, question: 100, requests: 10, want: 0.002592 + 0.00015},
		{price: "gemini-3.8-flash", prefix: 8000, requests: 10, want: 0.0228},
	} {
		c := newClient(t, v.price)
		for i := range v.requests {
			r := request(say(chat.System, "prefix", v.prefix))
			if v.mark {
				r = markLast(r.Messages)
			}
			if v.question > 0 {
				r.Messages = append(r.Messages, say(chat.User, fmt.Sprint("q", i), v.question))
			}
			r.Cache.Explicit = v.explicit
			c.send(r)
			c.wait(time.Second)
		}
		if got := c.total().AsSent; got != v.want {
			t.Errorf("%+v: as sent, it costs %v", v, got)
		}
	}
}

func TestVectorsByUsage(t *testing.T) {
	for _, v := range []struct {
		price            string
		u                usage
		uncached, billed string
	}{
		{"claude-opus-5", usage{plain: 10_000, read: 40_000, output: 15_000}, "0.625", "0.445"},
		{"claude-opus-5", usage{plain: 2048, read: 1800, written: writes(148, 100), output: 503}, "0.033055", "0.02564"},
		{"claude-opus-5", usage{plain: 8, written: writes(5120)}, "0.02564", "0.03204"},
		{"gpt-6-astra", usage{plain: 1000, read: 4000, written: writes(3000, 4000), output: 500}, "0.145", "0.1765"},
	} {
		m, _ := builtInPrices(t).find(v.price)
		c := m.getRates(moment{Time: monday}, v.u.input())
		if uncached, billed := c.cost(
			v.u.uncached(),
		).String(), c.cost(
			v.u,
		).String(); uncached != v.uncached ||
			billed != v.billed {
			t.Errorf("%+v: %s to %s", v, uncached, billed)
		}
	}
}

func TestTheTTLRunsFromTheStartOfTheRequest(t *testing.T) {
	for next, read := range map[time.Duration]int64{299 * time.Second: 2000, 301 * time.Second: 0} {
		c := newClient(t, "claude-opus-5")
		slow := callOf(markLast(turns(1)), c.now)
		slow.FirstToken = c.now.Add(240 * time.Second)
		c.call(slow)
		c.wait(next)
		c.expectRead(markLast(turns(1)), read)
	}
}

func TestLookBackIsTwentyPositions(t *testing.T) {
	for blocks, read := range map[int]int64{34: 3400, 35: 0} {
		c := newClient(t, "claude-opus-5")
		c.expect(markLast(turns(10)), usage{written: writes(2900)})
		c.expect(markLast(turns(15)), usage{read: 2900, written: writes(500)})
		c.expectRead(markLast(turns(blocks)), read)
	}
}

func TestPaddingToTheMinimum(t *testing.T) {
	for prefix, want := range map[int64]int64{221: 10, 220: 11, 103: 1963, 102: 0} {
		if q := quote(
			t,
			Scenario{Price: "gpt-6-astra", Prefix: prefix, Requests: 10},
		); q.PaddingPaysFrom != want ||
			!q.UnderMinimum {
			t.Errorf("padding %d tokens pays from %d requests, want %d", prefix, q.PaddingPaysFrom, want)
		}
	}
}
