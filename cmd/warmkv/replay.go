package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/warmkv/warmkv/bench/replay"
	"github.com/warmkv/warmkv/internal/backend/models"
	"github.com/warmkv/warmkv/internal/billing"
	"github.com/warmkv/warmkv/internal/service"
	"github.com/warmkv/warmkv/server"
)

type replayFlags struct {
	trace               replay.Options
	log                 replay.LogOptions
	model, prices, html string
	json                bool
}

// A replayReport is the report on a trace or on a request log.
type replayReport interface {
	Text() string
	WriteHTML(io.Writer) error
}

func init() {
	var r replayFlags
	cmd := &cobra.Command{
		Use:   "replay FILE...",
		Short: "Bill a request log at each provider and rank the fixes, or size a cache for a trace",
		Long: `Replay recorded traffic, with no engine.

A request log holds request bodies in any served protocol, bare or in a provider's batch format.
The report gives each provider's bill uncached, as sent and at best, and the fixes by dollars saved.

A trace is what serve --record wrote, a Mooncake trace or a Weka session. The report gives hit rates
for shorter TTLs and, without --capacity or with --html, for smaller capacities.

A FILE may be gzipped, a directory, or "-" for standard input. Several play one after another.`,
		Example: `  warmkv replay requests.jsonl --html report.html
  warmkv replay conversation_trace.jsonl --capacity 4Mi --ttl 1h --json`,
		Args: cobra.MinimumNArgs(1),
		RunE: r.run,
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.StringVar(&r.model, "model", "",
		"count a log's tokens, or size a trace's state, with this model, which is fetched as for serve")
	f.StringVar(&r.log.Price, "price", "", "log: bill every request at this hosted model (default: the one it names)")
	f.DurationVar(&r.log.Interval, "interval", time.Second, "log: time between requests that have no time")
	f.BoolVar(&r.log.SkipInvalid, "skip-invalid", false, "log: leave out the requests that warmkv cannot translate")
	f.Var((*tokenCount)(&r.trace.Capacity), "capacity", "trace: cache size, such as 500K or 4Mi (default: endless)")
	f.DurationVar(&r.trace.TTL, "ttl", 0, "trace: how long a block lives after its last read (default: for ever)")
	f.Int64Var(&r.trace.KVBytes, "kv-bytes", 0, "trace: bytes of state per token (default: Llama 3 8B's)")
	f.Var((*tokenCount)(&r.trace.BlockTokens), "block-tokens", "trace: block size in Mooncake's format (default 512)")
	f.StringVar(&r.prices, "prices", "", "price file that adds or overrides models")
	f.StringVar(&r.html, "html", "", "also write the report to this file")
	f.BoolVar(&r.json, "json", false, "print JSON")
	root.AddCommand(cmd)
}

func (r *replayFlags) run(cmd *cobra.Command, paths []string) error {
	files, err := replay.Files(paths)
	if err != nil {
		return err
	}
	// In "--html a.jsonl b.jsonl" the page's name was left out, and a trace would be overwritten.
	if replay.IsTrace(r.html) {
		return fmt.Errorf("--html takes the page to write, such as report.html, but %s is named like a trace", r.html)
	}
	prices, err := readPrices(r.prices)
	if err != nil {
		return err
	}
	in, err := replay.Open(files)
	if err != nil {
		return err
	}
	defer in.Close()
	replayInput := r.replayTrace
	if in.IsRequestLog() {
		replayInput = r.replayLog
	}
	report, err := replayInput(cmd, in, prices)
	if err != nil {
		return err
	}
	if r.html != "" {
		var page bytes.Buffer
		if err := report.WriteHTML(&page); err != nil {
			return err
		}
		if err := os.WriteFile(r.html, page.Bytes(), 0o644); err != nil {
			return err
		}
	}
	if r.json {
		return printIndented(cmd.OutOrStdout(), report)
	}
	_, err = io.WriteString(cmd.OutOrStdout(), report.Text())
	return err
}

// rejectFlags returns an error if one of the named flags was given, since it would be ignored.
func rejectFlags(cmd *cobra.Command, inputKind string, names ...string) error {
	if i := slices.IndexFunc(names, cmd.Flags().Changed); i >= 0 {
		return fmt.Errorf("--%s does not apply to %s", names[i], inputKind)
	}
	return nil
}

func (r *replayFlags) replayTrace(cmd *cobra.Command, in *replay.Input, prices *billing.Prices) (replayReport, error) {
	if err := rejectFlags(cmd, "a trace of block ids", "interval", "skip-invalid"); err != nil {
		return nil, err
	}
	o := r.trace
	o.Prices, o.Today, o.Sweep = prices, time.Now(), o.Capacity == 0 || r.html != ""
	switch {
	case o.KVBytes != 0:
		o.Model = "your model"
	case r.model != "":
		m, err := models.Find(cmd.Context(), r.model, models.Options{Dir: homeDir(), Progress: cmd.ErrOrStderr()})
		if err != nil {
			return nil, err
		}
		o.Model, o.KVBytes = m.Name, 2*m.KVElements // as f16
	default:
		o.Model, o.KVBytes = "Llama 3 8B", 128<<10
	}
	return replay.Run(cmd.Context(), in, o)
}

func (r *replayFlags) replayLog(cmd *cobra.Command, in *replay.Input, prices *billing.Prices) (replayReport, error) {
	if err := rejectFlags(cmd, "a log of request bodies", "capacity", "ttl", "kv-bytes", "block-tokens"); err != nil {
		return nil, err
	}
	o := r.log
	o.Parse, o.Prices, o.Today, o.Model = server.ParseRequest, prices, time.Now(), r.model
	if r.model == "" {
		return replay.RunLog(cmd.Context(), in, o)
	}
	var report *replay.LogReport
	err := withService(cmd.Context(), r.model, func(s *service.Service) (err error) {
		o.Tokenize = s.Prompt
		report, err = replay.RunLog(cmd.Context(), in, o)
		return err
	})
	return report, err
}
