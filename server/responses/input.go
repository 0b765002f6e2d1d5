package responses

import (
	"cmp"
	"strings"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/openai"
	"github.com/warmkv/warmkv/server/wire"
)

// An inputItem has the fields of every type of item.
type inputItem struct {
	Type      string                  `json:"type"`
	ID        string                  `json:"id"`
	Role      chat.Role               `json:"role"`
	Content   wire.Content[inputPart] `json:"content"`
	Summary   wire.List[inputPart]    `json:"summary"`
	CallID    string                  `json:"call_id"`
	Name      string                  `json:"name"`
	Namespace string                  `json:"namespace"`
	Arguments wire.TextOr[wire.Raw]   `json:"arguments"`
	Input     string                  `json:"input"`
	Output    wire.Content[inputPart] `json:"output"`
	Tools     wire.List[tool]         `json:"tools"`
	Execution string                  `json:"execution"`
	Reasoning reasoningConfig         `json:"reasoning"`
	Text      wire.TextOr[textConfig] `json:"text"`
}

// isReference reports whether the item only names a stored one. Its type may be left out.
func (item *inputItem) isReference() bool {
	return item.Type == "item_reference" || item.Type == "" && item.Role == "" && item.ID != ""
}

type inputPart struct {
	Type       string             `json:"type"`
	Text       string             `json:"text"`
	Refusal    string             `json:"refusal"`
	ImageURL   string             `json:"image_url"`
	FileData   string             `json:"file_data"`
	Filename   string             `json:"filename"`
	Breakpoint *openai.Breakpoint `json:"prompt_cache_breakpoint"`
}

// A conversation gathers items into messages. The model's reasoning, text and calls come as separate items,
// and must be one turn again for the template to render them as they were generated.
type conversation struct {
	req          *chat.Request
	toolRegistry *toolRegistry
	turn         *chat.Message // the assistant's turn under way
	thoughts     []string
	hasBegun     bool // a message other than the leading instructions has been added
}

func (b *body) addInput(req *chat.Request) error {
	req.Messages = make([]chat.Message, 0, len(b.Input.Items)+2)
	if b.Instructions != "" {
		req.Messages = append(
			req.Messages,
			chat.Message{Role: chat.System, Where: "instructions", Parts: []chat.Part{{Text: b.Instructions}}},
		)
	}
	c := conversation{req: req, toolRegistry: b.toolRegistry}
	for i := range b.history {
		if err := c.add(wire.At("previous_response_id", i), &b.history[i]); err != nil {
			return err
		}
	}
	if b.Input.Kind == '"' {
		c.endTurn()
		req.Messages = append(
			req.Messages,
			chat.Message{Role: chat.User, Where: "input", Parts: []chat.Part{{Text: b.Input.Text}}},
		)
	} else if err := b.Input.Check("input", ""); err != nil && !b.Input.Absent() {
		return err
	}
	for i := range b.Input.Items {
		if err := c.add(wire.At("input", i), &b.Input.Items[i]); err != nil {
			return err
		}
	}
	c.endTurn()
	b.toolRegistry.listUnsearchable(req)
	if len(req.Messages) == 0 {
		return wire.Invalid("input", "send a string or at least one message")
	}
	return nil
}

func (c *conversation) add(where string, item *inputItem) (err error) {
	switch item.Type {
	case "message", "":
		switch item.Role {
		case chat.Assistant:
			return addParts(c.assistant(where), &item.Content, where, ".content")
		case chat.System, chat.Developer, chat.User:
			return c.addMessage(chat.Message{Role: item.Role, Where: where}, &item.Content, ".content")
		}
		return wire.Invalid(
			where+".role",
			"%q is not one of system, developer, user, assistant",
			wire.Clip(string(item.Role)),
		)
	case "agent_message": // from another of Codex's agents
		return c.addMessage(chat.Message{Role: chat.User, Where: where}, &item.Content, ".content")
	case "reasoning":
		c.addReasoning(where, item)
	case "function_call", "custom_tool_call":
		return c.addCall(where, item)
	case "function_call_output", "custom_tool_call_output":
		return c.addMessage(
			chat.Message{Role: chat.ToolResult, Where: where, ToolCallID: item.CallID},
			&item.Output,
			".output",
		)
	case "tool_search_call":
		if item.Execution != "server" {
			item.Name = searchToolName
			return c.addCall(where, item)
		}
		wire.Ignore(c.req, "item "+item.Type)
	case "configuration_update":
		return cmp.Or(applyConfiguration(c.req, item.Reasoning, item.Text.Value), c.addTools(where, item))
	case "additional_tools", "tool_search_output":
		return c.addTools(where, item)
	case "item_reference":
		return wire.Invalid(where, needsWholeInput)
	case "compaction", "compaction_trigger", "compaction_summary", "context_compaction":
		return wire.Invalid(where+".type",
			"%q is not supported: ask the model for a summary, and send that as a message", item.Type)
	default:
		wire.Ignore(c.req, "item "+item.Type) // the record of a hosted tool
	}
	return nil
}

