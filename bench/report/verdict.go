package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/warmkv/warmkv/bench/peer"
	"github.com/warmkv/warmkv/bench/workload"
)

// minDifference is the least ratio of two means that is called a difference. A case's own spread may raise it.
const minDifference = 1.05

// getSpread is half the range of the repeats' means, as a share of the mean.
func (row *Row) getSpread() float64 {
	if len(row.Repeats) < 2 || row.Mean == 0 {
		return 0
	}
	return (slices.Max(row.Repeats) - slices.Min(row.Repeats)) / 2 / row.Mean
}

// Verdict sums up the result in plain sentences.
func (r *Result) Verdict() (sentences []string) {
	type comparison struct {
		own, other *Row
		ratio      float64
	}
	var faster, slower []comparison
	total := 0
	for _, group := range r.groups() {
		for _, own := range group {
			other := own.rival(group)
			if other == nil || own.Mean == 0 {
				continue
			}
			total++
			c, threshold := comparison{own, other, other.Mean / own.Mean}, max(minDifference, 1+own.getSpread()+other.getSpread())
			if c.ratio > threshold {
				faster = append(faster, c)
			} else if 1/c.ratio > threshold {
				slower = append(slower, c)
			}
		}
	}
	if total > 0 {
		sentences = append(sentences, fmt.Sprintf(
			"Beside the best other peer, warmkv was faster in %d of %d cases, within the noise in %d, and slower in %d.",
			len(faster), total, total-len(faster)-len(slower), len(slower)))
	}
	compareRatios := func(a, b comparison) int { return int(1000 * (a.ratio - b.ratio)) }
	describe := func(label string, c comparison) {
		sentences = append(sentences, fmt.Sprintf("%s was %s: %s against %s.", label, c.own.Case, Time(c.own.Mean), Time(c.other.Mean)))
	}
	if len(faster) > 0 {
		describe("Its largest gain", slices.MaxFunc(faster, compareRatios))
	}
	if len(slower) > 0 {
		describe("Its largest loss", slices.MinFunc(slower, compareRatios))
	}
	return append(sentences, r.describeLongestPrefix()...)
}

func (r *Result) describeLongestPrefix() []string {
	for _, cold := range slices.Backward(r.Rows) {
		if cold.Workload != workload.Sweep || cold.Step != workload.Cold || cold.Peer != peer.Warmkv {
			continue
		}
		var hits []string
		for _, step := range []string{workload.Slot, workload.RAM, workload.Disk} {
			if row := r.Row(Case{workload.Sweep, cold.Tokens, step}, cold.Peer); row != nil {
				hits = append(hits, fmt.Sprintf("%s from %s", Time(row.Mean), row.from()))
			}
		}
		if hits != nil {
			return []string{fmt.Sprintf("A prompt of %s tokens took %s cold, and then %s.",
				Count(cold.Tokens), Time(cold.Mean), strings.Join(hits, ", "))}
		}
	}
	return nil
}

// A definition explains one name in the report.
type definition struct{ Term, Meaning string }

var peerMeanings = map[string]string{
	peer.Warmkv:       "warmkv with its defaults.",
	peer.NoDisk:       "warmkv with no disk tier.",
	peer.Llama:        "llama-server alone with its default slots, warmkv's RAM budget, and its disk cache if it has one.",
	peer.LlamaNP1:     "llama-server alone with one slot (-np 1), and the same caches.",
	peer.LlamaSPS0:    "llama-server alone with one slot that it saves before every request (-np 1 -sps 0), and the same caches.",
	peer.WarmkvOllama: "warmkv in front of Ollama.",
	peer.Ollama:       "Ollama alone.",
	peer.URL:          "The server at --url.",
}

var columnMeanings = []definition{
	{"Speed-up", "The best other peer's mean time over warmkv's. Under 1 is a loss. In the table by prefix length, the cold time over a hit's."},
	{"Mean, p50, p95", "Time from sending a request to its first token, queueing included."},
	{"Spread", "Half the range of the repeats' means. A smaller difference between two peers is noise."},
	{"Own p50", "The part of warmkv's time that is neither queueing nor prefill."},
	{"Computed, Fewest", "Prompt tokens that the engine computed, and that a perfect cache would."},
	{"Decode", "Generated tokens a second."},
	{"In RAM, On disk, Written", "Bytes that the cache held after the case, and wrote to disk during it."},
	{"From", "Where warmkv's reused state came from."},
}

// listDefinitions explains the workloads and peers that ran, then the columns.
func (r *Result) listDefinitions() (definitions []definition) {
	for _, w := range workload.All {
		if slices.ContainsFunc(r.Rows, func(row *Row) bool { return row.Workload == w.Name }) {
			definitions = append(definitions, definition{w.Name + ":SIZE", strings.ToUpper(w.About[:1]) + w.About[1:] + "."})
		}
	}
	for _, name := range peer.Names {
		if slices.ContainsFunc(r.Rows, func(row *Row) bool { return row.Peer == name }) {
			definitions = append(definitions, definition{name, peerMeanings[name]})
		}
	}
	return append(definitions, columnMeanings...)
}
