package normalize

import (
	"cmp"
	"crypto/sha256"
	"encoding/base32"
	"encoding/json/jsontext"
	"fmt"
	"slices"
	"strings"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/internal/schema"
)

const missingResultNote = "[The call returned no result.]"

// A toolTurn is an assistant message with calls, and the messages that answer it.
type toolTurn struct {
	message chat.Message
	results []*chat.Message // parallel to message.ToolCalls; nil for an unanswered call
	others  []chat.Message  // what else precedes the next assistant message, in order
}

// normalizeToolTurns puts each call's result directly after it, in a form that the template accepts.
func (r *rewriter) normalizeToolTurns() {
	messages := r.req.Messages
	output := make([]chat.Message, 0, len(messages))
	callCount := 0
	for i := 0; i < len(messages); {
		m := messages[i]
		i++
		if len(m.ToolCalls) == 0 {
			output = append(output, r.demoteOrphanResult(m))
			continue
		}
		start := i
		for i < len(messages) && messages[i].Role != chat.Assistant {
			i++
		}
		turn := matchResults(m, messages[start:i])
		r.normalizeCalls(&turn, callCount, start == len(messages))
		callCount += len(m.ToolCalls)
		output = r.appendToolTurn(output, turn)
		for _, other := range turn.others {
			output = append(output, r.demoteOrphanResult(other))
		}
	}
	r.req.Messages = output
}

// matchResults pairs each result with the first unanswered call that has its ID or, without an ID, its name.
func matchResults(m chat.Message, following []chat.Message) toolTurn {
	turn := toolTurn{message: m, results: make([]*chat.Message, len(m.ToolCalls))}
	turn.message.ToolCalls = slices.Clone(m.ToolCalls)
	firstUnanswered := 0
	for _, next := range following {
		index := firstUnanswered
		for next.Role == chat.ToolResult && index < len(m.ToolCalls) {
			if turn.results[index] == nil && answersCall(next, m.ToolCalls[index]) {
				break
			}
			index++
		}
		if next.Role != chat.ToolResult || index == len(m.ToolCalls) {
			turn.others = append(turn.others, next)
			continue
		}
		turn.results[index] = &next
		for firstUnanswered < len(m.ToolCalls) && turn.results[firstUnanswered] != nil {
			firstUnanswered++
		}
	}
	return turn
}

func answersCall(result chat.Message, call chat.ToolCall) bool {
	if result.ToolCallID != "" && call.ID != "" {
		return result.ToolCallID == call.ID
	}
	return result.Name == "" || result.Name == call.Name
}

// normalizeCalls gives each call valid arguments, a valid ID and, where it needs one, a result.
// callCount is the number of calls before this turn. isLast is set if no message follows the calls.
func (r *rewriter) normalizeCalls(turn *toolTurn, callCount int, isLast bool) {
	rendersCalls := r.rendersCalls()
	for i := range turn.message.ToolCalls {
		call := &turn.message.ToolCalls[i]
		call.Arguments = wrapInvalidArguments(call.Arguments)
		call.ID = cmp.Or(call.ID, fmt.Sprintf("call%05d", callCount+i+1))
		if rendersCalls && !isShortID(call.ID) && !r.accepts(longCallIDs) {
			call.ID = shortenID(call.ID)
		}
		if turn.results[i] == nil && (isLast || rendersCalls && !r.accepts(unansweredCall)) {
			turn.results[i] = new(newTextMessage(chat.ToolResult, missingResultNote))
		}
		if result := turn.results[i]; result != nil {
			result.ToolCallID, result.Name = call.ID, call.Name
		}
	}
}

func (r *rewriter) rendersCalls() bool { return r.accepts(toolCalls) }

// wrapInvalidArguments makes an object of arguments that are not one, as when max_tokens cut them off.
func wrapInvalidArguments(arguments string) string {
	value := jsontext.Value(cmp.Or(arguments, "{}"))
	if value.Kind() == '{' && value.IsValid(jsontext.AllowDuplicateNames(true)) {
		return arguments
	}
	return `{"invalid_arguments":` + schema.Quote(arguments) + `}`
}

// shortIDLength is the length of the strictest known form of call ID: nine letters and digits.
const shortIDLength = 9

