package openai

import (
	"github.com/gin-gonic/gin"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/wire"
)

func serveChat(c *gin.Context, svc wire.Service) error {
	var body chatBody
	req, err := wire.Receive(c, &body)
	if err != nil {
		return err
	}
	options := body.common // a copy, so that the decoded messages can be freed
	return (&exchange{dialect: chatDialect{}, options: &options, reqs: body.choices(req)}).serve(c, svc)
}

type answer struct {
	Role      chat.Role  `json:"role"`
	Content   *string    `json:"content"`
	Refusal   *string    `json:"refusal"`
	Reasoning string     `json:"reasoning_content,omitzero"`
	ToolCalls []toolCall `json:"tool_calls,omitzero"`
}

type delta struct {
	Role      chat.Role  `json:"role,omitzero"`
	Content   string     `json:"content,omitzero"`
	Reasoning string     `json:"reasoning_content,omitzero"`
	ToolCalls []toolCall `json:"tool_calls,omitzero"`
}

type toolCall struct {
	Index    *int     `json:"index,omitzero"`
	ID       string   `json:"id,omitzero"`
	Type     string   `json:"type,omitzero"`
	Function function `json:"function"`
}

type function struct {
	Name      string `json:"name,omitzero"`
	Arguments string `json:"arguments"`
}

type chatDialect struct{}

func (chatDialect) names() (string, string, string) {
	return "chatcmpl-", "chat.completion", "chat.completion.chunk"
}

func (chatDialect) whole(_ int, reply *chat.Reply) choice {
	m := &answer{Role: chat.Assistant, Reasoning: reply.Reasoning}
	if reply.Text != "" || len(reply.ToolCalls) == 0 {
		m.Content = &reply.Text
	}
	for _, call := range reply.ToolCalls {
		m.ToolCalls = append(m.ToolCalls, toolCall{ID: call.ID, Type: "function", Function: function{call.Name, call.Arguments}})
	}
	return choice{Message: m, Logprobs: chatLogprobs(reply.Logprobs)}
}

func (chatDialect) piece(_ int, e chat.Event) choice {
	d := &delta{Content: e.Text, Reasoning: e.Reasoning}
	if e.Accepted != nil {
		d.Role = chat.Assistant
	}
	for _, call := range e.ToolCalls {
		out := toolCall{Index: &call.Index, ID: call.ID, Function: function{call.Name, call.Arguments}}
		if call.ID != "" {
			out.Type = "function"
		}
		d.ToolCalls = append(d.ToolCalls, out)
	}
	return choice{Delta: d, Logprobs: chatLogprobs(e.Logprobs)}
}

func chatLogprobs(tokens []chat.Logprob) *logprobs {
	if len(tokens) == 0 {
		return nil
	}
	return &logprobs{Content: Logprobs(tokens)}
}

// Logprobs gives every token a top_logprobs list, which the SDKs' types require.
func Logprobs(tokens []chat.Logprob) []chat.Logprob {
	out := make([]chat.Logprob, len(tokens))
	for i, t := range tokens {
		if t.Top == nil {
			t.Top = []chat.Logprob{}
		}
		out[i] = t
	}
	return out
}
