package service

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/warmkv/warmkv/internal/backend"
	"github.com/warmkv/warmkv/internal/billing"
	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/internal/scheduler"
	"github.com/warmkv/warmkv/kvstore"
)

// maxAttempts bounds the engines that one request may see fail, in case it is the cause.
const maxAttempts = 4

// A completion is one request's state, which outlives the failure of an engine.
type completion struct {
	service *Service
	request *chat.Request
	emit    func(chat.Event) error // nil if the client waits for the whole reply
	entry   *requestEntry

	prepared        *preparedPrompt
	outcome         scheduler.Outcome
	reply           replyBuilder
	bill            *billing.Tab // opened once, so that a retry is not billed as a hit on the first attempt
	knownTokens     int          // whose blocks had been seen before it computed any
	lacksCheckpoint bool         // if those tokens miss, it is not because they were evicted
	accepted        bool
	streamed        bool // the client has been sent output, which cannot be taken back

	loadTime, tokenizeTime, lookupTime time.Duration
}

// Complete answers request. It calls emit, which may be nil, from the calling goroutine.
func (s *Service) Complete(ctx context.Context, request *chat.Request, emit func(chat.Event) error) (*chat.Reply, error) {
	if request.Arrived.IsZero() {
		request.Arrived = s.options.Now()
	}
	s.followClearings()
	c := &completion{service: s, request: request, emit: emit, entry: &requestEntry{
		ID: strings.ToLower(rand.Text()), Time: request.Arrived, Tenant: request.Tenant.Label(),
		Protocol: string(request.Protocol), Phase: chat.PhaseQueued, key: request.Tenant.Key,
	}}
	if err := s.requests.add(c.entry); err != nil {
		return nil, err
	}
	defer s.requests.remove(c.entry)
	c.tokenizeTime = s.options.Now().Sub(request.Arrived)

	var reply *chat.Reply
	mayRetry := func() bool { return !c.streamed }
	err := s.withRunner(ctx, request, mayRetry, func(r *runner, loadTime time.Duration) (err error) {
		c.loadTime += loadTime
		if err := c.run(ctx, r); err != nil {
			return err
		}
		reply, err = c.finish(r)
		return err
	})
	return reply, err
}

// withRunner is withTaskRunner for a chat model.
func (s *Service) withRunner(
	ctx context.Context, request *chat.Request, mayRetry func() bool, use func(*runner, time.Duration) error,
) error {
	return s.withTaskRunner(ctx, chat.TaskChat, request, mayRetry, use)
}

// withTaskRunner calls use with the engine of request's model. If the engine is lost, it starts over on a new one.
func (s *Service) withTaskRunner(
	ctx context.Context, task chat.Task, request *chat.Request, mayRetry func() bool,
	use func(r *runner, loadTime time.Duration) error,
) error {
	attempt := func() error {
		r, loadTime, err := s.models.acquire(ctx, request.Model, task)
		if err != nil {
			return err
		}
		defer s.models.release(r, request.KeepAlive)
		return use(r, loadTime)
	}
	for count := 1; ; count++ {
		err := attempt()
		if !errors.Is(err, backend.ErrEngineLost) {
			return err
		}
		if !mayRetry() || count == maxAttempts {
			return asUnavailable(err)
		}
	}
}

// asUnavailable gives an error a kind, if it has none.
func asUnavailable(err error) error {
	if _, known := errors.AsType[*chat.Error](err); err == nil || known {
		return err
	}
	return chat.Errorf(chat.Unavailable, "%v", err)
}

// run is one attempt, on one engine.
func (c *completion) run(ctx context.Context, r *runner) (err error) {
	s := c.service
	start := s.options.Now()
	// A request that only warms the cache sends the engine no text to confirm.
	c.prepared, err = s.preparePrompt(ctx, r, c.request, !c.request.WarmOnly())
	c.tokenizeTime += s.options.Now().Sub(start)
	if err != nil {
		return err
	}
	tokenCount := len(c.prepared.prompt.Tokens)
	if tokenCount >= r.info.Context {
		return chat.Overflow(tokenCount, r.info.Context)
	}
	if tokenCount == 0 {
		return chat.Errorf(chat.Invalid, "the prompt is empty")
	}
	if !c.accepted {
		c.accepted = true
		s.requests.update(func() { c.entry.Model, c.entry.PromptTokens = r.info.Name, tokenCount })
		accepted := &chat.Accepted{ID: c.entry.ID, Model: r.info.Name, PromptTokens: tokenCount, Prompt: c.prepared.prompt}
		if err := c.send(chat.Event{Accepted: accepted}); err != nil {
			return err
		}
		start = s.options.Now()
		c.knownTokens, c.outcome.Fault = s.discover(c.prepared.sequence, c.request.Tenant.Key)
		c.knownTokens = max(c.knownTokens, s.prefixes.match(c.prepared.sequence.Chain)*kvstore.BlockTokens)
		c.lacksCheckpoint = s.holdsStateWithoutCheckpoint(r, c.prepared.sequence, c.knownTokens)
		c.lookupTime = s.options.Now().Sub(start)
	}
	c.reply = replyBuilder{}
	request := &scheduler.Request{
		Chat: c.prepared.normalized, Sequence: c.prepared.sequence, PromptTokens: tokenCount, HasMedia: c.prepared.hasMedia,
		Boundaries: append(c.prepared.boundaries, c.knownTokens), // the last is where it diverges from earlier prompts
		Emit: func(event chat.Event) error {
			if event.Prefilled != nil {
				if err := c.confirmPrediction(ctx, r); err != nil {
					return err
				}
			}
			return c.handleEvent(event)
		},
	}
	// The engine tokenizes about 4 KB a millisecond, so a short text is not worth two round trips to the connector.
	const minProvidedBytes = 1024
	isText := !request.HasMedia && (c.request.Raw == nil || c.request.Raw.Tokens == nil)
	if isText && (c.prepared.predicted || len(c.prepared.prompt.Text) >= minProvidedBytes) {
		request.Prompt = c.prepared.prompt
	}
	err = r.scheduler.Run(ctx, request, &c.outcome)
	if err == nil || c.bill != nil {
		s.prefixes.touch(c.prepared.sequence.Chain)
	}
	return err
}

