package billing

import (
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/kvstore"
)

// maxTenants bounds the totals by API key. The owner's totals still count those that were dropped.
const maxTenants = 1024

// A Call is one request to bill.
type Call struct {
	Request    *chat.Request
	Prompt     *chat.Prompt
	Chain      kvstore.Chain // of Prompt.Tokens, with the tenant in its root
	Start      time.Time
	FirstToken time.Time
}

// A Ledger bills requests at every model's prices, and keeps totals. It is safe for concurrent use.
type Ledger struct {
	modelSelector
	caches  []cache // distinct
	cacheOf []int   // by model

	mu      sync.Mutex // guards the rest
	mem     *memory
	all     *account
	tenants *simplelru.LRU[string, *account]
}

// NewLedger returns a ledger whose bills are at the named price. For "", a request that names a known hosted model
// is billed at that model's prices, and any other at DefaultPrice.
func NewLedger(prices *Prices, priceName string) (*Ledger, error) {
	selector, err := newModelSelector(prices, priceName)
	if err != nil {
		return nil, err
	}
	l := &Ledger{modelSelector: selector, mem: newMemory(1)}
	l.all = l.newAccount()
	l.caches, l.cacheOf = l.listCaches()
	l.tenants, err = simplelru.NewLRU[string, *account](maxTenants, nil)
	return l, err
}

// Recall notes a chain that was sent before this ledger began, so that a restart does not bill it as new.
func (l *Ledger) Recall(chain kvstore.Chain, sent time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.mem.recordChain(chain, sent, nil)
}

// A Tab is a request whose input has been priced, and whose answer is still being written.
type Tab struct {
	ledger      *Ledger
	key         string
	layout      *layout
	simulations []*cacheSimulation // by cache
	billed      []usage            // by model
	advice      advice

	modelIndex int // of the model on the receipt
}

// Open prices a request's input. Calling it at the first token
// lets requests that finish during a long answer read what this one wrote, as they would at a provider.
func (l *Ledger) Open(c Call) *Tab {
	lay := newLayout(c)
	t := &Tab{
		ledger: l, key: c.Request.Tenant.Key, layout: lay,
		simulations: make([]*cacheSimulation, len(l.caches)), billed: make([]usage, len(l.models)),
	}
	t.modelIndex, _ = l.selectModel(c.Request.Model)
	asked := lay.longestTTL()

	l.mu.Lock()
	defer l.mu.Unlock()
	for i, c := range l.caches {
		t.simulations[i] = l.mem.plan(c, lay)
	}
	for i, m := range l.models {
		ttl := m.rules.nearestTTL(asked)
		live := l.mem.countLive(lay.chain, lay.start, m.rules.TTLs[ttl])
		t.billed[i] = ideal(
			lay.tokens,
			int64(len(lay.chain))*lay.linkTokens,
			int64(live)*lay.linkTokens,
			m.MinTokens,
			ttl,
		)
	}
	t.advice = t.simulations[l.cacheOf[t.modelIndex]].advise(l.models[t.modelIndex])
	if _, isExplicit := l.models[t.modelIndex].getExplicitUsage(lay); isExplicit {
		t.advice = advice{}
	}
	l.mem.commit(lay, t.simulations)
	return t
}

// longestTTL is the longest lifetime that the request asks for, or 0.
func (l *layout) longestTTL() time.Duration {
	ttl := l.hints.TTL
	if l.hints.Marker != nil {
		ttl = max(ttl, l.hints.Marker.TTL)
	}
	for i := range l.blocks {
		if m := l.blocks[i].marker; m != nil {
			ttl = max(ttl, m.TTL)
		}
	}
	return ttl
}

// Close adds the output and returns the bill. It is called once.
func (t *Tab) Close(outputTokens int) chat.Bill {
	l := t.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	tenant := l.getAccount(t.key)
	for _, v := range t.simulations {
		v.noteOutput(int64(outputTokens))
	}
	var bill chat.Bill
	for i, m := range l.models {
		c := m.getRates(moment{Time: t.layout.start}, t.layout.tokens)
		billed, asSent := t.billed[i], t.simulations[l.cacheOf[i]].usage
		if explicit, isExplicit := m.getExplicitUsage(t.layout); isExplicit {
			billed, asSent = explicit, explicit
		}
		billed.output, asSent.output = int64(outputTokens), int64(outputTokens)
		tenant.all[i].add(c, billed, asSent)
		l.all.all[i].add(c, billed, asSent)
		if i != t.modelIndex {
			continue
		}
		tenant.onReceipts[i].add(c, billed, asSent)
		l.all.onReceipts[i].add(c, billed, asSent)
		asSentCost := c.cost(asSent)
		bill = chat.Bill{
			Price: m.Name, Uncached: c.cost(billed.uncached()).InexactFloat64(),
			Billed: c.cost(billed).InexactFloat64(), AsSent: asSentCost.InexactFloat64(),
			Advice: t.advice.String(), AdviceCode: t.advice.code,
			AdviceUSD: asSentCost.Sub(c.cost(t.advice.getFixedUsage(asSent))).InexactFloat64(),
		}
	}
	return bill
}

// LostUSD is how much lower Billed would be without the miss, had it cost this many tokens.
func (t *Tab) LostUSD(cause chat.Cause, tokens int) float64 {
	if cause != chat.Diverged && cause != chat.Expired { // the rest happen only on this machine
		return 0
	}
	l, lay := t.ledger, t.layout
	m, billed := l.models[t.modelIndex], t.billed[t.modelIndex]
	blocks := int64(len(lay.chain)) * lay.linkTokens
	read := billed.read + int64(tokens)
	if cause == chat.Expired { // the provider has its own TTL, and may still have read them
		read = max(billed.read, int64(tokens))
	}
	c := m.getRates(moment{Time: lay.start}, lay.tokens)
	fixed := ideal(lay.tokens, blocks, min(read, blocks), m.MinTokens, m.rules.nearestTTL(lay.longestTTL()))
	return c.cost(billed).Sub(c.cost(fixed)).InexactFloat64()
}
