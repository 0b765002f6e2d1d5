package llamacpp

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/warmkv/warmkv/internal/backend"
	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/kvstore/ram"
)

// A probeResult is what a probe showed of one model, engine and way of moving state.
type probeResult struct {
	Memory      chat.Memory `json:"memory"`
	SegmentSize segmentSize `json:"segment_size"`
	backend.TransferProfile

	PrefillTokens  int     `json:"prefill_tokens"`
	PrefillSeconds float64 `json:"prefill_seconds"`
}

// errMismatch marks a probe failure that would recur. Any other, such as a full volume, is not remembered.
var errMismatch = errors.New("the probe failed")

// headTokens is where the probe's second prompt diverges from the first.
const headTokens = 64

// A prober compares moved state with a cold run.
// Both sides get the same batches, since batching alone changes log-probabilities.
type prober struct {
	engine   *engine
	transfer backend.StateTransfer
	arena    *ram.Arena
	now      func() time.Time

	text, question []int32
	buffers        []*ram.Buffer
	result         probeResult
}

// run probes on a text that is longer than the model's sliding window.
func (p *prober) run(ctx context.Context, windowTokens int) (probeResult, error) {
	defer p.freeBuffers()
	if err := p.tokenize(ctx, windowTokens); err != nil {
		return p.result, err
	}
	var err error
	if transfer, ok := p.transfer.(*connectorTransfer); ok {
		err = p.probeConnector(ctx, transfer)
	} else {
		err = p.probeSlots(ctx)
	}
	for slot := range min(2, p.engine.info.Slots) {
		err = errors.Join(err, p.engine.Erase(ctx, slot))
	}
	return p.result, err
}

func (p *prober) tokenize(ctx context.Context, windowTokens int) error {
	tokenCount := min(256+min(windowTokens, 4096), p.engine.info.Context-32)
	var text strings.Builder
	for i := range tokenCount {
		fmt.Fprintf(&text, "Lamp %d burns for %d hours. ", i, i*i%97)
	}
	tokens, err := p.engine.Tokenize(ctx, []string{text.String(), " Which lamp burns the longest"}, true)
	if err == nil {
		p.text, p.question = tokens[0][:tokenCount], tokens[1]
	}
	return err
}

func (p *prober) freeBuffers() {
	for _, buffer := range p.buffers {
		p.arena.Free(buffer)
	}
	p.buffers = nil
}

// prefillHead leaves slot 0 holding only the text's head.
func (p *prober) prefillHead(ctx context.Context) error {
	_, err := p.engine.sendPrefill(ctx, prefillRequest{Prompt: p.text[:headTokens]})
	return err
}

// prefillText leaves slot 0 holding the whole text, and times that.
func (p *prober) prefillText(ctx context.Context) error {
	if err := p.prefillHead(ctx); err != nil {
		return err
	}
	work, err := p.engine.Prefill(ctx, 0, p.text, nil)
	p.result.PrefillTokens, p.result.PrefillSeconds = work.Computed, work.Took.Seconds()
	return err
}

// export returns a part of slot 0, and records the rate.
func (p *prober) export(ctx context.Context, part backend.Part) (backend.Import, error) {
	exported := backend.Import{Part: part}
	var allocationTime time.Duration
	start := p.now()
	_, err := p.transfer.Export(ctx, 0, part, func(size int64) (buffer *ram.Buffer, err error) {
		allocationStart := p.now()
		buffer, err = p.arena.Allocate(size)
		if err == nil {
			exported.Buffer, p.buffers = buffer, append(p.buffers, buffer)
		}
		allocationTime = p.now().Sub(allocationStart)
		return buffer, err
	})
	if err == nil {
		p.result.ExportRate = max(p.result.ExportRate, computeRate(p.now().Sub(start)-allocationTime, exported))
	}
	return exported, err
}

func computeRate(elapsed time.Duration, parts ...backend.Import) (bytesPerSecond float64) {
	for _, part := range parts {
		bytesPerSecond += float64(len(part.Buffer.Data)) / max(elapsed, time.Microsecond).Seconds()
	}
	return bytesPerSecond
}

