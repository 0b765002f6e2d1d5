// Package explain says why part of a prompt was not reused: the cause, the place, and the fix.
package explain

import (
	"cmp"
	"fmt"
	"time"

	"github.com/warmkv/warmkv/internal/chat"
)

// block is the cache's unit in tokens. Less than a block is rounding, not a loss.
const block = 64

// A Case is one request, and what the cache did for it.
type Case struct {
	Scope   string // prompts are compared only within a scope: one tenant on one model
	Model   string
	Request *chat.Request
	Prompt  *chat.Prompt
	Arrived time.Time
	At      time.Time     // when it was answered
	TTL     time.Duration // 0 never expires

	Reused     int    // as the engine confirmed
	Expected   int    // as the index predicted
	Known      int    // leading tokens in live index blocks, held or not
	ExtendOnly bool   // the model's state cannot be rewound
	Ollama     bool   // the engine keeps its own cache, and cannot save it
	NoRestores string // why state stays only in the slots, if it does
	Fault      string // why a restore failed
}

// Explain says why c's prompt was not wholly reused, or returns nil if it was. It then remembers the prompt.
// LostSeconds and LostUSD are the caller's to fill.
func (h *History) Explain(c Case) *chat.Miss {
	nearest, all := h.matches(c)
	var like outline
	if nearest.past != nil {
		like = nearest.outline
	}
	shape := outlineOf(c.Request, c.Prompt, like)
	defer h.remember(c, shape, nearest, all)

	// The engine always computes the last token, to have something to sample from.
	if c.Reused > 0 && c.Reused >= len(c.Prompt.Tokens)-1 {
		return nil
	}
	miss := compare(c, shape, nearest)
	if miss.Cause != chat.Extended && (miss.Pattern == "" || miss.Pattern == "changed_prefix") {
		miss = cmp.Or(findReorderedChunks(c, shape, nearest, all), miss)
	}
	if lost := shortfall(c, nearest, all); lost != nil && (c.Fault != "" || lost.LostTokens >= miss.LostTokens) {
		miss = lost
	}
	if miss.Where == "" {
		miss.Where = placeOf(c.Request, shape, byteAt(c.Prompt, miss.Token))
	}
	return miss
}

// compare explains the tokens that no earlier prompt had.
func compare(c Case, shape outline, nearest match) *chat.Miss {
	extended := func(detail string) *chat.Miss {
		return &chat.Miss{Cause: chat.Extended, Token: c.Reused, Detail: detail}
	}
	switch {
	case nearest.past == nil && c.Reused == 0:
		return &chat.Miss{Cause: chat.New, Detail: "No earlier prompt is known to begin like this one."}
	case nearest.past != nil && nearest.common == len(c.Prompt.Tokens):
		return extended("An earlier prompt had all these tokens. Those after the last stored block were computed again.")
	case nearest.past != nil && nearest.common == nearest.tokens.length:
		return extended("The prompt continues an earlier one.")
	case nearest.past == nil || c.Reused >= nearest.common+block:
		return extended("The prompt continues a cached prefix. The prompt that stored it is still running or no longer remembered, so the two cannot be compared.")
	}
	return diverge(c, shape, nearest)
}

// shortfall explains whole blocks that were computed before and still not reused. It is nil if there are none.
func shortfall(c Case, nearest match, all []match) *chat.Miss {
	seen := max(nearest.common/block*block, c.Known, c.Expected)
	m := &chat.Miss{Token: c.Reused, LostTokens: max(0, seen-c.Reused)}
	switch {
	case c.Fault != "":
		m.Cause, m.Pattern = chat.EngineMiss, "restore_failed"
		m.Detail = "The stored state could not be restored: " + c.Fault
		m.Fix = "The prefix was computed afresh. If this recurs, run `warmkv doctor`."
	case m.LostTokens < block:
		return nil
	case c.Expected-c.Reused >= block:
		m.Cause = chat.EngineMiss
		m.Detail = fmt.Sprintf("The index expected %d cached tokens, but the engine reused %d.", c.Expected, c.Reused)
		m.Fix = "Run `warmkv doctor` to see what this engine can reuse."
	case c.ExtendOnly && c.Known-c.Reused >= block:
		m.Cause = chat.NotRewindable
		m.Detail = fmt.Sprintf("The first %d tokens were seen before, but this model's state can only be continued, and none was saved at that point.", c.Known)
		m.Fix = "End the shared text at the end of the system prompt or at a cache marker, and only append to a conversation."
	default:
		gone(c, all, m)
	}
	return m
}

// gone tells expiry from eviction, by when the first missing block was last used.
func gone(c Case, all []match, m *chat.Miss) {
	var used time.Time
	for _, earlier := range all {
		if earlier.common >= (c.Reused/block+1)*block && earlier.at.After(used) {
			used = earlier.at
		}
	}
	if idle := c.At.Sub(used); !used.IsZero() && c.Known-c.Reused < block && c.expired(used) {
		m.Cause = chat.Expired
		m.Detail = fmt.Sprintf("The prefix was last used %s ago, %s past its TTL of %s.", rounded(idle), rounded(idle-c.TTL), rounded(c.TTL))
		m.Fix = "Raise --ttl, or use the prefix more often: every read renews it."
		return
	}
	m.Cause = chat.Evicted
	m.Detail = "The prefix was within its TTL, but its state had been dropped to make room, or cleared."
	m.Fix = "Raise --ram-budget or --disk-budget, or keep fewer long prefixes in use."
	if c.NoRestores != "" {
		m.Detail = "Another prompt had replaced the prefix in its slot, and restores are off: " + c.NoRestores + "."
		m.Fix = "Raise --slots, or run `warmkv doctor` to see what this engine can restore."
	}
	if c.Ollama {
		m.Detail = "Ollama had replaced the prefix with another prompt, or unloaded the model."
		m.Fix = "Serve the model with --model ollama:NAME, which saves displaced prefixes."
	}
}

func (c Case) expired(used time.Time) bool { return c.TTL > 0 && c.At.Sub(used) >= c.TTL }

func rounded(d time.Duration) time.Duration {
	if d < 10*time.Second {
		return d.Round(10 * time.Millisecond)
	}
	return d.Round(time.Second)
}
