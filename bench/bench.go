// Package bench runs workloads on warmkv and on the engines alone, and compares them.
//
// Only one peer runs at a time, started afresh for each round. So each has all of the GPU,
// begins with an empty cache, and is not disturbed by another's work in the background.
package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"slices"
	"time"

	"github.com/schollz/progressbar/v3"

	"github.com/warmkv/warmkv/bench/peer"
	"github.com/warmkv/warmkv/bench/prose"
	"github.com/warmkv/warmkv/bench/report"
	"github.com/warmkv/warmkv/bench/workload"
	"github.com/warmkv/warmkv/internal/billing"
)

// Options say what to run.
type Options struct {
	Workloads []Choice // none means the default set
	Peers     []string // nil means each workload's own
	Repeats   int      // 0 lets the time decide
	Turns     int
	Time      time.Duration // that the run should take, where sizes are left open
	Seed      uint64
	Sessions  []workload.Session
	Prices    []string
	Version   string
	Log       io.Writer // gets the progress bar and failures
}

// Run returns what it has measured even with an error. Cancelling ctx is not one.
func Run(ctx context.Context, lab *peer.Lab, opt Options) (*report.Result, error) {
	jobs, err := chosenJobs(lab, opt)
	if err != nil {
		return nil, err
	}
	prices, err := billing.Load(nil)
	if err != nil {
		return nil, err
	}
	if _, err := costs(prices, opt.Prices, smallest); err != nil {
		return nil, err
	}
	if err := lab.Reach(ctx); err != nil {
		return nil, err
	}
	fmt.Fprintln(opt.Log, "Measuring this machine's prefill speed...")
	p, err := measure(ctx, lab, opt.Seed)
	if err != nil {
		return nil, err
	}
	jobs, repeats, err := p.plan(jobs, opt.Repeats, opt.Time)
	if err != nil {
		return nil, err
	}
	total := p.total(jobs, repeats)
	fmt.Fprintf(opt.Log, "Cases: %d, repeats: %d, about %s. Ctrl-C keeps what is done.\n", len(jobs), repeats, total.Round(time.Second))

	r := &runner{Options: opt, lab: lab, planner: p, fewest: map[report.Case][]int{},
		result: &report.Result{Format: report.Format, Version: opt.Version, Time: time.Now().UTC().Truncate(time.Second),
			Seed: opt.Seed, Turns: opt.Turns, Machine: report.ThisMachine(ctx), Model: report.WithoutPaths(p.Model)},
		bar: peer.Bar(opt.Log, total.Milliseconds(), ""),
	}
	began, planned := time.Now(), time.Duration(0)
	for i, j := range jobs {
		if r.job(ctx, j, repeats); ctx.Err() != nil {
			r.result.Interrupted = true
			break
		}
		if planned += p.total(jobs[i:i+1], repeats); opt.Repeats == 0 && total <= opt.Time {
			repeats = p.catchUp(jobs[i+1:], repeats, opt.Time, planned, time.Since(began))
		}
		if j.Name == workload.Sweep {
			c, failed := costs(prices, opt.Prices, j.tokens)
			r.result.Costs, err = append(r.result.Costs, c...), errors.Join(err, failed)
		}
	}
	_ = r.bar.Clear()
	r.result.NameWhatRan(lab)
	for _, row := range r.result.Rows {
		for _, n := range r.fewest[row.Case][:min(len(row.Repeats), len(r.fewest[row.Case]))] {
			row.Fewest += n
		}
	}
	if n := len(r.result.Failed); n > 0 {
		err = errors.Join(err, fmt.Errorf("%d of the runs failed; the first: %w", n, r.firstFailure))
	}
	return r.result, err
}

// measure runs warmkv with one slot, so that it shows the longest context that this machine holds.
func measure(ctx context.Context, lab *peer.Lab, seed uint64) (p planner, err error) {
	s, err := lab.Start(ctx, lab.Main(), peer.Shape{Slots: 1})
	if err != nil {
		return p, err
	}
	defer func() { err = errors.Join(err, s.Stop()) }()
	// A first start may download and probe. Later ones are like this.
	began := time.Now()
	if err := s.Restart(ctx); err != nil {
		return p, err
	}
	p.start = time.Since(began)
	p.Profile, err = s.Measure(ctx, seed, time.Second)
	return p, err
}

func costs(prices *billing.Prices, names []string, tokens int) (list []report.Cost, err error) {
	const requests = 10
	for _, name := range names {
		quotes, err := billing.Cost(prices, billing.Scenario{Price: name, Prefix: int64(tokens), Requests: requests}, time.Now())
		if err != nil {
			return nil, err
		}
		for _, q := range quotes {
			list = append(list, report.Cost{Price: q.Price, Tokens: tokens, Requests: requests, Uncached: q.Uncached, Billed: q.Billed})
		}
	}
	return list, nil
}

type runner struct {
	Options
	planner
	lab          *peer.Lab
	bar          *progressbar.ProgressBar
	result       *report.Result
	fewest       map[report.Case][]int // for each repeat
	firstFailure error
}

// job rotates the peers from repeat to repeat, so that drift in the machine falls on all alike.
func (r *runner) job(ctx context.Context, j job, repeats int) {
	failed := map[string]bool{}
	for repeat := range repeats {
		seed := fnv.New64a()
		fmt.Fprintln(seed, r.Seed, j.Name, j.tokens, repeat)
		text := prose.New(seed.Sum64(), r.TokensPerWord)
		script := j.Write(workload.Params{Writer: text, Tokens: j.tokens, Turns: r.Turns, Sessions: r.Sessions})
		shape := peer.Shape{Slots: j.Slots, Context: min(script.Context(text), r.Model.Context), NoDisk: j.NoDisk}
		shape.RAMBudget = cmp.Or(int64(j.RAMFactor*float64(j.tokens))*r.Model.KVBytes, r.RAMBudget)

		first := repeat % len(j.Peers)
		for _, name := range slices.Concat(j.Peers[first:], j.Peers[:first]) {
			if failed[name] {
				continue
			}
			what := fmt.Sprintf("%s:%d on %s", j.Name, j.tokens, name)
			r.bar.Describe(fmt.Sprintf("%-34s", what))
			err := r.runRound(ctx, j, repeat, name, shape, script)
			if ctx.Err() != nil {
				return
			}
			if failed[name] = err != nil; err != nil {
				r.fail(what, err)
			}
			_ = r.bar.Add64(r.round(j).Milliseconds() / int64(len(j.Peers)))
		}
	}
}

func (r *runner) fail(what string, err error) {
	err = fmt.Errorf("%s: %w", what, err)
	if r.result.Failed = append(r.result.Failed, what); r.firstFailure == nil {
		r.firstFailure = err
	}
	_ = r.bar.Clear()
	fmt.Fprintln(r.Log, err)
}
