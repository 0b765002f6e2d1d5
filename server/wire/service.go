// Package wire is what the protocol packages share: the service that they
// translate for, and the reading and writing of HTTP bodies.
package wire

import (
	"context"

	"github.com/warmkv/warmkv/internal/billing"
	"github.com/warmkv/warmkv/internal/chat"
)

// A Service answers requests. Errors that a client may see are *chat.Error.
type Service interface {
	TextService
	RecordService

	// Complete answers req. It calls emit, which may be nil, from the calling goroutine.
	Complete(ctx context.Context, req *chat.Request, emit func(chat.Event) error) (*chat.Reply, error)
	// CountTokens gives the length of req's prompt, even past the context.
	CountTokens(ctx context.Context, req *chat.Request) (int, error)
	// Inspect shows req's tokens and blocks, and how many are cached. It renews nothing.
	Inspect(ctx context.Context, req *chat.Request) (*chat.Inspection, error)

	// Models lists the served models, and Model finds the one that a request's name stands for.
	Models(ctx context.Context) ([]chat.Model, error)
	Model(ctx context.Context, name string) (chat.Model, error)
	// Load loads req.Model and applies req.KeepAlive; zero saves its state and unloads it.
	Load(ctx context.Context, req *chat.Request) error
	// Ready is nil while requests can be served.
	Ready() error

	// Receipt finds one recent receipt.
	Receipt(v chat.Viewer, id string) (*chat.Receipt, bool)
	// Receipts lists recent receipts, oldest first, that came after the one with the given id ("" for all).
	Receipts(v chat.Viewer, after string) []*chat.Receipt
	// RunningRequests lists the viewer's requests that have no receipt yet, oldest first.
	RunningRequests(v chat.Viewer) []chat.RunningRequest
	// Tree lists the cached prefixes, parents first.
	Tree(v chat.Viewer) []chat.Branch
	// Totals sums the viewer's traffic at every price.
	Totals(v chat.Viewer) []billing.Total
	Stats() chat.Stats
	// Observe calls f with every later receipt. f must not block.
	Observe(f func(*chat.Receipt))
}
