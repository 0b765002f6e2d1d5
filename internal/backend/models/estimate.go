package models

import (
	"cmp"
	"fmt"
	"strings"

	parser "github.com/gpustack/gguf-parser-go"
)

// RunOptions are the engine settings that determine its memory use.
type RunOptions struct {
	Tokens             int // KV cells, over all slots
	Slots              int
	BatchSize          int    // --ubatch-size; 0 is the engine's default
	KeyType, ValueType string // as given to --cache-type-k and --cache-type-v; "" is f16
	FullWindow         bool   // --swa-full
	NoFlashAttention   bool
}

// A MemoryEstimate is the memory that the engine allocates beside the weights.
type MemoryEstimate struct {
	KVBytes      int64 // attention and recurrent state
	ComputeBytes int64 // on each device
}

const defaultBatchSize = 512

// EstimateMemory returns gguf-parser-go's estimate for llama.cpp, with every layer on one device.
func (m *Model) EstimateMemory(o RunOptions) (estimate MemoryEstimate, err error) {
	defer func() {
		// The library panics on a hyperparameter of an unexpected type.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%s has invalid hyperparameters: %v", m.Path, cause)
		}
	}()
	batchSize := int32(cmp.Or(o.BatchSize, defaultBatchSize))
	options := []parser.GGUFRunEstimateOption{
		parser.WithLLaMACppContextSize(int32(o.Tokens)), parser.WithParallelSize(int32(max(1, o.Slots))),
		parser.WithLLaMACppPhysicalBatchSize(batchSize), parser.WithLLaMACppLogicalBatchSize(max(batchSize, 2048)),
		parser.WithLLaMACppCacheKeyType(parseCacheType(o.KeyType)),
		parser.WithLLaMACppCacheValueType(parseCacheType(o.ValueType)),
	}
	if !o.NoFlashAttention {
		options = append(options, parser.WithFlashAttention())
	}
	if o.FullWindow {
		options = append(options, parser.WithLLaMACppFullSizeSWACache())
	}
	for i, device := range m.header.EstimateLLaMACppRun(options...).Devices {
		estimate.KVBytes += int64(device.KVCache.Sum())
		if i > 0 { // device 0 is the CPU
			estimate.ComputeBytes += int64(device.Computation.Sum())
		}
	}
	return estimate, nil
}

// countKVElements returns the K and V values per token, as if no layer had a sliding window.
func (m *Model) countKVElements() (int64, error) {
	const tokens, f16Bytes = 8192, 2
	small, smallErr := m.EstimateMemory(RunOptions{Tokens: tokens, FullWindow: true})
	large, largeErr := m.EstimateMemory(RunOptions{Tokens: 2 * tokens, FullWindow: true})
	return (large.KVBytes - small.KVBytes) / tokens / f16Bytes, cmp.Or(smallErr, largeErr)
}

var cacheTypes = []parser.GGMLType{
	parser.GGMLTypeF32, parser.GGMLTypeBF16, parser.GGMLTypeQ8_0, parser.GGMLTypeQ4_0, parser.GGMLTypeQ4_1,
	parser.GGMLTypeIQ4_NL, parser.GGMLTypeQ5_0, parser.GGMLTypeQ5_1,
}

// parseCacheType returns f16, the engine's default, for a name that it does not know.
func parseCacheType(name string) parser.GGMLType {
	for _, cacheType := range cacheTypes {
		if strings.EqualFold(cacheType.String(), name) {
			return cacheType
		}
	}
	return parser.GGMLTypeF16
}

// GetElementSize returns the bytes per value of a KV cache type such as "q8_0".
func GetElementSize(cacheType string) float64 {
	const values = 256 // a multiple of every block size
	return float64(parseCacheType(cacheType).RowSizeOf([]uint64{values})) / values
}

// describeLatentCache replaces the head sizes of a latent-attention model with the two parts of what llama.cpp
// caches: the compressed key and its rotary part. gguf-parser-go takes the sizes after decompression for the cache's.
func (h *header) describeLatentCache(architecture string) {
	rank := h.getInteger(architecture + ".attention.kv_lora_rank")
	for i := range h.Header.MetadataKV {
		pair := &h.Header.MetadataKV[i]
		switch pair.Key {
		case architecture + ".attention.key_length_mla":
			pair.ValueType, pair.Value = parser.GGUFMetadataValueTypeInt64, rank
		case architecture + ".attention.value_length_mla":
			pair.ValueType, pair.Value = parser.GGUFMetadataValueTypeInt64, h.getInteger(
				architecture+".rope.dimension_count",
			)
		}
	}
}
