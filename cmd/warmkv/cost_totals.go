package main

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/warmkv/warmkv/internal/backend/files"
	"github.com/warmkv/warmkv/internal/billing"
)

// totalsSaveInterval bounds what a crash loses.
const totalsSaveInterval = time.Minute

// persistTotals loads the ledger's totals from cacheDirectory, and saves them at each tick.
// The function that it returns saves them once more and stops.
func persistTotals(
	ledger *billing.Ledger, cacheDirectory string, ticks <-chan time.Time, log *slog.Logger,
) (stop func() error, err error) {
	path := filepath.Join(cacheDirectory, "totals.json")
	if err := loadTotals(ledger, path, log); err != nil {
		return nil, err
	}
	var savedCount int64
	save := func() error {
		requestCount := ledger.CountRequests()
		if requestCount == savedCount {
			return nil
		}
		if err := errors.Join(os.MkdirAll(cacheDirectory, 0o700), files.WritePrivate(path, ledger.Save)); err != nil {
			return fmt.Errorf("saving the billing totals: %w", err)
		}
		savedCount = requestCount
		return nil
	}
	stopped := make(chan struct{})
	go func() {
		for {
			select {
			case <-stopped:
				return
			case <-ticks:
				if err := save(); err != nil {
					log.Warn("the billing totals were not saved", "error", err)
				}
			}
		}
	}()
	return func() error {
		stopped <- struct{}{} // received only between saves
		return save()
	}, nil
}

// loadTotals renames a file that it cannot load, so that the server starts and the file is not overwritten.
func loadTotals(ledger *billing.Ledger, path string, log *slog.Logger) error {
	saved, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return fmt.Errorf("reading the billing totals: %w", err)
	}
	if err := ledger.Load(bytes.NewReader(saved)); err != nil {
		log.Warn("the billing totals start from zero", "error", err, "renamed_to", path+".unreadable")
		return os.Rename(path, path+".unreadable")
	}
	return nil
}
