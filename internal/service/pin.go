package service

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/internal/records"
	"github.com/warmkv/warmkv/internal/scheduler"
	"github.com/warmkv/warmkv/kvstore"
)

// This file prefills the prefix of an explicit cache, and leases its state in the store.

const (
	storePollInterval = 5 * time.Millisecond
	// Write-through skips state that is faster to compute than to import, so the wait for it ends after
	// storeIdleTimeout with no progress and no request, or after storeTimeout in all.
	storeIdleTimeout = 3 * time.Second
	storeTimeout     = time.Minute
)

// A cachePrefix is the start of every prompt that continues an explicit cache.
type cachePrefix struct {
	sequence   kvstore.Sequence // up to the first image
	tokenCount int              // with the text after an image
	model      chat.Model
	isStorable bool
}

// PinPrefix prefills what every continuation of request begins with, and keeps its state until pin expires.
func (s *Service) PinPrefix(ctx context.Context, request *chat.Request, pin chat.Pin) (*chat.PinnedPrefix, error) {
	prefix, err := s.findCachePrefix(ctx, request)
	if err != nil {
		return nil, err
	}
	if prefix.isStorable && int64(prefix.sequence.Len())*prefix.model.KVBytes > s.store.LeaseBudget() {
		return nil, s.newPinBudgetError()
	}
	prefill := *request
	prefill.MaxTokens = new(0)
	if prefix.isStorable {
		prefill = chat.Request{
			Tenant: request.Tenant, Protocol: request.Protocol, Arrived: request.Arrived, Model: request.Model,
			Raw: &chat.Raw{Tokens: prefix.sequence.Tokens}, MaxTokens: new(0), Cache: request.Cache,
			Ignored: request.Ignored,
		}
	}
	reply, err := s.Complete(ctx, &prefill, nil)
	if err != nil {
		return nil, err
	}
	pinned := &chat.PinnedPrefix{TokenCount: prefix.tokenCount, Receipt: reply.Receipt}
	if prefix.isStorable {
		pinned.PinnedTokens, err = s.leasePrefix(ctx, prefix, pin)
	}
	return pinned, err
}

// RestorePin pins request's prefix again after a request has had to compute it, as on a new engine build.
// It computes and bills nothing.
func (s *Service) RestorePin(ctx context.Context, request *chat.Request, pin chat.Pin) {
	prefix, err := s.findCachePrefix(ctx, request)
	if err == nil && prefix.isStorable {
		_, err = s.leasePrefix(ctx, prefix, pin)
	}
	if err == nil { // the cache may have been deleted or extended during the request
		var record chat.Record
		record, err = s.records.Get(pin.Key)
		if err == nil || errors.Is(err, chat.ErrNoRecord) {
			err = s.store.SetLeaseExpiry(records.Name(pin.Key), record.Expires)
		}
	}
	s.warn("an explicit cache could not be pinned again", err)
}

// ExtendPin changes when a pin expires, and bills request for storing tokenCount tokens for its Storage time.
func (s *Service) ExtendPin(request *chat.Request, pin chat.Pin, tokenCount int) error {
	err := s.store.SetLeaseExpiry(records.Name(pin.Key), pin.Expires)
	if err == nil && request.Cache.Stored.Storage > 0 {
		s.options.Ledger.BillStorage(request, tokenCount)
	}
	return err
}

// findCachePrefix renders two continuations of request. What they share does not depend on the next message.
func (s *Service) findCachePrefix(ctx context.Context, request *chat.Request) (prefix cachePrefix, err error) {
	err = s.inspect(ctx, request, func(r *runner) (err error) {
		var prompts [2]*preparedPrompt
		for i, text := range []string{"A", "1"} {
			continued := *request
			next := chat.Message{Role: chat.User, Parts: []chat.Part{{Text: text}}}
			continued.Messages = append(slices.Clip(request.Messages), next)
			prompts[i], err = s.preparePrompt(ctx, r, &continued, false)
			if err != nil {
				return err
			}
		}
		first, second := prompts[0], prompts[1]
		if len(first.prompt.Tokens) >= r.info.Context {
			return chat.Overflow(len(first.prompt.Tokens), r.info.Context)
		}
		// The last common token may merge with the next message's text.
		whole := kvstore.Sequence{Tokens: first.prompt.Tokens}
		tokenCount := max(0, whole.CommonPrefix(kvstore.Sequence{Tokens: second.prompt.Tokens})-1)
		sequence := first.sequence.Prefix(min(tokenCount, first.sequence.Len()))
		movesState := r.info.Transfer == chat.ViaConnector || r.info.Transfer == chat.ViaSlotFiles
		prefix = cachePrefix{
			sequence: sequence, tokenCount: tokenCount, model: r.info.Model,
			isStorable: movesState && s.store.Capacity() > 0 && len(sequence.Chain) > 0,
		}
		return nil
	})
	return prefix, err
}

// leasePrefix leases what write-through stores of prefix, and returns its length.
func (s *Service) leasePrefix(ctx context.Context, prefix cachePrefix, pin chat.Pin) (int, error) {
	match, err := s.awaitStored(ctx, prefix)
	if err != nil {
		return 0, err
	}
	err = s.store.AddLease(records.Name(pin.Key), prefix.model.Name, match, pin.Expires)
	if errors.Is(err, kvstore.ErrLeaseBudget) {
		return 0, s.newPinBudgetError()
	}
	return match.TokenCount, err
}

func (s *Service) awaitStored(ctx context.Context, prefix cachePrefix) (kvstore.Match, error) {
	query := kvstore.Query{Limit: prefix.sequence.Len(), NeedsCheckpoint: prefix.model.Memory == chat.ExtendOnly}
	// The scheduler does not store a checkpoint or a slot file that is this close to an existing one.
	tolerance := 0
	if query.NeedsCheckpoint || prefix.model.Transfer == chat.ViaSlotFiles {
		tolerance = scheduler.MinSnapshotTokens - 1
	}
	start := s.options.Now()
	lastProgress, storedTokens := start, 0
	for ticks := time.Tick(storePollInterval); ; {
		match, now := s.store.Match(prefix.sequence, query), s.options.Now()
		if match.TokenCount > storedTokens || s.requests.count() > 0 {
			lastProgress, storedTokens = now, match.TokenCount
		}
		isStored := match.TokenCount > 0 && match.TokenCount >= query.Limit-tolerance
		if isStored || now.Sub(lastProgress) >= storeIdleTimeout || now.Sub(start) >= storeTimeout {
			return match, nil
		}
		select {
		case <-ctx.Done():
			return match, ctx.Err()
		case <-ticks:
		}
	}
}

func (s *Service) newPinBudgetError() error {
	return chat.Errorf(chat.Busy, "explicit caches may pin %s of state, half of the budget, and this one does not "+
		"fit: delete a cache, or raise --disk-budget (--ram-budget without a disk tier)",
		humanize.IBytes(uint64(s.store.LeaseBudget())))
}
