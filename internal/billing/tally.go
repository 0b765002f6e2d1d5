package billing

import (
	"slices"
	"time"

	"github.com/warmkv/warmkv/kvstore"
)

// TallyBlocks is how many of the latest blocks a Tally is sure to remember.
const TallyBlocks = 210_000

// A Tally bills a trace, which has blocks and times but no messages or markers, at every
// model and every TTL on sale. It is not safe for concurrent use.
type Tally struct {
	models    []*model
	today     time.Time
	seen      history
	ttls      []lifetime          // of all models, distinct
	live      []int64             // scratch: the tokens that are live under each of ttls
	usageSums [][maxTTLs]usageSum // by model
}

// A Traffic is one request of a trace.
type Traffic struct {
	Chain         kvstore.Chain
	BlockTokens   int64 // the last block may be partial
	Input, Output int64
	At            time.Time
	Dated         bool // At is a real date; if not, today's off-peak prices apply
}

// A TraceBill is a trace's cost at one model, were its markers placed as well as they can be.
type TraceBill struct {
	Price    string  `json:"price"`
	Provider string  `json:"provider"`
	Uncached float64 `json:"uncached_usd"`
	Billed   float64 `json:"billed_usd"`
	TTL      string  `json:"ttl"` // the provider's default
	HitRate  float64 `json:"hit_rate"`
	BestTTL  string  `json:"best_ttl"` // or "none"
	Best     float64 `json:"best_usd"`
}

// NewTally returns an empty Tally.
func NewTally(prices *Prices, today time.Time) *Tally {
	t := &Tally{models: prices.current(nil), today: today, seen: history{newRecent[accessTimes](TallyBlocks)}}
	for _, m := range t.models {
		t.ttls = append(t.ttls, m.rules.TTLs...)
	}
	slices.Sort(t.ttls)
	t.ttls = slices.Compact(t.ttls)
	t.live, t.usageSums = make([]int64, len(t.ttls)), make([][maxTTLs]usageSum, len(t.models))
	return t
}

// Add bills one request. Requests come in order of time.
func (t *Tally) Add(r Traffic) {
	tokens := func(blocks int) int64 { return min(r.Input, int64(blocks)*r.BlockTokens) }
	for i, ttl := range t.ttls {
		t.live[i] = tokens(t.seen.countLive(r.Chain, r.At, ttl))
	}
	t.seen.recordChain(r.Chain, r.At, nil)
	at := moment{Time: r.At}
	if !r.Dated {
		at = moment{Time: t.today, dayOnly: true}
	}
	for i, m := range t.models {
		c := m.getRates(at, r.Input)
		for j, ttl := range m.rules.TTLs {
			u := ideal(r.Input, tokens(len(r.Chain)), t.live[slices.Index(t.ttls, ttl)], m.MinTokens, j)
			u.output = r.Output
			t.usageSums[i][j].add(c, u)
		}
	}
}

// Forgot reports whether the trace outgrew TallyBlocks, so that long TTLs may have lost hits.
func (t *Tally) Forgot() bool { return t.seen.hasEvicted }

// Bills lists the totals, in the price file's order.
func (t *Tally) Bills() []TraceBill {
	bills := make([]TraceBill, len(t.models))
	for i, m := range t.models {
		u, billed, uncached := t.usageSums[i][0].total()
		b := TraceBill{
			Price: m.Name, Provider: m.Provider, Uncached: uncached, Billed: billed, TTL: m.rules.TTLs[0].String(),
			HitRate: float64(u.read) / float64(max(1, u.input())), BestTTL: "none", Best: uncached,
		}
		for j, ttl := range m.rules.TTLs {
			if _, cost, _ := t.usageSums[i][j].total(); cost < b.Best {
				b.BestTTL, b.Best = ttl.String(), cost
			}
		}
		bills[i] = b
	}
	return bills
}
