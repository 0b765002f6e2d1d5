// Package compare says why one saved request misses the cache after another, and what that costs.
package compare

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/warmkv/warmkv/internal/billing"
	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/internal/explain"
	"github.com/warmkv/warmkv/kvstore"
)

// A Report is about the second of two requests.
type Report struct {
	Unit   string     `json:"unit"` // of every count here: "token" or "character"
	Prompt int        `json:"prompt"`
	Reused int        `json:"reused"`
	Miss   *chat.Miss `json:"miss,omitzero"`
	Bill   chat.Bill  `json:"bill"`
}

// A Model renders requests, and knows how fast this machine prefills them.
type Model interface {
	Prompt(ctx context.Context, req *chat.Request) (*chat.Prompt, error)
	PrefillTime(ctx context.Context, req *chat.Request, from, to int) (time.Duration, error)
}

// Characters compares two requests without a model.
func Characters(requests [2]*chat.Request, ledger *billing.Ledger) Report {
	a, b := explain.Plain(requests[0]), explain.Plain(requests[1])
	return report(
		"character",
		requests,
		[2]*chat.Prompt{a, b},
		[2]*chat.Prompt{explain.Rough(a), explain.Rough(b)},
		ledger,
	)
}

// Tokens compares two requests as a model sees them. It runs neither.
func Tokens(ctx context.Context, m Model, requests [2]*chat.Request, ledger *billing.Ledger) (r Report, err error) {
	var prompts [2]*chat.Prompt
	for i, req := range requests {
		if prompts[i], err = m.Prompt(ctx, req); err != nil {
			return r, err
		}
	}
	if r = report("token", requests, prompts, prompts, ledger); r.Miss != nil {
		var lost time.Duration
		lost, err = m.PrefillTime(ctx, requests[1], r.Reused, r.Reused+r.Miss.LostTokens)
		r.Miss.LostSeconds = lost.Seconds()
	}
	return r, err
}

// report compares one pair of prompts, and bills another as if sent a second apart.
func report(unit string, requests [2]*chat.Request, compared, billed [2]*chat.Prompt, ledger *billing.Ledger) Report {
	r := Report{Unit: unit, Prompt: len(compared[1].Tokens)}
	r.Reused, r.Miss = explain.Pair(
		explain.Case{Request: requests[0], Prompt: compared[0]},
		explain.Case{Request: requests[1], Prompt: compared[1]},
	)
	var apart [2]string
	if r.Reused == 0 { // as with another model, whose cache is another at a provider too
		apart[1] = "other"
	}
	at := time.Now()
	var tab *billing.Tab
	for i, req := range requests {
		chain := kvstore.NewChain(kvstore.Root(req.Tenant.Scope(), apart[i]), billed[i].Tokens, kvstore.BlockTokens)
		tab = ledger.Open(billing.Call{Request: req, Prompt: billed[i], Chain: chain, Start: at, FirstToken: at})
		r.Bill, at = tab.Close(0), at.Add(time.Second)
	}
	if r.Miss != nil && r.Miss.LostTokens > 0 {
		r.Miss.LostUSD = tab.LostUSD(r.Miss.Cause, r.Miss.LostTokens*len(billed[1].Tokens)/r.Prompt)
	}
	return r
}

func (r Report) String() string {
	var lines []string
	add := func(when bool, label, format string, args ...any) {
		if when {
			lines = append(lines, fmt.Sprintf("%-9s", label)+fmt.Sprintf(format, args...))
		}
	}
	count := func(n int) string { return humanize.Comma(int64(n)) }
	add(true, "Reused", "%s of %s %ss", count(r.Reused), count(r.Prompt), r.Unit)
	if m := r.Miss; m != nil {
		seconds := ""
		if m.LostSeconds > 0 {
			seconds = fmt.Sprintf(", about %.2f s on this machine", m.LostSeconds)
		}
		add(true, "Cause", "%s. %s", strings.TrimSuffix(string(m.Cause)+": "+m.Pattern, ": "), m.Detail)
		add(true, "Where", "%s, at %s %s", m.Where, r.Unit, count(m.Token))
		// Quoting keeps a prompt's control characters from the terminal.
		add(m.Before+m.Now != "", "Before", "%q", m.Before)
		add(m.Before+m.Now != "", "Now", "%q", m.Now)
		add(
			m.LostTokens > 0,
			"Lost",
			"%s %ss%s, %s at %s",
			count(m.LostTokens),
			r.Unit,
			seconds,
			billing.USD(m.LostUSD),
			r.Bill.Price,
		)
		add(m.Fix != "", "Fix", "%s", m.Fix)
	}
	add(true, "Bill", "At %s: %s as sent, %s with well-placed markers, %s uncached",
		r.Bill.Price, billing.USD(r.Bill.AsSent), billing.USD(r.Bill.Billed), billing.USD(r.Bill.Uncached))
	add(r.Bill.Advice != "", "Advice", "%s", r.Bill.Advice)
	add(
		r.Unit != "token",
		"Note",
		"Dollars assume %d characters a token. With --model, tokens and seconds are given.",
		explain.CharactersPerToken,
	)
	return strings.Join(lines, "\n")
}
