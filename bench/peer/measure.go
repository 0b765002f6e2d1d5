package peer

import (
	"context"
	"fmt"
	"sort"
	"time"

	"github.com/warmkv/warmkv/bench/client"
	"github.com/warmkv/warmkv/bench/prose"
	"github.com/warmkv/warmkv/internal/chat"
)

// A Profile is what it takes to size text for a model on this machine.
type Profile struct {
	Model         chat.Model
	TokensPerWord float64
	RAMBudget     int64 // warmkv's default on this machine
	// A cold prompt of n tokens takes Linear·n + Square·n² seconds.
	Linear, Square float64
}

// WarmUp sends two short requests, so that no timing includes a first touch of the weights.
func (s *Server) WarmUp(ctx context.Context) error {
	for _, question := range []string{"Ready?", "Steady?"} {
		if _, err := s.Send(ctx, client.Ask("", question)); err != nil {
			return err
		}
	}
	return nil
}

// Measure profiles a warmkv server. It doubles a cold prompt until one takes as long as enough.
func (s *Server) Measure(ctx context.Context, seed uint64, enough time.Duration) (p Profile, err error) {
	if err = s.WarmUp(ctx); err != nil {
		return p, err
	}
	model, stats, err := s.Status(ctx)
	if err != nil {
		return p, err
	}
	p.Model, p.RAMBudget = model, stats.RAMBudget
	const words = 4000
	text := prose.New(^seed, 1)
	n, err := s.Count(ctx, client.Ask(text.Words(words), "Why?"))
	if err != nil {
		return p, err
	}
	if n < words/2 {
		return p, fmt.Errorf("the chat template of %s drops the system prompt, where the documents go: use a chat model", p.Model.Name)
	}
	p.TokensPerWord = float64(n) / words

	var tokens, seconds []float64
	for n := 256; n < p.Model.Context*3/4; n *= 2 {
		cold, err := s.Send(ctx, client.Ask(text.Words(int(float64(n)/p.TokensPerWord)), "Why?"))
		if err != nil {
			return p, err
		}
		tokens, seconds = append(tokens, float64(cold.Prompt)), append(seconds, cold.TTFT.Seconds())
		if cold.TTFT >= enough {
			break
		}
	}
	p.fit(tokens, seconds)
	return p, nil
}

// fit goes through the last point, and takes the slope of the time per token from an earlier one.
func (p *Profile) fit(tokens, seconds []float64) {
	last := len(tokens) - 1
	if last < 0 {
		return
	}
	each := seconds[last] / tokens[last]
	if early := max(0, last-2); early < last {
		slope := (each - seconds[early]/tokens[early]) / (tokens[last] - tokens[early])
		p.Square = min(max(0, slope), each/tokens[last])
	}
	p.Linear = each - p.Square*tokens[last]
}

// Cold estimates the time to prefill a prompt.
func (p Profile) Cold(tokens int) time.Duration {
	n := float64(tokens)
	return time.Duration((p.Linear*n + p.Square*n*n) * float64(time.Second))
}

// TokensFor estimates the longest prompt, up to limit, that is prefilled within d.
func (p Profile) TokensFor(d time.Duration, limit int) int {
	return sort.Search(limit, func(n int) bool { return p.Cold(n+1) > d })
}

// Longest is the longest document that leaves room in the context for a question and an answer.
func (p Profile) Longest() int { return p.Model.Context - p.Model.Context/50 - 128 }
