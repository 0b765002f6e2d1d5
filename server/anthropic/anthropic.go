// Package anthropic translates Anthropic's Messages API.
package anthropic

import (
	"fmt"
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/wire"
)

// Mount adds the routes.
func Mount(r gin.IRouter, svc wire.Service) {
	r.POST("/v1/messages", wire.Handle(Fail, svc, serveMessages))
	r.POST("/v1/messages/count_tokens", wire.Handle(Fail, svc, countTokens))
}

func serveMessages(c *gin.Context, svc wire.Service) error {
	var body body
	req, err := wire.Receive(c, &body)
	if err != nil {
		return err
	}
	if req.MaxTokens == nil {
		return wire.Invalid("max_tokens", "Field required")
	}
	if body.Stream {
		return wire.Serve(c, svc, wire.SSE, &encoder{req: req}, req)
	}
	hourTokens := 0
	reply, err := svc.Complete(c.Request.Context(), req, func(e chat.Event) error {
		if e.Accepted != nil {
			hourTokens = countHourTokens(req, *e.Accepted)
		}
		return nil
	})
	if err != nil {
		return err
	}
	wire.JSON(c, http.StatusOK, translateReply(hourTokens, reply))
	return nil
}

func countTokens(c *gin.Context, svc wire.Service) error {
	req, err := wire.Receive(c, new(body))
	if err != nil {
		return err
	}
	n, err := svc.CountTokens(c.Request.Context(), req)
	if err != nil {
		return err
	}
	wire.JSON(c, http.StatusOK, struct {
		InputTokens int `json:"input_tokens"`
	}{n})
	return nil
}

type errorBody struct {
	Type  string `json:"type"`
	Error struct {
		Type    string `json:"type"`
		Message string `json:"message"`
	} `json:"error"`
}

var errorTypes = map[chat.ErrorKind]string{
	chat.Internal:     "api_error",
	chat.Invalid:      "invalid_request_error",
	chat.ContextFull:  "invalid_request_error",
	chat.WrongMethod:  "invalid_request_error",
	chat.Unauthorized: "authentication_error",
	chat.Forbidden:    "permission_error",
	chat.NotFound:     "not_found_error",
	chat.TooLarge:     "request_too_large",
	chat.Busy:         "rate_limit_error",
	chat.Unavailable:  "overloaded_error",
}

func describe(e *chat.Error) errorBody {
	out := errorBody{Type: "error"}
	out.Error.Type, out.Error.Message = errorTypes[e.Kind], e.Message
	if e.Kind == chat.ContextFull { // agents read both numbers to choose how much to drop
		out.Error.Message = fmt.Sprintf(
			"prompt is too long: %d tokens > %d maximum",
			e.PromptTokens,
			min(e.ContextTokens, e.PromptTokens-1),
		)
	}
	return out
}

// Fail ends the request with err in Anthropic's shape.
func Fail(c *gin.Context, err error) {
	e := wire.AsError(err)
	wire.Fail(c, e, describe(e))
}
