package llamacpp

import (
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"

	"github.com/warmkv/warmkv/internal/connector"
	"github.com/warmkv/warmkv/kvstore/ram"
)

// A connectorChannel is the files that one engine process and warmkv share. None has a name in the file system.
type connectorChannel struct {
	arena                                            *ram.Arena
	library, mailbox                                 *os.File
	eventWriter, promptWriter, acknowledgementReader *os.File
	engineEnds                                       [3]*os.File // of those three pipes

	promptMu      sync.Mutex
	promptEncoder *gob.Encoder
}

func openConnectorChannel(library []byte, arena *ram.Arena) (c *connectorChannel, err error) {
	c = &connectorChannel{arena: arena}
	var errs [6]error
	c.library, errs[0] = ram.CreateFile("warmkv-connector")
	c.mailbox, errs[1] = ram.CreateFile("warmkv-mailbox")
	c.engineEnds[0], c.eventWriter, errs[2] = os.Pipe()
	c.engineEnds[1], c.promptWriter, errs[3] = os.Pipe()
	c.acknowledgementReader, c.engineEnds[2], errs[4] = os.Pipe()
	_, errs[5] = c.library.Write(library)
	if err := errors.Join(errs[:]...); err != nil {
		return nil, errors.Join(err, c.close())
	}
	c.promptEncoder = gob.NewEncoder(c.promptWriter)
	return c, nil
}

// sendPrompt returns once the library has prompt, and reports whether the slot had an unused one.
func (c *connectorChannel) sendPrompt(prompt connector.Prompt) (replaced bool, err error) {
	c.promptMu.Lock()
	defer c.promptMu.Unlock()
	if err := c.promptEncoder.Encode(prompt); err != nil {
		return false, err
	}
	err = binary.Read(c.acknowledgementReader, binary.NativeEndian, &replaced)
	return replaced, err
}

// configure makes a process inherit the files, at the descriptors that package connector names, and preload the library.
func (c *connectorChannel) configure(options *processOptions) {
	options.files = append([]*os.File{c.library, c.mailbox, c.arena.File()}, c.engineEnds[:]...)
	preload := fmt.Sprintf("LD_PRELOAD=/proc/self/fd/%d %s", connector.LibraryDescriptor, os.Getenv("LD_PRELOAD"))
	options.environment = append(options.environment, strings.TrimSpace(preload))
}

// forwardSlabEvents tells the engine of the arena's slabs until done is closed. It then closes the channel.
func (c *connectorChannel) forwardSlabEvents(done <-chan struct{}) error {
	// An observer must not block. Events are hints, and the queue outlasts any stall short of a hung engine.
	events := make(chan connector.SlabEvent, 1<<16)
	cancel := c.arena.Observe(func(slab ram.Slab, added bool) {
		select {
		case events <- connector.SlabEvent{Slab: connector.Slab(slab), Added: added}:
		default:
		}
	})
	defer cancel()
	err := closeFiles(c.engineEnds[:]...) // so that the pipes fail once the engine has ended
	for {
		select {
		case <-done:
			return errors.Join(err, c.close())
		case event := <-events:
			writeErr := binary.Write(c.eventWriter, binary.NativeEndian, event)
			if err == nil && !errors.Is(writeErr, syscall.EPIPE) {
				err = writeErr
			}
		}
	}
}

func (c *connectorChannel) close() error {
	return errors.Join(closeFiles(c.engineEnds[:]...), closeFiles(c.library, c.mailbox, c.eventWriter, c.promptWriter, c.acknowledgementReader))
}

// closeFiles skips the files that are nil or closed.
func closeFiles(files ...*os.File) (err error) {
	for _, file := range files {
		if closeErr := file.Close(); !errors.Is(closeErr, os.ErrInvalid) && !errors.Is(closeErr, os.ErrClosed) {
			err = errors.Join(err, closeErr)
		}
	}
	return err
}
