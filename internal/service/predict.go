package service

import (
	"context"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warmkv/warmkv/internal/chat"
)

// The engine renders a chat request itself, so rendering it beforehand doubles that cost. For a request that goes on
// from a recent one, this file predicts the text instead: it renders only the last turns of both, without the tools,
// and splices the difference into the earlier text. The connector then confirms that the engine rendered the same.
// A wrong prediction costs only time, since state is stored under the tokens that the engine holds.

const (
	maxRenderings     = 32
	maxRenderingBytes = 8 << 20
	// messageCostBytes of text take a template about as long as one more message or tool.
	messageCostBytes = 1000
	// minPredictedCostBytes take about 3 ms to render, which is what two short renderings cost.
	minPredictedCostBytes = 32 << 10
)

// A rendering is a normalized request, and the text that the engine is known to make of it.
type rendering struct {
	request *chat.Request
	text    string
	used    time.Time
}

// A predictor holds a runner's recent renderings, oldest first.
type predictor struct {
	mu                     sync.Mutex
	renderings             []rendering
	rightCount, wrongCount int
}

func estimateRenderCost(messages []chat.Message, tools []chat.Tool) (bytes int) {
	for _, message := range messages {
		for _, part := range message.Parts {
			bytes += len(part.Text)
		}
	}
	return bytes + messageCostBytes*(len(messages)+len(tools))
}

// haveSameSettings compares all that a template reads besides the messages, and the tenant.
func haveSameSettings(a, b *chat.Request) bool {
	getSettings := func(r *chat.Request) chat.Request {
		return chat.Request{
			Tenant: r.Tenant, ContinueFinal: r.ContinueFinal, Tools: r.Tools, LoadedTools: r.LoadedTools, ToolChoice: r.ToolChoice,
			ParallelToolCalls: r.ParallelToolCalls, Format: r.Format, Reasoning: r.Reasoning, TemplateKwargs: r.TemplateKwargs,
			Sampling: chat.Sampling{Grammar: r.Sampling.Grammar},
		}
	}
	return a.Tenant == b.Tenant && reflect.DeepEqual(getSettings(a), getSettings(b))
}

func isSameMessage(a, b *chat.Message) bool {
	return a.Role == b.Role && a.Name == b.Name && a.Reasoning == b.Reasoning && a.ToolCallID == b.ToolCallID &&
		slices.EqualFunc(a.Parts, b.Parts, func(x, y chat.Part) bool { return x.Text == y.Text }) &&
		slices.EqualFunc(a.ToolCalls, b.ToolCalls, func(x, y chat.ToolCall) bool {
			return x.ID == y.ID && x.Name == y.Name && x.Arguments == y.Arguments
		})
}

// findTailStart returns the index of the last message that is the user's in both lists, and before which they are
// equal. A template renders a turn by what follows it, but not by what precedes its user message.
func findTailStart(a, b []chat.Message) int {
	start := -1
	for i := range min(len(a), len(b)) {
		if a[i].Role == chat.User && b[i].Role == chat.User {
			start = i
		}
		if !isSameMessage(&a[i], &b[i]) {
			break
		}
	}
	return start
}

// findBase returns the rendering from which request is cheapest to predict, if that saves half the cost or more.
func (p *predictor) findBase(request *chat.Request) (base rendering, tailStart int, found bool) {
	p.mu.Lock()
	candidates, unreliable := slices.Clone(p.renderings), p.wrongCount > 2+p.rightCount/4
	p.mu.Unlock()
	bestCost := estimateRenderCost(request.Messages, request.Tools) / 2
	if unreliable || 2*bestCost < minPredictedCostBytes {
		return base, 0, false
	}
	for _, candidate := range slices.Backward(candidates) {
		start := findTailStart(candidate.request.Messages, request.Messages)
		if start < 0 {
			continue
		}
		cost := estimateRenderCost(candidate.request.Messages[start:], nil) + estimateRenderCost(request.Messages[start:], nil)
		if cost < bestCost && haveSameSettings(candidate.request, request) {
			base, tailStart, bestCost, found = candidate, start, cost, true
		}
	}
	return base, tailStart, found
}

// predictText returns false if request has to be rendered whole.
func (r *runner) predictText(ctx context.Context, request *chat.Request) (text string, predicted bool) {
	base, tailStart, found := r.predictor.findBase(request)
	if !found {
		return "", false
	}
	var tails [2]string
	var group errgroup.Group
	for i, messages := range [][]chat.Message{base.request.Messages, request.Messages} {
		tail := *request
		tail.Messages, tail.Tools, tail.LoadedTools, tail.ToolChoice = messages[tailStart:], nil, nil, chat.ToolChoice{}
		group.Go(func() (err error) {
			tails[i], err = r.engine.Render(ctx, &tail)
			return err
		})
	}
	if group.Wait() != nil { // rendering the whole request reports the error, if it applies there too
		return "", false
	}
	common := 0
	for common < min(len(tails[0]), len(tails[1])) && tails[0][common] == tails[1][common] {
		common++
	}
	head, predicted := strings.CutSuffix(base.text, tails[0][common:])
	return head + tails[1][common:], predicted
}

// add remembers a rendering, in place of one that it continues.
func (p *predictor) add(added rendering) {
	request := added.request
	if estimateRenderCost(request.Messages, request.Tools) < minPredictedCostBytes {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.renderings = append(slices.DeleteFunc(p.renderings, func(old rendering) bool {
		messages := old.request.Messages
		return old.request.Tenant == request.Tenant && len(messages) > 1 && len(messages) <= len(request.Messages) &&
			findTailStart(messages, request.Messages) == len(messages)-1
	}), added)
	totalBytes := 0
	for i, r := range slices.Backward(p.renderings) {
		totalBytes += 2 * len(r.text) // the request holds as much again
		if totalBytes > maxRenderingBytes || len(p.renderings)-i > maxRenderings {
			p.renderings = slices.Delete(p.renderings, 0, i+1)
			return
		}
	}
}

func (p *predictor) recordOutcome(right bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if right {
		p.rightCount++
	} else {
		p.wrongCount++
	}
}

// forget drops the renderings that covers selects by their last use.
func (p *predictor) forget(covers func(used time.Time) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.renderings = slices.DeleteFunc(p.renderings, func(r rendering) bool { return covers(r.used) })
}

// confirmPrediction follows a request's first token. If its text was predicted wrongly, it is rendered after all,
// so that the bill and the receipt are of the true prompt.
func (c *completion) confirmPrediction(ctx context.Context, r *runner) error {
	if c.prepared.predicted {
		r.predictor.recordOutcome(c.outcome.TextConfirmed)
		if !c.outcome.TextConfirmed {
			prepared, err := c.service.preparePrompt(ctx, r, c.request, false)
			if err != nil {
				return err
			}
			c.prepared = prepared
		}
	}
	if c.request.Raw == nil && c.outcome.TextConfirmed {
		r.predictor.add(rendering{c.prepared.normalized, c.prepared.prompt.Text, c.service.readWallClock()})
	}
	return nil
}
