package workload

import (
	"encoding/json/jsontext"
	"fmt"
	"slices"
	"time"

	"github.com/warmkv/warmkv/bench/client"
)

// These workloads show how state is stored, and what happens between requests.

// writeConversations gives twelve conversations a seventh of the document's length each.
func writeConversations(p Params) Script {
	const conversationCount = 12
	document := p.document()
	var first []client.Request
	for range conversationCount {
		first = append(first, client.Ask(document, p.Text(p.Tokens/7)))
	}
	return Script{settled(inTurn("first turn", first...)), settled(inTurn("next turn", p.grow(first, 2, 2*questionTokens)...))}
}

// settled makes a step's byte counts include the writes that follow its last request.
func settled(s Step) Step {
	s.Settle = true
	return s
}

func writeGrowth(p Params) Script {
	first := p.ask(p.document())
	return Script{settled(prepare(first)), settled(inTurn("one turn of 500 tokens", p.reply(first, 500)))}
}

// writeThrough times an answer whose prompt has only just been computed, and so is still being stored.
func writeThrough(p Params) Script {
	return Script{inTurn("new prompts", generate(512, p.askEach(p.documents(2, p.Tokens)...))...)}
}

func writeKill(p Params) Script {
	document := p.document()
	first := restarted(inTurn("first request", p.ask(document)))
	first.Kill = true
	return Script{settled(prepare(p.ask(document))), first}
}

// writeInterruption sends a hit during another client's cold prompt.
func writeInterruption(p Params) (script Script) {
	document := p.Text(p.Tokens / 8)
	script = Script{prepare(p.ask(document))}
	cold, hit := p.ask(p.document()), p.ask(document)
	cold.Untimed, hit.Pause = true, 300*time.Millisecond
	return append(script, atOnce("a hit meanwhile", cold, hit))
}

// writeToolLoop has ten calls with reasoning, which a thinking model's template drops when the user speaks again.
func writeToolLoop(p Params) Script {
	const callCount = 10
	loop := p.ask(p.Text(p.Tokens / 10))
	loop.Tools = []client.Tool{{Name: "read", Description: "Reads a file.", Parameters: jsontext.Value(`{"type":"object"}`)}}
	for i := range callCount {
		id := fmt.Sprintf("call%05d", i)
		calls := fmt.Sprintf(`[{"id":%q,"type":"function","function":{"name":"read","arguments":"{}"}}]`, id)
		loop.Turns = append(slices.Clip(loop.Turns),
			client.Message{Role: "assistant", Reasoning: p.Text(questionTokens), ToolCalls: jsontext.Value(calls)},
			client.Message{Role: "tool", Content: p.Text(p.Tokens * 8 / 10 / callCount), ToolCallID: id})
	}
	next := p.reply(loop, questionTokens)
	next.Pause = 10 * time.Second
	return Script{prepare(loop), inTurn("the user's turn, 10 s later", next)}
}
