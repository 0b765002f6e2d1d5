package gemini

import (
	"cmp"
	"encoding/json/jsontext"
	"net/http"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/wire"
)

type response struct {
	Candidates   []candidate   `json:"candidates"`
	Usage        *usage        `json:"usageMetadata,omitzero"`
	ModelVersion string        `json:"modelVersion"`
	ResponseID   string        `json:"responseId"`
	Receipt      *chat.Receipt `json:"warmkv,omitzero"`
}

type candidate struct {
	Content struct {
		Role  string       `json:"role"`
		Parts []outputPart `json:"parts"`
	} `json:"content"`
	FinishReason   string          `json:"finishReason,omitzero"`
	Index          int             `json:"index"`
	AverageLogprob *float64        `json:"avgLogprobs,omitzero"`
	Logprobs       *logprobsResult `json:"logprobsResult,omitzero"`
}

type outputPart struct {
	Text             *string       `json:"text,omitzero"`
	Thought          bool          `json:"thought,omitzero"`
	FunctionCall     *functionCall `json:"functionCall,omitzero"`
	ThoughtSignature string        `json:"thoughtSignature,omitzero"`
}

type functionCall struct {
	ID   string         `json:"id"`
	Name string         `json:"name"`
	Args jsontext.Value `json:"args"`
}

type logprobsResult struct {
	Top    []topTokens    `json:"topCandidates,omitempty"`
	Chosen []tokenLogprob `json:"chosenCandidates"`
}

type topTokens struct {
	Candidates []tokenLogprob `json:"candidates"`
}

type tokenLogprob struct {
	Token   string  `json:"token"`
	Logprob float64 `json:"logProbability"`
}

type usage struct {
	Prompt     int `json:"promptTokenCount"`
	Cached     int `json:"cachedContentTokenCount,omitzero"`
	Candidates int `json:"candidatesTokenCount"`
	Thoughts   int `json:"thoughtsTokenCount,omitzero"`
	Total      int `json:"totalTokenCount"`
}

// A usageCounter sums the usage of a request's candidates. The prompt counts once.
type usageCounter struct {
	usage         *usage // nil until a candidate has finished
	thoughtTokens int    // of the running candidate
}

// countEvent counts reasoning, of which the engines send a token at a time and give no total.
func (u *usageCounter) countEvent(e chat.Event) {
	if e.Reasoning != "" {
		u.thoughtTokens++
	}
}

// observe is countEvent as the emit function of a request that does not stream.
func (u *usageCounter) observe(e chat.Event) error {
	u.countEvent(e)
	return nil
}

func (u *usageCounter) addReply(reply *chat.Reply) {
	counts := reply.Usage
	if u.usage == nil {
		u.usage = &usage{Prompt: counts.PromptTokens, Cached: counts.ReusedTokens, Total: counts.PromptTokens}
	}
	thoughtTokens := min(u.thoughtTokens, counts.OutputTokens)
	u.usage.Thoughts += thoughtTokens
	u.usage.Candidates += counts.OutputTokens - thoughtTokens
	u.usage.Total += counts.OutputTokens
	u.thoughtTokens = 0
}

// An answer is a response being built.
type answer struct {
	usageCounter
	includesThoughts      bool
	candidateCount, index int
	head                  response // what every event repeats; it describes the first candidate
	receipt               *chat.Receipt
}

func newAnswer(b *body) *answer {
	candidateCount := max(1, *cmp.Or(b.Config.CandidateCount, new(1)))
	return &answer{includesThoughts: b.Config.Thinking.IncludeThoughts, candidateCount: candidateCount}
}

// newCandidateRequest gives each candidate its own seed, or they would all be equal.
func newCandidateRequest(req *chat.Request, index int) *chat.Request {
	clone := *req
	if seed := req.Sampling.Seed; seed != nil && *seed >= 0 {
		clone.Sampling.Seed = new(*seed + int64(index))
	}
	return &clone
}

func (a *answer) setIdentity(id, model string) {
	if a.index == 0 {
		a.head = response{ModelVersion: model, ResponseID: id}
	}
}

func (a *answer) newCandidate(reasoning, text string, logprobs []chat.Logprob) candidate {
	c := candidate{Index: a.index}
	c.Content.Role = "model"
	if reasoning != "" && a.includesThoughts {
		c.Content.Parts = append(c.Content.Parts, outputPart{Text: &reasoning, Thought: true})
	}
	if text != "" {
		c.Content.Parts = append(c.Content.Parts, outputPart{Text: &text})
	}
	if len(logprobs) > 0 {
		c.Logprobs = translateLogprobs(logprobs)
	}
	return c
}

