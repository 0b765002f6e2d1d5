package lesson

import (
	"github.com/dustin/go-humanize"

	"github.com/warmkv/warmkv/internal/chat"
)

var prefillLesson = Lesson{
	ID:    "prefill",
	Title: "What a hit saves",
	Intro: []string{
		"From here on, the lessons run on a real engine, llama.cpp. It keeps each prompt's keys and values, and " +
			"reuses them for the next request that begins the same way.",
		"Two times matter. The time to first token is mostly prefill. After it comes decode, a token at a time. " +
			"Each request is timed several times, and the fastest counts.",
	},
	Question: "The same long prompt is sent twice. What is at least twice as fast the second time?",
	Choices: []Choice{
		{"Nothing", "That happens only when prefill is so short that a request's fixed overhead hides it."},
		{"The time to first token", "A hit skips the prefill, which is nearly all of that time."},
		{"Each token after the first", "Decode reads the same keys and values both times, so it takes as long."},
		{"Both", "Only the prefill is skipped. The answer is not stored, and each of its tokens is computed again."},
	},
	Takeaway: "A hit skips the prefill, never the decode. So providers discount cached input, and never output.",
	run:      runPrefill, idleAnswer: 1,
}

func runPrefill(e *experiment) Outcome {
	const outputTokens = 32
	shortest := e.calibrateDocumentTokens()
	longest := min(2*shortest, e.getMaxDocumentTokens())
	shortest = min(shortest, longest*7/8)

	var cold, warm measurement
	coldSeries, warmSeries := Series{Name: "First time"}, Series{Name: "Second time"}
	outcome := Outcome{Chart: Chart{Title: "Time to first token", Unit: "ms", XTitle: "Prompt tokens"}}
	for i, title := range []string{"A prompt", "A longer one", "The longest"} {
		e.startSection(title)
		document := e.generateDocument("Library rules", shortest+i*(longest-shortest)/2)
		pair := e.measureRepeatedly([]string{coldSeries.Name, warmSeries.Name}, func(int) *chat.Request {
			request := e.newRequest(document, sampleQuestion)
			request.MaxTokens = new(outputTokens)
			return request
		})
		cold, warm = pair[0], pair[1]
		outcome.Chart.X = append(outcome.Chart.X, float64(cold.getFastest().PromptTokens))
		coldSeries.Values = append(coldSeries.Values, cold.getFastest().TTFT)
		warmSeries.Values = append(warmSeries.Values, warm.getFastest().TTFT)
	}
	outcome.Chart.Series = []Series{coldSeries, warmSeries}

	first, second := cold.getFastest(), warm.getFastest()
	outcome.Findings = []string{
		formatText("With %d tokens, the first token took %.0f ms the first time and %.0f ms the second.",
			first.PromptTokens, first.TTFT, second.TTFT),
		formatText("Each later token took %.1f ms the first time and %.1f ms the second. "+
			"Prefill took %.2f ms a token, since it computes many at once.",
			cold.getMinDecodeMillis(), warm.getMinDecodeMillis(), first.Phases.Prefill/float64(first.PromptTokens)),
	}
	bytesPerToken := uint64(e.model.KVBytes)
	if bytesPerToken > 0 {
		outcome.Findings = append(outcome.Findings, formatText(
			"This model keeps %s of keys and values for each token: %s for this prompt, and %s for 100,000 tokens.",
			humanize.IBytes(bytesPerToken), humanize.IBytes(bytesPerToken*uint64(first.PromptTokens)),
			humanize.IBytes(bytesPerToken*100_000)))
	}
	if first.TTFT >= 2*second.TTFT {
		outcome.Answer++
	}
	if cold.getMinDecodeMillis() >= 2*warm.getMinDecodeMillis() {
		outcome.Answer += 2
	}
	return outcome
}
