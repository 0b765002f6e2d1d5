package audit

import (
	"math"
	"slices"
)

// lead is n times the one-sided Kolmogorov-Smirnov statistic of two samples of n:
// the most by which the hits outnumber the misses below any one time.
func lead(hits, misses []float64) (k int) {
	for _, t := range hits {
		k = max(k, atMost(hits, t)-atMost(misses, t))
	}
	return k
}

func atMost(times []float64, t float64) (n int) {
	for _, v := range times {
		if v <= t {
			n++
		}
	}
	return n
}

// pValue is the exact chance of a lead of k or more between two samples of n from one distribution: C(2n, n-k) / C(2n, n).
func pValue(n, k int) float64 {
	logP := 0.0
	for i := range k {
		logP += math.Log(float64(n-i) / float64(n+i+1))
	}
	return math.Exp(logP)
}

// averagePrecision scores picking out the hits by speed: 1 is perfect, and chance is about a half.
func averagePrecision(hits, misses []float64) (sum float64) {
	all := slices.Concat(hits, misses)
	for _, t := range hits {
		sum += float64(atMost(hits, t)) / float64(atMost(all, t))
	}
	return sum / float64(len(hits))
}
