package lesson

import (
	"github.com/warmkv/warmkv/internal/billing"
	"github.com/warmkv/warmkv/internal/chat"
)

var priceLesson = Lesson{
	ID:    "price",
	Title: "Writes, reads and break-even",
	Intro: []string{
		"A hosted API bills each input token at one of three rates: plain, written to the cache, or read from it. " +
			"Most cache nothing under a minimum length, and some cache nothing unless the request marks the prefix.",
		"Here the engine really reuses the prefix, and each request has a marker and is billed at these rates.",
	},
	ShowsRates: true,
	Question: "Four questions are asked about one long document. " +
		"After which request is the total first lower than without a cache?",
	Choices: []Choice{
		{"The first", "The first request has nothing to read. It pays the write rate, never less than the plain one."},
		{"The second", "It is the second whenever one write plus one read cost less than two plain requests."},
		{"The third or fourth", "That happens only if one write plus one read cost as much as two plain requests."},
		{"None of them", "That happens only if the prefix is never read, or a write costs more than three reads save."},
	},
	Takeaway: "A write pays off only if the prefix is read again before it expires. " +
		"Under the provider's minimum length, every token is billed as plain input.",
	run: runPrice,
}

func runPrice(e *experiment) Outcome {
	const shortDocumentTokens = 192
	questions := []string{
		sampleQuestion, "Does the archive lend theses?", "For how long are scores lent?", "Where are the microfilms?",
	}
	outcome := Outcome{Answer: 3, Chart: Chart{Title: "Total bill at " + e.price, Unit: "usd", XTitle: "Requests"}}

	e.startSection("Four questions on a long document")
	document := e.generateDocument("Library rules", e.getBillableTokens())
	uncached, asSent := Series{Name: "Uncached"}, Series{Name: "As sent"}
	var total chat.Bill
	var bills []chat.Bill
	for i, question := range questions {
		bill := e.runStep(formatText("Question %d", i+1), e.newRequest(document, question)).Bill
		bills = append(bills, bill)
		total.Uncached += bill.Uncached
		total.AsSent += bill.AsSent
		total.Billed += bill.Billed
		outcome.Chart.X = append(outcome.Chart.X, float64(i+1))
		uncached.Values, asSent.Values = append(uncached.Values, total.Uncached), append(asSent.Values, total.AsSent)
		if total.AsSent < total.Uncached {
			outcome.Answer = min(outcome.Answer, i, 2)
		}
	}
	outcome.Chart.Series = []Series{uncached, asSent}

	e.startSection("Two questions on a short one")
	document = e.generateDocument("Library rules", shortDocumentTokens)
	e.runStep("Question 1", e.newRequest(document, questions[0]))
	short := e.runStep("Question 2", e.newRequest(document, questions[1]))

	outcome.Findings = []string{
		formatText("As sent, the first request cost %s, against %s uncached. The second cost %s.",
			billing.USD(bills[0].AsSent), billing.USD(bills[0].Uncached), billing.USD(bills[1].AsSent)),
		formatText("All four came to %s as sent and %s in the best case, against %s uncached. "+
			"The best case is an estimate in whole blocks of 64 tokens, so the two can differ.",
			billing.USD(total.AsSent), billing.USD(total.Billed), billing.USD(total.Uncached)),
		formatText("On the short document the engine reused %d tokens, and the bill as sent was %s, against %s. %s",
			short.ReusedTokens, billing.USD(short.Bill.AsSent), billing.USD(short.Bill.Uncached), short.Bill.Advice),
	}
	return outcome
}
