package billing

import (
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
)

func TestBreakEvenAndBestTTL(t *testing.T) {
	for _, v := range []struct {
		s          Scenario
		breakEven  int64
		best, note string
	}{
		{Scenario{Price: "claude-opus-5", Requests: 10}, 2, "5m", ""},
		{Scenario{Price: "claude-opus-5", Requests: 1}, 2, "none", "loses money"},
		{Scenario{Price: "claude-opus-5", Requests: 10, TTL: 3600}, 3, "5m", ""},
		{Scenario{Price: "claude-opus-5", Requests: 10, Interval: 600}, 0, "1h", "expires after 5m"},
		{Scenario{Price: "claude-opus-5", Requests: 10, Interval: 7200}, 0, "none", "loses money"},
		{Scenario{Price: "claude-opus-5", Requests: 10, NoMarker: true}, 0, "none", "no marker"},
		{Scenario{Price: "gpt-6-astra", Requests: 10, Interval: 7200, TTL: 12 * 3600}, 3, "12h", ""},
		{Scenario{Price: "gemini-2.5-pro", Requests: 10, Interval: 600}, 0, "explicit", "expires"},
		{Scenario{Price: "deepseek-flash", Requests: 10, Question: 5}, 3, "auto", "third request"},
	} {
		v.s.Prefix = 10_000
		q := quote(t, v.s)
		if notes := strings.Join(
			q.Notes,
			" ",
		); q.BreakEven != v.breakEven || q.BestTTL != v.best || !strings.Contains(notes, v.note) ||
			v.note == "" && notes != "" {
			t.Errorf("%+v: got %+v", v, q)
		}
	}
}

func TestLongContextAppliesToTheWholeRequest(t *testing.T) {
	for _, v := range []struct {
		price  string
		prefix int64
		billed float64
	}{
		{"gpt-5.6-terra", 272_000, 0.68 + 0.0544 + 0.024},
		{"gpt-5.6-terra", 300_000, 1.5 + 0.12 + 0.036},
		{"gemini-3.1-pro-preview", 200_000, 0.4 + 0.04 + 0.024},
		{"gemini-3.1-pro-preview", 250_000, 1 + 0.1 + 0.036},
		{"claude-opus-5-5", 900_000, 4.5 + 0.18 + 0.04},
	} {
		if q := quote(t, Scenario{Price: v.price, Prefix: v.prefix, Output: 1000, Requests: 2}); q.Billed != v.billed {
			t.Errorf("%+v: billed %v", v, q.Billed)
		}
	}
}

func TestPeakHours(t *testing.T) {
	for at, peak := range map[string]bool{
		"2027-01-04T00:59:59Z": false, "2027-01-04T01:00:00Z": true, "2027-01-04T04:00:00Z": false, "2027-01-08T09:59:00Z": true,
		"2027-01-04T15:00:00+08:00": true, "2027-01-09T07:00:00Z": false /* Saturday */, "2027-01-01T07:00:00Z": false, /* a holiday */
	} {
		when, _ := time.Parse(time.RFC3339, at)
		if q := quote(
			t,
			Scenario{Price: "deepseek-flash", Prefix: 1e6, Requests: 1, At: when},
		); (q.Uncached == 0.30) != peak {
			t.Errorf("at %s a million tokens cost %v", at, q.Uncached)
		}
	}
}

func TestRateLimitTokens(t *testing.T) {
	for price, want := range map[string]int64{"claude-opus-5": 11_000, "gpt-6-astra": 101_000, "gemini-2.5-pro": 101_000, "deepseek-flash": 0} {
		if q := quote(
			t,
			Scenario{Price: price, Prefix: 10_000, Question: 100, Requests: 10},
		); q.RateLimitTokens != want {
			t.Errorf("%s counts %d tokens, want %d", price, q.RateLimitTokens, want)
		}
	}
}

func TestEveryOfferBillsEveryTokenOnce(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	prices := builtInPrices(t)
	for range 100 {
		s := Scenario{
			Prefix: rng.Int64N(
				3,
			) * rng.Int64N(
				4000,
			),
			Question: rng.Int64N(2) * rng.Int64N(3000),
			Requests: 1 + rng.Int64N(6),
			Interval: float64(rng.IntN(3) * rng.IntN(3000)),
			NoMarker: rng.IntN(2) == 0,
		}
		for _, m := range prices.models {
			all, _ := s.offers(m, moment{Time: monday})
			for _, o := range all {
				if u := o.usage(s.Requests); u.input() != s.Requests*(s.Prefix+s.Question) || u.plain < 0 {
					t.Fatalf("%+v at %s, %s: %+v", s, m.Name, o.name, u)
				}
			}
		}
	}
}

func TestCostLimits(t *testing.T) {
	prices := builtInPrices(t)
	for want, s := range map[string]Scenario{
		"prefix must":   {Prefix: -1, Requests: 1},
		"output must":   {Output: maxTokens + 1, Requests: 1},
		"requests must": {Prefix: 1},
		"interval":      {Requests: 1, Interval: math.NaN()},
		"ttl":           {Requests: 1, TTL: -1},
	} {
		_, err := Cost(prices, s, monday)
		errorHas(t, err, want)
	}
	q := quote(
		t,
		Scenario{
			Price:    "claude-opus-5",
			Prefix:   maxTokens,
			Question: maxTokens,
			Output:   maxTokens,
			Requests: maxRequests,
		},
	)
	if q.Uncached != 35e12 {
		t.Errorf("the largest scenario costs %v", q.Uncached)
	}
}

func TestUSD(t *testing.T) {
	for amount, want := range map[float64]string{
		0: "$0.00", 4: "$4.00", 0.68: "$0.68", 0.118: "$0.118", 0.001416: "$0.00142", 4.096: "$4.10", 1234.5: "$1,234.50", 0.99999: "$1.00", -0.25: "-$0.25",
	} {
		if got := USD(amount); got != want {
			t.Errorf("USD(%v) = %s, want %s", amount, got, want)
		}
	}
}

func BenchmarkCostAtEveryModel(b *testing.B) {
	prices := builtInPrices(b)
	for b.Loop() {
		if _, err := Cost(prices, Scenario{Prefix: 100_000, Question: 100, Requests: 10}, monday); err != nil {
			b.Fatal(err)
		}
	}
}
