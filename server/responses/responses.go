// Package responses translates OpenAI's Responses API.
package responses

import (
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/openai"
	"github.com/warmkv/warmkv/server/wire"
)

// Mount adds the routes.
func Mount(r gin.IRouter, svc wire.Service) {
	for _, path := range []string{"/v1/responses", "/responses"} { // llama-server has both
		r.POST(path, wire.Handle(openai.Fail, svc, serve))
		r.POST(path+"/input_tokens", wire.Handle(openai.Fail, svc, countTokens))
		r.GET(path+"/:id", wire.Handle(openai.Fail, svc, getResponse))
		r.DELETE(path+"/:id", wire.Handle(openai.Fail, svc, deleteResponse))
	}
}

// receive reads a request into b, and translates it with the stored items that it refers to.
// The function that it returns stores the request's response.
func receive(c *gin.Context, svc wire.Service, b *body) (*chat.Request, func(response) error, error) {
	data, err := wire.Body(c)
	if err != nil {
		return nil, nil, err
	}
	stored := &storage{c: c, svc: svc}
	req, err := wire.Parse(data, &resolvedBody{body: b, storage: stored})
	if err != nil {
		return nil, nil, err
	}
	wire.Stamp(c, req)
	return req, func(out response) error { return stored.save(data, out) }, nil
}

func serve(c *gin.Context, svc wire.Service) error {
	var body body
	req, save, err := receive(c, svc, &body)
	if err != nil {
		return err
	}
	a := newAnswer(&body, req, save)
	if body.Stream {
		return wire.Serve(c, svc, wire.SSE, &encoder{answer: a}, req)
	}
	reply, err := svc.Complete(c.Request.Context(), req, func(e chat.Event) error {
		a.observe(e)
		return nil
	})
	if err != nil {
		return err
	}
	a.name(reply.Receipt.ID, reply.Receipt.Model)
	for _, b := range wire.BlocksOf(reply) {
		a.output = append(a.output, a.item(b, completed))
	}
	out, receipt := a.final(reply)
	out.Receipt = receipt
	wire.JSON(c, http.StatusOK, out)
	return nil
}

func countTokens(c *gin.Context, svc wire.Service) error {
	req, _, err := receive(c, svc, new(body))
	if err != nil {
		return err
	}
	n, err := svc.CountTokens(c.Request.Context(), req)
	if err != nil {
		return err
	}
	wire.JSON(c, http.StatusOK, struct {
		Object      string `json:"object"`
		InputTokens int    `json:"input_tokens"`
	}{"response.input_tokens", n})
	return nil
}
