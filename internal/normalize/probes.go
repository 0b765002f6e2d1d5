package normalize

import (
	"encoding/json/jsontext"
	"fmt"
	"strings"

	"github.com/warmkv/warmkv/internal/chat"
)

// A probe tests one form of conversation. A template passes if it renders every case with its markers in order.
type probe struct{ cases []probeCase }

type probeCase struct {
	request chat.Request
	markers []string
}

// The probes, each named for the form that it tests. buildCase describes the notation.
var (
	toolDefinitions = &probe{[]probeCase{buildToolCase(probeSchema, probeToolName)}}
	toolsInRequest  = &probe{[]probeCase{buildToolCase(probeSchema)}}

	toolCalls       = newProbe("user call result")
	longCallIDs     = newProbe("user call+long result+long")
	parallelCalls   = newProbe("user call+call result result assistant user")
	textWithCall    = newProbe("user text+call result")
	textBeforeCall  = newProbe("user assistant call result assistant user")
	thoughtWithCall = newProbe("user thought+text+call result")
	thoughtRendered = newProbe("user reasoning+call result")
	orphanResult    = newProbe("user assistant user result", "user result+long", "user call result result")
	unansweredCall  = newProbe("user call user", "user call+call result user", "user call assistant user")

	leadingSystem     = newProbe("system user assistant user")
	lateSystem        = newProbe("user assistant system user", "user system assistant user", "user system")
	systemAfterResult = newProbe("user call result system", "user call result system call result")

	systemOnly            = newProbe("system")
	systemWithTools       = newProbe("system+tools")
	leadingAssistant      = newProbe("assistant user")
	leadingCall           = newProbe("call result", "call result assistant user")
	consecutiveUsers      = newProbe("user user")
	consecutiveAssistants = newProbe("user assistant assistant user")
	userAfterResult       = newProbe("user call result user")
	emptyAssistant        = newProbe("user empty user")
)

const (
	probeToolName = "probe_tool"
	probeSchema   = `{"type":"object","properties":{"value":{"type":"string","description":"A value."}},` +
		`"required":["value"]}`
)

func newProbe(conversations ...string) *probe {
	p := new(probe)
	for _, conversation := range conversations {
		p.cases = append(p.cases, buildCase(conversation))
	}
	return p
}

// buildCase builds a conversation from one word per message: a role, "result", "empty", or an assistant
// message's components joined by "+". "long" makes the call IDs longer than nine characters.
// "tools" offers a tool, as any call does.
func buildCase(conversation string) probeCase {
	var c probeCase
	newMarker := func() string {
		c.markers = append(c.markers, fmt.Sprintf("marker%02d", len(c.markers)))
		return c.markers[len(c.markers)-1]
	}
	callCount, resultCount := 0, 0
	for word := range strings.FieldsSeq(conversation) {
		idFormat := "call%05d"
		if strings.HasSuffix(word, "+long") {
			idFormat = "toolu_%024d"
		}
		m := chat.Message{Role: chat.Assistant}
		for component := range strings.SplitSeq(word, "+") {
			switch component {
			case "system", "user", "assistant":
				m = newTextMessage(chat.Role(component), newMarker())
			case "text":
				m.Parts = []chat.Part{{Text: newMarker()}}
			case "thought": // templates may drop reasoning, so it has no marker
				m.Reasoning = "A thought."
			case "reasoning":
				m.Reasoning = newMarker()
			case "call":
				m.ToolCalls = append(m.ToolCalls, chat.ToolCall{
					ID: fmt.Sprintf(
						idFormat,
						callCount,
					),
					Name:      probeToolName,
					Arguments: `{"value":"` + newMarker() + `"}`,
				})
				callCount++
			case "result":
				m = newTextMessage(chat.ToolResult, newMarker())
				m.ToolCallID = fmt.Sprintf(idFormat, resultCount)
				if resultCount < callCount {
					m.Name = probeToolName
				}
				resultCount++
			}
		}
		c.request.Messages = append(c.request.Messages, m)
	}
	if callCount > 0 || strings.Contains(conversation, "+tools") {
		c.request.Tools = buildToolCase(probeSchema).request.Tools
	}
	return c
}

// buildToolCase offers one tool with the given schema.
func buildToolCase(parameters string, markers ...string) probeCase {
	return probeCase{markers: markers, request: chat.Request{
		Messages: []chat.Message{newTextMessage(chat.User, "Hello.")},
		Tools:    []chat.Tool{{Name: probeToolName, Description: "A probe.", Parameters: jsontext.Value(parameters)}},
	}}
}

func newTextMessage(role chat.Role, text string) chat.Message {
	return chat.Message{Role: role, Parts: []chat.Part{{Text: text}}}
}
