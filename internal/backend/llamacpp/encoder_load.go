package llamacpp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/warmkv/warmkv/internal/backend"
	"github.com/warmkv/warmkv/internal/backend/models"
	"github.com/warmkv/warmkv/internal/chat"
)

// The engine allocates its compute buffers for a batch of the whole context, so that is capped. The first limit is
// that of OpenAI's embedding models. The second is lower because a decoder also computes logits for every token.
const maxEncoderContext, maxUnsplitDecoderContext = 8192, 4096

// hardwareFlags each take one value. The user's other flags are for the chat models.
var hardwareFlags = slices.Concat(deviceFlags, [][]string{
	{"-t", "--threads"}, {"-tb", "--threads-batch"}, {"-ngl", "--gpu-layers", "--n-gpu-layers"},
	{"-ts", "--tensor-split"},
})

// splitsInput reports whether the engine may process one of m's inputs in several batches.
func splitsInput(m *models.Model) bool { return !m.Bidirectional && m.Pooling == models.LastPooling }

// selectEncoderContext returns the most tokens in one input, special tokens included.
func (l *library) selectEncoderContext(m *models.Model) int {
	limit := min(cmp.Or(m.Context, maxEncoderContext), cmp.Or(l.Context, m.NumCtx, maxEncoderContext))
	if m.Bidirectional {
		return min(limit, maxEncoderContext)
	}
	// The engine keeps one cell of a decoder's context for output.
	if splitsInput(m) {
		return min(limit, maxEncoderContext) - 1
	}
	return min(limit, maxUnsplitDecoderContext) - 1
}

// loadEncoder starts the engine of an embedding or a reranking model.
func (l *library) loadEncoder(ctx context.Context, m *models.Model) (backend.Engine, error) {
	var selected flags
	for _, names := range hardwareFlags {
		if value := flags(l.Flags).value(names...); value != "" {
			selected = append(selected, names[0], value)
		}
	}
	host := l.survey(ctx)
	selected = tune(host, false, selected)
	// Inputs that share a batch share one attention matrix, which only a GPU computes faster than separate ones.
	contextSize, slotCount := l.selectEncoderContext(m), 1
	if m.Bidirectional && len(host.gpus) > 0 {
		slotCount = maxSlots
	}
	cellCount := contextSize
	if !m.Bidirectional {
		cellCount++
	}
	args := flags{
		"-m", m.Path, "--embeddings", "--pooling", string(m.Pooling), "--cache-ram", "0", "--ctx-checkpoints", "0",
		"--slot-save-path", l.Directories[0], // without it, the engine refuses to erase a slot
		"--timeout", "86400", "-np", strconv.Itoa(slotCount), "-c", strconv.Itoa(slotCount * cellCount),
	}
	if !splitsInput(m) {
		args = append(args, "-b", strconv.Itoa(cellCount), "-ub", strconv.Itoa(cellCount))
	}
	if len(m.Adapters) > 0 {
		args = append(args, "--lora", strings.Join(m.Adapters, ","))
	}
	c, err := l.startClient(ctx, slices.Concat(args, selected), slotCount, func(*processOptions) {})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", m.Name, err)
	}
	e := &encoder{engine: &engine{client: c}, hasKVCache: !m.Bidirectional, semaphore: make(chan struct{}, 1)}
	e.info.Model = m.Model
	e.info.Slots, e.info.Context, e.info.EngineFlags, e.info.Devices = slotCount, contextSize, selected, host.gpus
	if err := e.probe(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: probing it as a %s model: %w", m.Name, m.Task, err), e.Close())
	}
	l.recordLoaded(e.info.Model)
	return e, nil
}

// probe runs one input, and finds the special tokens around it.
func (e *encoder) probe(ctx context.Context) error {
	const word = "a"
	if err := e.describe(ctx); err != nil {
		return err
	}
	tokenized, err := e.Tokenize(ctx, []string{word, word}, true) // only the first gets special tokens
	if err != nil {
		return err
	}
	wrapped, plain := tokenized[0], tokenized[1]
	if e.info.Task == chat.TaskRerank {
		_, tokenCount, err := e.Rerank(ctx, word, []string{word})
		e.specialTokenCount = tokenCount - 2*len(plain)
		return err
	}
	start := slices.Index(wrapped, plain[0])
	if start < 0 || start+len(plain) > len(wrapped) {
		return fmt.Errorf("the tokens %v of %q are not within its tokens %v as a prompt", plain, word, wrapped)
	}
	e.prefix, e.suffix, e.specialTokenCount = wrapped[:start], wrapped[start+len(plain):], len(wrapped)-len(plain)
	vectors, _, err := e.Embed(ctx, [][]int32{plain})
	if err == nil {
		e.info.Dimensions = len(vectors[0])
	}
	return err
}
