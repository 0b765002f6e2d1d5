package lesson

import (
	"time"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/wire"
)

var prefixLesson = Lesson{
	ID:    "prefix",
	Title: "Only a prefix is reused",
	Intro: []string{
		"In the toy, one edit changed every column after it. Real applications make such edits without noticing: " +
			"many tell the model what time it is, and many build their list of tools from a map with no fixed order.",
	},
	Question: "A long prompt begins with the time of day. One second later it is sent again. How much of it is reused?",
	Choices: []Choice{
		{"Almost none", "One digit changed in the first block, so every later key and value changed with it."},
		{"About half", "Reuse is not proportional to what is the same. It stops at the first token that differs."},
		{"Nearly all", "Most of the text is the same, but it comes after the change. For this, put the time last."},
	},
	Takeaway: "Put what never changes first, in a fixed order, and what changes last.",
	run:      runPrefix,
}

func runPrefix(e *experiment) Outcome {
	tokenCount, start := e.calibrateDocumentTokens(), e.Now()
	document := e.generateDocument("Library rules", tokenCount)
	earlier := "Time: " + start.Format(time.TimeOnly) + "\n"
	later := "Time: " + start.Add(time.Second).Format(time.TimeOnly) + "\n"

	e.startSection("The time comes first")
	first := []*chat.Receipt{e.runStep("First request", e.newRequest(earlier+document, sampleQuestion))}
	second := []*chat.Receipt{e.runStep("One second later", e.newRequest(later+document, sampleQuestion))}
	e.startSection("The time comes last")
	first = append(first, e.runStep("First request", e.newRequest(document, earlier+sampleQuestion)))
	second = append(second, e.runStep("One second later", e.newRequest(document, later+sampleQuestion)))
	labels := []string{"Time first", "Time last"}
	outcome := Outcome{
		Answer: min(2, 3*second[0].ReusedTokens/max(1, second[0].PromptTokens)),
		Findings: []string{
			formatText("With the time first, %d of %d tokens were reused, and the first token took %.0f ms.",
				second[0].ReusedTokens, second[0].PromptTokens, second[0].TTFT),
			formatText("With the time last, %d were reused, and it took %.0f ms.",
				second[1].ReusedTokens, second[1].TTFT),
		},
	}
	if e.err != nil {
		return outcome
	}

	e.startSection("Two tools swap order")
	inOrder, swapped := runToolSwap(e, min(tokenCount, e.getMaxDocumentTokens())/2)
	if e.err != nil && wire.AsError(e.err).Kind == chat.Invalid { // the model does not support tools
		outcome.Findings = append(outcome.Findings, "The tools could not be tried: "+e.err.Error())
		e.err = nil
	} else {
		first, second, labels = append(first, inOrder), append(second, swapped), append(labels, "Tools swapped")
		outcome.Findings = append(outcome.Findings, formatText(
			"With the same two tools in the other order, %d of %d tokens were reused.",
			swapped.ReusedTokens, swapped.PromptTokens))
	}
	outcome.Chart = newTTFTChart(labels,
		newTTFTSeries("First request", first...), newTTFTSeries("Second request", second...))
	return outcome
}

func runToolSwap(e *experiment, tokensPerTool int) (inOrder, swapped *chat.Receipt) {
	newTool := func(name, summary string) chat.Tool {
		const schema = `{"type":"object","properties":{}}`
		description := e.generateDocument(summary, tokensPerTool)
		return chat.Tool{Name: name, Description: description, Parameters: []byte(schema)}
	}
	sendTools := func(tools ...chat.Tool) *chat.Receipt {
		request := e.newRequest("You are a librarian.", sampleQuestion)
		request.Tools, request.Sampling.IgnoreEOS = tools, nil
		return e.runStep(tools[0].Name+", "+tools[1].Name, request)
	}
	search, renew := newTool("search", "Searches the catalogue."), newTool("renew", "Renews a loan.")
	return sendTools(search, renew), sendTools(renew, search)
}
