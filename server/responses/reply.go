package responses

import (
	"cmp"
	"strconv"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/openai"
	"github.com/warmkv/warmkv/server/wire"
)

// The statuses of a response or an item.
const (
	inProgress = "in_progress"
	completed  = "completed"
	incomplete = "incomplete"
	failed     = "failed"
)

const idPrefix = "resp_"

type response struct {
	ID         string        `json:"id"`
	Object     string        `json:"object"`
	CreatedAt  int64         `json:"created_at"`
	Status     string        `json:"status"`
	Model      string        `json:"model"`
	Output     []item        `json:"output"`
	Usage      *usage        `json:"usage"`
	Error      *openai.Error `json:"error"`
	Incomplete *reason       `json:"incomplete_details"`

	// Clients' types require these two. They stay empty, since
	// to echo them nearly doubles an agent's time in this layer.
	Instructions *string    `json:"instructions"`
	Tools        []struct{} `json:"tools"`

	ToolChoice        any                 `json:"tool_choice"` // a string or a toolChoice
	ParallelToolCalls bool                `json:"parallel_tool_calls"`
	Temperature       *float64            `json:"temperature"`
	TopP              *float64            `json:"top_p"`
	MaxOutputTokens   *int                `json:"max_output_tokens"`
	Metadata          wire.Schema         `json:"metadata,omitzero"`
	Store             bool                `json:"store"`
	PreviousID        string              `json:"previous_response_id,omitzero"`
	CacheKey          string              `json:"prompt_cache_key,omitzero"`
	CacheRetention    string              `json:"prompt_cache_retention,omitzero"`
	CacheOptions      openai.CacheOptions `json:"prompt_cache_options,omitzero"`

	Receipt *chat.Receipt `json:"warmkv,omitzero"`
}

type reason struct {
	Reason string `json:"reason"`
}

type usage struct {
	Input        int `json:"input_tokens"`
	InputDetails struct {
		Cached  int `json:"cached_tokens"`
		Written int `json:"cache_write_tokens"`
	} `json:"input_tokens_details"`
	Output        int `json:"output_tokens"`
	OutputDetails struct {
		Reasoning int `json:"reasoning_tokens"`
	} `json:"output_tokens_details"`
	Total int `json:"total_tokens"`
}

type item struct {
	ID        string    `json:"id"`
	Type      string    `json:"type"`
	Status    string    `json:"status"`
	Role      chat.Role `json:"role,omitzero"`
	Summary   []part    `json:"summary,omitzero"`
	Content   []part    `json:"content,omitzero"`
	CallID    string    `json:"call_id,omitzero"`
	Name      string    `json:"name,omitzero"`
	Namespace string    `json:"namespace,omitzero"`
	Execution string    `json:"execution,omitzero"`
	Arguments any       `json:"arguments,omitzero"` // a string, but an object in a tool_search_call
	Input     *string   `json:"input,omitzero"`
}

type part struct {
	Type        string         `json:"type"`
	Text        string         `json:"text"`
	Annotations []struct{}     `json:"annotations,omitzero"`
	Logprobs    []chat.Logprob `json:"logprobs,omitzero"`
}

// An answer is a response being built.
type answer struct {
	head         response // what every event repeats
	toolRegistry *toolRegistry
	save         func(response) error

	id              string
	output          []item
	reasoningTokens int
}

func newAnswer(b *body, req *chat.Request, save func(response) error) *answer {
	a := &answer{toolRegistry: b.toolRegistry, save: save, head: response{
		Object: "response", CreatedAt: req.Arrived.Unix(), Status: inProgress,
		ToolChoice: cmp.Or(b.ToolChoice.Text, "auto"), ParallelToolCalls: *cmp.Or(b.ParallelToolCalls, new(true)),
		Temperature: b.Temperature, TopP: b.TopP, MaxOutputTokens: b.MaxOutputTokens, Metadata: b.Metadata,
		Store: *cmp.Or(b.Store, new(true)), PreviousID: b.PreviousID,
		CacheKey: b.PromptCacheKey, CacheRetention: b.PromptCacheRetention, CacheOptions: b.PromptCacheOptions,
	}}
	if b.ToolChoice.Value.Type != "" {
		a.head.ToolChoice = b.ToolChoice.Value
	}
	return a
}

func (a *answer) name(id, model string) { a.id, a.head.ID, a.head.Model = id, idPrefix+id, model }

// observe counts reasoning, of which the engines send a token at a time and give no total.
func (a *answer) observe(e chat.Event) {
	if e.Reasoning != "" {
		a.reasoningTokens++
	}
}

func (a *answer) item(b wire.Block, status string) item {
	suffix := a.id + "_" + strconv.Itoa(b.Index)
	switch b.Kind {
	case wire.ReasoningBlock:
		return item{ID: "rs_" + suffix, Type: "reasoning", Status: status, Summary: []part{},
			Content: []part{{Type: "reasoning_text", Text: b.Text}}}
	case wire.TextBlock:
		return item{
			ID:     "msg_" + suffix,
			Type:   "message",
			Status: status,
			Role:   chat.Assistant,
			Content: []part{
				{Type: "output_text", Text: b.Text, Annotations: []struct{}{}, Logprobs: openai.Logprobs(b.Logprobs)},
			},
		}
	}
	ref := a.toolRegistry.refs[b.Name]
	call := item{Status: status, CallID: b.CallID, Name: cmp.Or(ref.name, b.Name), Namespace: ref.namespace}
	switch ref.kind {
	case "custom":
		call.ID, call.Type, call.Input = "ctc_"+suffix, "custom_tool_call", new(parseCustomInput(b.Text))
	case searchToolName:
		call.ID, call.Type, call.Name, call.Execution = "tsc_"+suffix, "tool_search_call", "", "client"
		call.Arguments = wire.ArgumentsObject(b.Text)
	default:
		call.ID, call.Type, call.Arguments = "fc_"+suffix, "function_call", &b.Text
	}
	return call
}

// final returns the whole response and its receipt, and stores the response unless the request opts out.
func (a *answer) final(reply *chat.Reply) (response, *chat.Receipt) {
	out := a.head
	out.Status, out.Output = completed, a.output
	u := reply.Usage
	if reply.Finish == chat.Length && u.OutputTokens > 0 { // a pre-warm has done all that it was asked
		out.Status, out.Incomplete = incomplete, &reason{"max_output_tokens"}
		if n := len(out.Output); n > 0 {
			out.Output[n-1].Status = incomplete
		}
	}
	out.Usage = &usage{Input: u.PromptTokens, Output: u.OutputTokens, Total: u.PromptTokens + u.OutputTokens}
	out.Usage.InputDetails.Cached, out.Usage.InputDetails.Written = u.ReusedTokens, u.WrittenTokens
	out.Usage.OutputDetails.Reasoning = min(a.reasoningTokens, u.OutputTokens)
	if out.Store {
		if err := a.save(out); err != nil {
			out.Store = false
			return out, wire.AddIgnored(reply.Receipt, "store: "+err.Error())
		}
	}
	return out, reply.Receipt
}
