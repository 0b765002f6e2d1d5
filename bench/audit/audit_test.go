package audit

import (
	"bytes"
	"math"
	"testing"

	"github.com/warmkv/warmkv/bench/client"
)

func TestPublishedPValues(t *testing.T) {
	for d, want := range map[float64]float64{0.412: 1.12258677e-19, 0.54: 4.59317909e-34} {
		if got := pValue(250, int(math.Round(250*d))); math.Abs(got/want-1) > 1e-8 {
			t.Errorf("D = %v: p = %v, want %v", d, got, want)
		}
	}
}

func TestThresholds(t *testing.T) {
	for _, c := range []struct {
		n, k  int
		alpha float64
	}{{250, 68, 1e-8}, {250, 71, 1e-8 / 6}} {
		if pValue(c.n, c.k) >= c.alpha || pValue(c.n, c.k-1) < c.alpha {
			t.Errorf("at n = %d and alpha = %g, rejection should begin at k = %d", c.n, c.alpha, c.k)
		}
	}
	if pValue(MinSamples, MinSamples) >= alpha || pValue(MinSamples-1, MinSamples-1) < alpha {
		t.Error("MinSamples is not the fewest that can reject")
	}
}

// Of all the orders that five hits and five misses can fall in, a share of exactly p has that lead or more.
func TestPValueCountsOrders(t *testing.T) {
	const n = 5
	var atLeast [n + 1]float64
	for order := range 1 << (2 * n) {
		var times [2][]float64
		for i := range 2 * n {
			times[order>>i&1] = append(times[order>>i&1], float64(i))
		}
		if len(times[0]) == n {
			for k := range lead(times[0], times[1]) + 1 {
				atLeast[k]++
			}
		}
	}
	for k, count := range atLeast {
		if got, want := pValue(n, k), count/atLeast[0]; math.Abs(got-want) > 1e-12 {
			t.Errorf("k = %d: p = %v, want %v", k, got, want)
		}
	}
}

func TestTiesAndSlowHitsAreNoEvidence(t *testing.T) {
	if k := lead([]float64{1, 1}, []float64{1, 1}); k != 0 {
		t.Errorf("ties lead by %d", k)
	}
	if k := lead([]float64{8, 9}, []float64{1, 2}); k != 0 {
		t.Errorf("slow hits lead by %d", k)
	}
}

func TestAveragePrecision(t *testing.T) {
	if got, want := averagePrecision([]float64{1, 3}, []float64{2, 4}), (1+2.0/3)/2; math.Abs(got-want) > 1e-12 {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestProbeKeepsExactlyItsShare(t *testing.T) {
	for range 500 {
		secret := letters(200)
		if probe := nearly(secret); len(probe) != 200 || !bytes.Equal(probe[:190], secret[:190]) || probe[190] == secret[190] {
			t.Fatalf("%s\n%s", secret, probe)
		}
	}
}

func TestTemplateReuseIsNoReportedHit(t *testing.T) {
	tr := trial{hits: []client.Sample{{Reused: new(42)}, {Reused: new(280)}, {}}, misses: []client.Sample{{Reused: new(40)}}}
	if n := tr.reportedHits(); n != 1 {
		t.Errorf("got %d, want 1", n)
	}
}
