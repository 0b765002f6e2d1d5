// Package workload writes the traffic that a benchmark sends. A Script is plain data, so every peer gets the same.
package workload

import (
	"slices"

	"github.com/warmkv/warmkv/bench/client"
	"github.com/warmkv/warmkv/bench/prose"
)

// A Script is one round of a workload.
type Script []Step

// A Step is some clients sending at once, each its own requests in order.
type Step struct {
	Name    string // of its row in the results; a step without one only prepares the next
	Clients [][]client.Request
	Restart bool // the server is stopped and started first
	Kill    bool // with Restart: by SIGKILL
	Settle  bool // the server is left idle afterwards, until it has written what it will
	Page    bool // warmkv's page is open meanwhile
}

func inTurn(name string, requests ...client.Request) Step {
	return Step{Name: name, Clients: [][]client.Request{requests}}
}

func atOnce(name string, requests ...client.Request) Step {
	return Step{Name: name, Clients: slices.Collect(slices.Chunk(requests, 1))}
}

func prepare(requests ...client.Request) Step { return inTurn("", requests...) }

// Requests lists the step's requests, client by client.
func (s Step) Requests() []client.Request { return slices.Concat(s.Clients...) }

// Context is a context size that holds each of the script's requests with room to spare.
func (s Script) Context(w *prose.Writer) int {
	const perMessage, perTool, spare, unit = 24, 64, 256, 512 // generous allowances for any template
	longest := 0
	for _, step := range s {
		for _, r := range step.Requests() {
			n := w.Tokens(r.System) + r.Output
			for _, m := range r.Turns {
				n += w.Tokens(m.Content) + w.Tokens(m.Reasoning) + len(m.ToolCalls) + perMessage
			}
			for _, t := range r.Tools {
				n += w.Tokens(t.Description) + len(t.Parameters) + perTool
			}
			longest = max(longest, n)
		}
	}
	return (longest + longest/20 + spare + unit - 1) / unit * unit
}

// Fewest counts the tokens that a perfect, endless cache would compute for each prompt in turn.
// Even that must compute a prompt's last token, to have something to sample from.
func Fewest(prompts [][]int32) []int {
	fewest := make([]int, len(prompts))
	for i, p := range prompts {
		known := 0
		for _, earlier := range prompts[:i] {
			n := 0
			for n < len(p) && n < len(earlier) && p[n] == earlier[n] {
				n++
			}
			known = max(known, n)
		}
		fewest[i] = max(1, len(p)-known)
	}
	return fewest
}
