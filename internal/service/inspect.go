package service

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/kvstore"
)

// inspect calls use with the engine of request's model, for work that can be repeated if that engine is lost.
func (s *Service) inspect(ctx context.Context, request *chat.Request, use func(*runner) error) error {
	return s.withRunner(ctx, request, alwaysRetry, func(r *runner, _ time.Duration) error { return use(r) })
}

// inspectAny is inspect for work that needs only the engine, so the model may have any task.
func (s *Service) inspectAny(ctx context.Context, request *chat.Request, use func(*runner) error) error {
	useRunner := func(r *runner, _ time.Duration) error { return use(r) }
	return s.withTaskRunner(ctx, anyTask, request, alwaysRetry, useRunner)
}

func alwaysRetry() bool { return true }

// Prompt renders and tokenizes request, even past the context.
func (s *Service) Prompt(ctx context.Context, request *chat.Request) (prompt *chat.Prompt, err error) {
	err = s.inspect(ctx, request, func(r *runner) error {
		prepared, err := s.preparePrompt(ctx, r, request, false)
		if err == nil {
			prompt = prepared.prompt
		}
		return err
	})
	return prompt, err
}

// CountTokens gives the length of request's prompt, even past the context.
func (s *Service) CountTokens(ctx context.Context, request *chat.Request) (int, error) {
	prompt, err := s.Prompt(ctx, request)
	if err != nil {
		return 0, err
	}
	return len(prompt.Tokens), nil
}

// Tokenize parses special tokens. addSpecial adds those that the model puts around a prompt, such as BOS.
func (s *Service) Tokenize(ctx context.Context, model, text string, addSpecial bool) (tokens []int32, err error) {
	err = s.inspectAny(ctx, &chat.Request{Model: model}, func(r *runner) error {
		tokenized, err := r.engine.Tokenize(ctx, []string{text}, addSpecial)
		if err == nil {
			tokens = tokenized[0]
		}
		return err
	})
	return tokens, err
}

// Detokenize returns each token's bytes, which may be part of a character.
func (s *Service) Detokenize(ctx context.Context, model string, tokens []int32) (pieces []string, err error) {
	err = s.inspectAny(ctx, &chat.Request{Model: model}, func(r *runner) (err error) {
		if r.info.VocabularySize > 0 && len(tokens) > 0 && int(slices.Max(tokens)) >= r.info.VocabularySize {
			return &chat.Error{Kind: chat.Invalid, Param: "tokens", Message: fmt.Sprintf(
				"tokens: %d is outside the vocabulary of %d tokens", slices.Max(tokens), r.info.VocabularySize)}
		}
		pieces, err = r.engine.Pieces(ctx, tokens)
		return err
	})
	return pieces, err
}

// Inspect shows request's tokens and blocks, and how many are cached. It renews nothing.
func (s *Service) Inspect(ctx context.Context, request *chat.Request) (inspection *chat.Inspection, err error) {
	err = s.inspect(ctx, request, func(r *runner) error {
		prepared, err := s.preparePrompt(ctx, r, request, false)
		if err != nil {
			return err
		}
		inspection = &chat.Inspection{Tokens: prepared.prompt.Tokens}
		for _, h := range prepared.sequence.Chain {
			inspection.Hashes = append(inspection.Hashes, h.String())
		}
		s.discover(prepared.sequence, request.Tenant.Key)
		cachedTokens, source := r.scheduler.Peek(prepared.sequence)
		inspection.CachedBlocks, inspection.Source = cachedTokens/kvstore.BlockTokens, source
		if inspection.CachedBlocks == 0 {
			inspection.Source = chat.FromNone
		}
		inspection.Pieces, err = r.engine.Pieces(ctx, prepared.prompt.Tokens)
		return err
	})
	return inspection, err
}

// discover opens sequence's files on disk. It returns the tokens in blocks that only an earlier or another process
// has seen, and why a file could not be opened.
func (s *Service) discover(sequence kvstore.Sequence, tenant string) (knownTokens int, fault string) {
	discoveries, err := s.store.Discover(sequence, tenant)
	if err != nil {
		s.warn("stored state could not be opened", err)
		fault = err.Error()
	}
	// A prefix that was sent before a restart is not billed as new. A head may have been used later than its tail.
	var recalled time.Time
	for _, d := range slices.Backward(discoveries) {
		if d.Used.After(recalled) || d.TokenCount > knownTokens+kvstore.BlockTokens {
			s.options.Ledger.Recall(sequence.Chain[:d.TokenCount/kvstore.BlockTokens], d.Used)
			recalled = d.Used
		}
		knownTokens = max(knownTokens, kvstore.FloorToBlock(d.TokenCount))
	}
	return knownTokens, fault
}

// PrefillTime estimates how long request's model takes for the prompt's positions [start, end).
func (s *Service) PrefillTime(ctx context.Context, request *chat.Request, start, end int) (estimate time.Duration, err error) {
	err = s.inspect(ctx, request, func(r *runner) error {
		estimate = r.scheduler.EstimatePrefill(start, end)
		return nil
	})
	return estimate, err
}

// SupportsTools reports whether the named model's template shows it a request's tools.
func (s *Service) SupportsTools(ctx context.Context, model string) (supported bool, err error) {
	err = s.inspect(ctx, &chat.Request{Model: model}, func(r *runner) (err error) {
		supported, err = r.normalizer.SupportsTools(ctx)
		return err
	})
	return supported, err
}
