// Package lesson holds five experiments on a prompt cache. Each asks for a prediction, and takes the answer from the
// engine's receipts. The lessons on the mechanism need no engine, and are in the page's scripts.
package lesson

import "github.com/warmkv/warmkv/internal/chat"

// A Lesson is a question, and the experiment that answers it.
type Lesson struct {
	ID         string   `json:"id"`
	Title      string   `json:"title"`
	Intro      []string `json:"intro"`
	ShowsRates bool     `json:"shows_rates,omitzero"` // the page lists the server's rates before the question
	Question   string   `json:"question"`
	Choices    []Choice `json:"choices"`
	Takeaway   string   `json:"takeaway"`

	// LabFlags, if set, are the `warmkv serve` flags of a dedicated server that the lesson needs.
	LabFlags []string `json:"-"`
	run      func(*experiment) Outcome
	// idleAnswer is the index of the usual answer on an idle server. It never replaces the measured answer: a
	// disturbed run that differs from it is reported as inconclusive.
	idleAnswer int
}

// A Choice is one answer to a lesson's question.
type Choice struct {
	Text        string `json:"text"`
	Explanation string `json:"explanation"` // shown to a student who chose it
}

// All lists the lessons in teaching order.
var All = []Lesson{prefillLesson, prefixLesson, lifetimeLesson, priceLesson, timingLesson}

// An Event is one line of a running lesson. Exactly one field is set.
type Event struct {
	Section string   `json:"section,omitzero"` // a heading for the steps that follow
	Status  string   `json:"status,omitzero"`  // the current activity
	Step    *Step    `json:"step,omitzero"`
	Outcome *Outcome `json:"outcome,omitzero"`
}

// A Step is one request of an experiment. If it was repeated, Receipt is that of the fastest run.
type Step struct {
	Label          string        `json:"label"`
	Prompt         []PromptPart  `json:"prompt"`
	Receipt        *chat.Receipt `json:"receipt"`
	RunCount       int           `json:"run_count"`
	DisturbedCount int           `json:"disturbed_count"` // runs that overlapped another request
}

// A PromptPart is one tool or message of a prompt.
type PromptPart struct {
	Role string `json:"role"`
	Text string `json:"text"`
}

// An Outcome is the result of an experiment.
type Outcome struct {
	Answer   int      `json:"answer"` // index into Choices
	Findings []string `json:"findings"`
	Chart    Chart    `json:"chart"`
	GPUs     []string `json:"gpus"`

	// Disturbance describes any interference with the measurements.
	Disturbance string `json:"disturbance,omitzero"`
	// Inconclusive means that Answer may be an artefact of the disturbance, so a prediction must not be graded by it.
	Inconclusive bool `json:"inconclusive,omitzero"`
}

// A Chart has bars over Labels, or lines over X.
type Chart struct {
	Title  string    `json:"title"`
	Unit   string    `json:"unit"` // "ms" or "usd"
	Labels []string  `json:"labels,omitempty"`
	XTitle string    `json:"x_title,omitzero"`
	X      []float64 `json:"x,omitempty"`
	Series []Series  `json:"series"`
}

// A Series is one line, or one bar of each group. The first of a chart is the baseline for the others.
type Series struct {
	Name   string    `json:"name"`
	Values []float64 `json:"values"`
}

func newTTFTChart(labels []string, series ...Series) Chart {
	return Chart{Title: "Time to first token", Unit: "ms", Labels: labels, Series: series}
}

func newTTFTSeries(name string, receipts ...*chat.Receipt) Series {
	series := Series{Name: name}
	for _, receipt := range receipts {
		series.Values = append(series.Values, receipt.TTFT)
	}
	return series
}
