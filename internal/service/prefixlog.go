package service

import (
	"slices"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/warmkv/warmkv/kvstore"
)

// A prefixLog remembers which blocks have been sent, whether or not their state is kept, and their cold timings.
// That tells a lost prefix from a new one.
type prefixLog struct {
	coldRuns *lru.Cache[kvstore.Hash, coldRun]

	mu   sync.Mutex
	seen *kvstore.Index
}

// A coldRun is the time that a prompt took with nothing reused.
type coldRun struct {
	milliseconds float64
	tokenCount   int
}

func newPrefixLog(ttl time.Duration, now func() time.Time) (*prefixLog, error) {
	const maxColdRuns = 4096
	coldRuns, err := lru.New[kvstore.Hash, coldRun](maxColdRuns)
	return &prefixLog{coldRuns: coldRuns, seen: kvstore.NewIndex(seenBlocks, ttl, now)}, err
}

func (l *prefixLog) match(chain kvstore.Chain) (blockCount int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.seen.Match(chain)
}

func (l *prefixLog) touch(chain kvstore.Chain) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.seen.Touch(chain)
}

// getTail returns the blocks by which a cold run is found: a new question changes only the last of them.
func getTail(chain kvstore.Chain) kvstore.Chain { return chain[max(0, len(chain)-3):] }

func (l *prefixLog) addColdRun(chain kvstore.Chain, run coldRun) {
	for _, h := range getTail(chain) {
		l.coldRuns.Add(h, run)
	}
}

// findColdRun returns a run on the same prefix whose length is within 5% of tokenCount.
func (l *prefixLog) findColdRun(chain kvstore.Chain, tokenCount int) (coldRun, bool) {
	for _, h := range slices.Backward(getTail(chain)) {
		if run, ok := l.coldRuns.Get(h); ok && 20*max(run.tokenCount-tokenCount, tokenCount-run.tokenCount) <= tokenCount {
			return run, true
		}
	}
	return coldRun{}, false
}
