package billing

import (
	"encoding/json/v2"
	"fmt"
	"io"
	"maps"

	"github.com/shopspring/decimal"

	"github.com/warmkv/warmkv/internal/chat"
)

// Amounts are the three bills for some requests.
type Amounts struct {
	Requests int64   `json:"requests"`
	Uncached float64 `json:"uncached_usd"`
	Billed   float64 `json:"billed_usd"` // with well-placed markers
	AsSent   float64 `json:"as_sent_usd"`
}

// A Total is the running bill for all of a viewer's traffic at one model's prices.
type Total struct {
	Price    string  `json:"price"`
	Provider string  `json:"provider"`
	Requests int64   `json:"requests"`
	Uncached float64 `json:"uncached_usd"`
	Billed   float64 `json:"billed_usd"` // with well-placed markers
	AsSent   float64 `json:"as_sent_usd"`

	// These count input tokens as the provider would, with the markers as sent.
	ReadTokens      int64 `json:"as_sent_read_tokens"`
	RateLimitTokens int64 `json:"rate_limit_tokens"`

	OnReceipts Amounts `json:"on_receipts,omitzero"` // the requests whose receipts were priced at this model
}

// An account is the traffic of one API key, or of all.
type account struct {
	all, onReceipts []runningSum             // by model, since this process started
	loaded          map[string]modelBalances // by model name, from earlier processes
}

func (l *Ledger) newAccount() *account {
	return &account{all: make([]runningSum, len(l.models)), onReceipts: make([]runningSum, len(l.models))}
}

// A runningSum counts tokens, so that a request costs no decimal arithmetic.
type runningSum struct {
	requestCount   int64
	billed, asSent usageSum
}

func (s *runningSum) add(c *tokenRates, billed, asSent usage) {
	s.requestCount++
	s.billed.add(c, billed)
	s.asSent.add(c, asSent)
}

// A balance is in dollars, so that it stays valid when prices change.
type balance struct {
	Requests        int64           `json:"requests"`
	Uncached        decimal.Decimal `json:"uncached_usd"`
	Billed          decimal.Decimal `json:"billed_usd"`
	AsSent          decimal.Decimal `json:"as_sent_usd"`
	ReadTokens      int64           `json:"as_sent_read_tokens"`
	RateLimitTokens int64           `json:"rate_limit_tokens"`
}

type modelBalances struct {
	All        balance `json:"all"`
	OnReceipts balance `json:"on_receipts"`
}

func (b balance) plus(s *runningSum, m *model) balance {
	_, billed, uncached := s.billed.sum()
	sent, asSent, _ := s.asSent.sum()
	return balance{
		b.Requests + s.requestCount, b.Uncached.Add(uncached), b.Billed.Add(billed), b.AsSent.Add(asSent),
		b.ReadTokens + sent.read, b.RateLimitTokens + m.rules.limited(sent),
	}
}

func (b balance) getAmounts() Amounts {
	return Amounts{b.Requests, b.Uncached.InexactFloat64(), b.Billed.InexactFloat64(), b.AsSent.InexactFloat64()}
}

// getBalances keeps the loaded balances of models that the price file no longer lists.
func (a *account) getBalances(models []*model) map[string]modelBalances {
	balances := make(map[string]modelBalances, len(models))
	maps.Copy(balances, a.loaded)
	for i, m := range models {
		loaded := a.loaded[m.Name]
		balances[m.Name] = modelBalances{loaded.All.plus(&a.all[i], m), loaded.OnReceipts.plus(&a.onReceipts[i], m)}
	}
	return balances
}

// Totals sums the viewer's traffic at every price, in the price file's order.
func (l *Ledger) Totals(v chat.Viewer) []Total {
	l.mu.Lock()
	defer l.mu.Unlock()
	a, found := l.all, v.Owner
	if !found {
		a, found = l.tenants.Peek(v.Key)
	}
	if !found {
		a = l.newAccount()
	}
	balances := a.getBalances(l.models)
	totals := make([]Total, len(l.models))
	for i, m := range l.models {
		b := balances[m.Name]
		all := b.All.getAmounts()
		totals[i] = Total{
			Price: m.Name, Provider: m.Provider, Requests: all.Requests, Uncached: all.Uncached, Billed: all.Billed,
			AsSent: all.AsSent, ReadTokens: b.All.ReadTokens, RateLimitTokens: b.All.RateLimitTokens,
			OnReceipts: b.OnReceipts.getAmounts(),
		}
	}
	return totals
}

const totalsVersion = 1

type totalsFile struct {
	Version int                      `json:"warmkv_totals"`
	All     map[string]modelBalances `json:"all"`
	Tenants []tenantBalances         `json:"tenants"` // least recently used first
}

type tenantBalances struct {
	KeyDigest string                   `json:"key_digest"`
	Models    map[string]modelBalances `json:"models"`
}

// CountRequests returns how many requests this process has billed. Save has nothing new until it changes.
func (l *Ledger) CountRequests() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.all.all[0].requestCount
}

// Save writes the totals for Load. They hold the digests of API keys, and no prompt.
func (l *Ledger) Save(w io.Writer) error {
	l.mu.Lock()
	file := totalsFile{Version: totalsVersion, All: l.all.getBalances(l.models)}
	keys := l.tenants.Keys()
	l.mu.Unlock()
	for _, key := range keys { // one at a time, so that requests do not wait for all of them
		l.mu.Lock()
		if a, found := l.tenants.Peek(key); found {
			file.Tenants = append(file.Tenants, tenantBalances{key, a.getBalances(l.models)})
		}
		l.mu.Unlock()
	}
	return json.MarshalWrite(w, file, json.Deterministic(true))
}

// Load continues the totals that Save wrote. It is called before the first request, and changes nothing if it fails.
func (l *Ledger) Load(r io.Reader) error {
	var file totalsFile
	if err := json.UnmarshalRead(r, &file); err != nil {
		return fmt.Errorf("the saved totals are corrupt: %w", err)
	}
	if file.Version != totalsVersion {
		return fmt.Errorf("the saved totals have version %d; this warmkv reads version %d", file.Version, totalsVersion)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.all.loaded = file.All
	for _, tenant := range file.Tenants {
		l.getAccount(tenant.KeyDigest).loaded = tenant.Models
	}
	return nil
}

// getAccount creates the account if necessary. The caller holds l.mu.
func (l *Ledger) getAccount(key string) *account {
	a, found := l.tenants.Get(key)
	if !found {
		a = l.newAccount()
		l.tenants.Add(key, a)
	}
	return a
}
