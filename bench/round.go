package bench

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warmkv/warmkv/bench/client"
	"github.com/warmkv/warmkv/bench/peer"
	"github.com/warmkv/warmkv/bench/report"
	"github.com/warmkv/warmkv/bench/workload"
)

// runRound plays one script on one freshly started peer.
func (r *runner) runRound(ctx context.Context, j job, repeat int, name string, shape peer.Shape, script workload.Script) (err error) {
	s, err := r.lab.Start(ctx, name, shape)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Stop()) }()
	if err := s.WarmUp(ctx); err != nil {
		return err
	}
	for _, step := range script {
		if step.Restart {
			if name == peer.URL {
				return nil // not ours to restart
			}
			if step.Kill {
				if err := s.Kill(); err != nil {
					return err
				}
			}
			if err := s.Restart(ctx); err != nil {
				return err
			}
		}
		measured, err := runStep(ctx, s, step)
		if err != nil {
			return err
		}
		if step.Name != "" {
			r.result.Add(j.caseOf(step), name, measured)
		}
	}
	if j.Counted && s.Warmkv {
		return r.countFewest(ctx, s, j, repeat, script)
	}
	return nil
}

func (j job) caseOf(step workload.Step) report.Case {
	return report.Case{Workload: j.Name, Tokens: j.tokens, Step: step.Name}
}

func runStep(ctx context.Context, s *peer.Server, step workload.Step) (measured report.Repeat, err error) {
	before, err := s.ReadUsage(ctx)
	if err != nil {
		return measured, err
	}
	if step.Page && s.Warmkv {
		closePage := s.OpenPage(ctx)
		defer func() { err = errors.Join(err, closePage()) }()
	}
	samples := make([][]client.Sample, len(step.Clients))
	clients, sending := errgroup.WithContext(ctx)
	for i, requests := range step.Clients {
		clients.Go(func() error {
			for _, req := range requests {
				select {
				case <-time.After(req.Pause):
				case <-sending.Done():
				}
				sample, err := s.Send(sending, req)
				if err != nil {
					return err
				}
				if !req.Untimed {
					samples[i] = append(samples[i], sample)
				}
			}
			return nil
		})
	}
	if err := clients.Wait(); err != nil {
		return measured, err
	}
	if step.Settle {
		if err := s.Settle(ctx); err != nil {
			return measured, err
		}
	}
	usage, err := s.ReadUsage(ctx)
	return report.Repeat{
		Samples: slices.Concat(samples...), DiskWritten: usage.WrittenBytes - before.WrittenBytes,
		RAMHeld: usage.RAMBytes, DiskHeld: usage.DiskBytes,
	}, err
}

// countFewest runs after the timed requests, since tokenizing a prompt makes it quicker to tokenize again.
func (r *runner) countFewest(ctx context.Context, s *peer.Server, j job, repeat int, script workload.Script) error {
	var prompts [][]int32
	for _, step := range script {
		for _, req := range step.Requests() {
			tokens, err := s.Tokens(ctx, req)
			if err != nil {
				return err
			}
			prompts = append(prompts, tokens)
		}
	}
	each := workload.Fewest(prompts)
	for _, step := range script {
		sum := 0
		for range step.Requests() {
			sum, each = sum+each[0], each[1:]
		}
		if c := j.caseOf(step); len(r.fewest[c]) == repeat {
			r.fewest[c] = append(r.fewest[c], sum)
		}
	}
	return nil
}
