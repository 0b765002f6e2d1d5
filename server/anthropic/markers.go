package anthropic

import (
	"cmp"
	"strings"
	"time"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/wire"
)

const maxMarkers = 4

// An itemPath locates an item of a list in the body. It is formatted only when an error needs it.
type itemPath struct {
	list, field string // such as "messages[3]" and ".content"
	index       int
}

func (p itemPath) String() string { return wire.At(p.list+p.field, p.index) }

// dotted is Anthropic's spelling in errors about markers: messages.3.content.0.
var dotted = strings.NewReplacer("[", ".", "]", "")

// markers applies Anthropic's rules to a request's cache_control fields, so that a client
// that would be refused there learns it here.
type markers struct {
	count int
	short bool         // a five-minute marker has been seen
	last  *chat.Marker // on the latest block that could carry one
	err   error
}

// add notes a block that may be marked, and returns its marker or nil.
func (m *markers) add(c *wire.CacheControl, at itemPath) *chat.Marker {
	if m.last = c.Marker(); c != nil {
		m.count++
		m.order(c, dotted.Replace(at.String())+".cache_control")
	}
	return m.last
}

// forbid notes a block that cannot be marked.
func (m *markers) forbid(c *wire.CacheControl, at itemPath, what string) {
	if c != nil && m.err == nil {
		m.err = wire.Invalid(dotted.Replace(at.String()), "cache_control cannot be set for %s blocks", what)
	}
}

func (m *markers) order(c *wire.CacheControl, field string) {
	long := c.Marker().TTL == time.Hour
	if c.Type != "ephemeral" {
		m.err = cmp.Or(m.err, wire.Invalid(field+".type", "Input should be 'ephemeral'"))
	} else if long && m.short {
		m.err = cmp.Or(
			m.err,
			wire.Invalid(field+".ttl", "a ttl='1h' cache_control block must not come after a ttl='5m' one; "+
				"the order is tools, system, messages"),
		)
	}
	m.short = m.short || !long
}

// check ends the request, whose top-level marker stands on the last block.
func (m *markers) check(top *wire.CacheControl) error {
	if top != nil {
		if m.last == nil {
			m.count++
		} else if m.last.TTL != top.Marker().TTL {
			return wire.Invalid("cache_control.ttl", "it differs from the ttl of the last block's cache_control")
		}
		m.order(top, "cache_control")
	}
	if m.count > maxMarkers {
		return chat.Errorf(
			chat.Invalid,
			"A maximum of %d blocks with cache_control may be provided. Found %d.",
			maxMarkers,
			m.count,
		)
	}
	return m.err
}

func isHourMarker(m *chat.Marker) bool { return m != nil && m.TTL == time.Hour }

// countHourTokens returns how many of the prompt's tokens are cached for an hour: those up to the last 1h marker,
// or all if no 5m marker follows it. The end of a marked tool or call is taken to be the start of the next text.
func countHourTokens(req *chat.Request, accepted chat.Accepted) int {
	var last *chat.Marker
	hasHourMarker, partsBefore, partCount, endsPart := false, 0, 0, false
	note := func(m *chat.Marker, isPart bool) {
		last = cmp.Or(m, last)
		if isHourMarker(m) {
			hasHourMarker, partsBefore, endsPart = true, partCount, isPart
		}
	}
	for _, t := range req.Tools {
		note(t.Marker, false)
	}
	for _, m := range req.Messages {
		for _, p := range m.Parts {
			partCount++
			note(p.Marker, true)
		}
		for _, call := range m.ToolCalls {
			note(call.Marker, false)
		}
	}
	switch {
	case isHourMarker(cmp.Or(req.Cache.Marker, last)):
		return accepted.PromptTokens
	case !hasHourMarker || accepted.Prompt == nil:
		return 0
	}
	prompt := accepted.Prompt
	spans := prompt.Locate(req.Messages)
	if endsPart {
		return prompt.TokenAt(spans[partsBefore-1].End)
	}
	// A template may put the tools before or after the system prompt, so that prompt's tokens are subtracted.
	systemTokens := 0
	for _, span := range spans[partsBefore:] {
		if partsBefore > 0 || !req.Messages[span.Message].Role.Instructs() {
			return prompt.TokenAt(span.Start) - systemTokens
		}
		systemTokens += prompt.TokenAt(span.End) - prompt.TokenAt(span.Start)
	}
	return accepted.PromptTokens - systemTokens
}
