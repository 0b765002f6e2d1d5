package normalize

import (
	"slices"
	"strings"

	"github.com/warmkv/warmkv/internal/chat"
)

// The texts of the messages that are inserted where a template requires a turn.
const (
	userPlaceholder      = "Continue."
	assistantPlaceholder = "Understood."
)

// A messageList appends to and merges messages in amortized linear time, without writing into the original's parts.
type messageList struct {
	messages  []chat.Message
	ownsParts bool // the last message's parts are a copy
}

func (l *messageList) append(m chat.Message) { l.messages, l.ownsParts = append(l.messages, m), false }

// getLast returns the last message, or one without a role.
func (l *messageList) getLast() *chat.Message {
	if len(l.messages) == 0 {
		return new(chat.Message)
	}
	return &l.messages[len(l.messages)-1]
}

// extendLast adds parts to the last message.
func (l *messageList) extendLast(parts []chat.Part) {
	last := l.getLast()
	if !l.ownsParts {
		last.Parts, l.ownsParts = slices.Clone(last.Parts), true
	}
	last.Parts = append(last.Parts, parts...)
}

// merge adds m to the last message if that has the same role, and appends m otherwise.
func (l *messageList) merge(m chat.Message) {
	last := l.getLast()
	if last.Role != m.Role {
		l.append(m)
		return
	}
	l.extendLast(m.Parts)
	last.ToolCalls = slices.Concat(last.ToolCalls, m.ToolCalls)
	if m.Reasoning != "" {
		last.Reasoning = strings.TrimPrefix(last.Reasoning+"\n"+m.Reasoning, "\n")
	}
}

// normalizeSystemMessages merges the leading system and developer messages. Later ones keep their position,
// since moving them to the top would make every turn miss.
func (r *rewriter) normalizeSystemMessages() {
	output := messageList{messages: make([]chat.Message, 0, len(r.req.Messages))}
	isLeading, followsDemoted := true, false
	for _, m := range r.req.Messages {
		isLeading = isLeading && m.Role.Instructs()
		if m.Role.Instructs() {
			m.Role = chat.System
		}
		inToolLoop := output.getLast().Role == chat.ToolResult
		isDemoted := false
		switch {
		case m.Role == chat.User && followsDemoted:
			output.merge(m)
		case m.Role != chat.System:
			output.append(m)
		case isLeading && r.accepts(leadingSystem):
			output.merge(m)
		case !isLeading && r.accepts(lateSystem) && (!inToolLoop || r.accepts(systemAfterResult)):
			output.merge(m)
		case inToolLoop:
			// As a user message it would end the loop, and thinking templates would drop the loop's reasoning.
			output.extendLast(encloseParts("system_message", m.Parts))
		default:
			m.Role, isDemoted = chat.User, true
			output.merge(m)
		}
		followsDemoted = isDemoted
	}
	r.req.Messages = output.messages
}

// normalizeRoleOrder merges or separates adjacent messages whose roles the template does not accept in that order.
func (r *rewriter) normalizeRoleOrder() {
	messages := r.req.Messages
	output := messageList{messages: make([]chat.Message, 0, len(messages)+1)}
	hasTurn := false // a message other than the system prompt
	for i, m := range messages {
		last, isFinal := output.getLast(), i == len(messages)-1
		isAssistant := m.Role == chat.Assistant
		hasCalls := len(m.ToolCalls) > 0
		if isAssistant && !isFinal && !hasCalls && !hasContent(m) && !r.accepts(emptyAssistant) {
			m.Parts = []chat.Part{{Text: assistantPlaceholder}}
		}
		merges := false
		switch {
		case isAssistant && !hasTurn:
			if hasCalls && !r.accepts(leadingCall) || !hasCalls && !r.accepts(leadingAssistant) {
				output.append(newTextMessage(chat.User, userPlaceholder))
			}
		case isAssistant && last.Role == chat.Assistant && len(last.ToolCalls) == 0 && hasCalls:
			merges = !r.accepts(textBeforeCall)
		case isAssistant && last.Role == chat.Assistant && len(last.ToolCalls) == 0:
			merges = isFinal || !r.accepts(consecutiveAssistants) // an engine continues only one final message
		case m.Role == chat.User && last.Role == chat.User:
			merges = !r.accepts(consecutiveUsers)
		case m.Role == chat.User && last.Role == chat.ToolResult && !r.accepts(userAfterResult):
			output.append(newTextMessage(chat.Assistant, assistantPlaceholder))
		}
		if merges {
			output.merge(m)
		} else {
			output.append(m)
		}
		hasTurn = hasTurn || m.Role != chat.System
	}
	isSystemOnly := len(messages) > 0 && !hasTurn
	if isSystemOnly && (!r.accepts(systemOnly) || len(r.req.Tools) > 0 && !r.accepts(systemWithTools)) {
		output.append(newTextMessage(chat.User, userPlaceholder))
	}
	r.req.Messages = output.messages
}
