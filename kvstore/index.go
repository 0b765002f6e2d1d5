package kvstore

import (
	"math"
	"slices"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// An Index remembers block hashes in order of use, whether or not their state is stored.
// It is not safe for concurrent use.
//
// A block is never more recent than its parent, so chains expire and are evicted tail first,
// and what remains is always a usable prefix.
type Index struct {
	blocks   *simplelru.LRU[Hash, time.Time] // when each was last read
	capacity int
	ttl      time.Duration
	now      func() time.Time
}

// newUnboundedLRU returns a list whose owner does the evicting.
func newUnboundedLRU[K comparable, V any]() *simplelru.LRU[K, V] {
	list, err := simplelru.NewLRU[K, V](math.MaxInt, nil)
	if err != nil {
		panic(err) // only a size under 1 is refused
	}
	return list
}

// NewIndex returns an index of at most capacity blocks, each kept for ttl
// after its last read. Zero turns either limit off.
func NewIndex(capacity int, ttl time.Duration, now func() time.Time) *Index {
	if capacity <= 0 {
		capacity = math.MaxInt
	}
	return &Index{blocks: newUnboundedLRU[Hash, time.Time](), capacity: capacity, ttl: ttl, now: now}
}

// Len is the number of blocks in the index.
func (x *Index) Len() int { return x.blocks.Len() }

// Match counts the leading blocks of chain that are live. It renews nothing.
func (x *Index) Match(chain Chain) int {
	x.Expire()
	for i, h := range chain {
		if !x.blocks.Contains(h) {
			return i
		}
	}
	return len(chain)
}

// Touch records a read of chain: it adds the blocks that are new and renews the rest.
func (x *Index) Touch(chain Chain) {
	at := x.now()
	x.Expire()
	for _, h := range slices.Backward(chain) {
		x.blocks.Add(h, at)
	}
	for x.blocks.Len() > x.capacity {
		x.blocks.RemoveOldest()
	}
}

// LastRead says when a block was last read, if it is in the index.
func (x *Index) LastRead(h Hash) (time.Time, bool) { return x.blocks.Peek(h) }

// Expire drops the blocks whose TTL has run out.
func (x *Index) Expire() {
	if x.ttl <= 0 {
		return
	}
	oldest := x.now().Add(-x.ttl)
	for {
		if _, read, ok := x.blocks.GetOldest(); !ok || read.After(oldest) {
			return
		}
		x.blocks.RemoveOldest()
	}
}
