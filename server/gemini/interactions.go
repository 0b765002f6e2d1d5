package gemini

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/wire"
)

type interaction struct {
	ID         string            `json:"id"`
	Object     string            `json:"object"`
	Model      string            `json:"model"`
	Status     string            `json:"status"`
	Created    string            `json:"created"`
	Updated    string            `json:"updated"`
	PreviousID string            `json:"previous_interaction_id,omitzero"`
	Steps      []outputStep      `json:"steps,omitzero"`
	Usage      *interactionUsage `json:"usage,omitzero"`
	Receipt    *chat.Receipt     `json:"warmkv,omitzero"`
}

type outputStep struct {
	Type      string         `json:"type"`
	Content   []textContent  `json:"content,omitzero"`
	Summary   []textContent  `json:"summary,omitzero"`
	Signature string         `json:"signature,omitzero"`
	ID        string         `json:"id,omitzero"`
	Name      string         `json:"name,omitzero"`
	Arguments jsontext.Value `json:"arguments,omitzero"`
}

type textContent struct {
	Type string `json:"type"`
	Text string `json:"text"`
}

type interactionUsage struct {
	Input    int `json:"total_input_tokens"`
	Cached   int `json:"total_cached_tokens"`
	Output   int `json:"total_output_tokens"`
	Thoughts int `json:"total_thought_tokens"`
	ToolUse  int `json:"total_tool_use_tokens"`
	Total    int `json:"total_tokens"`
}

// A storedInteraction is the data of an interaction's record.
type storedInteraction struct {
	Interaction interaction     `json:"interaction"`
	Messages    []storedMessage `json:"messages"` // the whole conversation, without the system instruction
}

// A storedMessage is a chat.Message in the form that records keep.
type storedMessage struct {
	Role      chat.Role      `json:"role"`
	Name      string         `json:"name,omitzero"`
	CallID    string         `json:"call_id,omitzero"`
	Reasoning string         `json:"reasoning,omitzero"`
	Parts     []storedPart   `json:"parts,omitzero"`
	Calls     []functionCall `json:"calls,omitzero"`
}

type storedPart struct {
	Text  string `json:"text,omitzero"`
	Image []byte `json:"image,omitzero"`
}

func newStoredMessage(m chat.Message) storedMessage {
	stored := storedMessage{Role: m.Role, Name: m.Name, CallID: m.ToolCallID, Reasoning: m.Reasoning}
	for _, p := range m.Parts {
		stored.Parts = append(stored.Parts, storedPart{p.Text, p.Image})
	}
	for _, call := range m.ToolCalls {
		stored.Calls = append(stored.Calls, functionCall{call.ID, call.Name, wire.ArgumentsObject(call.Arguments)})
	}
	return stored
}

func (s storedMessage) translate() chat.Message {
	m := chat.Message{
		Role: s.Role, Where: "previous_interaction_id", Name: s.Name, ToolCallID: s.CallID, Reasoning: s.Reasoning,
	}
	for _, p := range s.Parts {
		m.Parts = append(m.Parts, chat.Part{Text: p.Text, Image: p.Image})
	}
	for _, call := range s.Calls {
		m.ToolCalls = append(m.ToolCalls, chat.ToolCall{ID: call.ID, Name: call.Name, Arguments: string(call.Args)})
	}
	return m
}

func translateMissingInteraction(err error, id string) error {
	if errors.Is(err, chat.ErrNoRecord) {
		return chat.Errorf(chat.NotFound,
			"the interaction %q was not found: it has expired, was not stored, or is another key's", wire.Clip(id))
	}
	return err
}

func loadInteraction(c *gin.Context, svc wire.Service, id string) (stored storedInteraction, err error) {
	record, err := svc.GetRecord(wire.GetRecordKey(c, chat.StoredInteraction, id))
	if err == nil {
		err = json.Unmarshal(record.Data, &stored, wire.Lenient)
	}
	return stored, translateMissingInteraction(err, id)
}

func getInteraction(c *gin.Context, svc wire.Service) error {
	if c.Query("stream") == "true" {
		return wire.Invalid("stream", "a stored interaction is returned only whole")
	}
	stored, err := loadInteraction(c, svc, c.Param("id"))
	if err == nil {
		wire.JSON(c, http.StatusOK, stored.Interaction)
	}
	return err
}

