package e2e

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warmkv/warmkv/bench/replay"
	"github.com/warmkv/warmkv/internal/billing"
	"github.com/warmkv/warmkv/internal/chat"
)

func TestBillsFollowMarkersAndARecordReplaysToTheSameSum(t *testing.T) {
	record := filepath.Join(t.TempDir(), "record.jsonl")
	s := serve(t, "--record", record, "--ctx", "4096")
	const marker = `, "cache_control": {"type": "ephemeral"}`
	var billed float64
	ask := func(onSystem, onQuestion, question string) chat.Bill {
		body := fmt.Sprintf(`{"model": "m", "max_tokens": 1, "system": [{"type": "text", "text": %q%s}],
			"messages": [{"role": "user", "content": [{"type": "text", "text": %q%s}]}]}`,
			strings.Repeat("The keeper lit the lamp. ", 120), onSystem, question, onQuestion)
		resp, err := http.Post(s.URL+"/v1/messages", "application/json", strings.NewReader(body))
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		var reply struct {
			Receipt chat.Receipt `json:"warmkv"`
		}
		if err := json.UnmarshalRead(resp.Body, &reply); err != nil || resp.StatusCode != http.StatusOK {
			t.Fatal(resp.Status, err)
		}
		billed += reply.Receipt.Bill.Billed
		return reply.Receipt.Bill
	}
	ask("", marker, "Who lit it?")
	if b := ask(
		"",
		marker,
		"When was it lit?",
	); b.AsSent <= b.Uncached || b.Billed > b.Uncached/4 ||
		!strings.Contains(b.Advice, "Put cache_control on system") {
		t.Errorf("with the marker on the question, the bill is %+v", b)
	}
	ask(marker, "", "Why was it lit?")
	if b := ask(marker, "", "Where is it?"); b.AsSent > b.Uncached/4 || b.Advice != "" {
		t.Errorf("with the advice taken, the bill is %+v", b)
	}

	out, log, err := warmkv(t, "replay", record, "--json")
	var report replay.Report
	if err != nil || json.Unmarshal([]byte(out), &report) != nil {
		t.Fatal(err, out, log)
	}
	if report.Requests != 4 || math.Abs(report.Bills[0].Billed-billed) > 1e-12 {
		t.Errorf(
			"the receipts sum to %v, and the replay of %d requests to %+v",
			billed,
			report.Requests,
			report.Bills[0],
		)
	}
}

func TestTotalsAtTheNamedModelSurviveARestart(t *testing.T) {
	directory := t.TempDir()
	requests := filepath.Join(directory, "requests.jsonl")
	const line = `{"model": %q, "messages": [{"role": "user", "content": "Hello."}]}` + "\n"
	if err := os.WriteFile(requests, fmt.Appendf(nil, line+line, "gpt-5-mini-2025-08-07", "local"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, expectedCount := range []int64{1, 2} {
		s := serve(t, "--cache-dir", directory, "--ctx", "1024")
		if out, log, err := warmkv(t, "warm", requests, "--server", s.URL); err != nil {
			t.Fatal(err, out, log)
		}
		resp, err := http.Get(s.URL + "/warmkv/totals")
		if err != nil {
			t.Fatal(err)
		}
		var reply struct {
			Totals []billing.Total `json:"totals"`
		}
		if err := errors.Join(json.UnmarshalRead(resp.Body, &reply), resp.Body.Close(), s.Stop()); err != nil {
			t.Fatal(err)
		}
		counts := map[string]int64{}
		for _, total := range reply.Totals {
			counts[total.Price] = total.OnReceipts.Requests
		}
		if counts["gpt-5-mini"] != expectedCount || counts[billing.DefaultPrice] != expectedCount {
			t.Errorf("expected %d receipts at each of two models, got %v", expectedCount, counts)
		}
	}
}
