// Package constraint checks each answer against its request's JSON schemas and tool choice.
//
// An engine's grammar enforces most of a schema. An answer that violates the rest is generated again if a
// stricter grammar exists, and is an error otherwise. Output that may be generated again is not streamed.
package constraint

import (
	"cmp"
	"context"
	"time"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/wire"
)

type service struct {
	wire.Service
	now func() time.Time
}

// Enforce returns inner with a Complete that enforces each request's constraints.
func Enforce(inner wire.Service, now func() time.Time) wire.Service { return service{inner, now} }

func (s service) Complete(ctx context.Context, req *chat.Request, emit func(chat.Event) error) (*chat.Reply, error) {
	if req.WarmOnly() || req.Format == nil && len(req.Tools) == 0 && len(req.LoadedTools) == 0 {
		return s.Service.Complete(ctx, req, emit)
	}
	checker, err := newChecker(req)
	if err != nil {
		return nil, err
	}
	if emit == nil {
		emit = func(chat.Event) error { return nil }
	}
	var first *chat.Reply
	attempt := req
	for attemptCount := 1; ; attemptCount++ {
		mayRetry := attemptCount < maxAttempts && hasStricterGrammar(attempt)
		relay := relay{emit: emit, isRetry: first != nil, buffers: mayRetry}
		reply, err := s.Service.Complete(ctx, attempt, relay.receive)
		if err != nil {
			return nil, err
		}
		if first == nil {
			first = reply
		}
		ignored, violation := checker.check(attempt, reply)
		if violation == nil {
			return mergeReplies(first, reply, ignored), relay.flush()
		}
		if !mayRetry {
			return nil, violation
		}
		attempt, err = buildRetry(attempt, reply)
		if attempt == nil {
			return nil, cmp.Or(err, violation)
		}
		attempt.Arrived = s.now()
	}
}

// mergeReplies joins the prompt's usage, receipt and reasoning, which the client has already been
// sent from the first attempt, with the output of the last.
func mergeReplies(first, last *chat.Reply, ignored []string) *chat.Reply {
	merged := *last
	merged.Reasoning, merged.Usage, merged.Receipt = first.Reasoning, first.Usage, first.Receipt
	merged.Usage.OutputTokens = last.Usage.OutputTokens
	if len(ignored) > 0 {
		receipt := *first.Receipt
		receipt.Ignored = append(ignored, receipt.Ignored...)
		merged.Receipt = &receipt
	}
	return &merged
}

// A relay passes one attempt's events to the client.
type relay struct {
	emit     func(chat.Event) error
	isRetry  bool // the client already has the events that precede text and calls
	buffers  bool
	buffered []chat.Event
}

func (r *relay) receive(event chat.Event) error {
	if !r.isRetry && !r.buffers {
		return r.emit(event)
	}
	output := chat.Event{Text: event.Text, ToolCalls: event.ToolCalls, Logprobs: event.Logprobs}
	hasOutput := output.Text != "" || output.ToolCalls != nil || output.Logprobs != nil
	if hasOutput && !r.buffers {
		return r.emit(output)
	}
	if hasOutput {
		r.buffered = append(r.buffered, output)
	}
	if r.isRetry || hasOutput && event.Reasoning == "" {
		return nil
	}
	event.Text, event.ToolCalls, event.Logprobs = "", nil, nil
	return r.emit(event)
}

func (r *relay) flush() error {
	for _, event := range r.buffered {
		if err := r.emit(event); err != nil {
			return err
		}
	}
	return nil
}