func deleteInteraction(c *gin.Context, svc wire.Service) error {
	err := svc.DeleteRecord(wire.GetRecordKey(c, chat.StoredInteraction, c.Param("id")))
	if err == nil {
		wire.JSON(c, http.StatusOK, struct{}{})
	}
	return translateMissingInteraction(err, c.Param("id"))
}

func createInteraction(c *gin.Context, svc wire.Service) error {
	b := new(interactionBody)
	if err := wire.Bind(c, b); err != nil {
		return err
	}
	if b.PreviousID != "" {
		previous, err := loadInteraction(c, svc, b.PreviousID)
		if err != nil {
			return err
		}
		for _, m := range previous.Messages {
			b.history = append(b.history, m.translate())
		}
	}
	req, err := b.Translate()
	if err == nil {
		err = wire.Check(req)
	}
	if err != nil {
		return err
	}
	wire.Stamp(c, req)
	builder := &interactionBuilder{c: c, svc: svc, body: b, req: req}
	if b.Stream {
		return wire.Serve(c, svc, wire.SSE, &interactionEncoder{interactionBuilder: builder}, req)
	}
	reply, err := svc.Complete(c.Request.Context(), req, builder.observe)
	if err == nil {
		wire.JSON(c, http.StatusOK, builder.finish(reply))
	}
	return err
}

// An interactionBuilder turns one request's reply into an interaction.
type interactionBuilder struct {
	usageCounter
	c    *gin.Context
	svc  wire.Service
	body *interactionBody
	req  *chat.Request
}

func (b *interactionBuilder) newInteraction(receiptID, model string) interaction {
	created := b.req.Arrived.UTC().Format(time.RFC3339)
	return interaction{
		ID: "int_" + receiptID, Object: "interaction", Model: model, Status: "in_progress",
		Created: created, Updated: created, PreviousID: b.body.PreviousID,
	}
}

func (b *interactionBuilder) includesSummaries() bool { return b.body.Config.Summaries == "auto" }

func (b *interactionBuilder) newStep(block wire.Block) outputStep {
	var text []textContent
	if block.Text != "" {
		text = []textContent{{"text", block.Text}}
	}
	switch block.Kind {
	case wire.TextBlock:
		return outputStep{Type: "model_output", Content: text}
	case wire.CallBlock:
		arguments := wire.ArgumentsObject(block.Text)
		return outputStep{Type: "function_call", ID: block.CallID, Name: block.Name, Arguments: arguments}
	}
	step := outputStep{Type: "thought", Signature: makeSignature(block.Text)}
	if b.includesSummaries() {
		step.Summary = text
	}
	return step
}

// finish returns the whole interaction, and stores it unless the request opts out.
func (b *interactionBuilder) finish(reply *chat.Reply) interaction {
	out := b.newInteraction(reply.Receipt.ID, reply.Receipt.Model)
	switch {
	case reply.Finish == chat.Length:
		out.Status = "incomplete"
	case len(reply.ToolCalls) > 0:
		out.Status = "requires_action"
	default:
		out.Status = "completed"
	}
	for _, block := range wire.BlocksOf(reply) {
		out.Steps = append(out.Steps, b.newStep(block))
	}
	b.addReply(reply)
	u := b.usage
	out.Usage = &interactionUsage{u.Prompt, u.Cached, u.Candidates, u.Thoughts, 0, u.Total}
	receipt := reply.Receipt
	if b.body.Store == nil || *b.body.Store {
		if err := b.store(out, reply); err != nil {
			receipt = wire.AddIgnored(receipt, "store: "+err.Error())
		}
	}
	out.Receipt = receipt
	return out
}

func (b *interactionBuilder) store(out interaction, reply *chat.Reply) error {
	answer := chat.Message{Role: chat.Assistant, Reasoning: reply.Reasoning, ToolCalls: reply.ToolCalls}
	if reply.Text != "" {
		answer.Parts = []chat.Part{{Text: reply.Text}}
	}
	stored := storedInteraction{Interaction: out}
	for _, m := range append(slices.Clip(b.req.Messages), answer) {
		if m.Role != chat.System {
			stored.Messages = append(stored.Messages, newStoredMessage(m))
		}
	}
	data, err := wire.Marshal(stored)
	if err != nil {
		return err
	}
	key := wire.GetRecordKey(b.c, chat.StoredInteraction, out.ID)
	return b.svc.PutRecord(chat.Record{RecordKey: key, Model: out.Model, Updated: b.req.Arrived, Data: data})
}
