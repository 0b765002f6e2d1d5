package billing

import (
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

const extraPrices = `{
  "version": 1,
  "rules": {"mine": {"stores": "intervals", "ttls": ["10m"], "interval_tokens": 256}},

  "models": [
    {"name": "house", "rules": "mine", "prices": [{"input": 1, "output": 2, "read": 0.1}]},
    {"name": "claude-opus-5-5", "provider": "Anthropic", "rules": "anthropic", "min_tokens": 512,
     "prices": [{"input": 2, "output": 10, "read": "0.1", "write": {"5m": 2.5, "1h": 4}}]}
  ]
}
`

func TestAPriceFileAddsAndOverridesHoweverItIsSaved(t *testing.T) {
	windows := strings.ReplaceAll(extraPrices, "\n", "\r\n")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	for _, file := range []string{extraPrices, "\ufeff\r\n" + windows, utf16} {
		prices, err := Load([]byte(file))
		if err != nil {
			t.Fatal(err)
		}
		if names := prices.Names(); !slices.Equal(names, append(builtInPrices(t).Names(), "house")) {
			t.Fatalf("the models are %v", names)
		}
		quotes, _ := Cost(prices, Scenario{Prefix: 100_000, Requests: 10}, monday)
		if opus, house := quotes[0], quotes[len(quotes)-1]; opus.Billed != 0.34 || house.Billed != 0.19 {
			t.Errorf("got %+v and %+v", opus, house)
		}
	}
}

func TestAPriceFileMayBeAnArrayOfModels(t *testing.T) {
	prices, err := Load(
		[]byte(`[{"name": "house", "min_tokens": 512.0, "prices": [{"input": 1, "output": 2, "read": 0.1}]}]`),
	)
	if err != nil {
		t.Fatal(err)
	}
	if m, err := prices.find("house"); err != nil || m.MinTokens != 512 {
		t.Errorf("got %+v, %v", m, err)
	}
}

func TestABadPriceFileNamesTheCause(t *testing.T) {
	for _, v := range [][3]string{
		{`"version": 1`, `"version": 2, "new": 1`, "newer warmkv"},
		{`"input": 1,`, `"input": 1,,`, "at line 6"},
		{`"input": 1,`, `"inptu": 1,`, "line 6: models/0/prices/0/inptu: no such field"},
		{`"input": 1,`, `"input": "cheap",`, "line 6: models/0/prices/0/input: expected a number"},
		{`"input": 1,`, `"input": true,`, "input: expected a number"},
		{`512`, `"512"`, "line 7: models/1/min_tokens: expected a whole number"},
		{`512`, `5.5`, "min_tokens: expected a whole number"},
		{`["10m"]`, `"10m"`, "ttls: expected an array"},
		{`"house"`, `1`, "name: expected a string"},
		{`"input": 1,`, ``, `model "house": prices[0]: "input"`},
		{`"input": 1,`, `"input": -1,`, "a price must be"},
		{`"input": 1,`, `"input": 1e9999,`, "a price must be"},
		{`"input": 1,`, `"from": "soon", "input": 1,`, "not a date"},
		{`"read": 0.1}`, `"read": 0.1}, {"input": 1, "output": 2, "read": 0.1}`, "must be later"},
		{`"rules": "mine"`, `"rules": "yours"`, "use one of anthropic"},
		{`, "1h": 4`, ``, "no write price for 1h"},
		{`"1h": 4`, `"2h": 4`, "offer [5m 1h]"},
		{`["10m"]`, `["often"]`, "not a lifetime"},
		{`["10m"]`, `[]`, "ttls"},
		{`"intervals"`, `"markers"`, "max_markers"},
		{`"house"`, `"Claude-Opus-5-5"`, "twice"},
		{`"name": "house",`, ``, "models[0] has no name"},
		{`"name": "house",`, `"name": "house", "peak": {"times": 2, "days": ["Monday"], "hours_utc": [[1, 2]]},`, `day "Monday"`},
		{`"name": "house",`, `"name": "house", "long_context": {"above_tokens": 5},`, "long_context needs"},
		{`"interval_tokens": 256`, `"invalidates": {"weather": "tools"}`, "weather"},
		{extraPrices, ``, "line 1"},
	} {
		_, err := Load([]byte(strings.Replace(extraPrices, v[0], v[1], 1)))
		errorHas(t, err, v[2])
	}
}

func TestAnUnknownPriceNamesTheNearest(t *testing.T) {
	for name, want := range map[string]string{"claude-opus-5.5": "are claude-opus-5-5,", "Opus 5.5": "are claude-opus-5-5,", "gpt4o": "are gpt-4o,", "haiku 4": "are claude-haiku-4-5,"} {
		_, err := NewLedger(builtInPrices(t), name)
		errorHas(t, err, want)
	}
}
