package anthropic

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/wire"
)

type message struct {
	Role    chat.Role           `json:"role"`
	Content wire.Content[block] `json:"content"`

	// A system message may have these.
	ClearAt      string `json:"clear_at"`
	OutputConfig *struct {
		Effort string `json:"effort"`
	} `json:"output_config"`
}

type content = wire.Content[block]

// A block has the fields of every type of content block.
type block struct {
	Type         string              `json:"type"`
	Text         string              `json:"text"`
	Thinking     string              `json:"thinking"`
	ID           string              `json:"id"`
	Name         string              `json:"name"`
	Input        wire.Raw            `json:"input"`
	ToolUseID    string              `json:"tool_use_id"`
	ToolName     string              `json:"tool_name"`
	Tool         toolChange          `json:"tool"`
	IsError      bool                `json:"is_error"`
	Title        string              `json:"title"`
	Context      string              `json:"context"`
	Content      wire.Content[block] `json:"content"`
	Source       *source             `json:"source"`
	CacheControl *wire.CacheControl  `json:"cache_control"`
}

// A source is a search result's address, or the data of an image or document.
type source struct {
	wire.TextOr[struct {
		Type    string              `json:"type"`
		Data    string              `json:"data"`
		Content wire.Content[block] `json:"content"`
	}]
}

// billingHeader matches the first block of Claude Code's system prompt.
// It changes with every request and is not meant for the model.
var billingHeader = regexp.MustCompile(`^x-anthropic-billing-header:(?:[ \t]*[\w-]+=[^;\s]*;?)*\s*`)

func (t *translation) addSystem(system *content) error {
	if system.Absent() {
		return nil
	}
	m := chat.Message{Role: chat.System, Where: "system"}
	if err := t.addContent(&m, system, "system", ""); err != nil {
		return err
	}
	parts := m.Parts[:0]
	for _, p := range m.Parts {
		if n := len(billingHeader.FindString(p.Text[:min(len(p.Text), 1024)])); n > 0 {
			wire.Ignore(t.req, "x-anthropic-billing-header")
			p.Text = p.Text[n:]
		}
		if p.Text != "" || p.Image != nil {
			parts = append(parts, p)
		}
	}
	if m.Parts = parts; len(parts) > 0 {
		t.req.Messages = append(t.req.Messages, m)
	}
	return nil
}

// addMessages adds the turns. Each tool result becomes a message of its own, in its place.
func (t *translation) addMessages(messages []message) error {
	var m chat.Message
	lastUser := len(messages) - 1
	for lastUser >= 0 && messages[lastUser].Role != chat.User {
		lastUser--
	}
	for i := range messages {
		in, where := &messages[i], wire.At("messages", i)
		if in.Role != chat.User && in.Role != chat.Assistant && in.Role != chat.System {
			return wire.Invalid(where+".role", "%q is not one of user, assistant, system", wire.Clip(string(in.Role)))
		}
		if in.OutputConfig != nil {
			t.req.Reasoning.Effort = cmp.Or(in.OutputConfig.Effort, t.req.Reasoning.Effort)
		}
		isCleared := in.ClearAt == "next_user_message" && i < lastUser
		isEmpty := in.OutputConfig != nil && in.Content.Text == "" && len(in.Content.Items) == 0
		if in.Role == chat.System && (isCleared || isEmpty) {
			continue
		}
		if m.Role == "" {
			m = chat.Message{Role: in.Role, Where: where}
		}
		before := len(t.req.Messages)
		if err := t.addContent(&m, &in.Content, where, ".content"); err != nil {
			return err
		}
		if m.Role == chat.Assistant && i+1 < len(messages) && messages[i+1].Role == m.Role {
			continue // at Anthropic they are one turn
		}
		m.Reasoning, t.thoughts = strings.Join(t.thoughts, ""), t.thoughts[:0]
		if len(m.Parts) > 0 || len(t.req.Messages) == before {
			t.req.Messages = append(t.req.Messages, m)
		}
		m = chat.Message{}
	}
	return nil
}

func (t *translation) addContent(m *chat.Message, c *content, list, field string) error {
	if err := c.Check(list, field); err != nil {
		return err
	}
	if c.Kind == '"' {
		m.Parts = append(m.Parts, chat.Part{Text: c.Text, Marker: t.markers.add(nil, itemPath{})})
	}
	for i := range c.Items {
		if err := t.addBlock(m, &c.Items[i], itemPath{list, field, i}); err != nil {
			return err
		}
	}
	return nil
}

