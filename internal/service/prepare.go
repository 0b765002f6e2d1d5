package service

import (
	"context"
	"fmt"
	"slices"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/kvstore"
)

// A preparedPrompt is a request, rendered, tokenized and hashed for one engine.
type preparedPrompt struct {
	normalized *chat.Request
	prompt     *chat.Prompt
	sequence   kvstore.Sequence // the part of the prompt that can be cached: all that precedes any image
	hasMedia   bool
	boundaries []int
	predicted  bool // the text was not rendered whole
}

// preparePrompt may predict the text if mayPredict is set. The caller must then confirm it.
func (s *Service) preparePrompt(ctx context.Context, r *runner, request *chat.Request, mayPredict bool) (*preparedPrompt, error) {
	if r.info.SharedCache && request.Tenant.Salt != "" {
		const message = "cache_salt cannot be honoured: Ollama keeps one cache for all its clients"
		return nil, &chat.Error{Kind: chat.Invalid, Param: "cache_salt", Message: message}
	}
	normalized, err := r.normalizer.Normalize(ctx, request)
	if err != nil {
		return nil, err
	}
	p := &preparedPrompt{normalized: normalized, hasMedia: normalized.HasImages()}
	var text string
	if mayPredict && !p.hasMedia {
		text, p.predicted = r.predictText(ctx, normalized)
	}
	if !p.predicted {
		text, err = r.engine.Render(ctx, normalized)
		if err != nil {
			return nil, err
		}
	}
	p.prompt, err = r.tokenize(ctx, normalized, text)
	if err != nil {
		return nil, err
	}
	tokens := p.prompt.Tokens
	if usesCheckpoints := r.info.Memory == chat.ExtendOnly; p.hasMedia || usesCheckpoints {
		spans := p.prompt.Locate(normalized.Messages)
		if p.hasMedia {
			count, err := r.countTokensBefore(ctx, p, findEndBeforeImages(normalized.Messages, spans))
			if err != nil {
				return nil, err
			}
			tokens = tokens[:count]
		}
		if usesCheckpoints {
			p.boundaries, err = r.findBoundaries(ctx, p, spans)
			if err != nil {
				return nil, err
			}
		}
	}
	p.sequence = kvstore.NewSequence(s.deriveRoot(r, request, tokens), tokens)
	return p, nil
}

// deriveRoot covers the tenant and all that makes state incompatible.
func (s *Service) deriveRoot(r *runner, request *chat.Request, tokens []int32) kvstore.Hash {
	scope := request.Tenant.Scope()
	if r.info.SharedCache {
		scope = ""
	}
	if root, migrated := s.migration.aliases.FindRoot(r.info.Fingerprint, scope, tokens); migrated && len(request.Lora) == 0 {
		return root
	}
	return kvstore.Root(r.info.Fingerprint, scope, fmt.Sprint(request.Lora))
}

func (r *runner) tokenize(ctx context.Context, request *chat.Request, text string) (*chat.Prompt, error) {
	if raw := request.Raw; raw != nil && raw.Tokens != nil {
		return &chat.Prompt{Text: text, Tokens: raw.Tokens, Cuts: []chat.Cut{{Byte: len(text), Token: len(raw.Tokens)}}}, nil
	}
	tokens, cuts, err := r.tokenizer.Encode(ctx, request.Tenant.Scope(), text)
	prompt := &chat.Prompt{Text: text, Tokens: tokens, Cuts: make([]chat.Cut, len(cuts))}
	for i, cut := range cuts {
		prompt.Cuts[i] = chat.Cut(cut)
	}
	return prompt, err
}

// countTokensBefore counts the prompt's tokens that lie wholly before a byte offset.
func (r *runner) countTokensBefore(ctx context.Context, p *preparedPrompt, offset int) (int, error) {
	tokens, _, err := r.tokenizer.Encode(ctx, p.normalized.Tenant.Scope(), p.prompt.Text[:offset])
	count := 0
	for count < len(tokens) && count < len(p.prompt.Tokens) && tokens[count] == p.prompt.Tokens[count] {
		count++
	}
	// The last one may merge with what another prompt puts next.
	return max(0, count-1), err
}

// findEndBeforeImages returns the end of the last text that precedes every image.
func findEndBeforeImages(messages []chat.Message, spans []chat.Span) (end int) {
	for _, span := range spans {
		if messages[span.Message].Parts[span.Part].Image != nil {
			break
		}
		if span.End > span.Start {
			end = span.End
		}
	}
	return end
}

// findBoundaries lists the positions from which later prompts are likely to go on: the end of the tools and system
// prompt, cache markers, the start of the latest user messages, and the end of the last message.
func (r *runner) findBoundaries(ctx context.Context, p *preparedPrompt, spans []chat.Span) (boundaries []int, err error) {
	// Earlier user messages got their checkpoints in their own turns.
	const userMessageCount = 2
	messages, tokenCount := p.normalized.Messages, len(p.prompt.Tokens)
	var offsets, userOffsets []int
	if i := slices.IndexFunc(spans, func(span chat.Span) bool { return !messages[span.Message].Role.Instructs() }); i >= 0 {
		offsets = append(offsets, spans[i].Start)
	}
	for i, span := range spans {
		if messages[span.Message].Role == chat.User && span.Part == 0 {
			userOffsets = append(userOffsets, span.Start)
		}
		if messages[span.Message].Parts[span.Part].Marker != nil || i == len(spans)-1 {
			offsets = append(offsets, span.End)
		}
	}
	offsets = append(offsets, userOffsets[max(0, len(userOffsets)-userMessageCount):]...)
	slices.Sort(offsets)
	for _, offset := range slices.Compact(offsets) {
		position, err := r.countTokensBefore(ctx, p, offset)
		if err != nil {
			return nil, err
		}
		boundaries = append(boundaries, position)
	}
	// A long last message is often a document with a question after it, and the next prompt has another question.
	const documentTokens, questionTokens = 1024, 192
	if len(spans) == 0 {
		return append(boundaries, tokenCount-1, tokenCount-questionTokens), nil
	}
	if tokenCount-p.prompt.TokenAt(spans[len(spans)-1].Start) > documentTokens {
		boundaries = append(boundaries, tokenCount-questionTokens)
	}
	return boundaries, nil
}
