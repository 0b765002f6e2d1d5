package web_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warmkv/warmkv/internal/billing"
	"github.com/warmkv/warmkv/internal/browsertest"
	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server"
	"github.com/warmkv/warmkv/server/wire"
)

const (
	ownerSecret = "secret"
	blockTokens = 64

	// rejectedPrompt is the system prompt for which a fakeService's Complete fails.
	rejectedPrompt = "rejected"

	// markup would create an image, or end the page's script, if it were ever parsed as HTML.
	markup = `</script><img src=x><b>bold</b>`
)

func getTenantLabel(apiKey string) string { return chat.Tenant{Key: chat.KeyDigest(apiKey)}.Label() }

// A fakeService serves the state that a test gives it. Its tokens are bytes, and it caches the last prompt.
// The page is tested on the real engine in e2e.
type fakeService struct {
	wire.Service
	treeCalls atomic.Int32

	mu           sync.Mutex // guards the rest
	receipts     []*chat.Receipt
	running      []chat.RunningRequest
	branches     []chat.Branch
	cachedPrompt string
}

func (s *fakeService) updateState(update func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	update()
}

// newReceipt returns a receipt of Alice's, with one millisecond for each computed token.
func newReceipt(promptTokens, reusedTokens int, source chat.Source) *chat.Receipt {
	computed := float64(promptTokens - reusedTokens)
	billed := computed*5e-6 + float64(reusedTokens)*2e-7
	return &chat.Receipt{
		ID: fmt.Sprint(rand.Uint64()), Time: time.Now(), Model: markup, Tenant: getTenantLabel("alice"),
		PromptTokens: promptTokens, ReusedTokens: reusedTokens, Source: source,
		TTFT: computed, ColdTTFT: float64(promptTokens), Phases: chat.Phases{Prefill: computed},
		Bill: chat.Bill{
			Price: billing.DefaultPrice, Uncached: float64(promptTokens) * 4e-6, Billed: billed, AsSent: billed,
		},
	}
}

func (s *fakeService) addReceipts(receipts ...*chat.Receipt) {
	s.updateState(func() { s.receipts = append(s.receipts, receipts...) })
}

func newBranch(id, parent, apiKey string, start, blockCount int, source chat.Source) chat.Branch {
	return chat.Branch{
		ID: id, Parent: parent, Tenant: getTenantLabel(apiKey), Start: start, Blocks: blockCount, Source: source,
		Expires: time.Now().Add(time.Hour).Truncate(time.Minute),
	}
}

// newBusyService returns a service with requestCount receipts and 1,000 branches, all Alice's.
func newBusyService(requestCount int) *fakeService {
	service, random := &fakeService{}, rand.New(rand.NewPCG(1, 2))
	for range requestCount {
		promptTokens := 200 + random.IntN(20_000)
		source := []chat.Source{chat.FromSlot, chat.FromRAM, chat.FromDisk, chat.FromNone}[random.IntN(4)]
		receipt := newReceipt(promptTokens, promptTokens-20-random.IntN(150), source)
		if source == chat.FromNone {
			receipt = newReceipt(promptTokens, 0, source)
			receipt.Miss = &chat.Miss{
				Cause: chat.Expired, Fix: "Raise --ttl.", LostTokens: promptTokens, LostSeconds: 2, LostUSD: 0.01,
			}
		}
		service.addReceipts(receipt)
	}
	root := newBranch("root", "", "alice", 0, 2000, chat.FromSlot)
	service.branches = append(service.branches, root)
	for i := range 999 {
		child := newBranch(fmt.Sprint(i), root.ID, "alice", root.Blocks, 1+i%9, chat.FromDisk)
		child.Expires = root.Expires
		service.branches = append(service.branches, child)
	}
	return service
}

func filterVisible[T any](viewer chat.Viewer, items []T, getTenant func(T) string) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool {
		return !viewer.Owner && getTenant(item) != chat.Tenant{Key: viewer.Key}.Label()
	})
}

func (s *fakeService) Receipts(viewer chat.Viewer, afterID string) []*chat.Receipt {
	s.mu.Lock()
	defer s.mu.Unlock()
	start := 1 + slices.IndexFunc(s.receipts, func(r *chat.Receipt) bool { return r.ID == afterID })
	return filterVisible(viewer, s.receipts[start:], func(r *chat.Receipt) string { return r.Tenant })
}

