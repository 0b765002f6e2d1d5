package billing

import (
	"errors"
	"fmt"
	"sort"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/shopspring/decimal"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/kvstore"
)

// A Scenario is a run of requests that share a prefix. Each adds a different question.
type Scenario struct {
	Price    string    `json:"price,omitzero" form:"price"` // "" quotes every model
	Prefix   int64     `json:"prefix" form:"prefix"`
	Question int64     `json:"question" form:"question"`
	Output   int64     `json:"output" form:"output"`
	Requests int64     `json:"requests" form:"requests"`
	Interval float64   `json:"interval_seconds" form:"interval_seconds"` // from one start to the next
	TTL      float64   `json:"ttl_seconds,omitzero" form:"ttl_seconds"`  // 0 is each provider's default
	NoMarker bool      `json:"no_marker,omitzero" form:"no_marker"`      // else one follows the prefix
	Explicit bool      `json:"explicit,omitzero" form:"explicit"`        // rent an explicit cache where one is sold
	At       time.Time `json:"at,omitzero" form:"at"`                    // zero is today, off-peak
}

// A Quote is a scenario's cost at one model.
type Quote struct {
	Price        string  `json:"price"`
	Provider     string  `json:"provider"`
	Uncached     float64 `json:"uncached_usd"`
	Billed       float64 `json:"billed_usd"`
	SavedPercent float64 `json:"saved_percent"` // negative when caching loses money
	// TTL is a lifetime, "auto" where the provider gives no choice, or "explicit". BestTTL may also be "none".
	TTL             string   `json:"ttl"`
	BreakEven       int64    `json:"break_even_requests"` // the fewest for which caching is cheaper; 0 for never
	BestTTL         string   `json:"best_ttl"`
	Best            float64  `json:"best_usd"`
	UnderMinimum    bool     `json:"under_minimum"`
	PaddingPaysFrom int64    `json:"padding_pays_from_requests,omitzero"` // padding the prefix to the minimum
	RateLimitTokens int64    `json:"rate_limit_tokens"`
	Notes           []string `json:"notes"`
}

// These limits keep token sums within 64 bits.
const (
	maxTokens   = 1_000_000_000
	maxRequests = 1_000_000_000
	maxSeconds  = 365 * 24 * 3600
)

func (s Scenario) check() error {
	for _, f := range []struct {
		name string
		n    int64
	}{{"prefix", s.Prefix}, {"question", s.Question}, {"output", s.Output}} {
		if f.n < 0 || f.n > maxTokens {
			return fmt.Errorf("%s must be from 0 to %s tokens, not %d", f.name, humanize.Comma(maxTokens), f.n)
		}
	}
	switch {
	case s.Requests < 1 || s.Requests > maxRequests:
		return fmt.Errorf("requests must be from 1 to %s, not %d", humanize.Comma(maxRequests), s.Requests)
	case !(s.Interval >= 0 && s.Interval <= maxSeconds && s.TTL >= 0 && s.TTL <= maxSeconds):
		return errors.New("interval and ttl must be from 0 to a year")
	}
	return nil
}

// Cost quotes a scenario at its model, or at every current model. All its requests pay the prices of one moment.
func Cost(prices *Prices, s Scenario, now time.Time) ([]Quote, error) {
	if err := s.check(); err != nil {
		return nil, err
	}
	models := prices.current(nil)
	if s.Price != "" {
		m, err := prices.find(s.Price)
		if err != nil {
			return nil, err
		}
		models = []*model{m}
	}
	at := moment{Time: s.At}
	if s.At.IsZero() {
		at = moment{Time: now, dayOnly: true}
	}
	quotes := make([]Quote, len(models))
	for i, m := range models {
		quotes[i] = s.quote(m, at)
	}
	return quotes, nil
}

// An offer is one way to cache a scenario, priced for any number of requests.
type offer struct {
	name       string
	usage      func(requests int64) usage
	extra      func(requests int64) decimal.Decimal // nil for none
	tokenRates *tokenRates
}

func (o offer) cost(requests int64) decimal.Decimal {
	cost := o.tokenRates.cost(o.usage(requests))
	if o.extra != nil {
		cost = cost.Add(o.extra(requests))
	}
	return cost
}

// beats gives the fewest requests for which o is the cheaper, or 0.
func (o offer) beats(other offer) int64 {
	cheaper := func(n int) bool { return o.cost(int64(n) + 1).LessThan(other.cost(int64(n) + 1)) }
	if !cheaper(maxRequests - 1) {
		return 0
	}
	return int64(sort.Search(maxRequests, cheaper)) + 1
}

func (s Scenario) uncachedOffer(c *tokenRates) offer {
	return offer{name: "none", tokenRates: c, usage: func(n int64) usage {
		return usage{plain: n * (s.Prefix + s.Question), output: n * s.Output}
	}}
}

// offers lists the ways to cache the scenario at m, and picks the one that it asks for.
func (s Scenario) offers(m *model, at moment) (all []offer, asked offer) {
	c := m.getRates(at, s.Prefix+s.Question)
	for _, ttl := range m.rules.TTLs {
		first := s.firstThree(m, time.Duration(ttl))
		o := offer{name: "auto", tokenRates: c, usage: func(n int64) usage {
			return first[0].plus(min(n-1, 1), first[1]).plus(max(n-2, 0), first[2])
		}}
		if !m.rules.takesMarkers() {
			all = append(all, o)
			break
		}
		o.name = ttl.String()
		all = append(all, o)
	}
	asked = all[min(len(all)-1, m.rules.nearestTTL(seconds(s.TTL)))]
	if m.periodAt(at.Time).Storage != nil && s.Prefix >= m.MinTokens {
		if all = append(all, s.explicitOffer(c)); s.Explicit {
			asked = all[len(all)-1]
		}
	}
	return all, asked
}

