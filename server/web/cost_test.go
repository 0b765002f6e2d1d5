package web_test

import (
	"encoding/json/v2"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/warmkv/warmkv/internal/billing"
	"github.com/warmkv/warmkv/internal/browsertest"
)

func TestCalculator(t *testing.T) {
	f := newFixture(t, &fakeService{}, "cost")
	f.WaitForText("#quote", "Bill as sent\n$0.68")
	f.WaitForText("#sum", "Cache reads\t900,000\t× $0.20\t$0.18")
	f.WaitForText("#rates", "Cache write, 5 min\t$5.00\t1.25×")

	t.Log("an invalid field gives a message and no figures")
	for field, values := range map[string][]string{
		"prefix":   {"", "-5", "1.5", "8GB", "2G"},
		"requests": {"", "0", "-1", "2.5"},
		"interval": {"", "-1s", "60", "1d"},
	} {
		selector := "#scenario [name=" + field + "]"
		valid := browsertest.Evaluate[string](f.Tab, fmt.Sprintf("document.querySelector(%q).value", selector))
		for _, value := range values {
			f.SetValue(selector, value)
			f.WaitForText(selector+" + .field-error", ".")
			f.WaitForCount("#quote", 0)
			f.SetValue(selector, valid)
			f.WaitForText("#quote", "$0.68")
		}
	}

	t.Log("the reason for a miss is beside the result, and the best case can be applied")
	f.SetValue("[name=price]", "gpt-6-astra")
	f.SetValue("[name=interval]", "2h")
	f.WaitForText("#quote", "Bill as sent\n$12.50\nCaching loses money")
	f.WaitForText("#quote-warnings", "Not cached. The prefix expires after 30 min")
	f.WaitForText("#quote button", "TTL of 12h")
	f.ActivateElement("#quote button")
	f.WaitForText("#quote", "Bill as sent\n$3.40")
	f.WaitForCount("#quote-warnings .notice", 0)

	f.SetValue("[name=price]", "gemini-2.5-flash")
	f.SetValue("[name=interval]", "10m")
	f.WaitForText("#quote button", "Explicit cache")
	f.ActivateElement("#quote button")
	f.WaitForText("#sum", "Storage for 90 min")

	f.SetValue("[name=price]", billing.DefaultPrice)
	f.SetValue("[name=interval]", "1m")
	f.SetValue("[name=marker]", "false")
	f.WaitForText("#quote-warnings", "no cache marker")
	f.WaitForText("#quote", "Best-case bill\n$0.68")
	f.SetValue("[name=prefix]", "500")
	f.WaitForText("#quote-warnings", "minimum of 512 tokens")
}

// A pageQuote is the result of computeQuote in quote.js.
type pageQuote struct {
	Uncached float64 `json:"uncached"`
	AsSent   float64 `json:"asSent"`
	BestCase struct {
		USD float64 `json:"usd"`
	} `json:"bestCase"`
	BreakEven        int64 `json:"breakEven"`
	PaddingBreakEven int64 `json:"paddingBreakEven"`
}

// generateScenarios samples every offer of sheet at the boundaries of its rules.
func generateScenarios(sheet billing.RateSheet, random *rand.Rand) (scenarios []billing.Scenario) {
	const samplesPerOffer = 30
	pickCount := func(counts ...int64) int64 { return max(0, counts[random.IntN(len(counts))]) }
	for _, offer := range sheet.Offers {
		ttl, minimum := int64(offer.TTLSeconds), sheet.MinTokens
		for range samplesPerOffer {
			scenario := billing.Scenario{
				Price: sheet.Price, TTL: offer.TTLSeconds, NoMarker: random.IntN(2) == 0,
				Prefix:   pickCount(1, minimum-1, minimum, 20_001, 100_000, sheet.LongAboveTokens, 300_000),
				Question: pickCount(0, 1, 700, 9000), Output: pickCount(0, 500), Requests: pickCount(1, 2, 3, 10, 5000),
				Interval: float64(pickCount(0, 60, ttl-1, ttl, 3*ttl)),
			}
			if sheet.SellsExplicit && random.IntN(2) == 0 {
				scenario.Explicit, scenario.TTL = true, 0
			}
			scenarios = append(scenarios, scenario)
		}
	}
	return scenarios
}

// TestCalculatorMatchesBilling checks the page's arithmetic on rate sheets against `warmkv cost`, at every price.
func TestCalculatorMatchesBilling(t *testing.T) {
	prices, err := billing.Load(nil)
	if err != nil {
		t.Fatal(err)
	}
	now, random := time.Now(), rand.New(rand.NewPCG(1, 2))
	quoteScenario := func(scenario billing.Scenario) billing.Quote {
		quotes, err := billing.Cost(prices, scenario, now)
		if err != nil {
			t.Fatal(err)
		}
		return quotes[0]
	}
	f := newFixture(t, &fakeService{}, "cost")
	for _, sheet := range prices.RateSheets(now) {
		scenarios := generateScenarios(sheet, random)
		encoded, err := json.Marshal(scenarios)
		if err != nil {
			t.Fatal(err)
		}
		pageQuotes := browsertest.Evaluate[[]pageQuote](f.Tab, string(encoded)+`.map(one => {
			const sheet = findRateSheet(one.price);
			const offer = one.explicit ? "explicit" : sheet.offers.find(o => o.ttl_seconds === one.ttl_seconds).name;
			return computeQuote(sheet, offer, {...one, interval: one.interval_seconds, marker: !one.no_marker});
		})`)
		for i, scenario := range scenarios {
			expected, actual := quoteScenario(scenario), pageQuotes[i]
			scenario.TTL = 0 // the page rents an explicit cache only for the run
			best := quoteScenario(scenario).Best
			scenario.NoMarker = !scenario.NoMarker
			best = min(best, quoteScenario(scenario).Best)
			isClose := func(a, b float64) bool { return math.Abs(a-b) <= 1e-12*b }
			if !isClose(actual.Uncached, expected.Uncached) || !isClose(actual.AsSent, expected.Billed) ||
				!isClose(actual.BestCase.USD, best) || actual.BreakEven != expected.BreakEven ||
				actual.PaddingBreakEven != expected.PaddingPaysFrom {
				t.Errorf("%+v: the page has %+v, expected %+v with a best case of %v",
					scenarios[i], actual, expected, best)
			}
		}
	}
}
