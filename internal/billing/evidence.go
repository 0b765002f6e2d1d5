package billing

import (
	"fmt"
	"strings"
)

// The codes of fixes that are not also codes of advice.
const (
	codeToolOrder     = "tool_order"
	codeVariableValue = "variable_value"
	codeLongerTTL     = "longer_ttl"
	codeUnusedWrite   = "unused_write"
)

// An Example is the request in which a fix would have saved the most tokens.
type Example struct {
	Location string `json:"location"` // in the log
	Where    string `json:"where"`    // in the request
	Before   string `json:"before,omitzero"`
	Now      string `json:"now,omitzero"`
	Detail   string `json:"detail"`
}

// A finding collects the requests to which one fix applies, at one model.
type finding struct {
	requestCount int64
	loss         usageSum // for a cause that fixMarkers removes: the usage as sent, less that after the fix
	example      Example
	exampleScore int64
}

// evidence collects the findings of a LogAnalysis.
type evidence struct {
	findings   []map[string]*finding // by model, then by code
	lastTools  recent[toolSet]
	lastValues recent[string]
}

func newEvidence(modelCount int) evidence {
	const toolSets, values = 1024, 26_000
	return evidence{make([]map[string]*finding, modelCount), newRecent[toolSet](toolSets), newRecent[string](values)}
}

// observe records what each fix would have gained in one request, given its usage under each fixSet.
func (ev *evidence) observe(
	e LogEntry,
	modelIndex int,
	m *model,
	rates *tokenRates,
	usages *[fixSetCount]usage,
	a advice,
) {
	if ev.findings[modelIndex] == nil {
		ev.findings[modelIndex] = map[string]*finding{}
	}
	record := func(code string, tokens int64, describe func() Example) *finding {
		f := ev.findings[modelIndex][code]
		if f == nil {
			f = new(finding)
			ev.findings[modelIndex][code] = f
		}
		f.requestCount++
		if tokens > f.exampleScore {
			f.example, f.exampleScore = describe(), tokens
			f.example.Location = e.Location
		}
		return f
	}
	const allFixes = fixSetCount - 1
	getGain := func(fix fixSet) int64 { return usages[allFixes].read - usages[allFixes&^fix].read }

	if example, differs := ev.compareTools(e.tools); differs && getGain(fixToolOrder) > 0 {
		record(codeToolOrder, getGain(fixToolOrder), func() Example { return example })
	}
	if value, before := ev.compareValues(e.values); before != "" && getGain(fixVariableValues) > 0 {
		record(codeVariableValue, getGain(fixVariableValues), func() Example {
			return Example{
				Where: fmt.Sprintf("%s, byte %d", value.where, value.offset), Before: before, Now: value.text,
				Detail: "The value changes between requests, so nothing after it is read from the cache.",
			}
		})
	}
	if gain := getGain(fixTTL); gain > 0 {
		record(codeLongerTTL, gain, func() Example {
			return Example{Where: m.rules.getMarkerField() + ".ttl", Detail: fmt.Sprintf(
				"%s tokens were last sent more than %s ago. A TTL of %s would have kept them.",
				tokenCount(gain), m.rules.TTLs[0], m.rules.TTLs[len(m.rules.TTLs)-1])}
		})
	}
	sent := usages[allRewrites]
	if lost := a.repeatedTokens - sent.read; lost > 0 && a.code != codeExpired {
		f := record(a.code, lost, func() Example { return Example{Where: a.where, Detail: a.String()} })
		f.loss.add(rates, sent.plus(-1, a.getFixedUsage(sent)))
	}
	fixed := a.getFixedUsage(sent)
	if written := fixed.input() - fixed.plain - fixed.read; written > 0 && m.rules.takesMarkers() {
		record(codeUnusedWrite, written, func() Example {
			blocks := e.layouts[0].blocks
			return Example{Where: blocks[len(blocks)-1].where, Detail: fmt.Sprintf(
				"%s new tokens are written at a premium, which only a later read repays.", tokenCount(written))}
		})
	}
}

func (ev *evidence) compareTools(set toolSet) (Example, bool) {
	earlier, _ := ev.lastTools.get(set.key)
	ev.lastTools.age()
	ev.lastTools.put(set.key, set)
	return set.compare(earlier)
}

// compareValues returns the first value that differs from the last one after the same text. before is "" for none.
func (ev *evidence) compareValues(values []variableValue) (changed variableValue, before string) {
	ev.lastValues.age()
	for _, value := range values {
		if earlier, found := ev.lastValues.get(value.key); found && before == "" && earlier != value.text {
			changed, before = value, earlier
		}
		ev.lastValues.put(value.key, value.text)
	}
	return changed, before
}

// describeFix returns the instruction for a code, in the field names of m's provider.
func describeFix(code string, m *model) string {
	instruction := map[string]string{
		codeToolOrder:       "Sort the tools by name, and serialize their schemas with a fixed key order.",
		codeVariableValue:   "Move the timestamp or id into the newest user message, or leave it out.",
		codeLongerTTL:       fmt.Sprintf("Ask for a TTL of %s in MARKER.", m.rules.TTLs[len(m.rules.TTLs)-1]),
		codeNoMarker:        "Add MARKER to the last block that stays the same.",
		codeMarkerPosition:  "Put MARKER at the end of the text that stays the same.",
		codeUnderMinimum:    "Move MARKER later, past the model's minimum.",
		codeToolsChanged:    "Send the same tools with every request.",
		codeSettingsChanged: "Keep the settings that invalidate the cache the same between requests.",
		codeConcurrentWrite: "Wait for the first response before sending requests with the same prefix.",
		codeUnusedWrite:     "Do not cache text that is never sent again: mark only the shared prefix, with MARKER.",
	}[code]
	if code == codeUnusedWrite && m.rules.Stores == atMessages {
		instruction += ` Set prompt_cache_options.mode to "explicit".`
	}
	return strings.ReplaceAll(instruction, "MARKER", m.rules.getMarkerField())
}
