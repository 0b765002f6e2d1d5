package billing

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
)

// maxTTLs is how many lifetimes one provider may sell.
const maxTTLs = 3

// rules say how a provider's cache works. docs/billing.md explains each field.
type rules struct {
	Stores      style               `json:"stores"`
	TTLs        []lifetime          `json:"ttls"` // rising; the first is the default
	Retention   map[string]lifetime `json:"retention"`
	MaxMarkers  int                 `json:"max_markers"`
	LookBack    int                 `json:"look_back"`
	ReadMarkers int                 `json:"read_markers"`
	Interval    int64               `json:"interval_tokens"`
	LateVisible bool                `json:"visible_after_first_token"`
	Invalidates map[string]string   `json:"invalidates"` // a setting, and the first section that it invalidates
	RateLimit   string              `json:"rate_limit"`
}

// A style says where a provider stores prefixes.
type style string

const (
	atMarkers   style = "markers"   // only where the client asks
	atMessages  style = "messages"  // at markers, and at the last message unless the client opts out
	atIntervals style = "intervals" // every so many tokens
	atPrefixes  style = "prefixes"  // whole prompts, and what two prompts were seen to share
)

func (r *rules) takesMarkers() bool { return r.Stores == atMarkers || r.Stores == atMessages }

func (r *rules) check() error {
	switch {
	case r == nil || !slices.Contains([]style{atMarkers, atMessages, atIntervals, atPrefixes}, r.Stores):
		return errors.New(`"stores" must be markers, messages, intervals or prefixes`)
	case len(r.TTLs) == 0 || len(r.TTLs) > maxTTLs || !slices.IsSorted(r.TTLs):
		return fmt.Errorf(`"ttls" must list 1 to %d lifetimes, shortest first`, maxTTLs)
	case r.takesMarkers() && (r.MaxMarkers < 1 || r.LookBack < 1):
		return errors.New("max_markers and look_back must be at least 1")
	case r.Interval < 0 || r.ReadMarkers < 0:
		return errors.New("interval_tokens and read_markers cannot be negative")
	case !slices.Contains([]string{"", "all", "uncached", "none"}, r.RateLimit):
		return errors.New(`"rate_limit" must be all, uncached or none`)
	}
	for setting, section := range r.Invalidates {
		if !slices.Contains(settingNames[:], setting) || !slices.Contains(sectionNames[:], section) {
			return fmt.Errorf(
				`"invalidates" maps one of %v to one of %v, not %q to %q`,
				settingNames,
				sectionNames,
				setting,
				section,
			)
		}
	}
	return nil
}

// nearestTTL is the index of the lifetime on sale that is nearest, by ratio, to the one asked for.
func (r *rules) nearestTTL(want time.Duration) int {
	if want <= 0 {
		return 0
	}
	off := func(i int) float64 { return math.Abs(math.Log(float64(r.TTLs[i]) / float64(want))) }
	best := 0
	for i := range r.TTLs {
		if off(i) < off(best) {
			best = i
		}
	}
	return best
}

// limited counts the input tokens that count toward the provider's rate limit.
func (r *rules) limited(u usage) int64 {
	switch r.RateLimit {
	case "all":
		return u.input()
	case "uncached":
		return u.input() - u.read
	}
	return 0
}

// A lifetime is a duration that is written as "5m" or "12h".
type lifetime time.Duration

func (l *lifetime) UnmarshalText(text []byte) error {
	d, err := time.ParseDuration(string(text))
	if err != nil || d <= 0 || d > 365*24*time.Hour {
		return fmt.Errorf("%q is not a lifetime such as 5m or 1h, of at most a year", text)
	}
	*l = lifetime(d)
	return nil
}

func (l lifetime) String() string { return ShortDuration(time.Duration(l)) }

// ShortDuration writes 5m and 1h where Duration.String has 5m0s and 1h0m0s.
func ShortDuration(d time.Duration) string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
}
