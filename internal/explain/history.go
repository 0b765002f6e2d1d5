package explain

import (
	"slices"
	"sync"
	"time"
	"unsafe"

	"github.com/warmkv/warmkv/internal/chat"
)

// maxPrompts bounds the search for the nearest prompt, however small the prompts are.
const maxPrompts = 2048

// A History remembers recent prompts in bounded memory, and forgets the oldest first.
// It is safe for concurrent use.
type History struct {
	maxBytes int64

	mu      sync.Mutex // guards the rest, and every chunk's counters
	prompts []*past    // oldest first
	bytes   int64
	search  uint64
}

// A past is an earlier prompt. It does not change once it is remembered.
type past struct {
	scope   string
	model   string
	at      time.Time
	text    rope[byte]
	tokens  rope[int32]
	outline outline
}

// A match is an earlier prompt, and how many leading tokens the present one shares with it.
type match struct {
	*past
	common int
}

// NewHistory returns a History that keeps at most maxBytes of prompts.
func NewHistory(maxBytes int64) *History { return &History{maxBytes: maxBytes} }

// matches compares c with its scope's earlier prompts. The nearest is the latest of those that share most.
func (h *History) matches(c Case) (nearest match, all []match) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.search++
	for _, p := range h.prompts {
		if p.scope != c.Scope {
			continue
		}
		m := match{p, p.tokens.common(c.Prompt.Tokens, h.search)}
		// In a burst, the request that computes a prefix may end after those that read it. It lost nothing to them.
		if p.at.After(c.Arrived) && m.common >= c.Reused+block {
			continue
		}
		all = append(all, m)
		if m.common >= nearest.common {
			nearest = m
		}
	}
	return nearest, all
}

// remember adds a prompt, and drops the earlier ones that it contains.
func (h *History) remember(c Case, shape outline, nearest match, all []match) {
	var like past
	if nearest.past != nil {
		like = *nearest.past
	}
	p := &past{
		scope:   c.Scope,
		model:   c.Model,
		at:      c.At,
		text:    newRope(bytesOf(c.Prompt.Text), like.text),
		tokens:  newRope(c.Prompt.Tokens, like.tokens),
		outline: shape,
	}
	if p.overhead()+sizeOf(c.Prompt) > h.maxBytes {
		return
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	h.prompts = append(h.prompts, p)
	h.bytes += p.overhead() + p.text.hold() + p.tokens.hold()
	for _, m := range all {
		if m.common == m.tokens.length {
			h.forget(slices.Index(h.prompts, m.past))
		}
	}
	for h.bytes > h.maxBytes || len(h.prompts) > maxPrompts {
		h.forget(0)
	}
}

// Forget drops the prompts that covers selects by their model and last use.
func (h *History) Forget(covers func(model string, used time.Time) bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for i := len(h.prompts) - 1; i >= 0; i-- {
		if p := h.prompts[i]; covers(p.model, p.at) {
			h.forget(i)
		}
	}
}

func (h *History) forget(i int) {
	if i < 0 {
		return // another request dropped it first
	}
	p := h.prompts[i]
	h.bytes -= p.overhead() + p.text.release() + p.tokens.release()
	h.prompts = slices.Delete(h.prompts, i, i+1)
}

// overhead is the memory of a prompt beside its chunks.
func (p *past) overhead() int64 {
	parts := len(p.outline.tools) + len(p.outline.messages)
	pointers := len(p.text.chunks) + len(p.tokens.chunks)
	return int64(int(unsafe.Sizeof(*p)) + len(p.scope) + parts*int(unsafe.Sizeof(part{})) + pointers*8)
}

func sizeOf(p *chat.Prompt) int64 { return int64(len(p.Text) + 4*len(p.Tokens)) }

// bytesOf views a string as bytes, for reading only.
func bytesOf(s string) []byte { return unsafe.Slice(unsafe.StringData(s), len(s)) }
