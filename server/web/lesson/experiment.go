package lesson

import (
	"context"
	"crypto/rand"
	"time"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/wire"
)

// Config says where and for whom a lesson runs.
type Config struct {
	Service         wire.Service
	Model           string
	Key             string // digest of the student's API key, which owns the receipts
	MinCachedTokens int    // the shortest prefix that the server's price bills as cached
	Now             func() time.Time
	Emit            func(Event) error
}

// An experiment is one run of a lesson. After its first error it sends nothing and returns empty receipts, so that a
// lesson is a plain list of steps. Run returns that error.
type experiment struct {
	Config
	ctx           context.Context
	salt          string
	model         chat.Model
	price         string // the name on the receipts
	bytesPerToken float64
	disturbance   disturbanceLog
	err           error
}

// Run performs the experiment. Its last event is an Outcome, unless it returns an error.
func (l Lesson) Run(ctx context.Context, config Config) error {
	e := &experiment{Config: config, ctx: ctx}
	err := e.warmUp()
	if err != nil {
		return err
	}
	outcome := l.run(e)
	outcome.GPUs = e.model.Devices
	outcome.Disturbance = e.disturbance.describe()
	outcome.Inconclusive = e.disturbance.affectsAnswer && outcome.Answer != l.idleAnswer
	e.emitEvent(Event{Outcome: &outcome})
	return e.err
}

// warmUp keeps the model's load time out of the measurements, and estimates bytesPerToken.
func (e *experiment) warmUp() error {
	const sampleBytes = 2000
	e.emitEvent(Event{Status: "Loading the model"})
	e.resetCache()
	short := e.sendRequest(e.newRequest("Sample", "Hello.")).receipt
	if e.err != nil {
		return e.err
	}
	e.price = short.Bill.Price
	sample := generateRules("Sample", sampleBytes)
	tokenCount, err := e.Service.CountTokens(e.ctx, e.newRequest(sample, "Hello."))
	if err != nil {
		return err
	}
	e.bytesPerToken = float64(len(sample)) / float64(max(1, tokenCount-short.PromptTokens))
	e.model, err = e.Service.Model(e.ctx, e.Model)
	return err
}

// getBillableTokens returns a document length whose hit is billed as one. The margin covers the error of
// bytesPerToken and the rounding to whole blocks.
func (e *experiment) getBillableTokens() int {
	const marginTokens, floorTokens = 128, 512
	return max(e.MinCachedTokens, floorTokens) + marginTokens
}

// getMaxDocumentTokens leaves room in the context for the template, the question and the answer.
func (e *experiment) getMaxDocumentTokens() int { return e.model.Context * 5 / 8 }

// calibrateDocumentTokens returns a billable length whose prefill on this machine far exceeds a request's overhead.
func (e *experiment) calibrateDocumentTokens() int {
	const minPrefillMillis, maxDoublings = 100, 3
	e.emitEvent(Event{Status: "Choosing a prompt length for this machine"})
	tokenCount := e.getBillableTokens()
	for range maxDoublings {
		e.resetCache()
		receipt := e.sendRequest(e.newRequest(e.generateDocument("Sample", tokenCount), "Hello.")).receipt
		if receipt.Phases.Prefill >= minPrefillMillis || 2*tokenCount > e.getMaxDocumentTokens() {
			break
		}
		tokenCount *= 2
	}
	return tokenCount
}

// generateDocument returns a text of about tokenCount tokens, or of as many as the context allows.
func (e *experiment) generateDocument(title string, tokenCount int) string {
	return generateRules(title, int(float64(min(tokenCount, e.getMaxDocumentTokens()))*e.bytesPerToken))
}

// resetCache gives later requests a new cache_salt, so that nothing is cached for them.
func (e *experiment) resetCache() { e.salt = "lesson " + rand.Text() }

// startSection begins a part of the experiment, on an empty cache.
func (e *experiment) startSection(title string) {
	e.resetCache()
	e.emitEvent(Event{Section: title})
}

func (e *experiment) emitEvent(event Event) {
	if e.err == nil {
		e.err = e.Emit(event)
	}
}

// newRequest returns a request for one output token.
func (e *experiment) newRequest(system, user string) *chat.Request {
	request := NewRequest(e.Model, system, user)
	request.Tenant = chat.Tenant{Key: e.Key, Salt: e.salt}
	request.Arrived = e.Now()
	request.MaxTokens = new(1)
	request.Sampling.IgnoreEOS = new(true)
	return request
}

// sendRequest runs request, and checks before it and at its first token whether another request is in progress.
func (e *experiment) sendRequest(request *chat.Request) sample {
	result := sample{receipt: &chat.Receipt{}, prompt: listPromptParts(request)}
	if e.err != nil {
		return result
	}
	result.overlapped = e.countActiveRequests() > 0
	request.Arrived = e.Now()
	reply, err := e.Service.Complete(e.ctx, request, func(event chat.Event) error {
		if event.Prefilled != nil && e.countActiveRequests() > 1 {
			result.overlapped = true
		}
		return nil
	})
	e.err = err
	if err == nil {
		result.receipt = reply.Receipt
	}
	return result
}

// countActiveRequests covers all tenants. The student learns only that the server was busy, which latency shows too.
func (e *experiment) countActiveRequests() int {
	return len(e.Service.RunningRequests(chat.Viewer{Owner: true}))
}

// runStep sends a request once and reports it.
func (e *experiment) runStep(label string, request *chat.Request) *chat.Receipt {
	e.emitEvent(Event{Status: "Sending: " + label})
	m := measurement{label: label, samples: []sample{e.sendRequest(request)}}
	e.reportMeasurement(m)
	return m.getFastest()
}

// sleepFor leaves the cache idle for duration.
func (e *experiment) sleepFor(duration time.Duration) {
	e.emitEvent(Event{Status: formatText("Waiting %.1f s", duration.Seconds())})
	if e.err != nil {
		return
	}
	select {
	case <-time.After(duration):
	case <-e.ctx.Done():
		e.err = e.ctx.Err()
	}
}

// formatText is Sprintf with thousands separators.
func formatText(format string, args ...any) string {
	return message.NewPrinter(language.English).Sprintf(format, args...)
}
