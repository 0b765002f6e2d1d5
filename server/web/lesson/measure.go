package lesson

import (
	"cmp"
	"slices"
	"strings"

	"github.com/warmkv/warmkv/internal/chat"
)

const (
	minRounds = 3
	maxRounds = 6

	// Two timings agree if they differ by at most this factor plus this many milliseconds. The lessons look for a
	// factor of 2, and the constant covers scheduling jitter in a hit of a few milliseconds.
	agreementFactor = 1.3
	agreementMillis = 10
)

// A sample is one run of a request.
type sample struct {
	receipt    *chat.Receipt
	prompt     []PromptPart
	overlapped bool // another request was queued or running
}

// A measurement is the runs of one request. Interference only adds time, so the fastest is the best estimate.
type measurement struct {
	label   string
	samples []sample
}

func (m measurement) getFastest() *chat.Receipt {
	compareTTFT := func(a, b sample) int { return cmp.Compare(a.receipt.TTFT, b.receipt.TTFT) }
	return slices.MinFunc(m.samples, compareTTFT).receipt
}

// getMinDecodeMillis returns the lowest time for each output token after the first.
func (m measurement) getMinDecodeMillis() float64 {
	var perToken []float64
	for _, s := range m.samples {
		perToken = append(perToken, s.receipt.Decode/float64(max(1, s.receipt.OutputTokens-1)))
	}
	return slices.Min(perToken)
}

// isStable reports whether two runs that overlapped no other request agree with the fastest.
func (m measurement) isStable() bool {
	limit, agreeingCount := agreementFactor*m.getFastest().TTFT+agreementMillis, 0
	for _, s := range m.samples {
		if !s.overlapped && s.receipt.TTFT <= limit {
			agreeingCount++
		}
	}
	return agreeingCount >= 2
}

// measureRepeatedly runs rounds of requests, each round on an empty cache, until every request's timing is stable or
// maxRounds have run. newRequest is called with each index of labels in order.
func (e *experiment) measureRepeatedly(labels []string, newRequest func(index int) *chat.Request) []measurement {
	measurements := make([]measurement, len(labels))
	isUnstable := func(m measurement) bool { return !m.isStable() }
	for round := 1; round <= maxRounds; round++ {
		e.resetCache()
		for i, label := range labels {
			e.emitEvent(Event{Status: formatText("Round %d: %s", round, label)})
			measurements[i] = measurement{label, append(measurements[i].samples, e.sendRequest(newRequest(i)))}
		}
		if round >= minRounds && !slices.ContainsFunc(measurements, isUnstable) {
			break
		}
	}
	for _, m := range measurements {
		e.reportMeasurement(m)
		if isUnstable(m) {
			e.disturbance.unstableCount++
			e.disturbance.affectsAnswer = true
		}
	}
	return measurements
}

func (e *experiment) reportMeasurement(m measurement) {
	step := &Step{Label: m.label, Prompt: m.samples[0].prompt, Receipt: m.getFastest(), RunCount: len(m.samples)}
	for _, s := range m.samples {
		if s.overlapped {
			step.DisturbedCount++
		}
	}
	e.disturbance.requestCount += step.RunCount
	e.disturbance.overlapCount += step.DisturbedCount
	e.emitEvent(Event{Step: step})
}

// A disturbanceLog counts the signs that something else used the server or the machine during an experiment.
type disturbanceLog struct {
	requestCount  int
	overlapCount  int  // requests that overlapped another
	unstableCount int  // measurements that were not stable after maxRounds
	missedTTL     bool // a request that was due within the TTL was handled after it
	affectsAnswer bool
}

func (d disturbanceLog) describe() string {
	var sentences []string
	if d.overlapCount > 0 {
		sentences = append(sentences, formatText(
			"Another client was using the server during %d of its %d requests.", d.overlapCount, d.requestCount))
	}
	if d.unstableCount > 0 {
		sentences = append(sentences, formatText(
			"After %d rounds, %d of the timings had no two undisturbed runs that agreed.", maxRounds, d.unstableCount))
	}
	if d.missedTTL {
		sentences = append(sentences, "The machine was so busy that a request due within the TTL came after it.")
	}
	return strings.Join(sentences, " ")
}
