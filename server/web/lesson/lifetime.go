package lesson

import (
	"time"

	"github.com/warmkv/warmkv/internal/chat"
)

const labTTL = 4 * time.Second

var lifetimeLesson = Lesson{
	ID:    "lifetime",
	Title: "Expiry and eviction",
	Intro: []string{
		"A cached prefix is removed in one of two ways. Its time to live (TTL) runs out, or the cache is full and " +
			"the least recently used (LRU) prefix is evicted.",
		"This lesson uses a second, small server with a TTL of 4 seconds and memory for two prompts, to show both.",
	},
	Question: "The TTL is 4 seconds. A prompt is sent four times, with pauses of 2.5, 2.5 and 5 seconds. " +
		"Which is the first repeat to miss?",
	Choices: []Choice{
		{"The first", "It comes 2.5 seconds after the prompt was stored, well within the TTL."},
		{"The second", "The prompt was stored over 4 seconds earlier, but the first repeat restarted the clock."},
		{"The third", "Only the last pause is longer than the TTL, and each read restarts the clock."},
		{"None of them", "A read restarts the clock, but does not stop it. The last pause alone exceeds the TTL."},
	},
	Takeaway: "Each read renews the TTL and postpones eviction. The time since the last use counts, not the age.",
	// The smallest model keeps each prefill far below the TTL, on a busy machine too.
	LabFlags: []string{
		"--model", "synth:tiny", "--ttl", labTTL.String(), "--slots", "2", "--ctx", "1024",
		"--ram-budget", "0", "--disk-budget", "0", "--", "-t", "1",
	},
	run: runLifetime, idleAnswer: 2,
}

func isHit(receipt *chat.Receipt) bool { return 2*receipt.ReusedTokens > receipt.PromptTokens }

func isExpired(receipt *chat.Receipt) bool {
	return receipt.Miss != nil && receipt.Miss.Cause == chat.Expired
}

func describeLookup(receipt *chat.Receipt) string {
	if isHit(receipt) || receipt.Miss == nil {
		return "hit"
	}
	return "missed (" + string(receipt.Miss.Cause) + ")"
}

func runLifetime(e *experiment) Outcome {
	e.startSection("One prompt, with a TTL of 4 seconds")
	outcome, labels := Outcome{Answer: 3}, []string{"Stored"}
	receipts := []*chat.Receipt{e.runStep(labels[0], newLibraryRequest(e, "Town"))}
	for i, pause := range []time.Duration{labTTL * 5 / 8, labTTL * 5 / 8, labTTL * 5 / 4} {
		e.sleepFor(pause)
		label := formatText("After %v s", pause.Seconds())
		receipt := e.runStep(label, newLibraryRequest(e, "Town"))
		if !isHit(receipt) {
			outcome.Answer = min(outcome.Answer, i)
			if pause < labTTL && isExpired(receipt) {
				e.disturbance.missedTTL, e.disturbance.affectsAnswer = true, true
			}
		}
		receipts, labels = append(receipts, receipt), append(labels, label)
	}
	outcome.Chart = newTTFTChart(labels, newTTFTSeries("First token", receipts...))

	e.startSection("Three prompts, with memory for two")
	oldest, leastRecent := runEviction(e)
	outcome.Findings = []string{
		formatText("The second repeat came %.1f s after the prompt was stored, and %s. "+
			"The third came after 5 idle seconds, and %s.",
			receipts[2].Time.Sub(receipts[0].Time).Seconds(), describeLookup(receipts[2]), describeLookup(receipts[3])),
		formatText("After C was stored, A %s and B %s.", describeLookup(oldest), describeLookup(leastRecent)),
		"Those misses are billed as hits, since the bill follows the provider's TTL and memory, not this server's.",
	}
	return outcome
}

// runEviction sends three prompts to two slots, and returns the last receipts of the first and of the second.
// On a busy machine a prompt can reach its TTL first, which hides the eviction, so such an attempt is repeated.
func runEviction(e *experiment) (oldest, leastRecent *chat.Receipt) {
	const maxAttempts = 3
	steps := []struct{ label, library string }{
		{"A", "Art"}, {"B", "Botany"}, {"A again", "Art"}, {"C, the third", "Chemistry"},
		{"A, the oldest", "Art"}, {"B, the least recently used", "Botany"},
	}
	measurements, missedTTL := make([]measurement, len(steps)), true
	for attempt := 0; attempt < maxAttempts && missedTTL; attempt++ {
		e.resetCache()
		missedTTL = false
		lastSent := map[string]time.Time{}
		for i, step := range steps {
			e.emitEvent(Event{Status: "Sending: " + step.label})
			now := e.Now()
			previous, isRepeat := lastSent[step.library]
			missedTTL = missedTTL || isRepeat && now.Sub(previous) >= labTTL
			lastSent[step.library] = now
			measurements[i] = measurement{step.label, []sample{e.sendRequest(newLibraryRequest(e, step.library))}}
		}
	}
	e.disturbance.missedTTL = e.disturbance.missedTTL || missedTTL
	for _, m := range measurements {
		e.reportMeasurement(m)
	}
	return measurements[len(steps)-2].getFastest(), measurements[len(steps)-1].getFastest()
}

func newLibraryRequest(e *experiment, library string) *chat.Request {
	return e.newRequest(e.generateDocument(library+" library", e.getBillableTokens()), sampleQuestion)
}
