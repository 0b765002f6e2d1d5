package kvstore

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

type clock struct{ time.Time }

func (c *clock) now() time.Time { return c.Time }

// The worked example of docs/architecture.md: blocks of four tokens, room for five, a TTL of five minutes.
func Example() {
	c := &clock{}
	index := NewIndex(5, 5*time.Minute, c.now)
	send := func(minute int, prompt string) {
		c.Time = time.Time{}.Add(time.Duration(minute) * time.Minute)
		chain := NewChain(Root("tenant", "model"), []rune(prompt), 4)
		matched := index.Match(chain)
		index.Touch(chain)
		fmt.Printf("minute %2d: %-14s matched %d of %d, index holds %d\n", minute, prompt, matched, len(chain), index.Len())
	}
	send(0, "ABCDEFGHIJKLmn")
	send(1, "ABCDEFGHwxyz")
	send(2, "aBCDEFGH")
	send(3, "ABCDEFGHIJKL")
	send(7, "ABCDEFGH")
	send(11, "ABCDEFGHIJKL")
	// Output:
	// minute  0: ABCDEFGHIJKLmn matched 0 of 3, index holds 3
	// minute  1: ABCDEFGHwxyz   matched 2 of 3, index holds 4
	// minute  2: aBCDEFGH       matched 0 of 2, index holds 5
	// minute  3: ABCDEFGHIJKL   matched 2 of 3, index holds 5
	// minute  7: ABCDEFGH       matched 2 of 2, index holds 3
	// minute 11: ABCDEFGHIJKL   matched 2 of 3, index holds 3
}

// naive keeps every prefix as text, with no hashes and no list.
type naive struct {
	read  map[string]time.Time
	order []string // least recent first
}

func (m *naive) expire(before time.Time) {
	m.order = slices.DeleteFunc(m.order, func(p string) bool { return !m.read[p].After(before) })
}

func (m *naive) touch(prefixes []string, now time.Time, capacity int) {
	for _, p := range slices.Backward(prefixes) {
		m.order = append(slices.DeleteFunc(m.order, func(o string) bool { return o == p }), p)
		m.read[p] = now
	}
	m.order = m.order[max(0, len(m.order)-capacity):]
}

func TestIndexAgreesWithNaiveModel(t *testing.T) {
	for seed := range uint64(100) {
		rng := rand.New(rand.NewPCG(seed, 1))
		capacity, ttl, c := 3+rng.IntN(30), time.Duration(5+rng.IntN(40))*time.Second, &clock{time.Unix(0, 0)}
		index, model := NewIndex(capacity, ttl, c.now), naive{read: map[string]time.Time{}}
		for step := range 200 {
			c.Time = c.Add(time.Duration(rng.IntN(4)) * time.Second)
			tenant, tokens := fmt.Sprint(rng.IntN(2)), make([]int32, rng.IntN(16))
			var prefixes []string
			for i := range tokens {
				if tokens[i] = rng.Int32N(5) / 4; i%2 == 1 {
					prefixes = append(prefixes, fmt.Sprint(tenant, tokens[:i+1]))
				}
			}
			chain := NewChain(Root(tenant), tokens, 2)
			model.expire(c.Add(-ttl))
			expected := 0
			for expected < len(prefixes) && slices.Contains(model.order, prefixes[expected]) {
				expected++
			}
			if got := index.Match(chain); got != expected {
				t.Fatalf("seed %d step %d: matched %d blocks, expected %d", seed, step, got, expected)
			}
			index.Touch(chain)
			model.touch(prefixes, c.Time, capacity)
			if index.Len() != len(model.order) {
				t.Fatalf("seed %d step %d: %d blocks, expected %d", seed, step, index.Len(), len(model.order))
			}
		}
	}
}

func TestRootKeepsScopesApart(t *testing.T) {
	if Root("ab", "c") == Root("a", "bc") {
		t.Error("two scopes that join to the same text share a root")
	}
}

// BenchmarkMatch128K hashes a prompt, matches it and renews it.
func BenchmarkMatch128K(b *testing.B) {
	tokens := make([]int32, 128<<10)
	index := NewIndex(1<<17, time.Hour, time.Now)
	for i := range 64 {
		index.Touch(NewChain(Root(fmt.Sprint(i)), tokens, BlockTokens))
	}
	for b.Loop() {
		chain := NewChain(Root("0"), tokens, BlockTokens)
		if index.Match(chain) != len(chain) {
			b.Fatal("a stored prompt did not match")
		}
		index.Touch(chain)
	}
}
