//go:build linux && cgo

package main

/*
#cgo LDFLAGS: -ldl
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Only public functions that take no structs are used, so their signatures are the same in every build.
#define LLAMA_FUNCTIONS(X) \
	X(void*, llama_get_memory, (void* c), (c)) \
	X(void*, llama_get_model, (void* c), (c)) \
	X(uint32_t, llama_n_seq_max, (void* c), (c)) \
	X(int32_t, llama_model_n_swa, (void* m), (m)) \
	X(bool, llama_model_is_recurrent, (void* m), (m)) \
	X(bool, llama_model_is_hybrid, (void* m), (m)) \
	X(bool, llama_memory_seq_rm, (void* m, int32_t s, int32_t p0, int32_t p1), (m, s, p0, p1)) \
	X(void, llama_memory_seq_cp, (void* m, int32_t s, int32_t d, int32_t p0, int32_t p1), (m, s, d, p0, p1)) \
	X(int32_t, llama_memory_seq_pos_min, (void* m, int32_t s), (m, s)) \
	X(int32_t, llama_memory_seq_pos_max, (void* m, int32_t s), (m, s)) \
	X(size_t, llama_state_seq_get_size_ext, (void* c, int32_t s, uint32_t f), (c, s, f)) \
	X(size_t, llama_state_seq_get_data_ext, (void* c, void* p, size_t n, int32_t s, uint32_t f), (c, p, n, s, f)) \
	X(size_t, llama_state_seq_set_data_ext, (void* c, void* p, size_t n, int32_t s, uint32_t f), (c, p, n, s, f))

#define DECLARE(result, name, parameters, arguments) \
	static result (*name##_pointer) parameters; \
	static result call_##name parameters { return name##_pointer arguments; }
LLAMA_FUNCTIONS(DECLARE)

// resolve_symbols returns the name of the first function that libllama lacks, or NULL.
static const char* resolve_symbols(void) {
#define RESOLVE(result, name, parameters, arguments) \
	name##_pointer = dlsym(RTLD_NEXT, #name); \
	if (!name##_pointer) return #name;
	LLAMA_FUNCTIONS(RESOLVE)
	return NULL;
}

// llama-server reuses a sliding-window sequence only if its first position is below max(0, end - window), which no
// sequence shorter than the window satisfies. One that starts at 0 has lost nothing, so it is reported as starting
// earlier. -1 would mean that it is empty.
int32_t llama_memory_seq_pos_min(void* memory, int32_t sequence) {
	if (!llama_memory_seq_pos_min_pointer) llama_memory_seq_pos_min_pointer = dlsym(RTLD_NEXT, __func__);
	int32_t first = llama_memory_seq_pos_min_pointer(memory, sequence);
	return first == 0 ? -2 : first;
}
*/
import "C"

import (
	"fmt"
	"sync"
	"unsafe"
)

// A stateScope is a value of llama_state_seq_flags.
type stateScope C.uint32_t

const (
	wholeState   stateScope = 0
	partialState stateScope = 1 // only recurrent and sliding-window layers
)

// isComplete reports whether a state of size bytes is right for a buffer of bufferSize. A checkpoint may be smaller
// than it was measured to be: meanwhile another sequence can take the cell that has just left its window.
func (scope stateScope) isComplete(size, bufferSize int) bool {
	return size == bufferSize || scope == partialState && size > 0
}

// toEnd stands for the last position, in libllama's ranges.
const toEnd = -1

var resolveSymbols = sync.OnceValue(func() error {
	if missing := C.resolve_symbols(); missing != nil {
		return fmt.Errorf("libllama has no %s", C.GoString(missing))
	}
	return nil
})

// A llamaContext is a llama_context and its memory.
type llamaContext struct{ context, memory unsafe.Pointer }

func newLlamaContext(context unsafe.Pointer) (llamaContext, error) {
	if err := resolveSymbols(); err != nil {
		return llamaContext{}, err
	}
	return llamaContext{context, C.call_llama_get_memory(context)}, nil
}

func (l llamaContext) describeModel() (recurrent bool, windowTokens int32) {
	model := C.call_llama_get_model(l.context)
	recurrent = bool(C.call_llama_model_is_recurrent(model)) || bool(C.call_llama_model_is_hybrid(model))
	return recurrent, int32(C.call_llama_model_n_swa(model))
}

func (l llamaContext) countSequences() int32 { return int32(C.call_llama_n_seq_max(l.context)) }

// getRange returns a sequence's first position and the one after its last. An empty sequence ends at 0.
func (l llamaContext) getRange(sequence int32) (start, end int32) {
	return int32(C.call_llama_memory_seq_pos_min(l.memory, C.int32_t(sequence))),
		int32(C.call_llama_memory_seq_pos_max(l.memory, C.int32_t(sequence))) + 1
}

func (l llamaContext) removeFrom(sequence, start int32) error {
	if !C.call_llama_memory_seq_rm(l.memory, C.int32_t(sequence), C.int32_t(start), toEnd) {
		return fmt.Errorf("libllama refused to truncate sequence %d at position %d", sequence, start)
	}
	return nil
}

func (l llamaContext) shareCells(source, target, start, end int32) {
	C.call_llama_memory_seq_cp(l.memory, C.int32_t(source), C.int32_t(target), C.int32_t(start), C.int32_t(end))
}

func (l llamaContext) measureState(sequence int32, scope stateScope) int64 {
	return int64(C.call_llama_state_seq_get_size_ext(l.context, C.int32_t(sequence), C.uint32_t(scope)))
}

func (l llamaContext) getState(sequence int32, scope stateScope, data []byte) error {
	n := C.call_llama_state_seq_get_data_ext(
		l.context, unsafe.Pointer(&data[0]), C.size_t(len(data)), C.int32_t(sequence), C.uint32_t(scope))
	if !scope.isComplete(int(n), len(data)) {
		return fmt.Errorf("libllama wrote %d bytes of state, expected %d", n, len(data))
	}
	clear(data[n:])
	return nil
}

func (l llamaContext) setState(sequence int32, scope stateScope, data []byte) error {
	n := C.call_llama_state_seq_set_data_ext(
		l.context, unsafe.Pointer(&data[0]), C.size_t(len(data)), C.int32_t(sequence), C.uint32_t(scope))
	if !scope.isComplete(int(n), len(data)) {
		return fmt.Errorf("libllama read %d bytes of state, expected %d", n, len(data))
	}
	return nil
}
