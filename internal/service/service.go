// Package service is one request's pipeline: normalize, tokenize, schedule, and build the receipt.
// It also loads and unloads the models, and runs the store's maintenance.
package service

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/warmkv/warmkv/internal/backend"
	"github.com/warmkv/warmkv/internal/billing"
	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/internal/explain"
	"github.com/warmkv/warmkv/internal/record"
	"github.com/warmkv/warmkv/internal/records"
	"github.com/warmkv/warmkv/internal/scheduler"
	"github.com/warmkv/warmkv/kvstore"
	"github.com/warmkv/warmkv/kvstore/disk"
	"github.com/warmkv/warmkv/kvstore/ram"
)

// Together these keep warmkv's own heap under 100 MB. docs/limits.md states them.
const (
	maxRequests    = 256 // queued or running
	maxReceipts    = 10_000
	seenBlocks     = 1 << 17 // 8 million tokens
	tokenizerBytes = 12 << 20
	historyBytes   = 12 << 20
)

// maintenanceInterval is how often TTLs, budgets and clearings are applied with no request to prompt it.
const maintenanceInterval = time.Second

// Options configure a Service.
type Options struct {
	Library    backend.Library
	TTL        time.Duration // 0 never expires
	IdleUnload time.Duration // 0 keeps models loaded
	NoPrefetch bool          // do not prefill the next turn while idle

	Arena      *ram.Arena
	RAMBudget  func(heldBytes int64) int64
	Directory  disk.Directory // where clearings are announced, also with the disk tier off; "" for none
	DiskBudget int64          // 0 turns the disk tier off

	Ledger *billing.Ledger
	Record *record.Writer // may be nil
	Now    func() time.Time
	Log    *slog.Logger
}

// A Service answers requests from a library of models.
type Service struct {
	options   Options
	store     *kvstore.Store
	records   *records.Store
	models    *modelSet
	counters  scheduler.Counters
	requests  requestTable
	receipts  receiptLog
	prefixes  *prefixLog
	history   *explain.History
	migration *migration

	clearingMu   sync.Mutex // serializes followClearings, and guards lastClearing
	lastClearing time.Time

	stop             context.CancelFunc
	maintenance      sync.WaitGroup
	maintenanceCount int
}

// New starts a service with no model loaded.
func New(options Options) (s *Service, err error) {
	s = &Service{options: options, history: explain.NewHistory(historyBytes)}
	s.lastClearing = s.readWallClock()
	s.prefixes, err = newPrefixLog(options.TTL, s.readWallClock)
	if err != nil {
		return nil, err
	}
	storeOptions := kvstore.Options{
		TTL: options.TTL, Arena: options.Arena, RAMBudget: options.RAMBudget, DiskBudget: options.DiskBudget,
		IsBusy: func() bool { return s.requests.count() > 0 }, Now: options.Now, Log: options.Log,
	}
	if options.DiskBudget > 0 {
		storeOptions.Directory = options.Directory
	}
	s.store, err = kvstore.Open(storeOptions)
	if err != nil {
		return nil, err
	}
	s.records = openRecords(options)
	s.migration = s.openMigration(storeOptions.Directory)
	s.models = newModelSet(options, s.newRunner)

	var ctx context.Context
	ctx, s.stop = context.WithCancel(context.Background())
	s.maintenance.Go(func() {
		for ticks := time.Tick(maintenanceInterval); ctx.Err() == nil; {
			s.runMaintenance()
			select {
			case <-ctx.Done():
			case <-ticks:
			}
		}
	})
	return s, nil
}

// readWallClock is the time for TTLs, which must count the time that a laptop sleeps.
func (s *Service) readWallClock() time.Time { return s.options.Now().Round(0) }

func (s *Service) warn(message string, err error) {
	if err != nil {
		s.options.Log.Warn(message, "error", err)
	}
}

func (s *Service) runMaintenance() {
	s.followClearings()
	s.warn("the cache's maintenance failed", s.store.Maintain())
	s.expireQuotations()
	if s.maintenanceCount%60 == 0 {
		s.listUnmigrated()
		s.warn("expired records could not be removed", s.records.Sweep())
	}
	s.maintenanceCount++
}

// Stats returns the server's counters.
func (s *Service) Stats() chat.Stats {
	store, running := s.store.Stats(), int(s.counters.Running.Load())
	return chat.Stats{
		Running: running, Queued: max(0, s.requests.count()-running),
		RAMBytes: store.RAMBytes, RAMBudget: store.RAMBudget, DiskBytes: store.DiskBytes, DiskBudget: store.DiskBudget,
		DiskWrittenBytes: store.DiskWrittenBytes, DiskPending: store.UnwrittenCount,
		Saves: store.AddedCount, ExportedBytes: store.AddedStateBytes,
		Restores: s.counters.Restores.Load(), ImportedBytes: s.counters.ImportedBytes.Load(),
		ComputedTokens: s.counters.ComputedTokens.Load(), Evictions: store.Evictions, Expirations: store.Expirations,
		EngineRestarts: s.models.restartCount.Load(), TTLSeconds: int64(s.options.TTL.Seconds()),
	}
}

// Totals sums the viewer's traffic at every price.
func (s *Service) Totals(v chat.Viewer) []billing.Total { return s.options.Ledger.Totals(v) }

// Close waits for running requests, saves what the slots hold and stops the engines.
func (s *Service) Close() error {
	s.followClearings()
	err := s.models.close()
	s.stop()
	s.maintenance.Wait()
	return errors.Join(err, s.store.Close())
}
