package audit

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/warmkv/warmkv/bench/report"
)

func (t trial) print(w io.Writer) {
	clocks := t.clocks()
	clocks[0].histograms(w)
	for _, c := range clocks {
		finding := "no difference found"
		if c.p() < alpha {
			finding = "cache detected"
		}
		fmt.Fprintf(w, "  %s clock: D = %.2f, p = %.3g, average precision %.2f: %s\n", c.name,
			float64(lead(c.hits, c.misses))/float64(len(c.hits)), c.p(), averagePrecision(c.hits, c.misses), finding)
	}
	if t.hits[0].Reused != nil {
		fmt.Fprintf(w, "  reported as cached: %d of %d shared prefixes\n", t.reportedHits(), len(t.hits))
	}
	fmt.Fprintln(w)
}

// histograms sets the two side by side, in bins of equal ratio, since a hit can be a hundred times faster.
func (c clock) histograms(w io.Writer) {
	const bins, width = 8, 24
	all := slices.Concat(c.hits, c.misses)
	low := slices.Min(all)
	ratio := math.Pow(slices.Max(all)/low*1.001, 1.0/bins)
	column := func(times []float64, from float64) string {
		n := 0
		for _, t := range times {
			if t >= from && t < from*ratio {
				n++
			}
		}
		if n == 0 {
			return ""
		}
		return fmt.Sprintf("%s %d", strings.Repeat("█", (n*width+len(times)-1)/len(times)), n)
	}
	row := func(from, hits, misses string) {
		fmt.Fprintln(w, strings.TrimRight(fmt.Sprintf("  %9s  %-*s%s", from, width+6, hits, misses), " "))
	}
	row("TTFT from", "Shared prefix", "Fresh prompt")
	for range bins {
		row(report.Time(low), column(c.hits, low), column(c.misses, low))
		low *= ratio
	}
}