// score asks the question after the text's first tokenCount tokens.
func (p *prober) score(ctx context.Context, slot, tokenCount int) (prefillResponse, error) {
	prompt := slices.Concat(p.text[:tokenCount], p.question)
	return p.engine.sendPrefill(ctx, prefillRequest{Prompt: prompt, Slot: slot, Cache: true, Probs: 10, Predict: 1})
}

// verify applies edit, and compares the result with the cold run. The name says what was tried.
func (p *prober) verify(ctx context.Context, name string, edit backend.Edit, cold prefillResponse) error {
	start := p.now()
	if err := p.transfer.Apply(ctx, edit); err != nil {
		return err
	}
	p.result.ImportRate = max(p.result.ImportRate, computeRate(p.now().Sub(start), edit.Imports...))
	warm, err := p.score(ctx, edit.Slot, len(edit.Tokens))
	switch {
	case err != nil:
		return err
	case warm.Timings.Reused < len(edit.Tokens):
		return fmt.Errorf("%w: the engine reused %d of the %d tokens of %s",
			errMismatch, warm.Timings.Reused, len(edit.Tokens), name)
	case !warm.matches(cold):
		return fmt.Errorf("%w: %s gave other log-probabilities than a cold run", errMismatch, name)
	}
	return nil
}

// matches reports whether r gives cold's likeliest tokens the same probabilities.
func (r prefillResponse) matches(cold prefillResponse) bool {
	// With equal batches, correct state moved a log-probability by up to 0.023, and a missing segment by 0.05 or more.
	const tolerance = 0.04
	if len(r.Probs) == 0 || len(cold.Probs) == 0 {
		return false
	}
	for _, expected := range cold.Probs[0].Top[:min(3, len(cold.Probs[0].Top))] {
		if !slices.ContainsFunc(r.Probs[0].Top, func(actual topToken) bool {
			return actual.ID == expected.ID && math.Abs(actual.Logprob-expected.Logprob) <= tolerance
		}) {
			return false
		}
	}
	return true
}

// probeSlots restores a slot file over another conversation, if there is a transfer, and then tries to rewind.
func (p *prober) probeSlots(ctx context.Context) error {
	exportWhole := func() (backend.Import, error) {
		if p.transfer == nil {
			return backend.Import{}, nil
		}
		return p.export(ctx, backend.Part{})
	}
	if err := p.prefillHead(ctx); err != nil {
		return err
	}
	head, err := exportWhole()
	if _, refused := errors.AsType[*chat.Error](err); refused && p.engine.info.Vision {
		return fmt.Errorf("%w: this llama-server saves no slots while a projector is loaded", errMismatch)
	} else if err != nil {
		return err
	}
	coldHead, err := p.score(ctx, 0, headTokens)
	if err = errors.Join(err, p.prefillText(ctx)); err != nil {
		return err
	}
	whole, err := exportWhole()
	if err != nil {
		return err
	}
	slot := 0
	if p.transfer != nil {
		slot = min(1, p.engine.info.Slots-1)
		if err := p.verifySlotFile(ctx, slot, whole); err != nil {
			return err
		}
		perToken := int64(len(whole.Buffer.Data)-len(head.Buffer.Data)) / int64(len(p.text)-headTokens)
		p.result.SegmentSize.BytesPerToken = perToken
		p.result.CheckpointBytes = max(0, int64(len(head.Buffer.Data))-headTokens*perToken)
	}
	rewound, err := p.score(ctx, slot, headTokens)
	p.result.Memory = chat.ExtendOnly
	if rewound.Timings.Reused >= headTokens && rewound.matches(coldHead) {
		p.result.Memory = chat.Rewindable
	}
	return err
}

func (p *prober) verifySlotFile(ctx context.Context, slot int, whole backend.Import) error {
	cold, err := p.score(ctx, 0, len(p.text))
	if err = errors.Join(err, p.engine.overwrite(ctx, slot, nil)); err != nil {
		return err
	}
	edit := backend.Edit{Slot: slot, Imports: []backend.Import{whole}, Tokens: p.text}
	if err := p.verify(ctx, "a restored slot file", edit, cold); err != nil {
		return err
	}
	return p.transfer.Apply(ctx, edit)
}
