package billing

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/kvstore"
)

func from(key string, r *chat.Request) *chat.Request {
	r.Tenant.Key = key
	return r
}

func TestBilledFollowsEachModelsTTLAndMinimum(t *testing.T) {
	c := newClient(t, "claude-opus-5")
	c.output = 100
	prefix := say(chat.System, "system", 3200)
	c.send(request(prefix))
	c.wait(4 * time.Minute)
	c.send(request(prefix))
	c.wait(10 * time.Minute)
	c.send(request(prefix))
	want := map[string]float64{
		"claude-opus-5":   0.02 + 0.0016 + 0.02 + 0.0075,
		"claude-opus-4-6": 3*0.016 + 0.0075,
		"gpt-6-astra":     0.04 + 2*0.0032 + 0.015,
	}
	for _, total := range c.Totals(chat.Viewer{}) {
		if billed, ok := want[total.Price]; ok && total.Billed != billed {
			t.Errorf("%s bills %v, want %v", total.Price, total.Billed, billed)
		}
	}
	c.wait(10 * time.Minute)
	if c.send(request(marked(prefix, time.Hour))); c.bill.Billed != 0.0016+0.0025 {
		t.Errorf("a request that asks for 1h is billed %v", c.bill.Billed)
	}
}

func TestARecalledPrefixIsReadWithinTheTTL(t *testing.T) {
	for ago, want := range map[time.Duration]float64{4 * time.Minute: 0.0016, 6 * time.Minute: 0.02} {
		c, r := newClient(t, "claude-opus-5"), request(say(chat.System, "system", 3200))
		c.Recall(callOf(r, c.now).Chain, c.now.Add(-ago))
		if c.send(r); c.bill.Billed != want {
			t.Errorf("last sent %v ago: billed %v, want %v", ago, c.bill.Billed, want)
		}
	}
}

func TestTenantsShareNeitherHitsNorTotals(t *testing.T) {
	c := newClient(t, "")
	c.send(from("a", markLast(turns(1))))
	first := c.bill
	c.send(from("a", markLast(turns(1))))
	if c.send(from("b", markLast(turns(1)))); c.bill != first {
		t.Errorf("another tenant's first bill is %+v, want %+v", c.bill, first)
	}
	for v, want := range map[chat.Viewer]int64{{Key: "a"}: 2, {Key: "b"}: 1, {Key: "c"}: 0, {Owner: true}: 3} {
		if got := c.Totals(v)[0]; got.Requests != want || got.Uncached != float64(want*8)/1000 {
			t.Errorf("%+v sees %+v", v, got)
		}
	}
}

func TestConcurrentTotalsAreExact(t *testing.T) {
	c := newClient(t, "deepseek-flash")
	var wg sync.WaitGroup
	for i := range 8 {
		wg.Go(func() {
			for j := range 125 {
				c.Open(callOf(from(fmt.Sprint(i), request(say(chat.User, fmt.Sprint(j), 11))), monday)).Close(0)
				c.Totals(chat.Viewer{Key: "0"})
			}
		})
	}
	wg.Wait()
	if got := c.total(); got.Uncached != 0.00165 || got.Requests != 1000 {
		t.Errorf("the total is %+v", got)
	}
}

func TestRequestIsBilledAtTheModelThatItNames(t *testing.T) {
	following, fixed := newClient(t, ""), newClient(t, "gpt-4o")
	for name, expected := range map[string]string{
		"claude-sonnet-4-5-20250929": "claude-sonnet-4-5", "us.anthropic.claude-sonnet-4-5-20250929-v1:0": "claude-sonnet-4-5",
		"anthropic/claude-sonnet-4.6": "claude-sonnet-4-6", "claude-opus-5[1m]": "claude-opus-5",
		"GPT-5-mini-2025-08-07": "gpt-5-mini", "gpt-5": "gpt-5", "gpt-5.6": "gpt-5.6-sol",
		"models/gemini-2.5-pro": "gemini-2.5-pro", "gpt-5-pro": DefaultPrice, "qwen3:8b": DefaultPrice, "": DefaultPrice,
	} {
		r := request(say(chat.User, "a", 1000))
		r.Model = name
		following.send(r)
		fixed.send(r)
		if following.bill.Price != expected || fixed.bill.Price != "gpt-4o" {
			t.Errorf("%q is billed at %s, and with --price at %s", name, following.bill.Price, fixed.bill.Price)
		}
	}
	for _, total := range following.Totals(chat.Viewer{}) {
		if total.Price == "claude-sonnet-4-5" &&
			(total.OnReceipts != Amounts{2, 0.006, 0.006, 0.006} || total.Requests != 11) {
			t.Errorf("got %+v", total)
		}
	}
}

