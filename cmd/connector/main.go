//go:build linux && cgo

// Connector is the library that warmkv preloads into llama-server, to move KV state by token range.
// It holds no policy. Package internal/connector describes its protocol.
//
// Build it with -buildmode=c-shared.
package main

/*
#include <stddef.h>
#include <stdint.h>
*/
import "C"

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"unsafe"

	"github.com/warmkv/warmkv/internal/connector"
)

func main() {}

// openSession runs at the first command, and not at load time: a wrapper script's shell preloads the library too.
var openSession = sync.OnceValue(func() *session {
	slabs := newSlabTable(os.NewFile(connector.ArenaDescriptor, "arena"))
	go slabs.followEvents(os.NewFile(connector.SlabEventsDescriptor, "slab events"))
	go receivePrompts(
		os.NewFile(connector.PromptsDescriptor, "prompts"), os.NewFile(connector.AcknowledgementsDescriptor, "acknowledgements"))
	return &session{mailbox: os.NewFile(connector.MailboxDescriptor, "mailbox"), slabs: slabs}
})

// A session is the library's state. The engine's main loop is its only caller.
type session struct {
	mailbox         *os.File
	slabs           *slabTable
	blankCheckpoint []byte
}

// The intercepted functions return a byte count, of which the engine only checks that it is not zero.
const failure, success = 0, 1

func parseFileName(path *C.char) (tokenCount int, ok bool) {
	_, err := fmt.Sscanf(filepath.Base(C.GoString(path)), connector.FileNameFormat, &tokenCount)
	return tokenCount, err == nil && tokenCount >= 0
}

//export llama_state_seq_load_file
func llama_state_seq_load_file(
	context unsafe.Pointer, path *C.char, _ C.int32_t, tokens *C.int32_t, capacity C.size_t, tokenCount *C.size_t,
) C.size_t {
	count, ok := parseFileName(path)
	if !ok {
		return failure
	}
	if tokens == nil { // current builds ask for the count first
		*tokenCount = C.size_t(count)
		return success
	}
	*tokenCount = 0
	return openSession().serve(context, func(command *connector.Command, _ *connector.Reply) error {
		if len(command.Tokens) > int(capacity) {
			return fmt.Errorf("the command has %d tokens, and the slot holds %d", len(command.Tokens), capacity)
		}
		*tokenCount = C.size_t(copy(unsafe.Slice((*int32)(tokens), capacity), command.Tokens))
		return nil
	})
}

//export llama_state_seq_save_file
func llama_state_seq_save_file(
	context unsafe.Pointer, path *C.char, _ C.int32_t, tokens *C.int32_t, tokenCount C.size_t,
) C.size_t {
	if _, ok := parseFileName(path); !ok {
		return failure
	}
	return openSession().serve(context, func(_ *connector.Command, reply *connector.Reply) error {
		reply.Packed = unsafe.Slice((*int32)(tokens), tokenCount)
		return nil
	})
}

// serve runs the mailbox's command, then finish, and writes the reply.
func (s *session) serve(context unsafe.Pointer, finish func(*connector.Command, *connector.Reply) error) C.size_t {
	reply := &connector.Reply{Executed: true}
	if err := s.runCommand(context, reply, finish); err != nil {
		reply.Error = err.Error()
	}
	reply.LockedBytes, reply.LockError = s.slabs.getLockStatus()
	if err := connector.WriteMessage(s.mailbox, reply); err != nil {
		fmt.Fprintln(os.Stderr, "warmkv connector: write the reply:", err)
		return failure
	}
	return success
}

func (s *session) runCommand(
	context unsafe.Pointer, reply *connector.Reply, finish func(*connector.Command, *connector.Reply) error,
) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = errors.Join(err, fmt.Errorf("panic: %v", p))
		}
	}()
	command, err := connector.ReadMessage[connector.Command](s.mailbox)
	if err != nil {
		return fmt.Errorf("read the command: %w", err)
	}
	if command.Version != connector.Version {
		return fmt.Errorf("the command has version %d, and the library %d", command.Version, connector.Version)
	}
	llama, err := newLlamaContext(context)
	if err != nil {
		return err
	}
	reply.HasPartialState, reply.WindowTokens = llama.describeModel()
	runner := &executor{session: s, llama: llama, command: command}
	for i, operation := range command.Operations {
		reply.Bytes, err = runner.execute(operation)
		if err != nil {
			return fmt.Errorf("operation %d (kind %d, sequence %d, positions [%d, %d)): %w",
				i, operation.Kind, operation.Sequence, operation.Start, operation.End, err)
		}
	}
	return finish(command, reply)
}
