package report

import (
	"fmt"
	"math"

	"github.com/dustin/go-humanize"
)

// Time prints milliseconds to about three digits.
func Time(ms float64) string {
	switch size := math.Abs(ms); {
	case size >= 10_000:
		return fmt.Sprintf("%.1f s", ms/1000)
	case size >= 1000:
		return fmt.Sprintf("%.2f s", ms/1000)
	case size >= 100:
		return fmt.Sprintf("%.0f ms", ms)
	default:
		return fmt.Sprintf("%.1f ms", ms)
	}
}

// Times prints a ratio.
func Times(ratio float64) string {
	if ratio >= 10 {
		return fmt.Sprintf("%.0fx", ratio)
	}
	return fmt.Sprintf("%.2fx", ratio)
}

// Count prints a number with separators.
func Count(n int) string { return humanize.Comma(int64(n)) }

// known formats a figure that is zero where it was not measured.
func known(v float64, format func(float64) string) string {
	if v == 0 {
		return ""
	}
	return format(v)
}

func perSecond(v float64) string { return Count(int(math.Round(v))) + "/s" }

func size(v float64) string { return humanize.IBytes(uint64(v)) }
