package main

import "testing"

func TestParseQuantity(t *testing.T) {
	valid := map[string]int64{
		"0": 0, "8.2M": 8_200_000, "100,000": 100_000, "1,000,000": 1_000_000, "128Ki": 131_072, "1.5 GiB": 3 << 29, "500MB": 5e8,
	}
	for text, expected := range valid {
		if quantity, ok := parseQuantity(text); !ok || quantity != expected {
			t.Errorf("%q gave %d, %t; expected %d", text, quantity, ok, expected)
		}
	}
	for _, text := range []string{"", "K", "-1", "1,5K", "1,50GB", "1,5000", "1,", "1.2.3K", "99EiB", "ten"} {
		if quantity, ok := parseQuantity(text); ok {
			t.Errorf("%q gave %d, expected a refusal", text, quantity)
		}
	}
}