func (s *fakeService) RunningRequests(viewer chat.Viewer) []chat.RunningRequest {
	s.mu.Lock()
	defer s.mu.Unlock()
	return filterVisible(viewer, s.running, func(r chat.RunningRequest) string { return r.Tenant })
}

func (s *fakeService) Tree(viewer chat.Viewer) []chat.Branch {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.treeCalls.Add(1)
	return filterVisible(viewer, s.branches, func(b chat.Branch) string { return b.Tenant })
}

func (s *fakeService) Inspect(_ context.Context, request *chat.Request) (*chat.Inspection, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	text, inspection, hash := request.Messages[0].Text(), &chat.Inspection{Source: chat.FromSlot}, uint32(0)
	for i := range len(text) {
		inspection.Tokens = append(inspection.Tokens, int32(text[i]))
		inspection.Pieces = append(inspection.Pieces, text[i:i+1])
		hash = hash*31 + uint32(text[i])
		if (i+1)%blockTokens == 0 {
			inspection.Hashes = append(inspection.Hashes, fmt.Sprintf("%08x", hash))
			if strings.HasPrefix(s.cachedPrompt, text[:i+1]) {
				inspection.CachedBlocks++
			}
		}
	}
	return inspection, nil
}

func (s *fakeService) Complete(
	_ context.Context, request *chat.Request, emit func(chat.Event) error,
) (*chat.Reply, error) {
	prompt := request.Messages[0].Text()
	if prompt == rejectedPrompt {
		return nil, chat.Errorf(chat.Invalid, "the prompt is too long")
	}
	s.updateState(func() { s.cachedPrompt = prompt })
	return &chat.Reply{Receipt: newReceipt(len(prompt), 0, chat.FromNone)}, emit(chat.Event{Text: markup})
}

// Totals charges $1, $2 and $3 a request at one model, and ten times that at another of the same provider.
func (s *fakeService) Totals(viewer chat.Viewer) []billing.Total {
	count := len(s.Receipts(viewer, ""))
	newTotal := func(price string, usd float64) billing.Total {
		return billing.Total{
			Price: price, Provider: "Anthropic", Requests: int64(count),
			Billed: usd, AsSent: 2 * usd, Uncached: 3 * usd,
		}
	}
	billed := newTotal(billing.DefaultPrice, float64(count))
	billed.OnReceipts = billing.Amounts{
		Requests: billed.Requests, Uncached: billed.Uncached, Billed: billed.Billed, AsSent: billed.AsSent,
	}
	return []billing.Total{billed, newTotal("claude-opus-5", 10*float64(count))}
}

func (*fakeService) Observe(func(*chat.Receipt)) {}

func (*fakeService) Stats() chat.Stats { return chat.Stats{TTLSeconds: 3600} }

func (*fakeService) Models(context.Context) ([]chat.Model, error) {
	return []chat.Model{{Name: markup}}, nil
}

// A fixture is a browser and a server at a fixed address, which a test can restart or stall.
type fixture struct {
	*browsertest.Tab
	url       string
	handler   atomic.Pointer[http.Handler]
	stalled   atomic.Bool
	pollCount atomic.Int32
}

// newFixture opens the owner's page on view.
func newFixture(t testing.TB, service wire.Service, view string) *fixture {
	f := &fixture{}
	f.restartServer(service, ownerSecret)
	listener := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if f.stalled.Load() {
			<-r.Context().Done()
			return
		}
		(*f.handler.Load()).ServeHTTP(w, r)
		if strings.HasSuffix(r.URL.Path, "/live") {
			f.pollCount.Add(1)
		}
	}))
	t.Cleanup(listener.Close)
	f.url, f.Tab = listener.URL, browsertest.OpenTab(t)
	f.LoadPage(f.url + "/#owner=" + ownerSecret + "&view=" + view)
	f.WaitForText("#account", "Owner")
	return f
}

func (f *fixture) restartServer(service wire.Service, secret string) {
	f.handler.Store(new(server.New(service, server.Config{OwnerSecret: secret})))
}

func (f *fixture) openView(hash string) {
	browsertest.Evaluate[string](f.Tab, fmt.Sprintf("location.hash = %q", hash))
	view, lessonID, isLesson := strings.Cut(hash, "/")
	f.WaitForText("#view-"+view, "")
	if isLesson {
		f.WaitForText(`#syllabus [aria-current][href$="`+lessonID+`"]`, "")
	}
}

func (f *fixture) countElements(selector string) int {
	return browsertest.Evaluate[int](f.Tab, fmt.Sprintf("document.querySelectorAll(%q).length", selector))
}
