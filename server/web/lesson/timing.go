package lesson

import (
	"math/rand/v2"
	"slices"

	"github.com/warmkv/warmkv/internal/chat"
)

var timingLesson = Lesson{
	ID:    "timing",
	Title: "The timing side channel",
	Intro: []string{
		"A hit is fast, and anyone can time a request. If two people share a cache, one can test guesses about " +
			"what the other has sent.",
		"Alice sends a form that names her illness, drawn at random from four. Eve knows the form, sends it with " +
			"each illness, and looks only at the clock. A tenant is a user with a cache of their own. They try this " +
			"as one tenant, which is how a cache without isolation treats them, and then as two.",
	},
	Question: "When does Eve's right guess come back at least twice as fast as her wrong ones?",
	Choices: []Choice{
		{"Never", "Eve never sees Alice's text, but her right guess skips the prefill, and that shows in the time."},
		{"Only as one tenant", "The tenant goes into the first block's hash, so two tenants have no hash in common."},
		{"Only as two tenants", "Two tenants share no block, so all of Eve's guesses are then equally cold."},
		{"Both times", "As two tenants, even the same text has other hashes, so the right guess misses too."},
	},
	Takeaway: "A shared cache leaks through timing. Give each user their own API key or cache_salt.",
	run:      runTiming, idleAnswer: 1,
}

func runTiming(e *experiment) Outcome {
	illnesses := []string{"asthma", "diabetes", "gout", "migraine"}
	secretIndex := rand.IntN(len(illnesses))
	form := e.generateDocument("The hospital library's rules follow.", e.calibrateDocumentTokens())
	labels, sentIllnesses := []string{"Alice's form"}, slices.Insert(slices.Clone(illnesses), 0, illnesses[secretIndex])
	for _, illness := range illnesses {
		labels = append(labels, "Eve tries "+illness)
	}
	outcome := Outcome{
		Findings: []string{"Alice's secret was " + illnesses[secretIndex] + "."},
		Chart:    Chart{Title: "Time to first token of Eve's guesses", Unit: "ms", Labels: illnesses},
	}
	for i, setting := range []string{"One tenant", "Two tenants"} {
		isolated := i == 1
		e.startSection(setting)
		measurements := e.measureRepeatedly(labels, func(index int) *chat.Request {
			if isolated && index == 1 { // Eve's first guess
				e.resetCache()
			}
			return e.newRequest("Illness: "+sentIllnesses[index]+"\n"+form, "What may I borrow?")
		})
		series := Series{Name: setting}
		for _, guess := range measurements[1:] {
			series.Values = append(series.Values, guess.getFastest().TTFT)
		}
		outcome.Chart.Series = slices.Insert(outcome.Chart.Series, 0, series) // the isolated run is the baseline

		rightMillis := series.Values[secretIndex]
		wrongMillis := slices.Min(slices.Delete(slices.Clone(series.Values), secretIndex, secretIndex+1))
		verdict := "nothing stands out"
		if 2*rightMillis <= wrongMillis {
			verdict = "Eve can tell"
			outcome.Answer |= 1 << i
		}
		outcome.Findings = append(outcome.Findings, formatText(
			"%s: the right guess took %.0f ms and the fastest wrong one %.0f ms, so %s.",
			setting, rightMillis, wrongMillis, verdict))
	}
	outcome.Findings = append(outcome.Findings, "The warmkv audit command tests this with statistics.")
	return outcome
}
