package billing

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/warmkv/warmkv/internal/chat"
)

// The expected amounts are at $1.25 for input, $0.125 for a read and $4.50 an hour, each per million tokens.
func TestExplicitCacheBill(t *testing.T) {
	prices, err := Load(nil)
	if err != nil {
		t.Fatal(err)
	}
	ledger, err := NewLedger(prices, "")
	if err != nil {
		t.Fatal(err)
	}
	const model = "gemini-2.5-pro"
	now := time.Date(2027, 1, 4, 7, 0, 0, 0, time.UTC)
	newRequest := func(use chat.ExplicitUse) *chat.Request {
		return &chat.Request{Model: model, Arrived: now, Raw: &chat.Raw{}, Cache: chat.CacheHints{Stored: use}}
	}
	expectAmount := func(name string, actual, expected float64) {
		if math.Abs(actual-expected) > 1e-9 {
			t.Errorf("%s is %v, expected %v", name, actual, expected)
		}
	}
	bill := func(use chat.ExplicitUse, tokenCount int) chat.Bill {
		prompt := &chat.Prompt{Tokens: make([]int32, tokenCount)}
		return ledger.Open(Call{Request: newRequest(use), Prompt: prompt, Start: now}).Close(0)
	}
	creation := bill(chat.ExplicitUse{Storage: 30 * time.Minute}, 100_000)
	expectAmount("the creation", creation.AsSent, 0.125+0.225)
	expectAmount("the creation uncached", creation.Uncached, 0)
	expectAmount("a read", bill(chat.ExplicitUse{ReadTokens: 100_000}, 101_000).AsSent, 0.0125+0.00125)
	ledger.BillStorage(newRequest(chat.ExplicitUse{Storage: time.Hour}), 100_000)
	totals := ledger.Totals(chat.Viewer{Owner: true})
	total := totals[slices.IndexFunc(totals, func(t Total) bool { return t.Price == model })]
	expectAmount("the total", total.OnReceipts.AsSent, 0.35+0.01375+0.45)
}