// addTools defines an item's tools at its position, so that the prompt before it is unchanged.
// Tools that precede the conversation join the template's own list.
func (c *conversation) addTools(where string, item *inputItem) error {
	m := chat.Message{Role: chat.Developer, Where: where}
	switch {
	case item.Type == "tool_search_output" && item.Execution != "server":
		m.Role, m.ToolCallID = chat.ToolResult, item.CallID
	case len(item.Tools) == 0:
		return nil
	case !c.hasBegun:
		return c.toolRegistry.list(c.req, where+".tools", item.Tools)
	}
	text, err := c.toolRegistry.load(c.req, where+".tools", item.Tools)
	return cmp.Or(err, c.addMessage(m, &wire.Content[inputPart]{Kind: '"', Text: text}, ""))
}

func (c *conversation) addMessage(m chat.Message, content *wire.Content[inputPart], field string) error {
	c.endTurn()
	c.hasBegun = c.hasBegun || !m.Role.Instructs()
	err := addParts(&m, content, m.Where, field)
	c.req.Messages = append(c.req.Messages, m)
	return err
}

func (c *conversation) addReasoning(where string, item *inputItem) {
	parts := item.Content.Items
	if len(parts) == 0 {
		parts = item.Summary
	}
	for _, p := range parts {
		c.assistant(where)
		c.thoughts = append(c.thoughts, p.Text)
	}
}

func (c *conversation) addCall(where string, item *inputItem) error {
	if item.Name == "" {
		return wire.Invalid(where+".name", "a tool call needs a name")
	}
	call := chat.ToolCall{ID: item.CallID, Name: flattenName(item.Namespace, item.Name)}
	if item.Type == "custom_tool_call" {
		arguments, err := wire.Marshal(customArguments{&item.Input})
		if err != nil {
			return err
		}
		call.Arguments = string(arguments)
	} else {
		call.Arguments = wire.Arguments(item.Arguments.Text + string(item.Arguments.Value))
	}
	m := c.assistant(where)
	m.ToolCalls = append(m.ToolCalls, call)
	return nil
}

func (c *conversation) assistant(where string) *chat.Message {
	if c.turn == nil {
		c.turn, c.hasBegun = &chat.Message{Role: chat.Assistant, Where: where}, true
	}
	return c.turn
}

func (c *conversation) endTurn() {
	if c.turn != nil {
		c.turn.Reasoning = strings.Join(c.thoughts, "\n")
		c.req.Messages = append(c.req.Messages, *c.turn)
		c.turn, c.thoughts = nil, c.thoughts[:0]
	}
}

func addParts(m *chat.Message, content *wire.Content[inputPart], where, field string) (err error) {
	if content.Kind == '"' {
		m.Parts = append(m.Parts, chat.Part{Text: content.Text})
	}
	for i, p := range content.Items {
		part := chat.Part{Marker: p.Breakpoint.Marker()}
		switch p.Type {
		case "input_text", "output_text", "text", "refusal":
			part.Text = cmp.Or(p.Text, p.Refusal)
		case "input_file":
			part.Text, err = p.readFile(wire.At(where+field, i))
			if err != nil {
				return err
			}
		case "input_image":
			if part.Image, err = wire.ImageURL(wire.At(where+field, i)+".image_url", p.ImageURL); err != nil {
				return err
			}
		default:
			return wire.Invalid(
				wire.At(where+field, i)+".type",
				"%q is not supported: send input_text, input_image or input_file",
				wire.Clip(p.Type),
			)
		}
		m.Parts = append(m.Parts, part)
	}
	return content.Check(where, field)
}
