// Package replay runs recorded traffic through the server's own index, with no engine, to show
// what a cache of each size and TTL would reuse and what each provider would bill.
package replay

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/warmkv/warmkv/internal/billing"
	"github.com/warmkv/warmkv/kvstore"
)

// Options describe the cache to simulate. The curves show smaller capacities and shorter TTLs,
// never larger ones, so Capacity bounds the memory of a replay.
type Options struct {
	Capacity    int64         // tokens; 0 is endless
	TTL         time.Duration // 0 is none
	Sweep       bool          // run an index for each smaller capacity too
	BlockTokens int64         // for a Mooncake trace; 0 is 512
	Model       string        // names the model of KVBytes
	KVBytes     int64         // of state per token
	Prices      *billing.Prices
	Today       time.Time // dates the prices of a trace that has no dates
}

// A Report is the outcome of a replay. Its own Point is the cache that the Options describe.
type Report struct {
	Point
	Requests     int64   `json:"requests"`
	InputTokens  int64   `json:"input_tokens"`
	OutputTokens int64   `json:"output_tokens"`
	Blocks       int64   `json:"blocks"`
	BlockTokens  int64   `json:"block_tokens"`
	Seconds      float64 `json:"seconds"`
	Model        string  `json:"model"`
	KVBytes      int64   `json:"kv_bytes_per_token"`

	ByCapacity []Point             `json:"by_capacity"`
	ByTTL      []Point             `json:"by_ttl"`
	Bills      []billing.TraceBill `json:"bills"`
	Notes      []string            `json:"notes"`
}

// A Point is how one cache did.
type Point struct {
	Capacity     int64   `json:"capacity_tokens"` // 0 is endless
	TTL          float64 `json:"ttl_seconds"`     // 0 is none
	HitRate      float64 `json:"hit_rate"`        // reused tokens over input tokens
	ReusedTokens int64   `json:"reused_tokens"`
	BlocksHit    int64   `json:"blocks_hit"`
	PeakTokens   int64   `json:"peak_tokens,omitzero"` // the most that it held; not known along ByTTL
	PeakBytes    int64   `json:"peak_bytes,omitzero"`
}

// Run replays traces one after another.
func Run(ctx context.Context, in *Input, o Options) (*Report, error) {
	if o.Capacity < 0 || o.TTL < 0 {
		return nil, errors.New("the capacity and the TTL cannot be negative")
	}
	if o.KVBytes < 0 || o.KVBytes > 1<<26 {
		return nil, errors.New("the state per token must be from 1 byte to 64 MiB")
	}
	if o.BlockTokens != 0 {
		if err := checkBlock(o.BlockTokens); err != nil {
			return nil, err
		}
	}
	p := &player{Options: o, tally: billing.NewTally(o.Prices, o.Today)}
	traceNumber := 0
	err := readTraces(in, o.BlockTokens, func(src source, r Request) error {
		if src.traceNumber != traceNumber {
			traceNumber = src.traceNumber
			p.beginTrace(src, r)
		}
		return errors.Join(p.play(src, r), ctx.Err())
	})
	p.finish()
	if err != nil {
		return nil, err
	}
	if p.report.Requests == 0 {
		return nil, errors.New("the trace holds no requests")
	}
	return p.summary(), nil
}

// A player reads requests once, and deals them in batches to each cache and to the tally, which run side by side.
type player struct {
	Options
	report Report
	caches []*cache // by rising capacity
	tally  *billing.Tally

	file         string
	root         uint64        // of the file's chains
	shift        time.Duration // added to the file's times
	first, clock time.Duration
	lag          time.Duration // the most that a request started before the clock
	lagAt        string        // that request's file and line

	batch       []billing.Traffic
	batchBlocks int
	feeds       []chan []billing.Traffic
	running     sync.WaitGroup
}

// batchBlocks makes a batch long enough that a cache stays in the processor's own.
const batchBlocks = 16 << 10

func (p *player) beginTrace(src source, first Request) {
	p.file, p.root = filepath.Base(src.path), 0
	if src.localIDs {
		p.root = uint64(src.traceNumber)
	}
	if p.report.Requests == 0 {
		p.first, p.clock = first.At, first.At
	}
	p.shift = max(0, p.clock-first.At)
}

