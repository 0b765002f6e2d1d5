package normalize

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/warmkv/warmkv/internal/chat"
)

func formatRequest(req *chat.Request) string {
	var text strings.Builder
	for _, tool := range req.Tools {
		text.WriteString(tool.Name + string(tool.Parameters))
	}
	for _, m := range req.Messages {
		fmt.Fprintf(&text, "\n%s %s: %s %s", m.Role, m.ToolCallID, m.Reasoning, m.Text())
		for _, call := range m.ToolCalls {
			text.WriteString(call.ID + call.Arguments)
		}
	}
	return text.String()
}

func renderAnything(_ context.Context, req *chat.Request) (string, error) {
	return formatRequest(req), nil
}

// renderStrictly requires a user first, alternating roles, single calls with short IDs, and no late system message.
func renderStrictly(_ context.Context, req *chat.Request) (string, error) {
	turnCount := 0
	for i, m := range req.Messages {
		var isValid bool
		switch {
		case m.Role == chat.System:
			isValid = i == 0
		case m.Role == chat.ToolResult:
			isValid = i > 0 && len(req.Messages[i-1].ToolCalls) == 1 &&
				req.Messages[i-1].ToolCalls[0].ID == m.ToolCallID
		case len(m.ToolCalls) > 0:
			isValid = turnCount > 0 && len(m.ToolCalls) == 1 && len(m.ToolCalls[0].ID) == 9 && len(m.Parts) == 0
		default:
			isValid = (m.Role == chat.User) == (turnCount%2 == 0)
			turnCount++
		}
		if !isValid {
			return "", chat.Errorf(chat.Invalid, "message %d is refused", i)
		}
	}
	if req.Reasoning.Effort == "medium" {
		return "", chat.Errorf(chat.Invalid, "unknown effort")
	}
	return formatRequest(req), nil
}

func normalize(t *testing.T, n *Normalizer, req *chat.Request) *chat.Request {
	t.Helper()
	normalized, err := n.Normalize(t.Context(), req)
	if err != nil {
		t.Fatal(err)
	}
	return normalized
}

func TestEachTurnExtendsThePreviousPrompt(t *testing.T) {
	turns := []string{
		"system system thought+call+long result+long", "system", "text+call+call result result system", "user",
		"user", "assistant system user", "assistant assistant user",
	}
	n := New(chat.Model{}, renderStrictly)
	previous := ""
	for i := range turns {
		conversation := strings.Join(turns[:i+1], " ")
		c := buildCase(conversation)
		prompt, err := renderStrictly(t.Context(), normalize(t, n, &c.request))
		if err != nil || !strings.HasPrefix(prompt, previous) {
			t.Fatalf("%s: %v\n%s\ndoes not extend\n%s", conversation, err, prompt, previous)
		}
		for _, marker := range c.markers {
			if strings.Count(prompt, marker) != 1 {
				t.Errorf("%s: expected %s once in\n%s", conversation, marker, prompt)
			}
		}
		if !reflect.DeepEqual(c.request, buildCase(conversation).request) {
			t.Errorf("%s: the original request was modified", conversation)
		}
		previous = prompt
	}
}

func TestAcceptedFormsAreUnchanged(t *testing.T) {
	req := buildCase("system assistant user user text+call+call result result system user assistant system").request
	normalized := normalize(t, New(chat.Model{}, renderAnything), &req)
	if !reflect.DeepEqual(*normalized, req) {
		t.Errorf("got %s\nexpected %s", formatRequest(normalized), formatRequest(&req))
	}
}

func TestSystemMessageInToolLoopAddsNoUserTurn(t *testing.T) {
	req := buildCase("user call result system").request
	messages := normalize(t, New(chat.Model{}, renderStrictly), &req).Messages
	if last := messages[len(messages)-1]; last.Role != chat.ToolResult || !strings.Contains(last.Text(), "marker03") {
		t.Errorf("last message: %+v", last)
	}
}

func TestProbesRunOnceAndCacheNoFailure(t *testing.T) {
	var renderCount atomic.Int32
	failure := errors.New("the engine stopped")
	n := New(chat.Model{}, func(ctx context.Context, req *chat.Request) (string, error) {
		if renderCount.Add(1) == 1 {
			return "", failure
		}
		return renderAnything(ctx, req)
	})
	if _, err := n.SupportsTools(t.Context()); !errors.Is(err, failure) {
		t.Fatalf("first probe: %v", err)
	}
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() {
			if supported, err := n.SupportsTools(t.Context()); !supported || err != nil {
				t.Errorf("SupportsTools: %v, %v", supported, err)
			}
		})
	}
	group.Wait()
	if count := renderCount.Load(); count != 2 {
		t.Errorf("%d renders, expected 2", count)
	}
}

func TestToolsAreRefusedIfTheTemplateHasNone(t *testing.T) {
	n := New(
		chat.Model{},
		func(_ context.Context, req *chat.Request) (string, error) { return req.Messages[0].Text(), nil },
	)
	req := buildToolCase(probeSchema).request
	_, err := n.Normalize(t.Context(), &req)
	if refusal, ok := errors.AsType[*chat.Error](err); !ok || refusal.Kind != chat.Invalid || refusal.Param != "tools" {
		t.Errorf("got %v", err)
	}
	req.ToolChoice.Mode = "none"
	if ignored := normalize(t, n, &req).Ignored; !slices.Equal(ignored, []string{"tools"}) {
		t.Errorf("ignored %q", ignored)
	}
}

func TestSubstitutionsAreListed(t *testing.T) {
	n := New(chat.Model{}, renderStrictly)
	req := buildCase("user assistant user").request
	req.Reasoning.Effort = "medium"
	req.Messages[0].Parts = []chat.Part{{Image: []byte("png")}}
	normalized := normalize(t, n, &req)
	expected := []string{"image", "reasoning effort medium (used high)"}
	if normalized.HasImages() || normalized.Reasoning.Effort != "high" || !slices.Equal(normalized.Ignored, expected) {
		t.Errorf("got %+v", normalized)
	}
	req.Messages = req.Messages[:1]
	if _, err := n.Normalize(t.Context(), &req); err == nil || !strings.Contains(err.Error(), "cannot read images") {
		t.Errorf("an image in the latest message: %v", err)
	}
}
