package main

import (
	"regexp"

	"github.com/dustin/go-humanize"
)

// decimalComma matches a comma that does not separate thousands. humanize drops every comma, so 1,5K would be 15K.
var decimalComma = regexp.MustCompile(`,(\d{0,2}(\D|$)|\d{4})`)

// parseQuantity reads a number with an optional SI or IEC suffix, in exact arithmetic.
func parseQuantity(text string) (quantity int64, ok bool) {
	parsed, err := humanize.ParseBigBytes(text)
	if err != nil || !parsed.IsInt64() || decimalComma.MatchString(text) {
		return 0, false
	}
	return parsed.Int64(), true
}
