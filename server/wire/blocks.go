package wire

import (
	"strings"

	"github.com/warmkv/warmkv/internal/chat"
)

// BlockKind says what a Block holds.
type BlockKind int

// The kinds.
const (
	ReasoningBlock BlockKind = iota
	TextBlock
	CallBlock
)

// A Block is one run of an answer, for the protocols that list an answer's parts.
type Block struct {
	Kind         BlockKind
	Index        int
	Text         string // a call's arguments
	CallID, Name string
	Logprobs     []chat.Logprob
}

// BlocksOf divides a whole reply.
func BlocksOf(reply *chat.Reply) []Block {
	var blocks []Block
	if reply.Reasoning != "" {
		blocks = append(blocks, Block{Kind: ReasoningBlock, Text: reply.Reasoning})
	}
	if reply.Text != "" {
		blocks = append(blocks, Block{Kind: TextBlock, Index: len(blocks), Text: reply.Text, Logprobs: reply.Logprobs})
	}
	for _, call := range reply.ToolCalls {
		blocks = append(blocks, Block{Kind: CallBlock, Index: len(blocks), Text: call.Arguments, CallID: call.ID, Name: call.Name})
	}
	return blocks
}

// A BlockEncoder streams blocks, one at a time. In Open a block is empty, in Grow it holds what is new, and in Close it is whole.
type BlockEncoder interface {
	Open(s *Stream, b Block)
	Grow(s *Stream, b Block)
	Close(s *Stream, b Block)
}

// A Divider turns events into blocks.
type Divider struct {
	open     *Block
	text     strings.Builder
	logprobs []chat.Logprob
	call     int // the open call's ToolCallDelta.Index
	closed   int
	held     []chat.Event // output that came in the middle of a call, whose arguments must stay in one block
}

// Add takes the next event.
func (d *Divider) Add(s *Stream, enc BlockEncoder, e chat.Event) {
	if d.open == nil || d.open.Kind != CallBlock {
		d.addProse(s, enc, e)
	} else if e.Reasoning != "" || e.Text != "" {
		d.held = append(d.held, e)
	}
	for _, call := range e.ToolCalls {
		if d.open == nil || d.open.Kind != CallBlock || d.call != call.Index {
			d.start(s, enc, Block{Kind: CallBlock, CallID: call.ID, Name: call.Name})
			d.call = call.Index
		}
		d.grow(s, enc, call.Arguments, nil)
	}
}

// End closes the last block.
func (d *Divider) End(s *Stream, enc BlockEncoder) {
	for _, e := range d.held {
		d.addProse(s, enc, e)
	}
	d.close(s, enc)
}

func (d *Divider) addProse(s *Stream, enc BlockEncoder, e chat.Event) {
	add := func(kind BlockKind, text string, logprobs []chat.Logprob) {
		if text != "" && (d.open == nil || d.open.Kind != kind) {
			d.start(s, enc, Block{Kind: kind})
		}
		if d.open != nil && d.open.Kind == kind {
			d.grow(s, enc, text, logprobs)
		}
	}
	add(ReasoningBlock, e.Reasoning, nil)
	add(TextBlock, e.Text, e.Logprobs)
}

func (d *Divider) start(s *Stream, enc BlockEncoder, b Block) {
	d.close(s, enc)
	b.Index = d.closed
	d.open = &b
	enc.Open(s, b)
}

func (d *Divider) grow(s *Stream, enc BlockEncoder, text string, logprobs []chat.Logprob) {
	if text == "" && len(logprobs) == 0 {
		return
	}
	d.text.WriteString(text)
	d.logprobs = append(d.logprobs, logprobs...)
	b := *d.open
	b.Text, b.Logprobs = text, logprobs
	enc.Grow(s, b)
}

func (d *Divider) close(s *Stream, enc BlockEncoder) {
	if d.open == nil {
		return
	}
	b := *d.open
	b.Text, b.Logprobs = d.text.String(), d.logprobs
	enc.Close(s, b)
	d.text.Reset()
	d.open, d.logprobs = nil, nil
	d.closed++
}
