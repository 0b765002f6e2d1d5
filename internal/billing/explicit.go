package billing

import (
	"math"
	"time"

	"github.com/warmkv/warmkv/internal/chat"
)

// getExplicitUsage returns the input usage of a request that creates or reads an explicit cache.
// It returns false for any other request, and for a model that sells no explicit cache.
func (m *model) getExplicitUsage(l *layout) (usage, bool) {
	use := l.hints.Stored
	switch {
	case use == chat.ExplicitUse{} || m.periodAt(l.start).Storage == nil:
		return usage{}, false
	case use.Storage > 0:
		storage := max(use.Storage, time.Minute)
		return usage{created: l.tokens, storedTokenSeconds: countTokenSeconds(l.tokens, storage)}, true
	}
	read := min(int64(use.ReadTokens), l.tokens)
	return usage{read: read, plain: l.tokens - read}, true
}

func countTokenSeconds(tokenCount int64, storage time.Duration) int64 {
	return int64(math.Round(float64(tokenCount) * storage.Seconds()))
}

// BillStorage adds to the totals the extension of an explicit cache of tokenCount tokens by r's Storage time.
func (l *Ledger) BillStorage(r *chat.Request, tokenCount int) {
	u := usage{storedTokenSeconds: countTokenSeconds(int64(tokenCount), r.Cache.Stored.Storage)}
	modelIndex, _ := l.selectModel(r.Model)
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, a := range []*account{l.all, l.getAccount(r.Tenant.Key)} {
		for i, m := range l.models {
			rates := m.getRates(moment{Time: r.Arrived}, int64(tokenCount))
			a.all[i].add(rates, u, u)
			if i == modelIndex {
				a.onReceipts[i].add(rates, u, u)
			}
		}
	}
}