func (t *translation) addBlock(m *chat.Message, b *block, at itemPath) (err error) {
	before := len(m.Parts)
	switch {
	case b.Type == "text" && b.Text == "":
		t.markers.forbid(b.CacheControl, at, "empty text")
		return nil
	case b.Type == "text":
		m.Parts = append(m.Parts, chat.Part{Text: b.Text})
	case (b.Type == "thinking" || b.Type == "redacted_thinking") && m.Role == chat.Assistant:
		t.markers.forbid(b.CacheControl, at, "thinking")
		t.thoughts = append(t.thoughts, b.Thinking)
		return nil
	case b.Type == "tool_use" && m.Role == chat.Assistant:
		return t.addCall(m, b, at)
	case b.Type == "tool_result" && m.Role == chat.User:
		return t.addResult(m, b, at)
	case b.Type == "tool_reference":
		m.Parts = append(m.Parts, chat.Part{Text: t.loadTool(b.ToolName)})
	case b.Type == "tool_addition" || b.Type == "tool_removal":
		var text string
		text, err = t.applyToolChange(b, at)
		m.Parts = append(m.Parts, chat.Part{Text: text})
	case b.Type == "image":
		err = addImage(m, b.Source, at)
	case b.Type == "document" || b.Type == "search_result":
		err = t.addDocument(m, b, at)
	case strings.HasSuffix(b.Type, "_tool_use") || strings.HasSuffix(b.Type, "_tool_result"):
		wire.Ignore(t.req, "block "+b.Type) // the record of a hosted tool
	default:
		err = wire.Invalid(at.String()+".type", "%q is not supported in a %s message", wire.Clip(b.Type), m.Role)
	}
	if marker := t.markers.add(b.CacheControl, at); marker != nil && len(m.Parts) > before {
		m.Parts[len(m.Parts)-1].Marker = marker
	}
	return err
}

func (t *translation) addCall(m *chat.Message, b *block, at itemPath) error {
	if b.Name == "" {
		return wire.Invalid(at.String()+".name", "Field required")
	}
	arguments := string(b.Input)
	if arguments == "" {
		arguments = "{}"
	} else if arguments[0] != '{' {
		return wire.Invalid(at.String()+".input", "expected an object")
	}
	m.ToolCalls = append(
		m.ToolCalls,
		chat.ToolCall{ID: b.ID, Name: b.Name, Arguments: arguments, Marker: t.markers.add(b.CacheControl, at)},
	)
	return nil
}

func (t *translation) addResult(m *chat.Message, b *block, at itemPath) error {
	if len(m.Parts) > 0 {
		t.req.Messages = append(t.req.Messages, *m)
		m.Parts = nil
	}
	result := chat.Message{Role: chat.ToolResult, Where: m.Where, ToolCallID: b.ToolUseID}
	if !b.Content.Absent() {
		if err := t.addContent(&result, &b.Content, at.String(), ".content"); err != nil {
			return err
		}
	}
	if len(result.Parts) == 0 {
		result.Parts = []chat.Part{{}}
	}
	if b.IsError && result.Parts[0].Image == nil { // templates have no flag for it
		result.Parts[0].Text = "Error: " + result.Parts[0].Text
	}
	if b.CacheControl != nil || len(b.Content.Items) == 0 {
		result.Parts[len(result.Parts)-1].Marker = t.markers.add(b.CacheControl, at)
	}
	t.req.Messages = append(t.req.Messages, result)
	return nil
}

func addImage(m *chat.Message, s *source, at itemPath) error {
	field := at.String() + ".source"
	if s == nil || s.Value.Type != "base64" {
		return wire.Invalid(field, "URLs and files are never fetched: send the image itself, with the type base64")
	}
	image, err := wire.Image(field, s.Value.Data)
	m.Parts = append(m.Parts, chat.Part{Image: image})
	return err
}

func (t *translation) addDocument(m *chat.Message, b *block, at itemPath) error {
	if b.Source == nil {
		return wire.Invalid(at.String()+".source", "Field required")
	}
	for _, heading := range []string{b.Title, b.Source.Text, b.Context} {
		if heading != "" {
			m.Parts = append(m.Parts, chat.Part{Text: heading})
		}
	}
	switch s := &b.Source.Value; {
	case b.Type == "search_result":
		return t.addContent(m, &b.Content, at.String(), ".content")
	case s.Type == "content":
		return t.addContent(m, &s.Content, at.String(), ".source.content")
	case s.Type == "text":
		m.Parts = append(m.Parts, chat.Part{Text: s.Data})
		return nil
	}
	return wire.Invalid(at.String()+".source", "PDFs, URLs and files are not read: send the document's text")
}