// explicitOffer creates a cache at the input price, and rents it for the whole run: at least the TTL, and a minute.
func (s Scenario) explicitOffer(c *tokenRates) offer {
	return offer{
		name: "explicit", tokenRates: c,
		usage: func(n int64) usage { return usage{plain: n * s.Question, read: n * s.Prefix, output: n * s.Output} },
		extra: func(n int64) decimal.Decimal {
			return dollars(c.input, s.Prefix).Add(c.storageCost(s.Prefix, max(60, s.TTL, float64(n-1)*s.Interval)))
		},
	}
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

// firstThree runs the provider's rules on three requests. Every later one is like the third.
func (s Scenario) firstThree(m *model, ttl time.Duration) (usages [3]usage) {
	mem := newMemory(1)
	for i := range usages {
		start := time.Unix(1, 0).Add(time.Duration(i) * seconds(s.Interval))
		l := &layout{
			tokens: s.Prefix + s.Question, chain: kvstore.Chain{{1}}, linkTokens: s.Prefix, unrounded: true,
			blocks: []block{{key: 1, end: s.Prefix, section: inSystem, markable: true, turnEnd: true}},
			hints:  chat.CacheHints{TTL: ttl, Explicit: !s.NoMarker}, start: start, answered: start,
		}
		if !s.NoMarker {
			l.blocks[0].marker = &chat.Marker{}
		}
		if s.Question > 0 {
			l.blocks = append(
				l.blocks,
				block{
					key:      uint64(2 + i),
					end:      l.tokens,
					section:  inMessages,
					position: 1,
					markable: true,
					turnEnd:  true,
				},
			)
		}
		v := mem.plan(m.cache(), l)
		mem.commit(l, []*cacheSimulation{v})
		usages[i] = v.usage
		usages[i].output = s.Output
	}
	return usages
}

func (s Scenario) quote(m *model, at moment) Quote {
	all, asked := s.offers(m, at)
	none := s.uncachedOffer(asked.tokenRates)
	best := none
	for _, o := range all {
		if o.cost(s.Requests).LessThan(best.cost(s.Requests)) {
			best = o
		}
	}
	uncached, billed := none.cost(s.Requests), asked.cost(s.Requests)
	q := Quote{
		Price: m.Name, Provider: m.Provider, Uncached: uncached.InexactFloat64(), Billed: billed.InexactFloat64(),
		TTL: asked.name, BreakEven: asked.beats(none), BestTTL: best.name, Best: best.cost(s.Requests).InexactFloat64(),
		UnderMinimum: s.Prefix < m.MinTokens, RateLimitTokens: m.rules.limited(asked.usage(s.Requests)),
	}
	if uncached.IsPositive() {
		q.SavedPercent = uncached.Sub(billed).Shift(2).DivRound(uncached, 4).InexactFloat64()
	}
	if q.UnderMinimum {
		padded := s
		padded.Prefix = m.MinTokens
		_, o := padded.offers(m, at)
		q.PaddingPaysFrom = o.beats(asked)
	}
	q.Notes = s.notes(q, m, at, asked)
	return q
}

func (s Scenario) notes(q Quote, m *model, at moment, asked offer) (notes []string) {
	note := func(when bool, format string, args ...any) {
		if when {
			notes = append(notes, fmt.Sprintf(format, args...))
		}
	}
	steadyReads := asked.usage(3).read - asked.usage(2).read
	ttl := m.rules.TTLs[m.rules.nearestTTL(seconds(s.TTL))]
	expires := seconds(s.Interval) >= time.Duration(ttl)
	note(
		m.ContextTokens > 0 && s.Prefix+s.Question > m.ContextTokens,
		"The prompt does not fit this model's context of %s tokens.",
		humanize.Comma(m.ContextTokens),
	)
	note(
		q.UnderMinimum,
		"The prefix is under the minimum of %s tokens, so it is not cached.",
		humanize.Comma(m.MinTokens),
	)
	note(q.PaddingPaysFrom > 0, "Padding it to the minimum pays from %s requests.", humanize.Comma(q.PaddingPaysFrom))
	note(q.Billed > q.Uncached, "Caching loses money here: it costs more than no cache.")
	if !q.UnderMinimum && steadyReads == 0 && s.Prefix > 0 {
		note(expires, "The prefix expires after %s, before the next request.", ttl)
		note(!expires, "With no marker after the prefix, it is never read.")
	}
	note(
		m.rules.Stores == atPrefixes && s.Question > 0 && steadyReads > 0,
		"The first hit is the third request, since two must show the shared prefix.",
	)
	note(m.Long != nil && s.Prefix+s.Question > m.Long.Above, "Long-context prices apply.")
	if m.Peak != nil {
		note(at.dayOnly, "Off-peak prices; peak hours cost %s times as much.", m.Peak.Times)
		note(!at.dayOnly && m.Peak.covers(at.Time), "Peak-hour prices apply.")
	}
	note(m.Note != "", "%s", m.Note)
	return notes
}