func TestAdviceHasACodeAndACost(t *testing.T) {
	c, r := newClient(t, ""), request(say(chat.System, "system", 6400))
	for _, expected := range []float64{0, 0.02432} { // 6,400 tokens at $4, less the same at $0.20
		c.send(r)
		if c.bill.AdviceCode != codeNoMarker || c.bill.AdviceUSD != expected {
			t.Errorf("got %+v, expected a loss of %v", c.bill, expected)
		}
	}
	r = markLast(r.Messages)
	c.send(r)
	c.wait(10 * time.Minute)
	c.send(r)
	if c.bill.AdviceCode != codeExpired || c.bill.AdviceUSD != 0.03072 { // a write at $5, less a read
		t.Errorf("got %+v", c.bill)
	}
}

func TestHitHasNoAdviceCost(t *testing.T) {
	c, r := newClient(t, ""), request(marked(say(chat.System, "system", 6390), 0), say(chat.User, "question", 100))
	c.send(r)
	c.send(r)
	if c.bill.AdviceCode != "" || c.bill.AdviceUSD != 0 {
		t.Errorf("with a marker just before a block boundary, got %+v", c.bill)
	}
}

func TestTotalsSurviveSaveAndLoad(t *testing.T) {
	continuous, restarted := newClient(t, ""), newClient(t, "")
	for i := range 3 {
		for _, c := range []*client{continuous, restarted} {
			c.send(from(fmt.Sprint(i%2), request(say(chat.User, fmt.Sprint(i), 2000))))
		}
		var saved bytes.Buffer
		if err := restarted.Save(&saved); err != nil {
			t.Fatal(err)
		}
		restarted = newClient(t, "")
		errorHas(t, restarted.Load(bytes.NewReader(saved.Bytes()[:saved.Len()/2])), "corrupt")
		if err := restarted.Load(&saved); err != nil {
			t.Fatal(err)
		}
	}
	for viewer, requestCount := range map[chat.Viewer]int64{{Key: "0"}: 2, {Key: "1"}: 1, {Owner: true}: 3} {
		actual := restarted.Totals(viewer)
		if !slices.Equal(actual, continuous.Totals(viewer)) || actual[0].Requests != requestCount {
			t.Errorf("%+v sees %+v", viewer, actual[0])
		}
	}
}

func TestLostUSD(t *testing.T) {
	c := newClient(t, "")
	long := request(say(chat.User, "a", 128_000))
	for _, tc := range []struct {
		why   string
		req   *chat.Request
		cause chat.Cause
		lost  int
		want  float64
	}{
		{"a write less a read", long, chat.Diverged, 100_000, 0.48},
		{"the provider still had it", long, chat.Expired, 100_000, 0},
		{"only this machine lost it", request(say(chat.User, "b", 128_000)), chat.Evicted, 100_000, 0},
		{"under the minimum", request(say(chat.User, "c", 400)), chat.Diverged, 384, 0},
	} {
		if got := c.Open(callOf(tc.req, monday)).LostUSD(tc.cause, tc.lost); got != tc.want {
			t.Errorf("got %v, want %v: %s", got, tc.want, tc.why)
		}
	}
}

func randomRequest(rng *rand.Rand) *chat.Request {
	marker := func() *chat.Marker {
		if rng.IntN(4) > 0 {
			return nil
		}
		return &chat.Marker{TTL: time.Duration(rng.IntN(2)) * time.Hour}
	}
	r := &chat.Request{
		Cache: chat.CacheHints{Marker: marker(), Explicit: rng.IntN(4) == 0, Key: []string{"", "", "k"}[rng.IntN(3)]},
	}
	for range rng.IntN(2) {
		r.Tools = append(r.Tools, chat.Tool{Name: "f", Description: text("tool", 700), Marker: marker()})
	}
	for i := range rng.IntN(8) {
		m := chat.Message{Role: []chat.Role{chat.System, chat.User, chat.Assistant, chat.ToolResult}[i%4]}
		switch rng.IntN(12) {
		case 0:
			m.Reasoning = "hm"
		case 1:
			m.Parts = []chat.Part{{Marker: marker()}}
		case 2:
			m.ToolCalls = []chat.ToolCall{{Name: "f", Arguments: "{}", Marker: marker()}}
		default:
			m.Parts = []chat.Part{{Text: text(fmt.Sprint(i, rng.IntN(5)/4), 1500), Marker: marker()}}
		}
		r.Messages = append(r.Messages, m)
	}
	return r
}

