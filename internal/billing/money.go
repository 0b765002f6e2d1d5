package billing

import (
	"github.com/dustin/go-humanize"
	"github.com/shopspring/decimal"
)

// A usage counts tokens by the rate that they pay.
type usage struct {
	plain, read, output int64
	written             [maxTTLs]int64 // in the order of the rules' TTLs

	// An explicit cache's creation and storage have no counterpart in uncached traffic, so they are not input.
	created, storedTokenSeconds int64
}

func (u usage) input() int64 {
	n := u.plain + u.read
	for _, w := range u.written {
		n += w
	}
	return n
}

// uncached is the same traffic with no cache.
func (u usage) uncached() usage { return usage{plain: u.input(), output: u.output} }

// plus is u and n times o.
func (u usage) plus(n int64, o usage) usage {
	u.plain += n * o.plain
	u.read += n * o.read
	u.output += n * o.output
	u.created += n * o.created
	u.storedTokenSeconds += n * o.storedTokenSeconds
	for i, w := range o.written {
		u.written[i] += n * w
	}
	return u
}

// tokenRates are the dollars per million tokens that one request pays.
type tokenRates struct {
	input, output, read decimal.Decimal
	write               [maxTTLs]decimal.Decimal
	storage             decimal.Decimal // per hour
}

func (c tokenRates) times(in, out decimal.Decimal) tokenRates {
	c.input, c.read, c.output = c.input.Mul(in), c.read.Mul(in), c.output.Mul(out)
	for i, w := range c.write {
		c.write[i] = w.Mul(in)
	}
	return c
}

// cost is exact.
func (c *tokenRates) cost(u usage) decimal.Decimal {
	sum := dollars(c.input, u.plain+u.created).Add(dollars(c.read, u.read)).Add(dollars(c.output, u.output))
	for i, w := range u.written {
		sum = sum.Add(dollars(c.write[i], w))
	}
	if u.storedTokenSeconds > 0 {
		sum = sum.Add(c.storageCost(u.storedTokenSeconds, 1))
	}
	return sum
}

// storageCost is the rent for an explicit cache.
func (c *tokenRates) storageCost(tokens int64, seconds float64) decimal.Decimal {
	return dollars(c.storage, tokens).Mul(decimal.NewFromFloat(seconds)).Div(decimal.NewFromInt(3600))
}

func dollars(perMillion decimal.Decimal, tokens int64) decimal.Decimal {
	return perMillion.Mul(decimal.New(tokens, -6))
}

// A usageSum sums usages, separately for each set of rates.
type usageSum []ratedUsage

type ratedUsage struct {
	tokenRates *tokenRates
	usage
}

func (m *usageSum) add(c *tokenRates, u usage) {
	for i := range *m {
		if r := &(*m)[i]; r.tokenRates == c {
			r.usage = r.plus(1, u)
			return
		}
	}
	*m = append(*m, ratedUsage{c, u})
}

// sum returns all the tokens, their cost, and their cost with no cache.
func (m usageSum) sum() (u usage, cost, uncached decimal.Decimal) {
	for _, r := range m {
		u = u.plus(1, r.usage)
		cost, uncached = cost.Add(r.tokenRates.cost(r.usage)), uncached.Add(r.tokenRates.cost(r.uncached()))
	}
	return u, cost, uncached
}

// total is sum, rounded to float64.
func (m usageSum) total() (u usage, cost, uncached float64) {
	u, exactCost, exactUncached := m.sum()
	return u, exactCost.InexactFloat64(), exactUncached.InexactFloat64()
}

// USD writes an amount to the cent, or with more places where that would hide its first three digits.
func USD(amount float64) string {
	if amount < 0 {
		return "-" + USD(-amount)
	}
	d := decimal.NewFromFloat(amount)
	places := int32(2)
	for places < 12 && !d.Equal(d.Round(places)) && d.Shift(places).LessThan(decimal.NewFromInt(100)) {
		places++
	}
	for d = d.Round(places); places > 2 && d.Equal(d.Round(places-1)); {
		places--
	}
	return "$" + humanize.BigComma(d.BigInt()) + d.Mod(decimal.NewFromInt(1)).StringFixed(places)[1:]
}
