package ollama

import (
	"math/rand/v2"
	"testing"
	"time"
)

// aMillisecondEach is a model whose cold prefill takes a millisecond a token.
func aMillisecondEach() *speed {
	s := new(speed)
	s.add(2000, 2*time.Second)
	return s
}

func TestInfer(t *testing.T) {
	for _, c := range []struct {
		name   string
		millis time.Duration
		shared []int
		want   int
	}{
		{"a hit", 40, []int{1980}, 1980},
		{"a hit on an older prompt", 40, []int{5, 1980}, 1980},
		{"half shared", 1100, []int{1000}, 1000},
		{"a prefix that Ollama lost", 2000, []int{1980}, 0},
		{"a lost prefix on a machine that got faster", 900, []int{1980}, 0},
		{"only the newer, shorter prefix kept", 1100, []int{1000, 1980}, 1000},
		{"quick, but no earlier prompt explains it", 40, nil, 0},
		{"no timing", 0, []int{1980}, 0},
	} {
		if got := aMillisecondEach().infer(2000, c.millis*time.Millisecond, c.shared); got != c.want {
			t.Errorf("%s: got %d, want %d", c.name, got, c.want)
		}
	}
}

func TestColdRunsAreNeverHits(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 10_000 {
		tokens := 1 + r.IntN(20_000)
		took := time.Duration(float64(tokens) * (0.61 + 2*r.Float64()) * float64(time.Millisecond))
		shared := []int{r.IntN(tokens), tokens - 1}
		if got := aMillisecondEach().infer(tokens, took, shared); got != 0 {
			t.Fatalf("%d tokens in %v, sharing %v: inferred %d reused", tokens, took, shared, got)
		}
	}
}
