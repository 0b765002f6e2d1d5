package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/errgroup"

	"github.com/warmkv/warmkv/internal/billing"
	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/internal/requestlog"
	"github.com/warmkv/warmkv/kvstore"
)

// LogOptions configure the replay of a request log.
type LogOptions struct {
	Parse       func(body []byte) (*chat.Request, error)
	Prices      *billing.Prices
	Price       string        // "" bills each request at the model that it names
	Interval    time.Duration // between requests that have no time
	SkipInvalid bool
	Today       time.Time // dates the prices of requests that have no date

	// Tokenize renders a request with the template and vocabulary of Model. If it is nil, tokens are estimated.
	Tokenize func(context.Context, *chat.Request) (*chat.Prompt, error)
	Model    string
}

// A LogReport is the outcome of the replay of a request log.
type LogReport struct {
	Requests      int64   `json:"requests"`
	Skipped       int64   `json:"skipped_requests"`
	InputTokens   int64   `json:"input_tokens"`
	OutputTokens  int64   `json:"output_tokens"`
	Seconds       float64 `json:"seconds"`
	TokenCounting string  `json:"token_counting"`

	billing.LogSummary
	Notes []string `json:"notes"`
}

// A parsedEntry is a request of the log, or the reason that it has no bill.
type parsedEntry struct {
	requestlog.Entry // without its Body
	path             string
	fileIndex        int
	prepared         *billing.PreparedRequest // nil for an endpoint that generates no text
	hasImages        bool
	err              error
}

