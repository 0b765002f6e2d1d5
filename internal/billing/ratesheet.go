package billing

import (
	"slices"
	"time"
)

// A RateSheet holds one model's off-peak rates and the results of its cache rules as data. A client can price any
// Scenario from it by multiplication, with no copy of the rules.
type RateSheet struct {
	Price         string  `json:"price"`
	Provider      string  `json:"provider"`
	Historic      bool    `json:"historic,omitzero"`
	Note          string  `json:"note,omitzero"`
	MinTokens     int64   `json:"min_tokens"`
	ContextTokens int64   `json:"context_tokens,omitzero"`
	PeakFactor    float64 `json:"peak_factor,omitzero"`
	TakesMarkers  bool    `json:"takes_markers"`

	Rates SheetRates `json:"rates"`
	// LongRates apply to a prompt of more than LongAboveTokens.
	LongRates       *SheetRates `json:"long_rates,omitzero"`
	LongAboveTokens int64       `json:"long_above_tokens,omitzero"`

	// Offers lists the provider's TTLs, the default first.
	Offers []SheetOffer `json:"offers"`
	// SellsExplicit reports whether an explicit cache can be rented at Rates.Storage.
	SellsExplicit bool `json:"sells_explicit,omitzero"`
}

// SheetRates are dollars per million tokens.
type SheetRates struct {
	Input   float64   `json:"input"`
	Output  float64   `json:"output"`
	Read    float64   `json:"read"`
	Write   []float64 `json:"write"`   // by index in RateSheet.Offers
	Storage float64   `json:"storage"` // per hour
}

// A SheetOffer is one TTL of a provider's cache.
type SheetOffer struct {
	Name       string      `json:"name"` // as in Quote.TTL
	TTLSeconds float64     `json:"ttl_seconds"`
	Cases      []SheetCase `json:"cases"`
}

// A SheetCase gives the rate classes for all scenarios that meet its conditions. No case covers a prompt that is
// shorter than MinTokens: all its tokens pay the input rate.
type SheetCase struct {
	Marker       bool `json:"marker,omitzero"`
	Expired      bool `json:"expired,omitzero"`       // the interval is at least the TTL
	HasQuestion  bool `json:"has_question,omitzero"`  // the question is not empty
	UnderMinimum bool `json:"under_minimum,omitzero"` // the prefix alone is shorter than MinTokens

	// Prefix and Question are indexed by request. Every request after the third is billed like the third.
	Prefix   [3]RateClass `json:"prefix"`
	Question [3]RateClass `json:"question"`
}

// A RateClass names the field of SheetRates that a token pays.
type RateClass string

// The rate classes of input tokens.
const (
	InputRate RateClass = "input"
	ReadRate  RateClass = "read"
	WriteRate RateClass = "write"
)

// RateSheets returns a sheet for each model, with the prices in force on the day of now.
func (p *Prices) RateSheets(now time.Time) []RateSheet {
	sheets := make([]RateSheet, len(p.models))
	for i, m := range p.models {
		sheets[i] = newRateSheet(m, moment{Time: now, dayOnly: true})
	}
	return sheets
}

func newRateSheet(m *model, at moment) RateSheet {
	sheet := RateSheet{
		Price: m.Name, Provider: m.Provider, Historic: m.Historic, Note: m.Note,
		MinTokens: m.MinTokens, ContextTokens: m.ContextTokens, TakesMarkers: m.rules.takesMarkers(),
		SellsExplicit: m.periodAt(at.Time).Storage != nil,
	}
	offers, _ := Scenario{}.offers(m, at)
	offers = slices.DeleteFunc(offers, func(o offer) bool { return o.name == "explicit" })
	for i, o := range offers {
		ttl := time.Duration(m.rules.TTLs[i])
		sheet.Offers = append(sheet.Offers, SheetOffer{o.name, ttl.Seconds(), simulateCases(m, ttl)})
	}
	sheet.Rates = newSheetRates(m.getRates(at, 0), len(offers))
	if m.Long != nil {
		sheet.LongAboveTokens = m.Long.Above
		sheet.LongRates = new(newSheetRates(m.getRates(at, m.Long.Above+1), len(offers)))
	}
	if m.Peak != nil {
		sheet.PeakFactor = m.Peak.Times.InexactFloat64()
	}
	return sheet
}

func newSheetRates(c *tokenRates, offerCount int) SheetRates {
	rates := SheetRates{
		Input: c.input.InexactFloat64(), Output: c.output.InexactFloat64(),
		Read: c.read.InexactFloat64(), Storage: c.storage.InexactFloat64(),
	}
	for _, rate := range c.write[:offerCount] {
		rates.Write = append(rates.Write, rate.InexactFloat64())
	}
	return rates
}

// simulateCases runs m's rules on one scenario for each combination of a SheetCase's conditions. The prefix and the
// question differ in length, so each token count in a usage identifies the parts that it contains.
func simulateCases(m *model, ttl time.Duration) (cases []SheetCase) {
	shapes := []Scenario{{Prefix: m.MinTokens + 1}, {Prefix: m.MinTokens + 1, Question: m.MinTokens + 2}}
	if m.MinTokens > 0 {
		shapes = append(shapes, Scenario{Prefix: m.MinTokens - 1, Question: m.MinTokens + 2})
	}
	for _, s := range shapes {
		for _, s.NoMarker = range []bool{false, true} {
			for _, s.Interval = range []float64{0, ttl.Seconds()} {
				c := SheetCase{
					Marker: !s.NoMarker, Expired: s.Interval > 0,
					HasQuestion: s.Question > 0, UnderMinimum: s.Prefix < m.MinTokens,
				}
				for i, u := range s.firstThree(m, ttl) {
					c.Prefix[i] = classifyPart(u, s.Prefix)
					c.Question[i] = classifyPart(u, s.Question)
				}
				cases = append(cases, c)
			}
		}
	}
	return cases
}

// classifyPart returns the rate class of the part of a two-part prompt that has partTokens tokens.
func classifyPart(u usage, partTokens int64) RateClass {
	switch {
	case u.plain == partTokens || u.plain == u.input():
		return InputRate
	case u.read == partTokens || u.read == u.input():
		return ReadRate
	}
	return WriteRate
}
