// Package openai translates OpenAI's chat and text completions.
package openai

import (
	"fmt"

	"github.com/gin-gonic/gin"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/wire"
)

// Mount adds the routes. Those without /v1 are llama-server's.
func Mount(r gin.IRouter, svc wire.Service) {
	r.POST("/v1/chat/completions", wire.Handle(Fail, svc, serveChat))
	r.POST("/chat/completions", wire.Handle(Fail, svc, serveChat))
	r.POST("/v1/completions", wire.Handle(Fail, svc, newTextHandler(false)))
	r.POST("/completions", wire.Handle(Fail, svc, newTextHandler(true)))
	r.POST("/completion", wire.Handle(Fail, svc, newTextHandler(true)))
}

// An Error is a failure in OpenAI's shape.
type Error struct {
	Message string  `json:"message"`
	Type    string  `json:"type"`
	Param   *string `json:"param"`
	Code    *string `json:"code"`
}

type errorBody struct {
	Error Error `json:"error"`
}

// Describe gives e OpenAI's type and code. Agents know a full context by its code or by its wording.
func Describe(e *chat.Error) Error {
	out := Error{Message: e.Message, Type: "invalid_request_error"}
	if e.Param != "" {
		out.Param = &e.Param
	}
	switch e.Kind {
	case chat.ContextFull:
		out.Code = new("context_length_exceeded")
		if e.Param != "" { // one input of an embedding or a reranking request, which the message names
			break
		}
		out.Message = fmt.Sprintf("This model's maximum context length is %d tokens. However, your messages resulted in %d tokens. "+
			"Your input exceeds the context window of this model. Please reduce the length of the messages.", e.ContextTokens, e.PromptTokens)
	case chat.Unauthorized:
		out.Code = new("invalid_api_key")
	case chat.Busy:
		out.Type, out.Code = "rate_limit_error", new("rate_limit_exceeded")
	case chat.Internal, chat.Unavailable:
		out.Type, out.Code = "server_error", new("server_error")
	}
	return out
}

// Fail ends the request with err in OpenAI's shape.
func Fail(c *gin.Context, err error) {
	e := wire.AsError(err)
	wire.Fail(c, e, errorBody{Describe(e)})
}
