package billing

import (
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"
)

// The codes of advice, as chat.Bill.AdviceCode and Fix.Code give them.
const (
	codeContextExceeded = "context_exceeded"
	codeUnderMinimum    = "under_minimum"
	codeNoMarker        = "no_marker"
	codeMarkerPosition  = "marker_position"
	codeExpired         = "expired"
	codeSettingsChanged = "settings_changed"
	codeConcurrentWrite = "concurrent_write"
	codeGranularity     = "provider_granularity"
	codeToolsChanged    = "tools_changed"
)

// An advice says why a provider would read less of a request from its cache than it could. The zero value is none.
type advice struct {
	code           string
	where          string // the part of the request to change
	format         string // formatted only on demand, since a replay keeps few of the texts
	args           []any
	repeatedTokens int64 // what the provider would read after the fix; 0 if no fix of the markers or settings helps
}

func newAdvice(code, where, format string, args ...any) advice {
	return advice{code: code, where: where, format: format, args: args}
}

func (a advice) String() string { return fmt.Sprintf(a.format, a.args...) }

// A tokenCount prints with thousands separators.
type tokenCount int64

func (n tokenCount) String() string { return humanize.Comma(int64(n)) }

// getFixedUsage returns u as it would be after the fix. The tokens that follow a read are the written ones.
func (a advice) getFixedUsage(u usage) usage {
	remaining := max(0, a.repeatedTokens-u.read)
	u.read += remaining
	for i := range slices.Backward(u.written[:]) {
		moved := min(remaining, u.written[i])
		u.written[i] -= moved
		remaining -= moved
	}
	u.plain -= remaining
	return u
}

// getMarkerField names the field that marks a breakpoint under r.
func (r *rules) getMarkerField() string {
	if r.Stores == atMessages {
		return "prompt_cache_breakpoint"
	}
	return "cache_control"
}

// advise must be called between plan and commit.
func (v *cacheSimulation) advise(m *model) advice {
	switch {
	case m.ContextTokens > 0 && v.tokens > m.ContextTokens:
		return newAdvice(codeContextExceeded, "", "%s would refuse this prompt: its context holds %s tokens.",
			m.Name, tokenCount(m.ContextTokens))
	case v.tokens < v.minTokens:
		return adviseMinimum("The prompt", v.tokens, m, "Nothing is cached until the prefix is that long.")
	case len(v.blocks) == 0:
		return advice{}
	}
	repeated := int64(v.mem.countLive(v.chain, v.start, v.TTLs[len(v.TTLs)-1])) * v.linkTokens
	a := v.diagnose(m, repeated)
	if repeated >= v.minTokens && a.code != "" && a.code != codeGranularity {
		a.repeatedTokens = repeated
	}
	return a
}

func (v *cacheSimulation) diagnose(m *model, repeated int64) advice {
	switch {
	case v.Stores == atMarkers && len(v.marks) == 0:
		return newAdvice(codeNoMarker, v.locateStablePrefix(), "The request has no cache marker, so %s would cache "+
			"nothing. Add cache_control to the last block that stays the same, or at the top level for a growing "+
			"conversation.", m.Provider)
	case v.Stores == atMessages && len(v.marks) == 0:
		return newAdvice(codeNoMarker, v.locateStablePrefix(), "The request is in explicit mode with no breakpoint, "+
			"so %s would cache nothing. Add prompt_cache_breakpoint to the last part that stays the same.", m.Provider)
	case v.takesMarkers() && len(v.writes) == 0:
		lastMarked := &v.blocks[v.marks[len(v.marks)-1].block]
		a := adviseMinimum("The marked prefix", lastMarked.end, m, "Move the marker later.")
		a.where = lastMarked.where
		return a
	case repeated-v.usage.read < max(2*v.linkTokens, v.Interval):
		return advice{} // blocks and the provider's boundaries are not aligned, so a small gap is rounding
	case repeated < v.minTokens:
		return adviseMinimum("The prefix that repeats", repeated, m, "Move more of what stays the same to the front.")
	}
	a := v.explainShortRead(repeated)
	a.format = "%s tokens repeat an earlier prompt, but %s would read %s from its cache. " + a.format
	a.args = append([]any{tokenCount(repeated), m.Provider, tokenCount(v.usage.read)}, a.args...)
	return a
}

// locateStablePrefix names the last block that an earlier request had too, or else the first block.
func (v *cacheSimulation) locateStablePrefix() string {
	return v.blocks[max(0, v.mem.sentBlocks(v.layout)-1)].where
}

