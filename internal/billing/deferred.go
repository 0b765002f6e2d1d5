package billing

import (
	"sort"
	"time"

	"github.com/warmkv/warmkv/kvstore"
)

// A deferredHistory stores a chain's unknown suffix as one entry, and moves blocks into the history only once another
// chain repeats them. Most suffixes never repeat, and inserting their blocks one by one was a fifth of a replay's time.
type deferredHistory struct {
	*history
	suffixes recent[suffix] // by the key of the first block
}

type suffix struct {
	keys  []uint64
	stamp int64
	salts []uint64
}

// suffixOverhead is the size of a suffix beside its keys, in keys.
const suffixOverhead = 16

func (d *deferredHistory) countKnown(chain kvstore.Chain) int {
	return sort.Search(len(chain), func(i int) bool {
		_, found := d.get(keyOf(chain[i]))
		return !found
	})
}

// restore must precede every lookup of chain in the history.
func (d *deferredHistory) restore(chain kvstore.Chain) {
	unknown := chain[d.countKnown(chain):]
	if len(unknown) == 0 {
		return
	}
	s, found := d.suffixes.remove(keyOf(unknown[0]))
	if !found {
		return
	}
	for _, hash := range unknown {
		if len(s.keys) == 0 || s.keys[0] != keyOf(hash) {
			break
		}
		d.recordBlock(s.keys[0], s.stamp, s.salts, false)
		s.keys = s.keys[1:]
	}
	d.store(s)
}

// record is history.recordChain for a chain that has been restored.
func (d *deferredHistory) record(chain kvstore.Chain, at time.Time, salts []uint64) {
	knownCount := d.countKnown(chain)
	d.recordChain(chain[:knownCount], at, salts)
	keys := make([]uint64, len(chain)-knownCount)
	for i, hash := range chain[knownCount:] {
		keys[i] = keyOf(hash)
	}
	d.suffixes.age()
	d.store(suffix{keys, stamp(at), salts})
}

func (d *deferredHistory) store(s suffix) {
	if len(s.keys) > 0 {
		d.suffixes.put(s.keys[0], s)
		d.suffixes.extraWeight += len(s.keys) + suffixOverhead
	}
}
