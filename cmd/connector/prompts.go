//go:build linux && cgo

package main

// #include <stdint.h>
import "C"

import (
	"encoding/binary"
	"encoding/gob"
	"os"
	"sync"
	"unsafe"

	"github.com/warmkv/warmkv/internal/connector"
)

// prompts holds, for each slot, the prompt that warmkv is about to send and has tokenized already.
var prompts = struct {
	sync.Mutex
	bySlot map[int]connector.Prompt
}{bySlot: map[int]connector.Prompt{}}

// receivePrompts acknowledges each prompt with one byte, until warmkv closes the pipes.
func receivePrompts(input, acknowledgements *os.File) {
	for decoder := gob.NewDecoder(input); ; {
		var prompt connector.Prompt
		if decoder.Decode(&prompt) != nil {
			return
		}
		prompts.Lock()
		_, replaced := prompts.bySlot[prompt.Slot]
		delete(prompts.bySlot, prompt.Slot)
		if prompt.Text != "" {
			prompts.bySlot[prompt.Slot] = prompt
		}
		prompts.Unlock()
		if binary.Write(acknowledgements, binary.NativeEndian, replaced) != nil {
			return
		}
	}
}

// takeTokens answers llama_tokenize, once, for a text that is exactly a received prompt's. Otherwise it returns 0.
//
//export takeTokens
func takeTokens(text *C.char, length C.int32_t, tokens *C.int32_t, capacity C.int32_t, skipFirst, skipLast C.int) C.int32_t {
	prompts.Lock()
	defer prompts.Unlock()
	for slot, prompt := range prompts.bySlot {
		count := len(prompt.Tokens) - int(skipFirst+skipLast)
		if count > 0 && count <= int(capacity) && prompt.Text == unsafe.String((*byte)(unsafe.Pointer(text)), length) {
			delete(prompts.bySlot, slot)
			return C.int32_t(copy(unsafe.Slice((*int32)(tokens), capacity), prompt.Tokens[skipFirst:][:count]))
		}
	}
	return 0
}