// RunLog bills a log of request bodies at each provider, and ranks the fixes. It parses on every core.
func RunLog(ctx context.Context, in *Input, o LogOptions) (*LogReport, error) {
	if o.Interval < 0 || o.Interval > 24*time.Hour {
		return nil, fmt.Errorf("the interval is %s; expected 0 to 24h", o.Interval)
	}
	analysis, err := billing.NewLogAnalysis(o.Prices, o.Price, o.Today)
	if err != nil {
		return nil, err
	}
	group, ctx := errgroup.WithContext(ctx)
	preparer, err := billing.NewPreparer(o.selectRenderer(ctx))
	if err != nil {
		return nil, err
	}
	// Each batch has its own result channel, queued in file order. The queue's capacity bounds the batches in flight.
	results := make(chan chan []parsedEntry, runtime.GOMAXPROCS(0))
	var readErr error // reported after any error in an earlier line
	group.Go(func() error {
		defer close(results)
		readErr = readBatches(in, func(batch []fileValue) error {
			result := make(chan []parsedEntry, 1)
			select {
			case results <- result:
				go func() { result <- o.parseBatch(batch, preparer) }()
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		})
		return nil
	})
	p := &logPlayer{LogOptions: o, analysis: analysis, showPaths: !in.isSingle}
	p.sorter.yield = p.play
	group.Go(func() error {
		for result := range results {
			for _, entry := range <-result {
				if err := cmp.Or(ctx.Err(), p.add(entry)); err != nil {
					return err
				}
			}
		}
		return cmp.Or(readErr, p.sorter.flush())
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return p.summarize()
}

func (o *LogOptions) selectRenderer(ctx context.Context) billing.Renderer {
	if o.Tokenize == nil {
		return estimatePrompt
	}
	return func(r *chat.Request) (*chat.Prompt, kvstore.Chain, error) {
		local := *r
		local.Model, local.Tenant = "", chat.Tenant{}
		prompt, err := o.Tokenize(ctx, &local)
		if err != nil {
			return nil, nil, err
		}
		return prompt, hashTokens(r, prompt), nil
	}
}

// readBatches passes on what it has read even if it then fails.
func readBatches(in *Input, use func([]fileValue) error) error {
	const maxBatchBytes = 1 << 20
	var batch []fileValue
	batchBytes := 0
	err := in.forEach(func(value fileValue) error {
		batch, batchBytes = append(batch, value), batchBytes+len(value.Text)
		if batchBytes < maxBatchBytes {
			return nil
		}
		full := batch
		batch, batchBytes = nil, 0
		return use(full)
	})
	return cmp.Or(use(batch), err)
}

func (o *LogOptions) parseBatch(batch []fileValue, preparer *billing.Preparer) (parsed []parsedEntry) {
	for _, value := range batch {
		entries, err := requestlog.Extract(value.Value)
		if err != nil {
			parsed = append(parsed, parsedEntry{path: value.path, fileIndex: value.fileIndex, err: err})
			continue
		}
		for _, entry := range entries {
			p := parsedEntry{Entry: entry, path: value.path, fileIndex: value.fileIndex}
			if err := p.prepare(o.Parse, preparer); err != nil {
				p.err = fmt.Errorf("%s: %w", entry.Location, err)
			}
			p.Body = nil
			parsed = append(parsed, p)
		}
	}
	return parsed
}

func (p *parsedEntry) prepare(parse func([]byte) (*chat.Request, error), preparer *billing.Preparer) error {
	if p.Body == nil {
		return nil
	}
	req, err := parse(p.Body)
	if err != nil {
		return err
	}
	req.Model, p.hasImages = cmp.Or(req.Model, p.Model), req.HasImages()
	p.prepared, err = preparer.Prepare(req)
	return err
}

// A logPlayer orders the entries of a log by time and bills them.
type logPlayer struct {
	LogOptions
	analysis  *billing.LogAnalysis
	sorter    sorter[billing.LogEntry]
	showPaths bool
	report    LogReport

	shift       time.Duration // added to the file's times, so that it plays after the earlier files
	last        parsedEntry   // the latest in file order, with its time filled in
	first, end  time.Time
	skipReasons []string

	untimedCount, batchCount, imageCount, nonGenerationCount, noOutputCount int64
}

func (p *logPlayer) add(e parsedEntry) error {
	const maxSkipReasons = 3
	switch {
	case e.err != nil && !p.SkipInvalid:
		return fmt.Errorf("%s: %w; --skip-invalid leaves out such requests", e.path, e.err)
	case e.err != nil:
		p.report.Skipped++
		if len(p.skipReasons) < maxSkipReasons {
			p.skipReasons = append(p.skipReasons, addPath(filepath.Base(e.path), e.err).Error())
		}
		return nil
	case e.prepared == nil:
		p.nonGenerationCount++
		return nil
	}
	if err := p.assignTime(&e); err != nil {
		return err
	}
	p.countProperties(e)
	entry := billing.LogEntry{
		PreparedRequest: e.prepared, Location: e.Location, Time: e.Time.Add(p.shift), IsDated: !e.IsRelative,
		OutputTokens: int64(e.OutputTokens),
	}
	if p.showPaths {
		entry.Location = filepath.Base(e.path) + ", " + e.Location
	}
	return p.sorter.add(e.path+": "+e.Location, queuedRequest[billing.LogEntry]{
		request: entry, at: time.Duration(entry.Time.UnixNano()),
		idCount: int(e.prepared.CountTokens() / kvstore.BlockTokens),
	})
}

// assignTime puts an entry without a time one interval after the previous entry, and a file that overlaps the
// earlier ones after them.
func (p *logPlayer) assignTime(e *parsedEntry) error {
	isFirst := p.last.prepared == nil
	switch {
	case e.Time.IsZero() && isFirst:
		e.Time, e.IsRelative = time.Unix(0, 0), true
		p.untimedCount++
	case e.Time.IsZero():
		e.Time, e.IsRelative = p.last.Time.Add(p.Interval), p.last.IsRelative
		p.untimedCount++
	}
	if !isFirst && e.fileIndex != p.last.fileIndex {
		if err := p.sorter.flush(); err != nil {
			return err
		}
		p.shift = max(0, p.end.Sub(e.Time))
		p.sorter.floor, p.sorter.latest = 0, 0 // the file may be out of order near its start
	}
	p.last = *e
	return nil
}

func (p *logPlayer) countProperties(e parsedEntry) {
	for counter, applies := range map[*int64]bool{
		&p.batchCount: e.IsBatch, &p.imageCount: e.hasImages, &p.noOutputCount: e.OutputTokens == 0,
	} {
		if applies {
			*counter++
		}
	}
}

func (p *logPlayer) play(e billing.LogEntry) error {
	if p.report.Requests == 0 {
		p.first = e.Time
	}
	if e.Time.Before(p.end) {
		e.Time = p.end
	}
	p.end = e.Time
	p.report.Requests++
	p.report.InputTokens += e.CountTokens()
	p.report.OutputTokens += e.OutputTokens
	p.analysis.Add(e)
	return nil
}

func (p *logPlayer) summarize() (*LogReport, error) {
	r := &p.report
	if r.Requests == 0 {
		return nil, errors.New(
			strings.Join(append([]string{"the log holds no request to bill"}, p.skipReasons...), "; "),
		)
	}
	r.Seconds, r.LogSummary = p.end.Sub(p.first).Seconds(), p.analysis.Summarize()
	r.TokenCounting = fmt.Sprintf("estimated at %d bytes of text a token; --model counts them with a model's "+
		"template and vocabulary", bytesPerToken)
	if p.Tokenize != nil {
		r.TokenCounting = "counted with the template and vocabulary of " + p.Model +
			"; each provider's tokenizer differs"
	}
	addNote := func(count int64, format string, args ...any) {
		if count > 0 {
			r.Notes = append(r.Notes, fmt.Sprintf(format, args...)+" Requests: "+humanize.Comma(count)+".")
		}
	}
	addNote(r.Skipped, "Invalid requests were left out, such as %s.", strings.Join(p.skipReasons, "; "))
	addNote(p.nonGenerationCount, "Requests that generate no text, such as embeddings, were left out.")
	addNote(p.analysis.CountUnknownModels(), "A model without a price is billed as %s; see --price and --prices.",
		billing.DefaultPrice)
	addNote(p.untimedCount, "A request without a time plays %s after the one before it; see --interval.",
		billing.ShortDuration(p.Interval))
	addNote(p.noOutputCount, "Output is not billed where the log has no usage.")
	addNote(p.batchCount, "Batch entries are billed at standard prices, without the batch discount.")
	addNote(p.imageCount, "The tokens of images are not counted.")
	if p.analysis.HasEvicted() {
		r.Notes = append(r.Notes, fmt.Sprintf("The log outgrew the replay's memory of about %s blocks, so bills with "+
			"long TTLs may be too high.", humanize.Comma(billing.AnalysisBlocks)))
	}
	return r, nil
}
