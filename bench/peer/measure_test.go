package peer

import (
	"testing"
	"time"
)

func TestTheCurveExtendsToLongerPrompts(t *testing.T) {
	seconds := func(n float64) float64 { return n/500 + n*n/1e6 }
	var p Profile
	p.fit([]float64{256, 512, 1024}, []float64{seconds(256), seconds(512), seconds(1024)})
	if n := p.TokensFor(15*time.Second, 8192); n < 2999 || n > 3000 {
		t.Errorf("got %d tokens in 15 s, want 3000", n)
	}
	if n := p.TokensFor(time.Hour, 8192); n != 8192 {
		t.Errorf("got %d tokens, want the limit", n)
	}
	// On a GPU a short prompt is mostly overhead, so the time per token falls.
	p.fit([]float64{256, 512}, []float64{0.02, 0.025})
	if got := p.Cold(1024).Round(time.Millisecond); got != 50*time.Millisecond {
		t.Errorf("got %v, want the last rate kept", got)
	}
}
