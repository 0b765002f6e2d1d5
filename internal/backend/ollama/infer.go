package ollama

import (
	"math"
	"slices"
	"sync"
	"time"
	"unicode/utf8"
)

// Reuse is inferred only when two things agree: an earlier prompt had that prefix,
// and the prefill was too quick to have computed it. In doubt, the answer is less.
const (
	// A prefill is too quick when it takes under this share of the fastest comparable cold one.
	quick = 0.6
	// Tokens at a prompt's end cost up to this many times the average, since they attend to all before them.
	slack = 3
	// A short batch costs about as much as one of this many tokens.
	leastBatch = 64
)

// A history holds the latest prompts with their answers, newest first. An Ollama with
// several slots may still hold any of them.
type history struct {
	mu    sync.Mutex
	texts []string
}

func (h *history) add(text string) {
	const kept = 8
	h.mu.Lock()
	defer h.mu.Unlock()
	h.texts = append([]string{text}, h.texts[:min(len(h.texts), kept-1)]...)
}

// shared counts the leading tokens that text, of total tokens, shares with each earlier prompt.
func (h *history) shared(text string, total int, v *vocabulary) []int {
	h.mu.Lock()
	earlier := h.texts
	h.mu.Unlock()
	var counts []int
	longest := 0
	for _, old := range earlier {
		n := commonPrefix(old, text)
		if n <= longest {
			continue // a newer prompt offers as much
		}
		longest = n
		var count int
		if n < len(text)/2 { // tokenize the shorter side; the cut may split a token
			count = len(v.encode(text[:n], true)) - 1
		} else {
			count = total - max(1, len(v.encode(text[n:], false)))
		}
		counts = append(counts, max(0, min(count, total-1)))
	}
	return counts
}

func commonPrefix(a, b string) int {
	n := 0
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	for n > 0 && n < len(b) && !utf8.RuneStart(b[n]) {
		n--
	}
	return n
}

// A speed holds the latest cold prefills of one model.
type speed struct {
	mu      sync.Mutex
	samples []sample
}

type sample struct {
	tokens   int
	perToken float64 // nanoseconds
}

func (s *speed) add(tokens int, took time.Duration) {
	const kept = 32
	if tokens <= 0 || took <= 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.samples = append(s.samples[max(0, len(s.samples)-kept+1):], sample{tokens, float64(took) / float64(tokens)})
}

// fastest is the least time a token took in a cold prompt of about that length, or failing that of any.
func (s *speed) fastest(tokens int) (perToken float64, known bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	near, all := math.Inf(1), math.Inf(1)
	for _, x := range s.samples {
		all = min(all, x.perToken)
		if x.tokens <= 2*tokens && tokens <= 2*x.tokens {
			near = min(near, x.perToken)
		}
	}
	if math.IsInf(near, 1) {
		return all, len(s.samples) > 0
	}
	return near, true
}

// infer says how many of a prompt's tokens were reused, given its prefill time and how
// many it shares with earlier prompts, newest first. It learns from prompts that share none.
func (s *speed) infer(tokens int, took time.Duration, shared []int) int {
	most := slices.Max(append(shared, 0))
	if most <= tokens/10 {
		if tokens >= leastBatch {
			s.add(tokens, took)
		}
		return 0
	}
	perToken, known := s.fastest(tokens)
	if !known || took <= 0 {
		return 0
	}
	worth := float64(took) / perToken // how many tokens a cold run computes in that time
	reused := 0
	for _, n := range shared {
		if n > reused && worth < quick*float64(tokens-reused) && worth <= slack*float64(max(tokens-n, leastBatch)) {
			reused = n
		}
	}
	// Ollama may have kept only part of a prefix: then count what the time alone proves.
	return max(reused, min(most, tokens-int(math.Ceil(slack*worth))))
}
