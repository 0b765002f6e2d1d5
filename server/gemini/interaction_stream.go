package gemini

import (
	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/wire"
)

type interactionEvent struct {
	Type          string       `json:"event_type"`
	Interaction   *interaction `json:"interaction,omitzero"`
	InteractionID string       `json:"interaction_id,omitzero"`
	Status        string       `json:"status,omitzero"`
	Index         *int         `json:"index,omitzero"`
	Step          *outputStep  `json:"step,omitzero"`
	Delta         *stepDelta   `json:"delta,omitzero"`
	Error         *errorDetail `json:"error,omitzero"`
}

type stepDelta struct {
	Type      string       `json:"type"`
	Text      string       `json:"text,omitzero"`
	Content   *textContent `json:"content,omitzero"`
	Arguments string       `json:"arguments,omitzero"`
	Signature string       `json:"signature,omitzero"`
}

// An interactionEncoder streams one interaction.
type interactionEncoder struct {
	*interactionBuilder
	head   interaction
	blocks wire.Divider
}

func sendEvent(s *wire.Stream, e interactionEvent) { s.Send(e.Type, e) }

func sendDelta(s *wire.Stream, b wire.Block, delta stepDelta) {
	sendEvent(s, interactionEvent{Type: "step.delta", Index: &b.Index, Delta: &delta})
}

func (x *interactionEncoder) Event(s *wire.Stream, e chat.Event) {
	if e.Accepted != nil {
		x.head = x.newInteraction(e.Accepted.ID, e.Accepted.Model)
		sendEvent(s, interactionEvent{Type: "interaction.created", Interaction: &x.head})
	}
	x.countEvent(e)
	x.blocks.Add(s, x, e)
}

func (x *interactionEncoder) KeepAlive(s *wire.Stream) {
	sendEvent(s, interactionEvent{Type: "interaction.status_update", InteractionID: x.head.ID, Status: x.head.Status})
}

func (x *interactionEncoder) Open(s *wire.Stream, b wire.Block) {
	sendEvent(s, interactionEvent{Type: "step.start", Index: &b.Index, Step: new(x.newStep(b))})
}

func (x *interactionEncoder) Grow(s *wire.Stream, b wire.Block) {
	switch {
	case b.Kind == wire.TextBlock:
		sendDelta(s, b, stepDelta{Type: "text", Text: b.Text})
	case b.Kind == wire.CallBlock:
		sendDelta(s, b, stepDelta{Type: "arguments_delta", Arguments: b.Text})
	case x.includesSummaries():
		sendDelta(s, b, stepDelta{Type: "thought_summary", Content: &textContent{"text", b.Text}})
	}
}

func (x *interactionEncoder) Close(s *wire.Stream, b wire.Block) {
	if b.Kind == wire.ReasoningBlock {
		sendDelta(s, b, stepDelta{Type: "thought_signature", Signature: makeSignature(b.Text)})
	}
	sendEvent(s, interactionEvent{Type: "step.stop", Index: &b.Index})
}

func (x *interactionEncoder) Done(s *wire.Stream, reply *chat.Reply) {
	x.blocks.End(s, x)
	sendEvent(s, interactionEvent{Type: "interaction.completed", Interaction: new(x.finish(reply))})
	s.SendText("done", "[DONE]")
}

func (x *interactionEncoder) Fail(s *wire.Stream, e *chat.Error) {
	sendEvent(s, interactionEvent{Type: "error", Error: new(describeError(e, true))})
}
