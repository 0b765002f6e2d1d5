package server

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/gin-gonic/gin"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/anthropic"
	"github.com/warmkv/warmkv/server/gemini"
	"github.com/warmkv/warmkv/server/ollama"
	"github.com/warmkv/warmkv/server/openai"
	"github.com/warmkv/warmkv/server/responses"
	"github.com/warmkv/warmkv/server/wire"
)

// ParseRequest translates a saved request body, and tells its protocol from its fields.
// A body that chat completions and Anthropic's API would both take is the same prompt in either.
func ParseRequest(body []byte) (*chat.Request, error) {
	var o outline
	skeleton := elideLongStrings(body)
	if err := wire.Decode(skeleton, &o); err != nil {
		return nil, cmp.Or(wire.Decode(body, &o), err) // an offset in the error must be one of body
	}
	switch {
	case o.Fields.Has("contents"):
		return gemini.Parse(body)
	case o.Fields.Has("input") && (o.Fields.Has("system_instruction") || o.Fields.Has("generation_config")):
		return gemini.ParseInteraction(body)
	case ollama.Recognizes(skeleton):
		return ollama.Parse(body)
	case o.Fields.Has("input") || o.Fields.Has("instructions"):
		return responses.Parse(body)
	case o.Fields.Has("prompt"):
		return openai.ParseText(body)
	case o.isAnthropic():
		return anthropic.Parse(body)
	}
	return openai.ParseChat(body)
}

// An outline is as much of a body as shows its protocol.
type outline struct {
	Messages wire.List[struct {
		Content wire.Content[struct {
			Type string `json:"type"`
		}] `json:"content"`
	}] `json:"messages"`
	Tools wire.List[struct {
		Name string `json:"name"`
	}] `json:"tools"`
	Fields wire.Unknown `json:",embed"`
}

func (o *outline) isAnthropic() bool {
	if o.Fields.Has("system") || o.Fields.Has("stop_sequences") || o.Fields.Has("output_config") || len(o.Tools) > 0 && o.Tools[0].Name != "" {
		return true
	}
	ownTypes := []string{"tool_use", "tool_result", "thinking", "redacted_thinking", "image", "document", "search_result"}
	for _, m := range o.Messages {
		for _, block := range m.Content.Items {
			if slices.Contains(ownTypes, block.Type) {
				return true
			}
		}
	}
	return false
}

// warm prefills a request of any protocol, generates nothing, and answers with the receipt.
func warm(c *gin.Context, svc wire.Service) error {
	body, err := wire.Body(c)
	if err != nil {
		return err
	}
	req, err := ParseRequest(body)
	if err != nil {
		return err
	}
	wire.Stamp(c, req)
	req.MaxTokens = new(0)
	reply, err := svc.Complete(c.Request.Context(), req, nil)
	if err != nil {
		return err
	}
	wire.JSON(c, http.StatusOK, reply.Receipt)
	return nil
}
