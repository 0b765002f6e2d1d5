package openai

import (
	"net/http"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/wire"
)

// A completion is a whole reply or one chunk of a stream.
type completion struct {
	ID       string         `json:"id"`
	Object   string         `json:"object"`
	Created  int64          `json:"created"`
	Model    string         `json:"model"`
	Choices  []choice       `json:"choices"`
	Usage    *usage         `json:"usage,omitzero"`
	Progress *chat.Progress `json:"prompt_progress,omitzero"`
	Receipt  *chat.Receipt  `json:"warmkv,omitzero"`
	Timings  *timings       `json:"timings,omitzero"`
	Native   *nativeFields  `json:",embed"`
}

type choice struct {
	Index    int          `json:"index"`
	Message  *answer      `json:"message,omitzero"`
	Delta    *delta       `json:"delta,omitzero"`
	Text     *string      `json:"text,omitzero"`
	Logprobs *logprobs    `json:"logprobs"`
	Finish   *chat.Finish `json:"finish_reason"`
}

// logprobs has Content in chat, and the other fields in text completions.
type logprobs struct {
	Content       []chat.Logprob       `json:"content,omitzero"`
	Tokens        []string             `json:"tokens,omitzero"`
	TokenLogprobs []float64            `json:"token_logprobs,omitzero"`
	Top           []map[string]float64 `json:"top_logprobs,omitzero"`
	TextOffset    []int                `json:"text_offset,omitzero"`
}

type usage struct {
	PromptTokens     int `json:"prompt_tokens"`
	CompletionTokens int `json:"completion_tokens"`
	TotalTokens      int `json:"total_tokens"`
	Details          struct {
		Cached  int `json:"cached_tokens"`
		Written int `json:"cache_write_tokens"`
	} `json:"prompt_tokens_details"`
	Hit  int `json:"prompt_cache_hit_tokens"` // DeepSeek's names
	Miss int `json:"prompt_cache_miss_tokens"`
}

// A dialect is what differs between chat and text completions.
type dialect interface {
	names() (idPrefix, wholeObject, chunkObject string)
	whole(index int, reply *chat.Reply) choice
	// piece is the choice in a chunk for e. The zero Event gives one without output.
	piece(index int, e chat.Event) choice
}

// An exchange answers one HTTP request, with a choice for each of its requests.
type exchange struct {
	dialect
	options  *common
	reqs     []*chat.Request
	isNative bool // the route is llama-server's /completion, which has one choice

	head    completion
	index   int            // of the choice under way
	opening *chat.Accepted // set until the choice's first chunk is sent
	usage   usage
	receipt *chat.Receipt // the first choice's, whose TTFT the client saw
}

func (x *exchange) serve(c *gin.Context, svc wire.Service) error {
	prefix, object, chunkObject := x.names()
	x.head = completion{ID: prefix, Object: object, Created: wire.Arrived(c).Unix()}
	if x.options.Stream {
		x.head.Object = chunkObject
		return wire.Serve(c, svc, wire.SSE, x, x.reqs...)
	}
	out := x.head
	for i, req := range x.reqs {
		if i > 0 {
			req.Arrived = time.Now()
		}
		reply, err := svc.Complete(c.Request.Context(), req, nil)
		if err != nil {
			return err
		}
		ch := x.whole(i, reply)
		ch.Index, ch.Finish = i, &reply.Finish
		out.Choices = append(out.Choices, ch)
		out.Native = x.newNativeFields(&out, reply.Logprobs)
		out.Native.finish(reply)
		x.count(reply)
	}
	out.ID, out.Model, out.Usage, out.Receipt = prefix+x.receipt.ID, x.receipt.Model, &x.usage, x.receipt
	out.Timings = computeTimings(x.receipt)
	wire.JSON(c, http.StatusOK, out)
	return nil
}

// count ends a choice. As at OpenAI, a prompt counts once however many choices it has.
func (x *exchange) count(reply *chat.Reply) {
	u := &x.usage
	if x.index == 0 {
		x.receipt = reply.Receipt
	}
	if x.index == 0 || x.reqs[x.index].Raw != x.reqs[x.index-1].Raw {
		u.PromptTokens += reply.Usage.PromptTokens
		u.Details.Cached += reply.Usage.ReusedTokens
		u.Details.Written += reply.Usage.WrittenTokens
	}
	u.CompletionTokens += reply.Usage.OutputTokens
	u.TotalTokens = u.PromptTokens + u.CompletionTokens
	u.Hit, u.Miss = u.Details.Cached, u.PromptTokens-u.Details.Cached
	x.index++
}

// chunk builds the chunk for e. A choice's first chunk carries its role, or its echoed prompt.
func (x *exchange) chunk(e chat.Event) completion {
	e.Accepted, x.opening = x.opening, nil
	out := x.head
	out.Choices = []choice{x.piece(x.index, e)}
	out.Choices[0].Index = x.index
	out.Native = x.newNativeFields(&out, e.Logprobs)
	return out
}

func (x *exchange) Event(s *wire.Stream, e chat.Event) {
	if e.Accepted != nil && x.index == 0 {
		x.head.ID += e.Accepted.ID
		x.head.Model = e.Accepted.Model
	}
	if e.Accepted != nil { // benchmarks take the first chunk for the first token, so it waits for one
		x.opening = e.Accepted
		return
	}
	if e.Prefilled != nil || e.Progress != nil && !x.options.ReturnProgress {
		return
	}
	out := x.chunk(e)
	out.Progress = e.Progress
	s.Send("", out)
}

func (x *exchange) KeepAlive(s *wire.Stream) { s.Send("", x.chunk(chat.Event{})) }

func (x *exchange) Done(s *wire.Stream, reply *chat.Reply) {
	out := x.chunk(chat.Event{})
	out.Choices[0].Finish = &reply.Finish
	x.count(reply)
	if x.index < len(x.reqs) {
		s.Send("", out)
		return
	}
	// A chunk without choices breaks clients that did not ask for one.
	if x.options.StreamOptions.IncludeUsage {
		s.Send("", out)
		out.Choices, out.Usage = nil, &x.usage
	}
	out.Native.finish(reply)
	out.Receipt, out.Timings = x.receipt, computeTimings(x.receipt)
	s.Send("", out)
	if !x.isNative { // llama-server's clients parse every event as JSON
		s.SendText("", "[DONE]")
	}
}

func (x *exchange) Fail(s *wire.Stream, e *chat.Error) { s.Send("", errorBody{Describe(e)}) }
