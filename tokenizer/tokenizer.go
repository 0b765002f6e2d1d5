// Package tokenizer gives a prompt's tokens exactly as the engine would, and asks the engine only about new text.
//
// Text is cut into stretches, and each is tokenized behind an anchor: the few
// words before it. A cut is kept only if the anchor's tokens come out the same
// with and without the stretch, and end in the token that ends the stretch before.
// Then no token spans the cut, and both sides agree on the pair that meets there.
package tokenizer

import (
	"context"
	"math"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// Func is the engine's tokenizer. It takes each text by itself; with start set, texts[0] begins a prompt.
type Func func(ctx context.Context, texts []string, start bool) ([][]int32, error)

// A Cut is a place where a byte offset and a token offset are both known.
type Cut struct{ Byte, Token int }

// A Tokenizer remembers the stretches that it has seen. It is safe for concurrent use.
type Tokenizer struct {
	engine Func

	mu   sync.Mutex
	seen *simplelru.LRU[key, stretch]
	room int // bytes
}

type key struct {
	scope  string // tenants must not learn of each other's text from a quick answer
	text   string // the anchor, then the stretch
	anchor int    // its length; 0 at the start of a prompt
}

type stretch struct {
	tokens []int32
	after  int32 // the anchor's last token
	clean  bool  // no token spans the cut
}

func size(k key, s stretch) int { return len(k.text) + 4*len(s.tokens) + 200 }

// New returns a Tokenizer that remembers at most maxBytes.
func New(engine Func, maxBytes int) *Tokenizer {
	t := &Tokenizer{engine: engine, room: maxBytes}
	t.seen, _ = simplelru.NewLRU(math.MaxInt, func(k key, s stretch) { t.room += size(k, s) })
	return t
}

// Len returns the number of spans of text that are remembered.
func (t *Tokenizer) Len() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.seen.Len()
}

// Clear forgets all text.
func (t *Tokenizer) Clear() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.seen.Purge()
}

// Encode tokenizes a whole prompt. It reuses only what was seen in the same scope.
func (t *Tokenizer) Encode(ctx context.Context, scope, text string) ([]int32, []Cut, error) {
	points := cutPoints(text)
	for round := 0; ; round++ {
		stretches, err := t.stretches(ctx, scope, text, points)
		if err != nil {
			return nil, nil, err
		}
		kept := []int{0}
		for i := 1; i < len(stretches); i++ {
			before := stretches[i-1].tokens
			if s := stretches[i]; s.clean && (round == 0 && !stretches[i-1].clean || len(before) > 0 && before[len(before)-1] == s.after) {
				kept = append(kept, points[i])
			}
		}
		if len(kept) == len(stretches) {
			tokens, cuts := join(stretches, points[1:])
			return tokens, cuts, nil
		}
		if round == 2 { // this vocabulary does not cut well: take the text whole
			kept = kept[:1]
		}
		points = append(kept, len(text))
	}
}

func join(stretches []stretch, ends []int) ([]int32, []Cut) {
	cuts, n := make([]Cut, len(stretches)), 0
	for i, s := range stretches {
		n += len(s.tokens)
		cuts[i] = Cut{ends[i], n}
	}
	tokens := make([]int32, 0, n)
	for _, s := range stretches {
		tokens = append(tokens, s.tokens...)
	}
	return tokens, cuts
}

// stretches tokenizes the text between each pair of points, with one call to the engine for all that are new.
func (t *Tokenizer) stretches(ctx context.Context, scope, text string, points []int) ([]stretch, error) {
	keys, out := make([]key, len(points)-1), make([]stretch, len(points)-1)
	var missing []int
	var batch []string
	t.mu.Lock()
	for i := range keys {
		from := anchorStart(text, points[i])
		k := key{scope, text[from:points[i+1]], points[i] - from}
		var ok bool
		if out[i], ok = t.seen.Get(k); !ok {
			keys[i], missing, batch = k, append(missing, i), append(batch, k.text, k.text[:k.anchor])
		}
	}
	t.mu.Unlock()
	if missing == nil {
		return out, nil
	}
	got, err := t.engine(ctx, batch, missing[0] == 0)
	if err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for n, i := range missing {
		whole, anchor := got[2*n], got[2*n+1]
		if i == 0 {
			out[i] = stretch{tokens: slices.Clone(whole), clean: true}
		} else if a := len(anchor); a > 0 && len(whole) > a && slices.Equal(whole[:a], anchor) {
			out[i] = stretch{slices.Clone(whole[a:]), anchor[a-1], true}
		}
		t.remember(keys[i], out[i])
	}
	return out, nil
}

func (t *Tokenizer) remember(k key, s stretch) {
	if t.seen.Contains(k) {
		return
	}
	k.text = strings.Clone(k.text) // or it would keep the whole prompt alive
	t.seen.Add(k, s)
	for t.room -= size(k, s); t.room < 0; {
		t.seen.RemoveOldest()
	}
}
