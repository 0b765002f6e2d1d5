package constraint

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/wire"
)

// A scriptedService gives one answer per request: "call ARGUMENTS", "cut TEXT", or text.
type scriptedService struct {
	wire.Service
	answers  []string
	requests []*chat.Request
}

func (s *scriptedService) Complete(
	_ context.Context, req *chat.Request, emit func(chat.Event) error,
) (*chat.Reply, error) {
	answer := s.answers[len(s.requests)]
	s.requests = append(s.requests, req)
	reply := &chat.Reply{Text: answer, Finish: chat.Stopped, Receipt: &chat.Receipt{}}
	var calls []chat.ToolCallDelta
	if arguments, ok := strings.CutPrefix(answer, "call "); ok {
		reply.Text, reply.ToolCalls = "", []chat.ToolCall{{Name: "f", Arguments: arguments}}
		calls = []chat.ToolCallDelta{{Name: "f", Arguments: arguments}}
	} else if text, ok := strings.CutPrefix(answer, "cut "); ok {
		reply.Text, reply.Finish = text, chat.Length
	}
	for _, event := range []chat.Event{{Accepted: &chat.Accepted{}}, {Text: reply.Text, ToolCalls: calls}} {
		if err := emit(event); err != nil {
			return nil, err
		}
	}
	return reply, nil
}

func TestEnforce(t *testing.T) {
	bounded := []byte(`{"properties":{"n":{"type":"number","minimum":0,"maximum":1}}}`)
	format, unique := &chat.Format{Schema: bounded}, &chat.Format{Schema: []byte(`{"uniqueItems":true}`)}
	tools, strictTools := []chat.Tool{{Name: "f", Parameters: bounded}}, []chat.Tool{{Name: "f", Parameters: bounded}}
	strictTools[0].Strict = true
	required := chat.ToolChoice{Mode: "required"}
	for name, c := range map[string]struct {
		request       chat.Request
		answers       []string
		expectedError string
		ignored       []string
	}{
		"valid answer":     {request: chat.Request{Format: format}, answers: []string{`{"n":0.123456}`}},
		"number is redone": {request: chat.Request{Format: format}, answers: []string{`{"n":7}`, `{"n":1}`}},
		"truncated answer": {request: chat.Request{Format: format}, answers: []string{`cut {"n":`}},
		"no stricter grammar": {
			request: chat.Request{Format: unique}, answers: []string{`[1,1]`}, expectedError: "#/uniqueItems",
		},
		"retries end": {
			request: chat.Request{Format: format}, answers: []string{`{"n":7}`, `{"n":8}`}, expectedError: "maximum",
		},
		"invalid schema": {
			request: chat.Request{Format: &chat.Format{Schema: []byte(`{"type":"text"}`)}}, expectedError: "at /type",
		},
		"call beside a format": {request: chat.Request{Format: format, Tools: tools}, answers: []string{`call {}`}},
		"text beside tools": {
			request: chat.Request{Format: format, Tools: tools}, answers: []string{`cut Well`, `{"n":7}`, `{"n":1}`},
		},
		"strict call is redone": {
			request: chat.Request{Tools: strictTools}, answers: []string{`call {"n":7}`, `call {"n":1}`},
		},
		"required call is missing": {
			request: chat.Request{Tools: tools, ToolChoice: required}, answers: []string{`No.`}, expectedError: "made none",
		},
		"other call reaches the client": {
			request: chat.Request{Tools: tools}, answers: []string{`call {"n":7}`}, ignored: []string{"schema of tool f"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			inner := &scriptedService{answers: c.answers}
			streamed, acceptedCount := "", 0
			reply, err := Enforce(inner, time.Now).Complete(t.Context(), &c.request, func(event chat.Event) error {
				if event.Accepted != nil {
					acceptedCount++
				}
				streamed += event.Text
				for _, call := range event.ToolCalls {
					streamed += "call " + call.Arguments
				}
				return nil
			})
			if len(inner.requests) != len(c.answers) {
				t.Fatalf("%d attempts, expected %d; error %v", len(inner.requests), len(c.answers), err)
			}
			if c.expectedError != "" {
				if err == nil || !strings.Contains(err.Error(), c.expectedError) {
					t.Errorf("got %v, expected %q", err, c.expectedError)
				}
				return
			}
			if err != nil {
				t.Fatal(err)
			}
			expected := strings.TrimPrefix(c.answers[len(c.answers)-1], "cut ")
			if streamed != expected || acceptedCount != 1 || !slices.Equal(reply.Receipt.Ignored, c.ignored) {
				t.Errorf("streamed %q, %d Accepted events, ignored %q", streamed, acceptedCount, reply.Receipt.Ignored)
			}
		})
	}
}
