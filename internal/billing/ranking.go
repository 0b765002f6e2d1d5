package billing

import (
	"cmp"
	"maps"
	"math/bits"
	"slices"

	"github.com/shopspring/decimal"
)

// A LogBill is the cost of some of a log's requests.
type LogBill struct {
	Price    string  `json:"price,omitzero"`
	Provider string  `json:"provider,omitzero"`
	Requests int64   `json:"requests"`
	Uncached float64 `json:"uncached_usd"`
	AsSent   float64 `json:"as_sent_usd"`
	Best     float64 `json:"best_usd"` // with every fix that pays
}

// A Fix is one change to the requests, and its share of the difference between AsSent and Best.
type Fix struct {
	Code     string   `json:"code"`
	Fix      string   `json:"fix"`
	Saved    float64  `json:"saved_usd"`
	Requests int64    `json:"requests"`
	Prices   []string `json:"prices"`
	Example  Example  `json:"example"`
}

// A LogSummary is the result of a LogAnalysis.
type LogSummary struct {
	Total   LogBill   `json:"total"`    // each request at its own model's prices
	ByModel []LogBill `json:"by_model"` // the parts of Total
	Fixes   []Fix     `json:"fixes"`    // for Total, the largest saving first
	Bills   []LogBill `json:"bills"`    // all requests at each model's prices
}

// minSaving is the fraction of the bill that a fix must save to be recommended.
const minSaving = 0.01

// fixCosts are the dollars under each fixSet.
type fixCosts [fixSetCount]float64

func (f *fixUsageSums) summarize(m *model) (LogBill, fixCosts) {
	bill := LogBill{Price: m.Name, Provider: m.Provider, Requests: f.requestCount}
	var costs fixCosts
	for fixes, usageSum := range f.usageSums {
		_, costs[fixes], bill.Uncached = usageSum.total()
	}
	bill.AsSent, bill.Best = costs[0], costs[costs.selectFixes()]
	return bill, costs
}

// selectFixes returns the cheapest set in which each fix saves minSaving.
func (c *fixCosts) selectFixes() (best fixSet) {
	score := func(fixes fixSet) float64 { return c[fixes] * (1 + minSaving*float64(bits.OnesCount8(uint8(fixes)))) }
	for fixes := range fixSetCount {
		if score(fixes) < score(best) {
			best = fixes
		}
	}
	return best
}

// getLowestCost returns the cost of the cheapest subset of allowed, since a fix that loses money would be left out.
func (c *fixCosts) getLowestCost(allowed fixSet) float64 {
	lowest := c[0]
	for fixes := range fixSetCount {
		if fixes&^allowed == 0 {
			lowest = min(lowest, c[fixes])
		}
	}
	return lowest
}

// getShare returns the Shapley value of fix: its saving, averaged over every order in which the fixes in remaining
// could follow those in applied. The shares of the selected fixes sum to their joint saving.
func (c *fixCosts) getShare(fix, applied, remaining fixSet) (share float64) {
	for next := fixSet(1); next < fixSetCount; next <<= 1 {
		switch {
		case remaining&next == 0:
		case next == fix:
			share += c.getLowestCost(applied) - c.getLowestCost(applied|fix)
		default:
			share += c.getShare(fix, applied|next, remaining&^next)
		}
	}
	return share / float64(max(1, bits.OnesCount8(uint8(remaining))))
}

// divideSaving returns the saving by code, at one model.
func divideSaving(costs fixCosts, findings map[string]*finding) map[string]float64 {
	selected := costs.selectFixes()
	savings := map[string]float64{
		codeToolOrder:     costs.getShare(fixToolOrder, 0, selected),
		codeVariableValue: costs.getShare(fixVariableValues, 0, selected),
		codeLongerTTL:     costs.getShare(fixTTL, 0, selected),
	}
	if selected&fixMarkers == 0 {
		return savings
	}
	// fixMarkers removes several causes at once. Each gets a part in proportion to the loss attributed to it.
	losses, attributed := map[string]float64{}, 0.0
	for _, code := range slices.Sorted(maps.Keys(findings)) {
		if _, loss, _ := findings[code].loss.total(); loss > 0 {
			losses[code] = loss
			attributed += loss
		}
	}
	rewrites := selected & allRewrites
	remainder := costs[rewrites] - costs[rewrites|fixMarkers] - attributed
	if attributed == 0 || remainder > minSaving*costs[0] {
		losses[codeUnusedWrite] = max(remainder, minSaving*costs[0])
		attributed += losses[codeUnusedWrite]
	}
	for code, loss := range losses {
		savings[code] = costs.getShare(fixMarkers, 0, selected) * loss / attributed
	}
	return savings
}

// Summarize returns the bills so far, and the fixes.
func (a *LogAnalysis) Summarize() LogSummary {
	var s LogSummary
	var fixes []Fix // of each model apart
	for i, m := range a.models {
		bill, _ := a.all[i].summarize(m)
		s.Bills = append(s.Bills, bill)
		if a.own[i].requestCount == 0 {
			continue
		}
		bill, costs := a.own[i].summarize(m)
		s.ByModel = append(s.ByModel, bill)
		s.Total = LogBill{
			Requests: s.Total.Requests + bill.Requests, Uncached: addDollars(s.Total.Uncached, bill.Uncached),
			AsSent: addDollars(s.Total.AsSent, bill.AsSent), Best: addDollars(s.Total.Best, bill.Best),
		}
		for code, saved := range divideSaving(costs, a.evidence.findings[i]) {
			if saved <= 0 {
				continue
			}
			f := cmp.Or(a.evidence.findings[i][code], new(finding))
			fixes = append(fixes, Fix{code, describeFix(code, m), saved, f.requestCount, []string{m.Name}, f.example})
		}
	}
	slices.SortStableFunc(s.ByModel, func(x, y LogBill) int { return cmp.Compare(y.AsSent, x.AsSent) })
	s.Fixes = mergeFixes(fixes)
	return s
}

// addDollars rounds away the error of binary fractions, far below any price.
func addDollars(a, b float64) float64 { return decimal.NewFromFloat(a + b).Round(12).InexactFloat64() }

// mergeFixes joins the fixes that have the same instruction. The model that saves most supplies the example.
func mergeFixes(fixes []Fix) (merged []Fix) {
	bySaving := func(x, y Fix) int { return cmp.Or(cmp.Compare(y.Saved, x.Saved), cmp.Compare(x.Fix, y.Fix)) }
	slices.SortStableFunc(fixes, bySaving)
	for _, f := range fixes {
		i := slices.IndexFunc(merged, func(other Fix) bool { return other.Fix == f.Fix })
		if i < 0 {
			i, merged = len(merged), append(merged, Fix{Code: f.Code, Fix: f.Fix, Example: f.Example})
		}
		merged[i].Saved = addDollars(merged[i].Saved, f.Saved)
		merged[i].Requests += f.Requests
		merged[i].Prices = append(merged[i].Prices, f.Prices...)
	}
	slices.SortFunc(merged, bySaving)
	return merged
}
