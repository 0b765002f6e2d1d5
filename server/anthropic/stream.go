package anthropic

import (
	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/wire"
)

type event struct {
	Type    string        `json:"type"`
	Message *answer       `json:"message,omitzero"`
	Index   *int          `json:"index,omitzero"`
	Block   answerBlock   `json:"content_block,omitzero"`
	Delta   any           `json:"delta,omitzero"` // an answerBlock or a stop
	Usage   *usage        `json:"usage,omitzero"`
	Receipt *chat.Receipt `json:"warmkv,omitzero"`
}

func send(s *wire.Stream, e event) { s.Send(e.Type, e) }

// An encoder streams one message. message_start carries the cache counts,
// so it waits for the engine to confirm them, and only pings go before it.
type encoder struct {
	req        *chat.Request
	accepted   chat.Accepted
	hourTokens int
	started    bool
	blocks     wire.Divider
}

func (x *encoder) Event(s *wire.Stream, e chat.Event) {
	switch {
	case e.Accepted != nil:
		x.accepted, x.hourTokens = *e.Accepted, countHourTokens(x.req, *e.Accepted)
	case e.Prefilled != nil:
		x.start(s, *e.Prefilled)
	default:
		x.blocks.Add(s, x, e)
	}
}

func (x *encoder) start(s *wire.Stream, u chat.Usage) {
	if !x.started {
		x.started = true
		message := newAnswer(x.accepted.ID, x.accepted.Model, translateUsage(x.hourTokens, u))
		send(s, event{Type: "message_start", Message: &message})
	}
}

func (x *encoder) Open(s *wire.Stream, b wire.Block) {
	send(s, event{Type: "content_block_start", Index: &b.Index, Block: translateBlock(b, "")})
}

func (x *encoder) Grow(s *wire.Stream, b wire.Block) {
	delta := answerBlock{Type: "input_json_delta", PartialJSON: b.Text}
	switch b.Kind {
	case wire.ReasoningBlock:
		delta = answerBlock{Type: "thinking_delta", Thinking: &b.Text}
	case wire.TextBlock:
		delta = answerBlock{Type: "text_delta", Text: &b.Text}
	}
	send(s, event{Type: "content_block_delta", Index: &b.Index, Delta: delta})
}

func (x *encoder) Close(s *wire.Stream, b wire.Block) {
	if b.Kind == wire.ReasoningBlock {
		send(
			s,
			event{
				Type:  "content_block_delta",
				Index: &b.Index,
				Delta: answerBlock{Type: "signature_delta", Signature: new(signature)},
			},
		)
	}
	send(s, event{Type: "content_block_stop", Index: &b.Index})
}

func (x *encoder) KeepAlive(s *wire.Stream) { send(s, event{Type: "ping"}) }

func (x *encoder) Done(s *wire.Stream, reply *chat.Reply) {
	x.start(s, reply.Usage)
	x.blocks.End(s, x)
	send(
		s,
		event{
			Type:  "message_delta",
			Delta: translateStop(reply),
			Usage: new(translateUsage(x.hourTokens, reply.Usage)),
		},
	)
	send(s, event{Type: "message_stop", Receipt: reply.Receipt})
}

func (x *encoder) Fail(s *wire.Stream, e *chat.Error) { s.Send("error", describe(e)) }
