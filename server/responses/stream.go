package responses

import (
	"cmp"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/openai"
	"github.com/warmkv/warmkv/server/wire"
)

type event struct {
	Type         string         `json:"type"`
	Sequence     int            `json:"sequence_number"`
	Response     *response      `json:"response,omitzero"`
	OutputIndex  *int           `json:"output_index,omitzero"`
	ContentIndex *int           `json:"content_index,omitzero"`
	ItemID       string         `json:"item_id,omitzero"`
	Item         *item          `json:"item,omitzero"`
	Part         *part          `json:"part,omitzero"`
	Delta        *string        `json:"delta,omitzero"`
	Text         *string        `json:"text,omitzero"`
	Logprobs     []chat.Logprob `json:"logprobs,omitzero"`
	Name         string         `json:"name,omitzero"`
	Arguments    *string        `json:"arguments,omitzero"`
	Input        *string        `json:"input,omitzero"`
	Receipt      *chat.Receipt  `json:"warmkv,omitzero"`

	// The SDKs raise on Error; the reference gives an error event Code and Message.
	Error   *openai.Error `json:"error,omitzero"`
	Code    *string       `json:"code,omitzero"`
	Message string        `json:"message,omitzero"`
}

// An encoder streams one response.
type encoder struct {
	*answer
	blocks wire.Divider
	open   item
	sent   int
	cut    bool // the item being closed was cut off
}

func (x *encoder) send(s *wire.Stream, e event) {
	e.Sequence = x.sent
	x.sent++
	s.Send(e.Type, e)
}

// sendPart sends an event about the open item's one part.
func (x *encoder) sendPart(s *wire.Stream, b wire.Block, e event) {
	e.OutputIndex, e.ItemID = &b.Index, x.open.ID
	if b.Kind != wire.CallBlock {
		e.ContentIndex = new(0)
	}
	x.send(s, e)
}

func (x *encoder) Event(s *wire.Stream, e chat.Event) {
	if e.Accepted != nil {
		x.name(e.Accepted.ID, e.Accepted.Model)
		x.send(s, event{Type: "response.created", Response: &x.head})
		x.KeepAlive(s)
	}
	x.observe(e)
	x.blocks.Add(s, x, e)
}

func (x *encoder) KeepAlive(s *wire.Stream) {
	x.send(s, event{Type: "response.in_progress", Response: &x.head})
}

func (x *encoder) Open(s *wire.Stream, b wire.Block) {
	x.open = x.item(b, inProgress)
	parts := x.open.Content
	x.open.Content = parts[:0]
	x.send(s, event{Type: "response.output_item.added", OutputIndex: &b.Index, Item: &x.open})
	if len(parts) > 0 {
		x.sendPart(s, b, event{Type: "response.content_part.added", Part: &parts[0]})
	}
}

func (x *encoder) Grow(s *wire.Stream, b wire.Block) {
	switch x.open.Type { // a custom tool's text is known only once its JSON wrapping is whole
	case "reasoning":
		x.sendPart(s, b, event{Type: "response.reasoning_text.delta", Delta: &b.Text})
	case "message":
		x.sendPart(
			s,
			b,
			event{Type: "response.output_text.delta", Delta: &b.Text, Logprobs: openai.Logprobs(b.Logprobs)},
		)
	case "function_call":
		x.sendPart(s, b, event{Type: "response.function_call_arguments.delta", Delta: &b.Text})
	}
}

func (x *encoder) Close(s *wire.Stream, b wire.Block) {
	done := x.item(b, completed)
	if x.cut {
		done.Status = incomplete
	}
	switch done.Type {
	case "reasoning":
		x.sendPart(s, b, event{Type: "response.reasoning_text.done", Text: &b.Text})
	case "message":
		x.sendPart(s, b, event{Type: "response.output_text.done", Text: &b.Text, Logprobs: done.Content[0].Logprobs})
	case "function_call":
		x.sendPart(s, b, event{Type: "response.function_call_arguments.done", Name: done.Name, Arguments: &b.Text})
	case "custom_tool_call":
		x.sendPart(s, b, event{Type: "response.custom_tool_call_input.delta", Delta: done.Input})
		x.sendPart(s, b, event{Type: "response.custom_tool_call_input.done", Input: done.Input})
	}
	if len(done.Content) > 0 {
		x.sendPart(s, b, event{Type: "response.content_part.done", Part: &done.Content[0]})
	}
	x.send(s, event{Type: "response.output_item.done", OutputIndex: &b.Index, Item: &done})
	x.output = append(x.output, done)
}

func (x *encoder) Done(s *wire.Stream, reply *chat.Reply) {
	x.cut = reply.Finish == chat.Length
	x.blocks.End(s, x)
	out, receipt := x.final(reply)
	x.send(s, event{Type: "response." + out.Status, Response: &out, Receipt: receipt})
}

func (x *encoder) Fail(s *wire.Stream, e *chat.Error) {
	cause := openai.Describe(e)
	cause.Code = cmp.Or(cause.Code, new("invalid_prompt")) // Codex retries a code that it does not know
	x.send(s, event{Type: "error", Error: &cause, Code: cause.Code, Message: cause.Message})
	out := x.head
	out.Status, out.Output, out.Error = failed, x.output, &cause
	x.send(s, event{Type: "response.failed", Response: &out})
}
