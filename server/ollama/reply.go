package ollama

import (
	"cmp"
	"encoding/json/jsontext"
	"time"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/wire"
)

// A line is a whole answer, or one step of a stream. It has Message for /api/chat, else Response.
type line struct {
	Model      string         `json:"model"`
	CreatedAt  time.Time      `json:"created_at"`
	Message    *turn          `json:"message,omitzero"`
	Response   *string        `json:"response,omitzero"`
	Thinking   string         `json:"thinking,omitzero"`
	Logprobs   []chat.Logprob `json:"logprobs,omitempty"`
	Done       bool           `json:"done"`
	DoneReason string         `json:"done_reason,omitzero"`
}

// A lastLine has the counts, and durations in nanoseconds.
type lastLine struct {
	line
	Context               []int         `json:"context,omitempty"`
	TotalDuration         int64         `json:"total_duration"`
	LoadDuration          int64         `json:"load_duration"`
	PromptEvalCount       int           `json:"prompt_eval_count"` // the whole prompt, reused or not
	PromptEvalCachedCount int           `json:"prompt_eval_cached_count"`
	PromptEvalDuration    int64         `json:"prompt_eval_duration"`
	EvalCount             int           `json:"eval_count"`
	EvalDuration          int64         `json:"eval_duration"`
	Receipt               *chat.Receipt `json:"warmkv"`
}

// An encoder writes the answer to one request.
type encoder struct {
	req      *chat.Request
	model    string // as the client named it
	generate bool
}

func (e *encoder) line(out chat.Event) line {
	l := line{Model: e.model, CreatedAt: time.Now().UTC(), Logprobs: out.Logprobs}
	if e.generate {
		l.Response, l.Thinking = &out.Text, out.Reasoning
	} else {
		l.Message = &turn{Role: string(chat.Assistant), Content: out.Text, Thinking: out.Reasoning}
	}
	return l
}

// addCalls adds the calls whole, since Ollama's arguments are an object. Those of a call
// that was cut short are not, so they stay text, as they do in Ollama.
func (l *line) addCalls(calls []chat.ToolCall) {
	for _, c := range calls {
		arguments := jsontext.Value(wire.Arguments(c.Arguments))
		if arguments.Kind() != '{' || !arguments.IsValid(jsontext.AllowDuplicateNames(true)) {
			l.Message.Content += c.Arguments
			continue
		}
		call := toolCall{ID: c.ID}
		call.Function.Index, call.Function.Name, call.Function.Arguments = len(l.Message.ToolCalls), c.Name, object{wire.Schema(arguments)}
		l.Message.ToolCalls = append(l.Message.ToolCalls, call)
	}
}

func (e *encoder) finish(l line, reply *chat.Reply) lastLine {
	nanos := func(ms float64) int64 { return int64(ms * float64(time.Millisecond)) }
	l.Model = cmp.Or(l.Model, reply.Receipt.Model)
	l.Done, l.DoneReason = true, "stop" // also after tool calls
	if reply.Finish == chat.Length {
		l.DoneReason = "length"
	}
	r := reply.Receipt
	last := lastLine{
		line: l, Receipt: r,
		PromptEvalCount: reply.Usage.PromptTokens, PromptEvalCachedCount: reply.Usage.ReusedTokens, EvalCount: reply.Usage.OutputTokens,
		TotalDuration: nanos(r.TTFT + r.Decode), LoadDuration: nanos(r.Phases.Load),
		PromptEvalDuration: nanos(r.Phases.Restore + r.Phases.Prefill),
		EvalDuration:       max(1, nanos(r.Decode)), // clients divide by it
	}
	if e.generate && e.req.Raw == nil {
		last.Context = writeContext(e.req.Messages, reply.Text)
	}
	return last
}

func (e *encoder) whole(reply *chat.Reply) lastLine {
	l := e.line(chat.Event{Text: reply.Text, Reasoning: reply.Reasoning, Logprobs: reply.Logprobs})
	if !e.generate {
		l.addCalls(reply.ToolCalls)
	}
	return e.finish(l, reply)
}

func (e *encoder) Event(s *wire.Stream, out chat.Event) {
	if out.Accepted != nil {
		e.model = cmp.Or(e.model, out.Accepted.Model)
	}
	if out.Text != "" || out.Reasoning != "" || len(out.Logprobs) > 0 {
		s.Send("", e.line(out))
	}
}

func (e *encoder) KeepAlive(s *wire.Stream) { s.Send("", e.line(chat.Event{})) }

func (e *encoder) Done(s *wire.Stream, reply *chat.Reply) {
	if len(reply.ToolCalls) > 0 && !e.generate {
		l := e.line(chat.Event{})
		l.addCalls(reply.ToolCalls)
		s.Send("", l)
	}
	s.Send("", e.finish(e.line(chat.Event{}), reply))
}

func (e *encoder) Fail(s *wire.Stream, err *chat.Error) {
	s.Send("", failure{Error: message(err), Status: wire.Status(err.Kind)})
}
