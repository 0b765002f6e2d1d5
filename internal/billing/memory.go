package billing

import (
	"encoding/binary"
	"sort"
	"time"

	"github.com/warmkv/warmkv/kvstore"
)

// A recent is a map that forgets what has not been put for two generations.
// Unlike an LRU list it holds no pointers, so the thousands of puts that one
// long prompt makes allocate nothing and give the collector nothing to trace.
type recent[V any] struct {
	generation int // entries
	young, old map[uint64]V
	hasEvicted bool

	extraWeight int // of the young entries, beyond 1 each
}

func newRecent[V any](generation int) recent[V] {
	return recent[V]{generation: generation, young: map[uint64]V{}, old: map[uint64]V{}}
}

func (r *recent[V]) get(key uint64) (V, bool) {
	v, ok := r.young[key]
	if !ok {
		v, ok = r.old[key]
	}
	return v, ok
}

func (r *recent[V]) put(key uint64, v V) { r.young[key] = v }

func (r *recent[V]) remove(key uint64) (V, bool) {
	v, found := r.get(key)
	delete(r.young, key)
	delete(r.old, key)
	return v, found
}

// age is called between requests, so that a chain's head never goes before its tail.
func (r *recent[V]) age() {
	if len(r.young)+r.extraWeight >= r.generation {
		r.hasEvicted = r.hasEvicted || len(r.old) > 0
		clear(r.old)
		r.young, r.old, r.extraWeight = r.old, r.young, 0
	}
}

// A history knows when each block of tokens was last sent. It serves every TTL at once.
type history struct{ recent[accessTimes] }

// accessTimes are stamps. A provider may split its cache by a salt, made
// from the request's settings; the accessTimes under a salt are kept at key^salt.
type accessTimes struct {
	any   int64 // under whatever settings; kept at the bare key
	alike int64 // under this salt

	previous int64 // the value of any before the latest access
}

func keyOf(h kvstore.Hash) uint64 { return binary.LittleEndian.Uint64(h[:]) }

// countLive counts the leading blocks that were sent within ttl before at.
// A block is never more recent than its parent, so it can bisect.
func (h *history) countLive(chain kvstore.Chain, at time.Time, ttl lifetime) int {
	return sort.Search(len(chain), func(i int) bool {
		s, _ := h.get(keyOf(chain[i]))
		return isExpired(s.any, at, ttl)
	})
}

// countLiveWithSalt is countLive for the requests that had the same salt.
func (h *history) countLiveWithSalt(chain kvstore.Chain, at time.Time, ttl lifetime, salt uint64) int {
	return sort.Search(len(chain), func(i int) bool {
		s, _ := h.get(keyOf(chain[i]) ^ salt)
		return isExpired(s.alike, at, ttl)
	})
}

// countRereads counts the leading live blocks whose latest access was itself within ttl of the one before.
func (h *history) countRereads(chain kvstore.Chain, at time.Time, ttl lifetime) int {
	return sort.Search(len(chain), func(i int) bool {
		s, _ := h.get(keyOf(chain[i]))
		return isExpired(s.any, at, ttl) || s.previous == 0 || s.any-s.previous >= int64(ttl)
	})
}

// stamp is never 0, which stands for no access, even in a trace that starts at 0.
func stamp(at time.Time) int64 { return at.UnixNano() + 1 }

func isExpired(sent int64, at time.Time, ttl lifetime) bool {
	return sent == 0 || stamp(at)-sent >= int64(ttl)
}

// recordChain records that chain was sent with each of the salts, which are distinct.
func (h *history) recordChain(chain kvstore.Chain, at time.Time, salts []uint64) {
	h.age()
	isKnown := true
	for _, hash := range chain {
		isKnown = h.recordBlock(keyOf(hash), stamp(at), salts, isKnown)
	}
}

// recordBlock reports whether the block was known. It skips the lookups for a child of an unknown block.
func (h *history) recordBlock(key uint64, now int64, salts []uint64, isParentKnown bool) (isKnown bool) {
	var s accessTimes
	if isParentKnown {
		s, isKnown = h.get(key)
	}
	s.previous, s.any = s.any, max(s.any, now)
	for _, salt := range salts {
		if salt == 0 {
			s.alike = max(s.alike, now)
			continue
		}
		var salted accessTimes
		if isKnown {
			salted, _ = h.get(key ^ salt)
		}
		h.put(key^salt, accessTimes{alike: max(salted.alike, now)})
	}
	h.put(key, s)
	return isKnown
}

// An entry is a prefix that a provider has stored. Times are Unix nanoseconds.
type entry struct {
	visible, expires int64
	ttl              lifetime
	output           int64 // tokens generated after it, where the provider stores those too
}

func (e entry) expired(at time.Time) bool  { return at.UnixNano() >= e.expires }
func (e entry) readable(at time.Time) bool { return !e.expired(at) && at.UnixNano() >= e.visible }

// memory is what the simulated providers remember. Its size is bounded.
type memory struct {
	history
	entries recent[entry]
	sent    recent[settings] // the blocks of recent requests, with the settings that they last had; for advice
}

// historyBlocks is 7 million tokens. Like the other sizes, it stops just short of a doubling of its map.
const historyBlocks = 105_000

// newMemory remembers at least scale times historyBlocks, and at most twice that. scale is a power of two.
func newMemory(scale int) *memory {
	return &memory{
		history: history{newRecent[accessTimes](scale * historyBlocks)},
		entries: newRecent[entry](scale * 26_000), sent: newRecent[settings](scale * 26_000),
	}
}

// sentBlocks counts the leading blocks of content that an earlier request had too.
func (mem *memory) sentBlocks(l *layout) int {
	for i := len(l.blocks); i > 0; i-- {
		if _, ok := mem.sent.get(l.blocks[i-1].key); ok {
			return i
		}
	}
	return 0
}

// ideal bills a request as if every block sent within the TTL were a read and every other block a write.
func ideal(tokens, blockTokens, liveTokens, minTokens int64, ttl int) usage {
	if blockTokens < minTokens {
		return usage{plain: tokens}
	}
	u := usage{plain: tokens - blockTokens}
	if liveTokens >= minTokens {
		u.read = liveTokens
	}
	u.written[ttl] = blockTokens - u.read
	return u
}