func (p *player) play(src source, r Request) error {
	if p.report.Requests == 0 {
		if err := p.start(src.blockTokens); err != nil {
			return err
		}
	}
	if src.blockTokens != p.report.BlockTokens {
		return fmt.Errorf(
			"its blocks have %d tokens, but earlier ones had %d; replay them apart",
			src.blockTokens,
			p.report.BlockTokens,
		)
	}
	// A record lists requests as they end, so a start can lie in the past.
	p.clock = max(p.clock, r.At+p.shift)
	if lag := p.clock - (r.At + p.shift); lag > p.lag {
		p.lag, p.lagAt = lag, fmt.Sprintf("%s, line %d", p.file, src.line)
	}
	p.report.Requests++
	p.report.InputTokens += r.Input
	p.report.OutputTokens += r.Output
	p.report.Blocks += int64(len(r.IDs))
	p.batch = append(p.batch, billing.Traffic{
		Chain: chainOf(p.root, r.IDs), BlockTokens: src.blockTokens, Input: r.Input, Output: r.Output,
		At: time.Unix(0, int64(p.clock)), Dated: src.dated,
	})
	if p.batchBlocks += len(r.IDs) + 1; p.batchBlocks >= batchBlocks {
		p.flush()
	}
	return nil
}

// chainOf hashes each id with its parent, so the index's invariants hold whatever ids a trace gives.
func chainOf(root uint64, ids []uint64) kvstore.Chain {
	chain := make(kvstore.Chain, len(ids))
	var link [16]byte
	for i, id := range ids {
		binary.LittleEndian.PutUint64(link[:], root)
		binary.LittleEndian.PutUint64(link[8:], id)
		root = xxh3.Hash(link[:])
		binary.LittleEndian.PutUint64(chain[i][:], root)
	}
	return chain
}

func (p *player) start(blockTokens int64) error {
	if p.Capacity > 0 && p.Capacity < blockTokens {
		return fmt.Errorf("a capacity of %d tokens is less than one block of %d", p.Capacity, blockTokens)
	}
	p.report.BlockTokens = blockTokens
	for _, capacity := range below(capacities, p.Capacity) {
		if p.Sweep && capacity >= blockTokens {
			p.caches = append(p.caches, newCache(capacity, blockTokens, p.TTL, nil))
		}
	}
	p.caches = append(p.caches, newCache(p.Capacity, blockTokens, p.TTL, below(ttls, p.TTL)))
	p.feed(p.tally.Add)
	for _, c := range p.caches {
		p.feed(c.serve)
	}
	return nil
}

func (p *player) feed(take func(billing.Traffic)) {
	batches := make(chan []billing.Traffic, 2)
	p.feeds = append(p.feeds, batches)
	p.running.Go(func() {
		for batch := range batches {
			for _, r := range batch {
				take(r)
			}
		}
	})
}

func (p *player) flush() {
	for _, f := range p.feeds {
		f <- p.batch
	}
	p.batch, p.batchBlocks = nil, 0
}

func (p *player) finish() {
	p.flush()
	for _, f := range p.feeds {
		close(f)
	}
	p.running.Wait()
}

func (p *player) summary() *Report {
	r := &p.report
	r.Seconds, r.Model, r.KVBytes, r.Bills = (p.clock - p.first).Seconds(), p.Model, p.KVBytes, p.tally.Bills()
	rated := func(pt Point) Point {
		pt.HitRate = float64(pt.ReusedTokens) / float64(max(1, r.InputTokens))
		pt.PeakBytes = pt.PeakTokens * p.KVBytes
		return pt
	}
	for _, c := range p.caches {
		r.Point = rated(c.Point)
		r.ByCapacity = append(r.ByCapacity, r.Point)
	}
	for _, pt := range p.caches[len(p.caches)-1].shorter {
		r.ByTTL = append(r.ByTTL, rated(pt))
	}
	r.ByTTL = append(r.ByTTL, r.Point)
	if p.lag >= ttls[0] {
		r.Notes = append(r.Notes, fmt.Sprintf("Some requests start up to %s before an earlier one (%s) and play at "+
			"that one's time, which skews the duration, "+
			"the TTL figures and the bills. Long answers or a clock set back cause this; otherwise %s.",
			billing.ShortDuration(p.lag.Round(time.Second)), p.lagAt, sortRemedy))
	}
	if p.tally.Forgot() {
		r.Notes = append(r.Notes, fmt.Sprintf("The bills remember the latest %d blocks, and this trace has more, "+
			"so those with long TTLs may be too high.", billing.TallyBlocks))
	}
	return r
}
