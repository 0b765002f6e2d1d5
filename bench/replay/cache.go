package replay

import (
	"cmp"
	"slices"
	"sort"
	"time"

	"github.com/warmkv/warmkv/internal/billing"
	"github.com/warmkv/warmkv/kvstore"
)

// The points of the two curves.
var (
	capacities = []int64{16 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20, 16 << 20}
	ttls       = []time.Duration{
		10 * time.Second,
		time.Minute,
		5 * time.Minute,
		30 * time.Minute,
		time.Hour,
		24 * time.Hour,
	}
)

// below is the points under a limit, where 0 is no limit.
func below[T cmp.Ordered](points []T, limit T) []T {
	if limit == *new(T) {
		return points
	}
	n, _ := slices.BinarySearch(points, limit)
	return points[:n]
}

// A cache counts the hits of one index.
type cache struct {
	Point
	index  *kvstore.Index
	blocks int // the capacity, or 0
	now    time.Time

	// Blocks expire in the order in which they are evicted, so an index with a shorter
	// TTL would hold just the younger blocks of this one. It need not be run.
	shorter []Point
}

func newCache(capacity, blockTokens int64, ttl time.Duration, shorter []time.Duration) *cache {
	c := &cache{Capacity: capacity, TTL: ttl.Seconds(), blocks: int(capacity / blockTokens)}
	c.index = kvstore.NewIndex(c.blocks, ttl, func() time.Time { return c.now })
	for _, ttl := range shorter {
		c.shorter = append(c.shorter, Point{Capacity: capacity, TTL: ttl.Seconds()})
	}
	return c
}

func (c *cache) serve(r billing.Traffic) {
	c.now = r.At
	chain := r.Chain
	if c.blocks > 0 {
		// The rest would be evicted as soon as it was added.
		chain = chain[:min(len(chain), c.blocks)]
	}
	hits := c.index.Match(chain)
	c.count(hits, r)
	for i := len(c.shorter) - 1; i >= 0; i-- {
		hits = sort.Search(hits, func(b int) bool {
			read, _ := c.index.LastRead(chain[b])
			return c.now.Sub(read).Seconds() >= c.shorter[i].TTL
		})
		c.shorter[i].count(hits, r)
	}
	c.index.Touch(chain)
	c.PeakTokens = max(c.PeakTokens, int64(c.index.Len())*r.BlockTokens)
}

func (p *Point) count(blocks int, r billing.Traffic) {
	p.BlocksHit += int64(blocks)
	p.ReusedTokens += min(r.Input, int64(blocks)*r.BlockTokens)
}
