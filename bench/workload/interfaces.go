package workload

import (
	"encoding/json/jsontext"
	"fmt"
	"slices"

	"github.com/warmkv/warmkv/bench/client"
)

var chatProtocols = []client.Protocol{client.Chat, client.Messages, client.Responses, client.Ollama}

// hits times new last questions on a prompt, through each of the protocols.
func (p Params) hits(name string, base client.Request, via ...client.Protocol) (s Script) {
	for _, base.Protocol = range via {
		// Protocols may render the same request differently, so each is primed by itself.
		s = append(s, prepare(p.reask(base, 1)...))
		for _, whole := range []bool{false, true} {
			form := "streamed"
			if base.Whole = whole; whole {
				form = "whole"
			}
			s = append(s, inTurn(fmt.Sprintf("%s%s, %s", name, base.Protocol, form), p.reask(base, p.Turns)...))
		}
	}
	return s
}

// reask returns n copies of r, each with another last question.
func (p Params) reask(r client.Request, n int) (requests []client.Request) {
	for range n {
		r.Turns = slices.Clone(r.Turns)
		r.Turns[len(r.Turns)-1].Content = p.Text(questionTokens)
		requests = append(requests, r)
	}
	return requests
}

func protocols(p Params) Script { return p.hits("", p.ask(p.document()), chatProtocols...) }

func interfaces(p Params) Script {
	base := p.ask(p.document())
	s := p.hits("", base, chatProtocols...)
	for _, n := range []int{1, 8, 64} {
		step := Step{Name: fmt.Sprintf("clients: %d", n)}
		for range n {
			step.Clients = append(step.Clients, p.reask(base, max(2, 4*p.Turns/n)))
		}
		s = append(s, step)
	}
	// The page polls, so these steps need enough requests to meet its polls.
	open := inTurn("page open", p.reask(base, 12*p.Turns)...)
	open.Page = true
	s = append(s, inTurn("page closed", p.reask(base, 12*p.Turns)...), open)

	tools := p.ask(p.Text(32))
	for i := range 200 {
		tools.Tools = append(tools.Tools, client.Tool{
			Name: fmt.Sprintf("tool_%d", i), Description: p.Text(8),
			Parameters: jsontext.Value(`{"type":"object","properties":{"path":{"type":"string"}}}`),
		})
	}
	long := p.ask(p.Text(32))
	for len(long.Turns) < 999 {
		long = p.reply(long, 8)
	}
	return slices.Concat(s,
		p.hits("", base, client.Completions),
		p.hits("100 tokens: ", p.ask(p.Text(100)), append(chatProtocols, client.Completions)...),
		p.hits("200 tools: ", tools, chatProtocols...),
		p.hits("1,000 messages: ", long, chatProtocols...))
}