func isShortID(id string) bool {
	return len(id) == shortIDLength && !strings.ContainsFunc(id, func(r rune) bool {
		return (r < '0' || r > '9') && (r < 'a' || r > 'z') && (r < 'A' || r > 'Z')
	})
}

func shortenID(id string) string {
	sum := sha256.Sum256([]byte(id))
	return base32.StdEncoding.EncodeToString(sum[:])[:shortIDLength]
}

func (r *rewriter) appendToolTurn(output []chat.Message, turn toolTurn) []chat.Message {
	if !r.rendersCalls() {
		return appendAsText(output, turn)
	}
	output = r.relocateCallText(output, &turn)
	m := turn.message
	if len(m.ToolCalls) == 1 || r.accepts(parallelCalls) {
		return appendResults(append(output, m), turn.results)
	}
	for i := range turn.message.ToolCalls {
		m.ToolCalls = turn.message.ToolCalls[i : i+1]
		output = appendResults(append(output, m), turn.results[i:i+1])
		m.Parts, m.Reasoning = nil, ""
	}
	return output
}

func appendResults(output []chat.Message, results []*chat.Message) []chat.Message {
	for _, result := range results {
		if result != nil {
			output = append(output, *result)
		}
	}
	return output
}

// relocateCallText moves the text of a message with calls to where the template does not drop it.
func (r *rewriter) relocateCallText(output []chat.Message, turn *toolTurn) []chat.Message {
	m := &turn.message
	switch {
	case !hasContent(*m):
		return output
	case r.accepts(textWithCall) && (m.Reasoning == "" || r.accepts(thoughtWithCall)):
		return output
	case r.accepts(textWithCall) && !r.accepts(thoughtRendered): // the reasoning only displaces the text
		m.Reasoning = ""
		return output
	case r.accepts(textWithCall): // the template has one field for both
		m.Reasoning += "\n\n" + m.Text()
	case r.accepts(textBeforeCall):
		output = append(output, chat.Message{Role: chat.Assistant, Where: m.Where, Parts: m.Parts})
	default:
		first := cmp.Or(turn.results[0], new(newTextMessage(chat.ToolResult, missingResultNote)))
		first.ToolCallID, first.Name = m.ToolCalls[0].ID, m.ToolCalls[0].Name
		first.Parts = slices.Concat(encloseParts("assistant_message", m.Parts), first.Parts)
		turn.results[0] = first
	}
	m.Parts = nil
	return output
}

// appendAsText writes calls and results as ordinary messages, for a template that has neither.
func appendAsText(output []chat.Message, turn toolTurn) []chat.Message {
	m := turn.message
	m.Parts, m.ToolCalls = slices.Clone(m.Parts), nil
	for _, call := range turn.message.ToolCalls {
		text := fmt.Sprintf(`<tool_call>{"name":%s,"arguments":%s}</tool_call>`,
			schema.Quote(call.Name), cmp.Or(call.Arguments, "{}"))
		m.Parts = append(m.Parts, chat.Part{Text: text, Marker: call.Marker})
	}
	output = append(output, m)
	for _, result := range appendResults(nil, turn.results) {
		output = append(output, convertResultToUser(result))
	}
	return output
}

// demoteOrphanResult converts a result whose call is missing, as after a client trimmed the history.
func (r *rewriter) demoteOrphanResult(m chat.Message) chat.Message {
	if m.Role != chat.ToolResult || r.accepts(orphanResult) {
		return m
	}
	return convertResultToUser(m)
}

func convertResultToUser(m chat.Message) chat.Message {
	return chat.Message{Role: chat.User, Where: m.Where, Parts: encloseParts("tool_result", m.Parts)}
}

// encloseParts marks the origin of parts that move into another role's message.
func encloseParts(tag string, parts []chat.Part) []chat.Part {
	return slices.Concat([]chat.Part{{Text: "<" + tag + ">"}}, parts, []chat.Part{{Text: "</" + tag + ">"}})
}

func hasContent(m chat.Message) bool {
	return slices.ContainsFunc(m.Parts, func(p chat.Part) bool { return isImage(p) || strings.TrimSpace(p.Text) != "" })
}