func adviseMinimum(subject string, tokens int64, m *model, fix string) advice {
	return newAdvice(codeUnderMinimum, "", "%s has %s tokens, under the minimum of %s that %s caches. %s",
		subject, tokenCount(tokens), tokenCount(m.MinTokens), m.Name, fix)
}

// explainShortRead gives the cause and the fix when fewer tokens are read than were repeated.
func (v *cacheSimulation) explainShortRead(repeated int64) advice {
	if !v.takesMarkers() {
		switch {
		case int64(v.sharedLinks())*v.linkTokens < repeated:
			return newAdvice(codeSettingsChanged, "the request's settings",
				"The cache key, the retention or another setting keeps the two requests apart. Keep them the same.")
		case v.Stores == atPrefixes:
			return newAdvice(codeGranularity, "",
				"It stores a shared prefix only once two requests have shown it, so the next one will hit.")
		}
		return newAdvice(codeGranularity, "", "It stores prefixes only at fixed intervals.")
	}
	for i := len(v.blocks) - 1; i >= 0 && v.blocks[i].end > v.usage.read; i-- {
		if a := v.explainUnreadBlock(i); a.code != "" {
			return a
		}
	}
	return v.adviseMarkerPosition(repeated)
}

// adviseMarkerPosition says where a marker would have made the repeated tokens a hit.
func (v *cacheSimulation) adviseMarkerPosition(repeated int64) advice {
	field := v.getMarkerField()
	stableCount := v.mem.sentBlocks(v.layout)
	if stableCount == 0 || repeated-v.blocks[stableCount-1].end >= 2*v.linkTokens {
		changed := &v.blocks[min(stableCount, len(v.blocks)-1)]
		if changed.section == inTools {
			return newAdvice(codeToolsChanged, changed.where, "The tools come first in its cache, and they differ "+
				"from %s on. Keep them and their order the same.", changed.where)
		}
		return newAdvice(codeMarkerPosition, changed.where, "The text changes inside %s, and only whole blocks are "+
			"stored. Split it, and put %s on the part that stays the same.", changed.where, field)
	}
	stable := v.blocks[stableCount-1].where
	switch {
	case slices.ContainsFunc(v.marks, func(m mark) bool { return m.block == stableCount-1 }):
		return newAdvice(codeMarkerPosition, stable,
			"No earlier request had a marker on %s. This one has, so the next will hit.", stable)
	case v.marks[len(v.marks)-1].block < stableCount:
		return newAdvice(codeMarkerPosition, stable,
			"The last marker comes too early. Put %s on %s, the last block that stays the same.", field, stable)
	}
	return newAdvice(codeMarkerPosition, stable, "The entry ends after %s, which changes. Put %s on %s, the last "+
		"block that stays the same.", v.blocks[stableCount].where, field, stable)
}

// explainUnreadBlock returns no advice unless the prefix that ends at block i was stored, or sent with other settings.
func (v *cacheSimulation) explainUnreadBlock(i int) advice {
	b := &v.blocks[i]
	e, stored := v.mem.entries.get(v.blockKey(i))
	switch longest := v.TTLs[len(v.TTLs)-1]; {
	case stored && e.expired(v.start) && e.ttl < longest:
		return newAdvice(codeExpired, b.where,
			"The entry expired after %s without a read. Ask for a TTL of %s.", e.ttl, longest)
	case stored && e.expired(v.start):
		return newAdvice(codeExpired, b.where, "The entry expired after %s without a read.", e.ttl)
	case stored && !e.readable(v.start):
		return newAdvice(codeConcurrentWrite, b.where, "The request that writes the entry had not begun to answer. "+
			"Wait for its first token, or warm the cache first.")
	case stored:
		return newAdvice(
			codeMarkerPosition,
			b.where,
			"An entry ends at %s, but no breakpoint lies within %d positions after it. Add one there.",
			b.where,
			v.LookBack,
		)
	}
	previous, wasSent := v.mem.sent.get(b.key)
	for s, name := range settingNames {
		section, invalidates := v.Invalidates[name]
		if wasSent && invalidates && previous[s] != v.settings[s] &&
			slices.Index(sectionNames[:], section) <= b.section {
			return newAdvice(codeSettingsChanged, name,
				"A change of %s invalidates the cache from the %s on. Keep it the same.", name, section)
		}
	}
	return advice{}
}
