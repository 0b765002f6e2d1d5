// Package connector holds the wire types between warmkv and the library that it preloads into llama-server.
//
// warmkv writes a Command to the mailbox, a file in memory that the engine inherits, and then asks the engine to
// restore or save a slot. The engine calls libllama for that on its main loop, between batches. The library intercepts
// the call, runs the command and overwrites the mailbox with a Reply.
package connector

import (
	"bufio"
	"encoding/gob"
	"io"
	"math"
	"os"
)

// Version changes with any change to this package's types.
const Version = 2

// The file descriptors that the engine inherits.
const (
	LibraryDescriptor = 3 + iota // the library itself, for LD_PRELOAD
	MailboxDescriptor
	ArenaDescriptor            // the RAM tier
	SlabEventsDescriptor       // a pipe of SlabEvent, in the machine's byte order
	PromptsDescriptor          // a pipe of Prompt, as a gob stream
	AcknowledgementsDescriptor // a pipe back, with a bool for each Prompt: whether it replaced an unused one
)

// FileNameFormat is the slot file name that triggers a command. Its number is len(Command.Tokens).
const FileNameFormat = "warmkv-command-%d"

// A Slab is a range of the arena that is mapped and page-locked as a unit.
type Slab struct{ Offset, Size int64 }

// A SlabEvent lets the library map a slab ahead of its use, or unmap it.
type SlabEvent struct {
	Slab  Slab
	Added bool
}

// A Region is a range of bytes in a slab.
type Region struct {
	Slab           Slab
	Offset, Length int64
}

// A Prompt gives the library the tokens of a text that the engine is about to render, and would otherwise tokenize
// from the start. It replaces the slot's previous one, and an empty Text only removes that.
type Prompt struct {
	Slot   int
	Text   string
	Tokens []int32
}

// A Kind is an operation's type.
type Kind int

// The kinds. Start and End are token positions.
const (
	Truncate               Kind = iota + 1 // drop Sequence's checkpoint, and its positions from Start on
	Share                                  // add Source's cells at [Start, End) to Sequence; no bytes are copied
	ImportSegment                          // add the positions [Start, End) of the segment in Region to Sequence
	ImportCheckpoint                       // make Region the checkpoint of Sequence, which then ends at End
	ExportSegment                          // write Sequence's positions [Start, End) to Region
	ExportCheckpoint                       // write the checkpoint of Sequence, which ends at End, to Region; a window begins at Start
	AddFiller                              // ImportSegment without checks of position, to measure the cost of idle cells
	CaptureBlankCheckpoint                 // keep Sequence's checkpoint, with which later operations overwrite one to drop it
)

// An Operation is one step of a command. An export into an empty Region only measures the state.
type Operation struct {
	Kind             Kind
	Sequence, Source int32
	Start, End       int32
	Region           Region
}

// A Command is operations that run in order, up to the first that fails.
type Command struct {
	Version    int
	Scratch    int32 // a sequence that no request uses
	Operations []Operation
	// UsesCheckpoints is set for a model with recurrent or sliding-window state, which segments then leave out.
	UsesCheckpoints bool
	// Tokens become the token list of the slot whose restore carries the command.
	Tokens []int32
}

// A Reply is the outcome of a command.
type Reply struct {
	Executed bool // tells a Reply from the Command that it overwrites
	Error    string
	Bytes    int64   // of the last export
	Packed   []int32 // after a save: the slot's token list, as the engine passed it

	// HasPartialState is set if the model has recurrent layers. WindowTokens is its sliding window, or 0.
	HasPartialState bool
	WindowTokens    int32
	// LockedBytes of the arena are page-locked for the GPU. LockError is the first failure to lock.
	LockedBytes int64
	LockError   string
}

// WriteMessage replaces the mailbox's content.
func WriteMessage[T Command | Reply](mailbox *os.File, message *T) error {
	return gob.NewEncoder(io.NewOffsetWriter(mailbox, 0)).Encode(message)
}

// ReadMessage decodes the mailbox's content.
func ReadMessage[T Command | Reply](mailbox *os.File) (*T, error) {
	message := new(T)
	return message, gob.NewDecoder(bufio.NewReader(io.NewSectionReader(mailbox, 0, math.MaxInt64))).Decode(message)
}
