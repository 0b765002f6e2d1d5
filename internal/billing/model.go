package billing

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/shopspring/decimal"
)

// A model is one entry of a price file.
type model struct {
	Name          string       `json:"name"`
	Aliases       []string     `json:"aliases"` // other names that requests give it
	Provider      string       `json:"provider"`
	RulesName     string       `json:"rules"`
	MinTokens     int64        `json:"min_tokens"`
	ContextTokens int64        `json:"context_tokens"`
	Periods       []period     `json:"prices"`
	Long          *longContext `json:"long_context"`
	Peak          *peak        `json:"peak"`
	Historic      bool         `json:"historic"`
	Note          string       `json:"note"`

	rules *rules
}

// A period holds the dollars per million tokens from one day on.
type period struct {
	From    string                       `json:"from"`
	Input   *decimal.Decimal             `json:"input"`
	Output  *decimal.Decimal             `json:"output"`
	Read    *decimal.Decimal             `json:"read"`
	Write   map[lifetime]decimal.Decimal `json:"write"`
	Storage *decimal.Decimal             `json:"storage"` // per hour; set where explicit caches exist

	from        time.Time
	ratesByTier [4]tokenRates // indexed by the flags below
}

const (
	longTier = 1 << iota
	peakTier
)

// longContext raises every rate of a request whose input is over a length.
type longContext struct {
	Above  int64           `json:"above_tokens"`
	Input  decimal.Decimal `json:"input_times"` // reads and writes too
	Output decimal.Decimal `json:"output_times"`
}

// peak raises every rate in some hours of the week.
type peak struct {
	Times  decimal.Decimal `json:"times"`
	Days   []string        `json:"days"`
	Hours  [][2]int        `json:"hours_utc"`
	Except []string        `json:"except"` // YYYY-MM-DD, or MM-DD for every year
}

func (m *model) sameName(o *model) bool { return strings.EqualFold(m.Name, o.Name) }

// prepare checks the model and computes its rates.
func (m *model) prepare(known map[string]*rules) error {
	m.Provider = cmp.Or(m.Provider, "other")
	if m.rules = known[cmp.Or(m.RulesName, "prices-only")]; m.rules == nil {
		return fmt.Errorf(
			"unknown rules %q; use one of %s",
			m.RulesName,
			strings.Join(slices.Sorted(maps.Keys(known)), ", "),
		)
	}
	switch {
	case len(m.Periods) == 0:
		return errors.New(`"prices" is empty`)
	case m.MinTokens < 0 || m.ContextTokens < 0:
		return errors.New("min_tokens and context_tokens cannot be negative")
	case m.Long != nil && (m.Long.Above <= 0 || !isFactor(m.Long.Input) || !isFactor(m.Long.Output)):
		return errors.New("long_context needs above_tokens, input_times and output_times, all above 0")
	}
	if err := m.Peak.check(); err != nil {
		return fmt.Errorf("peak: %w", err)
	}
	for i := range m.Periods {
		p := &m.Periods[i]
		if err := p.prepare(m); err != nil {
			return fmt.Errorf("prices[%d]: %w", i, err)
		}
		if i > 0 && !p.from.After(m.Periods[i-1].from) {
			return fmt.Errorf(`prices[%d]: "from" must be later than in the entry before it`, i)
		}
	}
	return nil
}

// isAmount bounds the decimal places too, since every bill carries them.
func isAmount(d decimal.Decimal) bool {
	return d.Exponent() >= -30 && !d.IsNegative() && d.LessThanOrEqual(decimal.New(1, 9))
}

func isFactor(d decimal.Decimal) bool { return isAmount(d) && !d.IsZero() }

func (p *period) prepare(m *model) (err error) {
	if p.From != "" {
		if p.from, err = time.Parse(time.DateOnly, p.From); err != nil {
			return fmt.Errorf(`"from" is %q, not a date such as 2027-01-31`, p.From)
		}
	}
	if p.Input == nil || p.Output == nil || p.Read == nil {
		return errors.New(`"input", "output" and "read" are all needed`)
	}
	base := tokenRates{input: *p.Input, output: *p.Output, read: *p.Read, storage: *cmp.Or(p.Storage, &decimal.Zero)}
	for ttl := range p.Write {
		if !slices.Contains(m.rules.TTLs, ttl) {
			return fmt.Errorf("a write price for %s, but its rules offer %v", ttl, m.rules.TTLs)
		}
	}
	for i, ttl := range m.rules.TTLs {
		price, ok := p.Write[ttl]
		if len(p.Write) == 0 {
			price = base.input
		} else if !ok {
			return fmt.Errorf("no write price for %s", ttl)
		}
		base.write[i] = price
	}
	for _, d := range append(base.write[:], base.input, base.output, base.read, base.storage) {
		if !isAmount(d) {
			return errors.New("a price must be from 0 to 1,000,000,000 dollars per million tokens")
		}
	}
	for flags := range p.ratesByTier {
		c := base
		if flags&longTier != 0 && m.Long != nil {
			c = c.times(m.Long.Input, m.Long.Output)
		}
		if flags&peakTier != 0 && m.Peak != nil {
			c = c.times(m.Peak.Times, m.Peak.Times)
		}
		p.ratesByTier[flags] = c
	}
	return nil
}

var weekdays = []string{"Sun", "Mon", "Tue", "Wed", "Thu", "Fri", "Sat"}

func (p *peak) check() error {
	if p == nil {
		return nil
	}
	if !isFactor(p.Times) || len(p.Days) == 0 || len(p.Hours) == 0 {
		return errors.New("it needs times, days and hours_utc")
	}
	for _, day := range p.Days {
		if !slices.Contains(weekdays, day) {
			return fmt.Errorf("day %q is not one of %v", day, weekdays)
		}
	}
	for _, h := range p.Hours {
		if h[0] < 0 || h[0] >= h[1] || h[1] > 24 {
			return fmt.Errorf("hours %v must rise, from 0 to 24", h)
		}
	}
	for _, day := range p.Except {
		_, once := time.Parse(time.DateOnly, day)
		if _, yearly := time.Parse("01-02", day); once != nil && yearly != nil {
			return fmt.Errorf("%q is neither YYYY-MM-DD nor MM-DD", day)
		}
	}
	return nil
}

func (p *peak) covers(t time.Time) bool {
	t = t.UTC()
	if !slices.Contains(p.Days, weekdays[t.Weekday()]) ||
		!slices.ContainsFunc(p.Hours, func(h [2]int) bool { return h[0] <= t.Hour() && t.Hour() < h[1] }) {
		return false
	}
	date := t.Format(time.DateOnly)
	return !slices.ContainsFunc(p.Except, func(day string) bool { return strings.HasSuffix(date, day) })
}

// A moment says which prices apply.
type moment struct {
	time.Time
	dayOnly bool // the hour is not known, so peak prices never apply
}

// periodAt is the period in force. The first one also covers the time before it.
func (m *model) periodAt(t time.Time) *period {
	i := len(m.Periods) - 1
	for i > 0 && t.Before(m.Periods[i].from) {
		i--
	}
	return &m.Periods[i]
}

// getRates gives the rates for a request of some length.
func (m *model) getRates(at moment, inputTokens int64) *tokenRates {
	flags := 0
	if m.Long != nil && inputTokens > m.Long.Above {
		flags |= longTier
	}
	if m.Peak != nil && !at.dayOnly && m.Peak.covers(at.Time) {
		flags |= peakTier
	}
	return &m.periodAt(at.Time).ratesByTier[flags]
}
