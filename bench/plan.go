package bench

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/warmkv/warmkv/bench/peer"
	"github.com/warmkv/warmkv/bench/workload"
)

// A Choice names a workload. Tokens is its size; 0 leaves that to the plan.
type Choice struct {
	Name   string
	Tokens int
}

// A job is a workload at one size.
type job struct {
	workload.Workload
	tokens int // 0 until it is chosen
}

const (
	// Longest is the size that fills the context.
	Longest = math.MaxInt

	smallest       = 64
	defaultRepeats = 3
)

// chosenJobs checks all that can be checked before a server starts.
func chosenJobs(lab *peer.Lab, opt Options) (jobs []job, err error) {
	for _, name := range opt.Peers {
		switch {
		case !slices.Contains(peer.Names, name):
			return nil, fmt.Errorf("no peer is named %q: choose from %s", name, strings.Join(peer.Names, ", "))
		case name == peer.URL && lab.URL.URL == "":
			return nil, errors.New("the url peer needs --url")
		case lab.Main() == peer.WarmkvOllama && !slices.Contains([]string{peer.WarmkvOllama, peer.Ollama, peer.URL}, name):
			return nil, fmt.Errorf("the %s peer needs the model's file: with --ollama, write --model ollama:NAME", name)
		}
	}
	choices := opt.Workloads
	if len(choices) == 0 {
		for _, w := range workload.All {
			if !w.Extra || w.Name == workload.Traces && opt.Sessions != nil {
				choices = append(choices, Choice{Name: w.Name})
			}
		}
	}
	for _, c := range choices {
		j := job{tokens: c.Tokens}
		if j.Workload, err = workload.Find(c.Name); err != nil {
			return nil, err
		}
		if c.Name == workload.Traces && opt.Sessions == nil {
			return nil, errors.New("the traces workload needs --trace")
		}
		if c.Tokens != 0 && c.Tokens < smallest {
			return nil, fmt.Errorf("%s:%d: a size is %d tokens or more", c.Name, c.Tokens, smallest)
		}
		j.Peers = peersOf(j.Workload, lab, opt.Peers)
		jobs = append(jobs, j)
	}
	return jobs, nil
}

// peersOf lists a workload's peers in the order of peer.Names, which puts warmkv first in the results.
func peersOf(w workload.Workload, lab *peer.Lab, named []string) []string {
	if named == nil {
		switch {
		case lab.Main() == peer.WarmkvOllama:
			named = []string{peer.WarmkvOllama, peer.Ollama}
		case w.Peers != nil:
			named = w.Peers
		case lab.Ollama != "":
			named = []string{peer.Warmkv, peer.WarmkvOllama, peer.Ollama}
		default:
			named = []string{peer.Warmkv, peer.Llama, peer.LlamaNP1, peer.LlamaSPS0}
		}
	}
	return slices.DeleteFunc(slices.Clone(peer.Names), func(p string) bool {
		return !slices.Contains(named, p) && (p != peer.URL || lab.URL.URL == "")
	})
}

// A planner fills in the sizes and repeats that the user left open, so that the run fits its time.
type planner struct {
	peer.Profile
	start time.Duration // of a server
}

// round estimates one repeat of a job on all its peers.
func (p planner) round(j job) time.Duration {
	return time.Duration(len(j.Peers)) * (p.start + time.Duration(j.Cost*float64(p.Cold(j.tokens))))
}

func (p planner) total(jobs []job, repeats int) (d time.Duration) {
	for _, j := range jobs {
		d += p.round(j) * time.Duration(repeats)
	}
	return d
}

// plan gives up size before repeats, down to a floor under which a cache has little to show.
func (p planner) plan(jobs []job, repeats int, budget time.Duration) ([]job, int, error) {
	for _, j := range jobs {
		if j.tokens != Longest && j.tokens > p.Longest() && j.Name != workload.Sweep {
			return nil, 0, fmt.Errorf("%s:%d does not fit the context of %d tokens: the largest size is %s:max", j.Name, j.tokens, p.Model.Context, j.Name)
		}
	}
	var sized []job
	n := cmp.Or(repeats, defaultRepeats)
	for ; ; n-- {
		for _, tokens := range []int{16000, 8000, 4000, 3000, 2000, 1500, 1000, 750, 500} {
			// The longest prompt of any workload is twice its size.
			if sized = p.size(jobs, min(tokens, p.Longest()*2/5), n, budget); p.total(sized, n) <= budget {
				return sized, n, nil
			}
		}
		if n == 1 || repeats > 0 || !slices.ContainsFunc(jobs, func(j job) bool { return j.tokens == 0 }) {
			return sized, n, nil
		}
	}
}

func (p planner) size(jobs []job, tokens, repeats int, budget time.Duration) (sized []job) {
	if len(jobs) > 1 {
		budget /= 4 // the sweep's share
	}
	for _, j := range jobs {
		if j.Name == workload.Sweep {
			sized = append(sized, p.sweep(j, repeats, budget)...)
			continue
		}
		j.tokens = min(cmp.Or(j.tokens, tokens), p.Longest())
		sized = append(sized, j)
	}
	return sized
}

// sweep doubles from 1K up to the job's size or, without one, for as long as the time allows.
func (p planner) sweep(j job, repeats int, budget time.Duration) (jobs []job) {
	top := min(cmp.Or(j.tokens, Longest), p.Longest())
	for n := 1000; ; n *= 2 {
		longer := append(jobs, job{j.Workload, min(n, top)})
		if j.tokens == 0 && jobs != nil && p.total(longer, repeats) > budget {
			return jobs
		}
		if jobs = longer; n >= top {
			return jobs
		}
	}
}

// catchUp cuts the repeats of the jobs that are left, if at the pace so far they would overrun the budget by a fifth.
func (p planner) catchUp(left []job, repeats int, budget, planned, spent time.Duration) int {
	pace := float64(spent) / float64(max(planned, budget/5)) // the first small jobs tell little
	for repeats > 1 && spent+time.Duration(pace*float64(p.total(left, repeats))) > budget*6/5 {
		repeats--
	}
	return repeats
}
