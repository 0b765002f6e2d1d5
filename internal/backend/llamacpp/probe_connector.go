package llamacpp

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warmkv/warmkv/internal/backend"
	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/internal/connector"
)

// A probeState is the text's head or the whole text: its exported state, and a cold run's answer after it.
type probeState struct {
	segments   []backend.Import
	checkpoint []backend.Import // none, or one
	cold       prefillResponse
}

// probeConnector checks an import, a truncation and a shared prefix, and measures what the scheduler needs.
func (p *prober) probeConnector(ctx context.Context, transfer *connectorTransfer) error {
	p.result.Memory = chat.Rewindable
	if transfer.usesCheckpoints {
		p.result.Memory = chat.ExtendOnly
	}
	if err := p.tokenize(ctx, transfer.windowTokens); err != nil {
		return err
	}

	head, err := p.captureState(ctx, transfer, p.prefillHead, headTokens)
	if err != nil {
		return err
	}
	whole, err := p.captureState(ctx, transfer, p.prefillText, len(p.text))
	if err != nil {
		return err
	}
	if err := p.fitSegmentSize(whole); err != nil {
		return err
	}
	transfer.segmentSize = p.result.SegmentSize

	imported := backend.Edit{Imports: slices.Concat(whole.segments, whole.checkpoint), Tokens: p.text}
	if err := p.verify(ctx, "imported segments", imported, whole.cold); err != nil {
		return err
	}
	tokens, err := transfer.ReadTokens(ctx, 0)
	if err != nil {
		return err
	}
	if !slices.Equal(tokens, slices.Concat(p.text, p.question)) {
		return fmt.Errorf("%w: the slot's token list differs from its prompt", errMismatch)
	}
	truncated := backend.Edit{Keep: headTokens, Imports: head.checkpoint, Tokens: p.text[:headTokens]}
	if p.engine.info.Slots > 1 {
		shared := backend.Edit{Slot: 1, Shared: headTokens, Imports: head.checkpoint, Tokens: truncated.Tokens}
		if err := errors.Join(p.verify(ctx, "a shared prefix", shared, head.cold), p.engine.Erase(ctx, 1)); err != nil {
			return err
		}
	}
	if err := p.verify(ctx, "a truncated sequence", truncated, head.cold); err != nil {
		return err
	}
	if err := p.verifyIsolation(ctx, transfer.scratch); err != nil {
		return err
	}
	return p.measureIdleCells(ctx, transfer, whole.segments[1])
}

// captureState prefills tokenCount tokens, exports them with the head as a segment of its own, and scores them.
func (p *prober) captureState(
	ctx context.Context, transfer *connectorTransfer, prefill func(context.Context) error, tokenCount int,
) (state probeState, err error) {
	if err := prefill(ctx); err != nil {
		return state, err
	}
	for start, end := 0, headTokens; start < tokenCount; start, end = end, min(tokenCount, end+backend.SegmentTokens) {
		segment, err := p.export(ctx, backend.Part{Start: start, End: end})
		if err != nil {
			return state, err
		}
		state.segments = append(state.segments, segment)
	}
	if transfer.usesCheckpoints {
		checkpoint, err := p.export(ctx, backend.Part{End: tokenCount, Checkpoint: true})
		if err != nil {
			return state, err
		}
		state.checkpoint, p.result.CheckpointBytes = []backend.Import{checkpoint}, int64(len(checkpoint.Buffer.Data))
	}
	state.cold, err = p.score(ctx, 0, tokenCount)
	return state, err
}

// fitSegmentSize derives a segment's size from two, and checks that every position takes the same bytes.
func (p *prober) fitSegmentSize(state probeState) error {
	first, second := state.segments[0], state.segments[1]
	extraBytes, extraTokens := int64(len(second.Buffer.Data)-len(first.Buffer.Data)), int64(second.End-second.Start-headTokens)
	size := segmentSize{BytesPerToken: extraBytes / extraTokens}
	size.FixedBytes = int64(len(first.Buffer.Data)) - headTokens*size.BytesPerToken
	if extraBytes%extraTokens != 0 || size.FixedBytes < 0 {
		return fmt.Errorf("%w: segments of %d and %d tokens have %d and %d bytes, which is not linear",
			errMismatch, headTokens, second.End-second.Start, len(first.Buffer.Data), len(second.Buffer.Data))
	}
	p.result.SegmentSize = size
	return nil
}

// verifyIsolation sends one prompt to two empty slots at once. The engine must not copy it from one to the other.
func (p *prober) verifyIsolation(ctx context.Context, otherSlot int) error {
	slots := []int{0, otherSlot}
	eraseBoth := func() error { return errors.Join(p.engine.Erase(ctx, slots[0]), p.engine.Erase(ctx, slots[1])) }
	if err := eraseBoth(); err != nil {
		return err
	}
	var group errgroup.Group
	for _, slot := range slots {
		group.Go(func() error {
			request := prefillRequest{Prompt: p.text[:headTokens], Slot: slot, Cache: true, Predict: 16}
			response, err := p.engine.sendPrefill(ctx, request)
			if err == nil && response.Timings.Reused > 0 {
				return fmt.Errorf("%w: the engine copies prefixes between busy slots, whoever the tenant", errMismatch)
			}
			return err
		})
	}
	return errors.Join(group.Wait(), eraseBoth())
}

// maxFillerCells bounds the time that measureIdleCells takes on a build where idle cells are free.
const maxFillerCells = 16 << 10

// measureIdleCells times a short prefill beside another sequence, which it doubles until that clearly costs time.
func (p *prober) measureIdleCells(ctx context.Context, transfer *connectorTransfer, filler backend.Import) error {
	const (
		batchTokens = 16
		// Repeated timings on an idle machine differ by less than this. Builds that attend over idle cells reach 3 or more.
		significantRatio = 1.5
		maxFillerBytes   = 2 << 30
	)
	timeBatch := func() (time.Duration, error) {
		fastest := time.Duration(math.MaxInt64)
		for range 3 {
			response, err := p.engine.sendPrefill(ctx, prefillRequest{Prompt: p.text[:batchTokens], Slot: transfer.scratch})
			if err = errors.Join(err, p.engine.Erase(ctx, transfer.scratch)); err != nil {
				return 0, err
			}
			fastest = min(fastest, response.Timings.work().Took)
		}
		return fastest, nil
	}
	alone, err := timeBatch()
	if err != nil {
		return err
	}
	fill := newOperation(connector.AddFiller, 0, 0, filler.Part)
	fill.Region = regionOf(filler.Buffer)
	fillerTokens := filler.End - filler.Start
	limit := min(p.engine.info.Cells, maxFillerCells, int(maxFillerBytes/max(1, p.result.SegmentSize.BytesPerToken)))
	for cells := 0; cells+fillerTokens <= limit; {
		count := min(max(cells, 2048), limit-cells) / fillerTokens
		if _, err := transfer.run(ctx, slices.Repeat([]connector.Operation{fill}, count)...); err != nil {
			return err
		}
		cells += count * fillerTokens
		beside, err := timeBatch()
		if err != nil {
			return err
		}
		if float64(beside) <= significantRatio*float64(alone) {
			continue
		}
		// Another program may have slowed the machine meanwhile.
		eraseErr := p.engine.Erase(ctx, 0)
		alone, err = timeBatch()
		if float64(beside) > significantRatio*float64(alone) {
			p.result.IdleCellSeconds = (beside - alone).Seconds() / batchTokens / float64(cells)
		}
		return errors.Join(eraseErr, err)
	}
	return nil
}
