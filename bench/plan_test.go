package bench

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/warmkv/warmkv/bench/peer"
	"github.com/warmkv/warmkv/internal/chat"
)

func TestBadChoicesAreNamedBeforeAnythingStarts(t *testing.T) {
	for want, opt := range map[string]Options{
		`no workload is named "nope"`: {Workloads: []Choice{{"nope", 0}}},
		"hit:12: a size is":           {Workloads: []Choice{{"hit", 12}}},
		"needs --trace":               {Workloads: []Choice{{"traces", 0}}},
		`no peer is named "vllm"`:     {Peers: []string{"vllm"}},
		"needs --url":                 {Peers: []string{"url"}},
		"no-such-price":               {Prices: []string{"no-such-price"}},
	} {
		if _, err := Run(t.Context(), &peer.Lab{}, opt); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func planned(t *testing.T, secondsPerToken float64, specs ...Choice) (p planner, jobs []job, repeats int) {
	t.Helper()
	p.Profile = peer.Profile{Model: chat.Model{Context: 32768}, Linear: secondsPerToken}
	jobs, err := chosenJobs(&peer.Lab{}, Options{Workloads: specs})
	if err == nil {
		jobs, repeats, err = p.plan(jobs, 0, 5*time.Minute)
	}
	if err != nil {
		t.Fatal(err)
	}
	return p, jobs, repeats
}

func TestTheDefaultRunFitsItsTime(t *testing.T) {
	for secondsPerToken, wantRepeats := range map[float64]int{1e-5: 3, 2e-4: 3, 3e-3: 1} {
		p, jobs, repeats := planned(t, secondsPerToken)
		if total := p.total(jobs, repeats); total > 5*time.Minute || repeats != wantRepeats {
			t.Errorf("at %g s a token: %d repeats in %v", secondsPerToken, repeats, total)
		}
	}
}

func TestGivenSizesAreKept(t *testing.T) {
	p, jobs, repeats := planned(t, 1, Choice{"hit", 2048}, Choice{"sweep", Longest})
	var sizes []int
	for _, j := range jobs {
		sizes = append(sizes, j.tokens)
	}
	if want := []int{2048, 1000, 2000, 4000, 8000, 16000, p.Longest()}; !slices.Equal(sizes, want) || repeats != defaultRepeats {
		t.Errorf("got %v, %d times; want %v", sizes, repeats, want)
	}
	if _, _, err := p.plan([]job{{tokens: 32768}}, 1, time.Hour); err == nil {
		t.Error("a size past the context was accepted")
	}
}

func TestARunThatFallsBehindCutsItsRepeats(t *testing.T) {
	p, jobs, repeats := planned(t, 2e-4)
	half := p.total(jobs[:len(jobs)/2], repeats)
	for slowness, want := range map[time.Duration]int{1: repeats, 3: 1} {
		if got := p.catchUp(jobs[len(jobs)/2:], repeats, 5*time.Minute, half, slowness*half); got != want {
			t.Errorf("at %d times the estimate: %d repeats, want %d", slowness, got, want)
		}
	}
}