func translateLogprobs(logprobs []chat.Logprob) *logprobsResult {
	result := new(logprobsResult)
	for _, chosen := range logprobs {
		result.Chosen = append(result.Chosen, tokenLogprob{chosen.Token, chosen.Logprob})
		var top topTokens
		for _, alternative := range chosen.Top {
			top.Candidates = append(top.Candidates, tokenLogprob{alternative.Token, alternative.Logprob})
		}
		if top.Candidates != nil {
			result.Top = append(result.Top, top)
		}
	}
	return result
}

// finishCandidate adds to c what only a whole reply has: its calls and its finish reason.
// A call whose arguments are not valid JSON is left out, since a client would run it.
func (a *answer) finishCandidate(c candidate, reply *chat.Reply) candidate {
	c.FinishReason = "STOP"
	signature := makeSignature(reply.Reasoning)
	for _, call := range reply.ToolCalls {
		arguments := jsontext.Value(wire.Arguments(call.Arguments))
		if arguments.Kind() != '{' || !arguments.IsValid(wire.Lenient) {
			c.FinishReason = "MALFORMED_FUNCTION_CALL"
			continue
		}
		p := outputPart{FunctionCall: &functionCall{call.ID, call.Name, arguments}, ThoughtSignature: signature}
		c.Content.Parts, signature = append(c.Content.Parts, p), ""
	}
	if reply.Finish == chat.Length {
		c.FinishReason = "MAX_TOKENS"
	}
	if len(c.Content.Parts) == 0 { // SDKs drop a turn from their history if one of its chunks has no part
		c.Content.Parts = []outputPart{{Text: new("")}}
	}
	if len(reply.Logprobs) > 0 {
		c.AverageLogprob = new(0.0)
		for _, token := range reply.Logprobs {
			*c.AverageLogprob += token.Logprob / float64(len(reply.Logprobs))
		}
	}
	a.addReply(reply)
	a.receipt = cmp.Or(a.receipt, reply.Receipt)
	a.index++
	return c
}

func (a *answer) newResponse(candidates ...candidate) response {
	out := a.head
	out.Candidates = candidates
	if a.index == a.candidateCount {
		out.Usage, out.Receipt = a.usage, a.receipt
	}
	return out
}

// writeWhole answers with one response, or with an array of one for a stream without alt=sse.
func (a *answer) writeWhole(c *gin.Context, svc wire.Service, req *chat.Request, asArray bool) error {
	var candidates []candidate
	for i := range a.candidateCount {
		candidateRequest := newCandidateRequest(req, i)
		if i > 0 {
			candidateRequest.Arrived = time.Time{} // the service sets it, so its TTFT excludes the earlier candidates
		}
		reply, err := svc.Complete(c.Request.Context(), candidateRequest, a.observe)
		if err != nil {
			return err
		}
		a.setIdentity(reply.Receipt.ID, reply.Receipt.Model)
		whole := a.newCandidate(reply.Reasoning, reply.Text, reply.Logprobs)
		candidates = append(candidates, a.finishCandidate(whole, reply))
	}
	if asArray {
		wire.JSON(c, http.StatusOK, []response{a.newResponse(candidates...)})
	} else {
		wire.JSON(c, http.StatusOK, a.newResponse(candidates...))
	}
	return nil
}

// An encoder streams a response. Google's SDKs reject SSE comments, event names and [DONE].
type encoder struct{ *answer }

func (x *encoder) Event(s *wire.Stream, e chat.Event) {
	if e.Accepted != nil {
		x.setIdentity(e.Accepted.ID, e.Accepted.Model)
	}
	x.countEvent(e)
	if c := x.newCandidate(e.Reasoning, e.Text, e.Logprobs); c.Content.Parts != nil || c.Logprobs != nil {
		x.sendCandidate(s, c)
	}
}

func (x *encoder) sendCandidate(s *wire.Stream, c candidate) {
	s.Send("", x.newResponse(c))
}

func (x *encoder) KeepAlive(s *wire.Stream) {
	c := x.newCandidate("", "", nil)
	c.Content.Parts = []outputPart{{Text: new("")}}
	x.sendCandidate(s, c)
}

func (x *encoder) Done(s *wire.Stream, reply *chat.Reply) {
	x.sendCandidate(s, x.finishCandidate(x.newCandidate("", "", nil), reply))
}

func (x *encoder) Fail(s *wire.Stream, e *chat.Error) { s.Send("", errorBody{describeError(e, false)}) }
