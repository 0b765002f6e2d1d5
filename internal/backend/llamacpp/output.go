package llamacpp

import (
	"context"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/warmkv/warmkv/internal/chat"
)

// An outputFilter edits the engine's output so that every build gives the same events.
type outputFilter struct {
	// The part of a continued message that the engine has yet to echo. Old builds always echo, so all are told to.
	textEcho, reasoningEcho string

	stops       []string // the stop sequences that are matched here, not in the engine
	pending     string   // text that may be the start of a stop sequence
	matchedStop string
}

func newOutputFilter(req *chat.Request, b *body) *outputFilter {
	filter := new(outputFilter)
	if continued := req.GetContinuedMessage(); continued != nil {
		filter.textEcho, filter.reasoningEcho = continued.Text(), continued.Reasoning
	}
	// Only Messages reports which sequence matched, and the engine's chat stream does not say.
	if req.Protocol == chat.Anthropic && len(req.Sampling.Stop) > 0 {
		filter.stops = slices.DeleteFunc(slices.Clone(req.Sampling.Stop), func(stop string) bool { return stop == "" })
		b.Stop, b.TimingsPerToken = nil, true
	}
	return filter
}

// apply filters one event. isLast is set for the engine's final event.
func (f *outputFilter) apply(event chat.Event, isLast bool) chat.Event {
	event.Reasoning, f.reasoningEcho = trimEcho(event.Reasoning, f.reasoningEcho)
	event.Text, f.textEcho = trimEcho(event.Text, f.textEcho)
	if len(f.stops) == 0 {
		return event
	}
	text := f.pending + event.Text
	end := len(text)
	for _, stop := range f.stops {
		if index := strings.Index(text, stop); index >= 0 && index < end {
			end, f.matchedStop = index, stop
		}
	}
	if f.matchedStop != "" {
		event.ToolCalls = nil
	} else if !isLast && len(event.ToolCalls) == 0 {
		end = f.findPartialStop(text)
	}
	event.Text, f.pending = text[:end], text[end:]
	return event
}

// findPartialStop returns the offset of the longest suffix of text that begins a stop sequence, or len(text).
func (f *outputFilter) findPartialStop(text string) int {
	for offset := range text {
		if slices.ContainsFunc(f.stops, func(stop string) bool { return strings.HasPrefix(stop, text[offset:]) }) {
			return offset
		}
	}
	return len(text)
}

// trimEcho removes the start of delta that repeats echo, and returns what remains of both.
// The engine's parser may drop whitespace at the echo's start.
func trimEcho(delta, echo string) (restOfDelta, restOfEcho string) {
	for _, candidate := range []string{echo, strings.TrimLeftFunc(echo, unicode.IsSpace)} {
		if rest, ok := strings.CutPrefix(delta, candidate); ok {
			return rest, ""
		}
		if rest, ok := strings.CutPrefix(candidate, delta); ok {
			return "", rest
		}
	}
	return delta, ""
}

// waitUntilIdle returns once the engine has noticed a closed connection and stopped generating in slot.
func (e *engine) waitUntilIdle(ctx context.Context, slot int) error {
	for {
		var slots []struct {
			IsProcessing bool `json:"is_processing"`
		}
		if err := e.call(ctx, "/slots", nil, &slots); err != nil {
			return err
		}
		if slot >= len(slots) || !slots[slot].IsProcessing {
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(time.Millisecond):
		}
	}
}
