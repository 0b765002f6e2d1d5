package schema

import (
	"bytes"
	"encoding/json/jsontext"
	"math"
	"strconv"
	"strings"
)

const (
	// gridDigits makes a narrow range into 100 to 1,000 values.
	gridDigits = 2
	// maxDiscretized bounds the growth of one schema.
	maxDiscretized = 256
)

// HasBoundedNumber reports whether the schema bounds a "number". The engines' grammars bound only integers.
func HasBoundedNumber(schema jsontext.Value) bool {
	if !bytes.Contains(schema, []byte(`"number"`)) {
		return false
	}
	found := false
	_, err := Rewrite(schema, func(subschema *Object, _ bool) {
		_, _, isBounded := readRange(subschema)
		found = found || isBounded
	})
	return found && err == nil
}

// DiscretizeNumbers replaces each bounded "number" by a subset that a grammar can express: the integers in its range,
// or evenly spaced values if the range holds fewer than 100 integers.
func DiscretizeNumbers(schema jsontext.Value) (jsontext.Value, error) {
	count := 0
	return Rewrite(schema, func(subschema *Object, _ bool) {
		low, high, isBounded := readRange(subschema)
		if isBounded && count < maxDiscretized {
			discretizeNumber(subschema, low, high)
			count++
		}
	})
}

func readRange(subschema *Object) (low, high float64, isBounded bool) {
	if !subschema.HasType("number") || subschema.Has("enum") || subschema.Has("const") {
		return 0, 0, false
	}
	low = readBound(subschema, "minimum", "exclusiveMinimum", math.Inf(-1))
	high = readBound(subschema, "maximum", "exclusiveMaximum", math.Inf(1))
	return low, high, low <= high && (!math.IsInf(low, 0) || !math.IsInf(high, 0))
}

func discretizeNumber(subschema *Object, low, high float64) {
	var alternatives []string
	if high-low < 100 {
		alternatives = append(alternatives, `{"enum":[`+strings.Join(listGridValues(low, high), ",")+`]}`)
	} else {
		integer := new(Object)
		integer.Set("type", `"integer"`)
		const maxExact = 1 << 53
		if low > -maxExact {
			integer.Set("minimum", formatNumber(math.Ceil(low)))
		}
		if high < maxExact {
			integer.Set("maximum", formatNumber(math.Floor(high)))
		}
		alternatives = append(alternatives, string(integer.Encode()))
	}
	for _, name := range subschema.GetStrings("type") {
		if name != "number" && name != "integer" {
			alternatives = append(alternatives, `{"type":`+Quote(name)+`}`)
		}
	}
	subschema.Delete("type", "minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum")
	subschema.Set("anyOf", "["+strings.Join(alternatives, ",")+"]")
}

// readBound returns the tighter of two bounds as an inclusive one, or unbounded.
func readBound(subschema *Object, inclusive, exclusive string, unbounded float64) float64 {
	bound, hasBound := subschema.GetNumber(inclusive)
	if !hasBound {
		bound = unbounded
	}
	limit, isExclusive := subschema.GetNumber(exclusive)
	if subschema.Get(exclusive).Kind() == 't' && hasBound { // draft 4
		limit, isExclusive = bound, true
	}
	switch {
	case !isExclusive:
		return bound
	case unbounded < 0:
		return max(bound, math.Nextafter(limit, math.Inf(1)))
	}
	return min(bound, math.Nextafter(limit, math.Inf(-1)))
}

// listGridValues lists the multiples of a power of ten from low to high, or low alone if float64 has none.
func listGridValues(low, high float64) []string {
	var values []string
	scale := math.Pow(10, gridDigits-math.Floor(math.Log10(high-low)))
	first, last := math.Floor(low*scale), math.Ceil(high*scale)
	for offset := 0.0; offset <= min(last-first, 1001); offset++ { // a NaN bound ends it
		if value := (first + offset) / scale; low <= value && value <= high {
			values = append(values, formatNumber(value))
		}
	}
	if len(values) == 0 {
		return []string{formatNumber(low)}
	}
	return values
}

func formatNumber(value float64) string {
	return strconv.FormatFloat(value+0, 'f', -1, 64) // adding zero turns -0 into 0
}
