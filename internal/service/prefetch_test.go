package service

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/warmkv/warmkv/internal/chat"
)

func newTextMessage(role chat.Role, text string) chat.Message {
	return chat.Message{Role: role, Parts: []chat.Part{{Text: text}}}
}

// appendToolLoop adds three calls with reasoning, which the synthetic template drops once a user message follows.
func appendToolLoop(request *chat.Request, seed uint64) *chat.Request {
	next := *request
	next.Messages = slices.Clone(request.Messages)
	for i := range uint64(3) {
		call := chat.ToolCall{ID: fmt.Sprint("call", seed, i), Name: "read", Arguments: "{}"}
		result := newTextMessage(chat.ToolResult, generateDocument(seed+i, 200))
		result.ToolCallID = call.ID
		next.Messages = append(next.Messages,
			chat.Message{Role: chat.Assistant, Reasoning: generateDocument(i, 20), ToolCalls: []chat.ToolCall{call}}, result)
	}
	return &next
}

func appendTurn(request *chat.Request, answer, question string) *chat.Request {
	next := *request
	next.Messages = append(slices.Clip(request.Messages), newTextMessage(chat.Assistant, answer), newTextMessage(chat.User, question))
	return &next
}

func (f *fixture) waitUntilCached(request *chat.Request) {
	f.t.Helper()
	f.waitUntil("the next turn is prefilled", func() bool {
		inspection, err := f.Inspect(f.t.Context(), request)
		f.check(err)
		return inspection.CachedBlocks >= len(inspection.Hashes)-1 && f.isPrefetchDone()
	})
}

func (f *fixture) isPrefetchDone() bool {
	p := f.getRunner().prefetcher
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.entries[0].end > 0 && p.entries[0].end == p.entries[0].sequence.Len()
}

func TestTurnAfterAToolLoopIsPrefilledWhileIdle(t *testing.T) {
	for _, shape := range memoryShapes[:2] {
		f := newConnectorFixture(t, fixtureConfig{shape: shape, slots: 2})
		loop := appendToolLoop(newRequest("a", generateDocument(1, 300), "Fix it."), 10)
		next := appendTurn(loop, f.send(loop).Text, "Thanks.")
		f.waitUntilCached(next)
		reply := f.expectHit(next, 20, chat.FromSlot)
		if prefetched := reply.Receipt.PrefetchedTokens; prefetched < 600 || prefetched > reply.Usage.ReusedTokens-250 {
			t.Errorf("%s: %d of %d reused tokens are reported as prefetched", shape, prefetched, reply.Usage.ReusedTokens)
		}
		f.compareWithColdRun(next, reply)
	}
}

func TestPrefetchStopsForAConversationThatWastesIt(t *testing.T) {
	f, first := newConnectorFixture(t, fixtureConfig{shape: "tiny", slots: 2}), newRequest("a", generateDocument(1, 300), "Fix it.")
	loop := appendToolLoop(first, 10)
	f.waitUntilCached(appendTurn(loop, f.send(loop).Text, "Thanks."))
	// The client runs the loop again with other results, in place of a next turn.
	if prefetched := f.send(appendToolLoop(first, 20)).Receipt.PrefetchedTokens; prefetched >= block {
		t.Errorf("%d tokens are reported as prefetched", prefetched)
	}
	before := f.Stats().ComputedTokens
	time.Sleep(4 * prefetchDelay)
	if computed := f.Stats().ComputedTokens - before; computed > 0 {
		t.Errorf("%d more tokens were prefilled", computed)
	}
}
