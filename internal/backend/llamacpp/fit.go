package llamacpp

import (
	"sort"
	"strconv"

	"github.com/warmkv/warmkv/internal/backend/models"
)

// A layout is the engine's slot count and the context size of each slot.
type layout struct {
	Slots   int `json:"slots"`
	Context int `json:"context"`
}

func (l layout) tokens() int64 { return int64(l.Slots) * int64(l.Context) }

const (
	minContext, maxContext = 4096, 128 << 10
	maxSlots               = 4
	// gpuReserve is the engine's default --fit-target. With less free on a card, it moves layers to the CPU.
	gpuReserve = 1 << 30

	contextStep = 1024
	maxCapacity = 8 << 20 // tokens
)

// kvCapacity returns how many tokens of KV state fit beside the weights of m: in GPU memory if that holds the weights
// and minContext tokens, else in a quarter of the remaining RAM. slots is 0 if the user did not set it.
func kvCapacity(h host, ramFree int64, m *models.Model, f flags, slots int) (int64, error) {
	options := models.RunOptions{
		Slots: slots, KeyType: f.value("-ctk", "--cache-type-k"), ValueType: f.value("-ctv", "--cache-type-v"),
		FullWindow: f.has("--swa-full"), NoFlashAttention: f.value("-fa", "--flash-attn") == "off",
	}
	if slots == 0 {
		options.Slots = maxSlots
	}
	if size, err := strconv.Atoi(f.value("-ub", "--ubatch-size")); err == nil {
		options.BatchSize = size // the engine rejects any other value by name
	}
	weightBytes := m.Bytes + m.ProjectorBytes

	if !f.has("-nkvo", "--no-kv-offload") {
		budget := h.gpuFree*95/100 - int64(len(h.gpus))*gpuReserve - weightBytes
		if h.sharedMemory {
			budget /= 2 // the RAM tier and other programs use the same memory
		}
		capacity, err := searchCapacity(m, options, func(e models.MemoryEstimate) bool {
			return e.KVBytes+int64(len(h.gpus))*e.ComputeBytes <= budget
		})
		if err != nil || capacity >= minContext {
			return capacity, err
		}
	}
	if !h.sharedMemory {
		weightBytes = max(0, weightBytes-h.gpuFree)
	}
	// Compute buffers come out of the other three quarters.
	return searchCapacity(
		m,
		options,
		func(e models.MemoryEstimate) bool { return e.KVBytes <= (ramFree-weightBytes)/4 },
	)
}

// searchCapacity returns the largest multiple of contextStep whose estimate satisfies fits, or 0.
func searchCapacity(m *models.Model, options models.RunOptions, fits func(models.MemoryEstimate) bool) (int64, error) {
	var firstErr error
	steps := sort.Search(maxCapacity/contextStep, func(i int) bool {
		options.Tokens = (i + 1) * contextStep
		estimate, err := m.EstimateMemory(options)
		if firstErr == nil {
			firstErr = err
		}
		return err != nil || !fits(estimate)
	})
	return int64(steps) * contextStep, firstErr
}

// fit selects the largest context that fits one slot within capacity tokens, then adds slots.
// Nonzero fields of requested are kept.
func fit(requested layout, trainedContext int, capacity int64) layout {
	l := requested
	if l.Context == 0 {
		perSlot := capacity / int64(max(1, l.Slots)) / contextStep * contextStep
		l.Context = min(trainedContext, maxContext, int(max(minContext, perSlot)))
	}
	if l.Slots == 0 {
		l.Slots = int(min(maxSlots, max(1, capacity/int64(l.Context))))
	}
	return l
}
