package service

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/internal/scheduler"
	"github.com/warmkv/warmkv/kvstore"
)

// Many templates render a finished turn differently once a user message follows it: they drop its reasoning.
// The next request then diverges at the start of that turn. This file prefills it while the user reads the answer.

const (
	// prefetchDelay is the idle time before a turn is rendered. A program that sends its next request at once
	// gains nothing from a prefetch, and would wait for the rendering.
	prefetchDelay = 200 * time.Millisecond
	// maxPrefetches bounds the turns that wait for a prefetch, and the conversations whose last one is remembered.
	maxPrefetches = 16
	// nextMessage stands for the user's next message, and marks where the known part of the prompt ends.
	nextMessage = "(the next message)"
)

// A prefetch is one conversation's next prompt, as far as it is known.
type prefetch struct {
	conversation kvstore.Hash
	used         time.Time
	request      *chat.Request // nil once it has been taken from the queue
	cancel       context.CancelFunc

	sequence   kvstore.Sequence
	start, end int  // the positions that it has computed
	wasted     bool // a later turn of the conversation did not use them
}

// A prefetcher holds a runner's prefetches, at most one for each conversation, oldest first.
type prefetcher struct {
	wake chan struct{}

	mu      sync.Mutex // guards entries and their fields
	entries []*prefetch
}

// identifyConversation hashes the tenant and the messages up to the user's first.
func identifyConversation(request *chat.Request) kvstore.Hash {
	parts := []string{request.Tenant.Scope()}
	for _, message := range request.Messages {
		parts = append(parts, message.Text())
		if message.Role == chat.User {
			break
		}
	}
	return kvstore.Root(parts...)
}

// hasReasoningOrToolUse reports whether the turn that reply ends has more than a plain answer.
// A template has no reason to render anything else differently.
func hasReasoningOrToolUse(request *chat.Request, reply *chat.Reply) bool {
	for _, message := range slices.Backward(request.Messages) {
		if message.Role == chat.User {
			break
		}
		if message.Role == chat.Assistant {
			return true
		}
	}
	return reply.Reasoning != ""
}

// recordRequest returns how many of a request's reused tokens a prefetch computed, and ends that prefetch.
func (p *prefetcher) recordRequest(request *chat.Request, sequence kvstore.Sequence, reusedTokens int) (prefetchedTokens int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.entries) == 0 {
		return 0
	}
	conversation := identifyConversation(request)
	for _, entry := range p.entries {
		if entry.conversation != conversation || entry.wasted {
			continue
		}
		entry.cancel()
		prefetchedTokens = max(0, min(entry.end, reusedTokens, entry.sequence.CommonPrefix(sequence))-entry.start)
		entry.wasted = 2*prefetchedTokens < entry.end-entry.start
		entry.request, entry.sequence, entry.start, entry.end = nil, kvstore.Sequence{}, 0, 0
	}
	return prefetchedTokens
}

// enqueue adds the turn that reply ends, unless the conversation's last prefetch was wasted.
func (p *prefetcher) enqueue(request *chat.Request, reply *chat.Reply, used time.Time) {
	if request.Raw != nil || request.WarmOnly() || request.DisableReuse || request.HasImages() ||
		reply.ToolCalls != nil || !hasReasoningOrToolUse(request, reply) {
		return
	}
	next := *request
	next.MaxTokens = new(0)
	next.Messages = append(slices.Clip(request.Messages),
		chat.Message{Role: chat.Assistant, Parts: []chat.Part{{Text: reply.Text}}, Reasoning: reply.Reasoning},
		chat.Message{Role: chat.User, Parts: []chat.Part{{Text: nextMessage}}})
	added := &prefetch{conversation: identifyConversation(request), used: used, request: &next, cancel: func() {}}

	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.IndexFunc(p.entries, func(entry *prefetch) bool { return entry.conversation == added.conversation })
	if i >= 0 && p.entries[i].wasted {
		return
	}
	if i >= 0 {
		p.entries = slices.Delete(p.entries, i, i+1)
	}
	p.entries = append(p.entries[max(0, len(p.entries)-maxPrefetches+1):], added)
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

// takeLatest returns the most recent prefetch that has not started, with its request and a context that ends it.
func (p *prefetcher) takeLatest(parent context.Context) (context.Context, *prefetch, *chat.Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, entry := range slices.Backward(p.entries) {
		if request := entry.request; request != nil {
			var ctx context.Context
			ctx, entry.cancel = context.WithCancel(parent)
			entry.request = nil
			return ctx, entry, request
		}
	}
	return parent, nil, nil
}

// forget drops the prefetches, and with them the conversations' text, that covers selects by their last use.
func (p *prefetcher) forget(covers func(used time.Time) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.entries = slices.DeleteFunc(p.entries, func(entry *prefetch) bool {
		if covers(entry.used) {
			entry.cancel()
		}
		return covers(entry.used)
	})
}

// runPrefetches serves r's prefetches until r is unloaded.
func (s *Service) runPrefetches(r *runner) {
	var idleCheck <-chan time.Time
	for {
		select {
		case <-r.ctx.Done():
			return
		case <-r.prefetcher.wake:
			idleCheck = time.After(prefetchDelay)
		case <-idleCheck:
			idleCheck = time.After(prefetchDelay)
			if s.requests.count() > 0 {
				continue
			}
			ctx, entry, request := r.prefetcher.takeLatest(r.ctx)
			if entry == nil {
				idleCheck = nil
			} else if err := s.runPrefetch(ctx, r, entry, request); ctx.Err() == nil && !r.isLost() {
				s.warn("the next turn could not be prefilled", err)
			}
		}
	}
}

func (s *Service) runPrefetch(ctx context.Context, r *runner, entry *prefetch, request *chat.Request) error {
	prepared, err := s.preparePrompt(ctx, r, request, false)
	if err != nil {
		return err
	}
	tokenCount, err := r.countTokensBefore(ctx, prepared, max(0, strings.LastIndex(prepared.prompt.Text, nextMessage)))
	if err != nil || tokenCount >= r.info.Context {
		return err
	}
	sequence := prepared.sequence.Prefix(tokenCount)
	cachedTokens, _ := r.scheduler.Peek(sequence)
	if tokenCount-cachedTokens < kvstore.BlockTokens || s.store.Capacity() == 0 { // with no tier, it would displace a slot for good
		return nil
	}
	record := func(end int) {
		r.prefetcher.mu.Lock()
		defer r.prefetcher.mu.Unlock()
		if ctx.Err() == nil {
			entry.sequence, entry.start, entry.end = sequence, cachedTokens, end
		}
	}
	err = r.scheduler.Run(ctx, &scheduler.Request{
		Chat: prepared.normalized, Sequence: sequence, PromptTokens: tokenCount, Background: true, Used: entry.used,
		Emit: func(event chat.Event) error {
			record(event.Progress.Done)
			return nil
		},
	}, &scheduler.Outcome{})
	if err == nil {
		record(tokenCount)
	}
	return err
}