// holdsStateWithoutCheckpoint reports whether an extend-only model may still have state for the first knownTokens.
func (s *Service) holdsStateWithoutCheckpoint(r *runner, sequence kvstore.Sequence, knownTokens int) bool {
	if r.info.Memory != chat.ExtendOnly {
		return false
	}
	residents := r.scheduler.ListResidents()
	if r.info.Transfer == chat.ViaSlotFiles { // a slot file does not show its tokens to a prompt that diverges from it
		return s.store.Stats().RAMBytes+s.store.Stats().DiskBytes > 0 || len(residents) > 0
	}
	return s.store.Match(sequence, kvstore.Query{Limit: knownTokens}).TokenCount == knownTokens ||
		slices.ContainsFunc(residents, func(resident scheduler.Resident) bool { return resident.CommonPrefix(sequence) >= knownTokens })
}

func (c *completion) send(event chat.Event) error {
	if c.emit == nil {
		return nil
	}
	return c.emit(event)
}

func (c *completion) handleEvent(event chat.Event) error {
	entry, requests := c.entry, &c.service.requests
	switch {
	case event.Progress != nil:
		requests.update(func() {
			entry.Phase, entry.ReusedTokens = chat.PhasePrefill, event.Progress.Cache
			entry.ProcessedTokens = event.Progress.Done - event.Progress.Cache
		})
		return c.send(event)
	case event.Prefilled != nil:
		return c.sendPrefilled(event.Prefilled.PromptTokens, event.Prefilled.ReusedTokens)
	}
	defer c.openBill() // after the first token is on its way
	requests.update(func() { entry.OutputTokens++ })
	if !c.reply.add(event) {
		return nil
	}
	return c.send(event)
}

func (c *completion) computeUsage(promptTokens, reusedTokens int) chat.Usage {
	writtenTokens := max(0, kvstore.FloorToBlock(c.prepared.sequence.Len())-reusedTokens)
	return chat.Usage{PromptTokens: promptTokens, ReusedTokens: reusedTokens, WrittenTokens: writtenTokens}
}

func (c *completion) sendPrefilled(promptTokens, reusedTokens int) error {
	c.service.requests.update(func() {
		c.entry.Phase, c.entry.ReusedTokens, c.entry.ProcessedTokens = chat.PhaseDecode, reusedTokens, promptTokens-reusedTokens
	})
	c.streamed = c.emit != nil
	return c.send(chat.Event{Prefilled: new(c.computeUsage(promptTokens, reusedTokens))})
}

// openBill prices the prompt. A provider's cache is written by the first token, so this does not wait for the last.
func (c *completion) openBill() {
	if c.bill == nil {
		c.bill = c.service.options.Ledger.Open(billing.Call{
			Request: c.request, Prompt: c.prepared.prompt, Chain: c.prepared.sequence.Chain,
			Start: c.request.Arrived, FirstToken: c.outcome.FirstToken,
		})
	}
}

// A replyBuilder sums the output events of an answer.
type replyBuilder struct {
	text, reasoning []byte
	toolCalls       []chat.ToolCall
	logprobs        []chat.Logprob
}

// add reports whether event has any output. It gives each new tool call an id, in event too.
func (b *replyBuilder) add(event chat.Event) bool {
	b.text, b.reasoning = append(b.text, event.Text...), append(b.reasoning, event.Reasoning...)
	b.logprobs = append(b.logprobs, event.Logprobs...)
	for i := range event.ToolCalls {
		delta := &event.ToolCalls[i]
		if delta.Index >= len(b.toolCalls) {
			if delta.ID == "" {
				delta.ID = "call_" + rand.Text()
			}
			b.toolCalls = append(b.toolCalls, chat.ToolCall{ID: delta.ID})
		}
		call := &b.toolCalls[min(delta.Index, len(b.toolCalls)-1)]
		call.Name += delta.Name
		call.Arguments += delta.Arguments
	}
	return event.Text != "" || event.Reasoning != "" || event.ToolCalls != nil || event.Logprobs != nil
}
