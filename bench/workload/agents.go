package workload

import (
	"math/rand/v2"
	"strings"

	"github.com/warmkv/warmkv/bench/client"
)

// A Session is an agent's requests as chains of block ids. Equal ids in one session are equal text.
type Session struct {
	Requests [][]uint64
	// ToolBlocks is the length of the tool definitions that lead its first request.
	// Sessions with equal lengths are taken to have the same tools.
	ToolBlocks int
}

// seededSessions has the shape of a coding agent's traffic: shared tools, a long first prompt, then mostly
// short turns, with some long tool results, retries of the last turn and side questions from half-way back.
func seededSessions(turns int) []Session {
	const tools = 200
	r := rand.New(rand.NewPCG(6, 0)) // fixed, so that everyone runs the same sessions
	sessions := make([]Session, 6)
	for i := range sessions {
		var next uint64
		extend := func(chain []uint64, blocks int) []uint64 {
			chain = chain[:len(chain):len(chain)]
			for range blocks {
				next++
				chain = append(chain, next)
			}
			return chain
		}
		before := extend(nil, tools)
		history := extend(before, 100+r.IntN(300))
		requests := [][]uint64{history}
		for len(requests) < turns {
			switch kind := r.IntN(10); kind {
			case 0:
				requests = append(requests, extend(history[:(tools+len(history))/2], 20))
				continue
			case 1:
				history = extend(before, 5+r.IntN(30))
			case 2:
				before, history = history, extend(history, 80+r.IntN(120))
			default:
				before, history = history, extend(history, 5+r.IntN(30))
			}
			requests = append(requests, history)
		}
		sessions[i] = Session{requests, tools}
	}
	return sessions
}

func seededAgents(p Params) Script { return p.play(seededSessions(p.Turns)) }

func tracedAgents(p Params) Script { return p.play(p.Sessions) }

// play gives each session a client, and shrinks all blocks alike until the longest prompt has p.Tokens.
func (p Params) play(sessions []Session) Script {
	longest := 1
	for _, s := range sessions {
		for _, chain := range s.first(p.Turns) {
			longest = max(longest, len(chain))
		}
	}
	words := p.Length(p.Tokens)
	fresh := func(at int) string { return p.Words((at+1)*words/longest - at*words/longest) }

	step := Step{Name: "all turns"}
	tools := map[int][]string{}
	for _, s := range sessions {
		for at := len(tools[s.ToolBlocks]); at < s.ToolBlocks; at++ {
			tools[s.ToolBlocks] = append(tools[s.ToolBlocks], fresh(at))
		}
		step.Clients = append(step.Clients, s.write(p.Turns, tools[s.ToolBlocks], fresh))
	}
	return Script{step}
}

func (s Session) first(turns int) [][]uint64 { return s.Requests[:min(turns, len(s.Requests))] }

// write turns chains into conversations. A message ends wherever one of the requests ended,
// so that a later request extends an earlier one as a real client's does.
func (s Session) write(turns int, tools []string, fresh func(at int) string) (requests []client.Request) {
	text, ends := map[uint64]string{}, map[uint64]bool{}
	for i, chain := range s.first(turns) {
		for at, id := range chain {
			if _, ok := text[id]; ok {
				continue
			} else if i == 0 && at < len(tools) {
				text[id] = tools[at]
			} else {
				text[id] = fresh(at)
			}
		}
		ends[chain[len(chain)-1]] = true
	}
	for _, chain := range s.first(turns) {
		r := client.Request{Output: 4}
		var message strings.Builder
		for _, id := range chain {
			message.WriteString(text[id])
			if ends[id] {
				r.Turns = append(r.Turns, client.Message{Role: "user", Content: message.String() + "?"}, client.Message{Role: "assistant", Content: "next"})
				message.Reset()
			}
		}
		r.Turns = r.Turns[:len(r.Turns)-1]
		requests = append(requests, r)
	}
	return requests
}