func TestEveryInputTokenPaysExactlyOneRate(t *testing.T) {
	for _, price := range []string{"claude-opus-5", "gpt-6-astra", "gpt-4o", "deepseek-flash"} {
		rng := rand.New(rand.NewPCG(3, 4))
		c := newClient(t, price)
		for i := range 1500 {
			c.wait(time.Duration(rng.IntN(200)) * time.Second)
			call := callOf(randomRequest(rng), c.now)
			c.output = rng.IntN(2000)
			u := c.call(call)
			if u.input() != int64(len(call.Prompt.Tokens)) || min(u.plain, u.read, u.written[0], u.written[1]) < 0 ||
				u.read > 0 && u.read < c.models[c.defaultIndex].MinTokens {
				t.Fatalf("%s, request %d of %d tokens: %+v", price, i, len(call.Prompt.Tokens), u)
			}
		}
		if c.total().ReadTokens == 0 {
			t.Errorf("%s never read its cache", price)
		}
	}
}

func TestHistoryAgreesWithTheIndex(t *testing.T) {
	rng := rand.New(rand.NewPCG(5, 6))
	now := monday
	index := kvstore.NewIndex(0, 5*time.Minute, func() time.Time { return now })
	h := history{newRecent[accessTimes](200)}
	for range 3000 {
		now = now.Add(time.Duration(rng.IntN(4)) * time.Minute / 2)
		tokens := make([]int32, rng.IntN(12))
		for i := range tokens {
			tokens[i] = rng.Int32N(2)
		}
		chain := kvstore.NewChain(kvstore.Hash{}, tokens, 1)
		if got, want := h.countLive(chain, now, lifetime(5*time.Minute)), index.Match(chain); got != want {
			t.Fatalf("%d blocks are live, want %d", got, want)
		}
		h.recordChain(chain, now, nil)
		index.Touch(chain)
	}
	if !h.hasEvicted {
		t.Error("the history never turned over")
	}
}

// agentCall is a coding agent's request of 128K tokens: 40 tools, 200 turns and three markers.
func agentCall() Call {
	r := request(marked(say(chat.System, "system", 12_000), 0))
	r.Cache.Key = "session"
	for i := range 40 {
		r.Tools = append(r.Tools, chat.Tool{Name: "f", Description: text(fmt.Sprint("tool", i), 1499)})
	}
	for i := range 200 {
		r.Messages = append(r.Messages, say([]chat.Role{chat.User, chat.Assistant}[i%2], fmt.Sprint("m", i), 2262))
	}
	r.Messages[198] = marked(r.Messages[198], 0)
	r.Messages[200] = marked(r.Messages[200], 0)
	call := callOf(r, monday)
	p := call.Prompt
	p.Tokens = p.Tokens[:128<<10] // four bytes to a token
	p.Cuts[0].Token = len(p.Tokens)
	call.Chain = call.Chain[:len(p.Tokens)/kvstore.BlockTokens]
	return call
}

// renew makes the call a new tenant's, with blocks that were never seen.
func renew(call Call, rng *rand.Rand) {
	call.Request.Tenant.Key = fmt.Sprint(rng.Uint64())
	for i := range call.Chain {
		for j, n := 0, rng.Uint64(); j < 8; j++ {
			call.Chain[i][j] = byte(n >> (8 * j))
		}
	}
}

func TestMemoryIsBounded(t *testing.T) {
	heap := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	call, rng := callOf(markLast(turns(3)), monday), rand.New(rand.NewPCG(7, 8))
	before := heap()
	c := newClient(t, "")
	const requests = 20_000
	for range requests {
		renew(call, rng)
		c.Open(call).Close(0)
	}
	grown := heap() - before
	t.Logf("the ledger holds %d MB", grown>>20)
	if grown > 32<<20 || c.tenants.Len() != maxTenants || !c.mem.hasEvicted || !c.mem.entries.hasEvicted ||
		c.total().Requests != requests {
		t.Errorf("after %d requests it holds %d tenants", c.total().Requests, c.tenants.Len())
	}
}

func BenchmarkBill128K(b *testing.B) {
	for _, name := range []string{"repeated", "new"} {
		b.Run(name, func(b *testing.B) {
			l, _ := NewLedger(builtInPrices(b), "")
			call, rng := agentCall(), rand.New(rand.NewPCG(9, 10))
			for b.Loop() {
				if name == "new" {
					renew(call, rng)
				}
				l.Open(call).Close(0)
			}
		})
	}
}

func TestTallyPicksTheBestTTL(t *testing.T) {
	tally := NewTally(builtInPrices(t), monday)
	chain := kvstore.Chain{{1}, {2}}
	for i := range 4 {
		tally.Add(Traffic{Chain: chain, BlockTokens: 512, Input: 1000, Output: 10, At: time.Unix(int64(600*i), 0)})
	}
	want := TraceBill{
		Price:    "claude-opus-5-5",
		Provider: "Anthropic",
		Uncached: 0.0168,
		Billed:   0.0208,
		TTL:      "5m",
		BestTTL:  "1h",
		Best:     0.0094,
	}
	if got := tally.Bills()[0]; got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
