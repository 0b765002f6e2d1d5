package main

import (
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/warmkv/warmkv/internal/billing"
	"github.com/warmkv/warmkv/internal/chat"
)

func TestTotalsPersistAcrossRestarts(t *testing.T) {
	directory, ticks := t.TempDir(), make(chan time.Time)
	path := filepath.Join(directory, "totals.json")
	if err := os.WriteFile(path, []byte("{"), 0o600); err != nil {
		t.Fatal(err)
	}
	prices, err := billing.Load(nil)
	if err != nil {
		t.Fatal(err)
	}
	for expectedCount := range int64(3) {
		ledger, err := billing.NewLedger(prices, "")
		if err != nil {
			t.Fatal(err)
		}
		stop, err := persistTotals(ledger, directory, ticks, slog.New(slog.DiscardHandler))
		if err != nil {
			t.Fatal(err)
		}
		if actual := ledger.Totals(chat.Viewer{Owner: true})[0].Requests; actual != expectedCount {
			t.Errorf("loaded %d requests, expected %d", actual, expectedCount)
		}
		ledger.Open(billing.Call{Request: &chat.Request{}, Prompt: &chat.Prompt{}}).Close(1)
		if expectedCount == 0 {
			ticks <- time.Time{}
			ticks <- time.Time{} // received once the first save has finished
			if info, err := os.Stat(path); err != nil || runtime.GOOS != "windows" && info.Mode() != 0o600 {
				t.Errorf("after a tick, the file is %v, %v", info, err)
			}
		}
		if err := stop(); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := os.Stat(path + ".unreadable"); err != nil {
		t.Errorf("the corrupt file was not kept: %v", err)
	}
}
