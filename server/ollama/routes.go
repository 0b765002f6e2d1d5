// Package ollama speaks Ollama's HTTP API.
package ollama

import (
	"net/http"
	"net/url"

	"github.com/gin-gonic/gin"
	"github.com/ollama/ollama/api"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/openai"
	"github.com/warmkv/warmkv/server/wire"
)

// spokenVersion is the release of Ollama whose API this is. Clients turn features on by it.
const spokenVersion = "0.24.0"

type handler = func(*gin.Context, wire.Service) error

// Mount adds Ollama's routes; those on open need no key. Upstream is the Ollama that warmkv drives, or nil.
func Mount(open, r gin.IRouter, svc wire.Service, upstream *url.URL, version string) {
	own := func(f handler) gin.HandlerFunc { return wire.Handle(Fail, svc, f) }
	open.HEAD("/", func(c *gin.Context) { c.Status(http.StatusOK) })
	r.POST("/api/chat", own(serveChat(upstream)))
	r.POST("/api/generate", own(serveGenerate(upstream)))

	// The routes below are Ollama's to answer, when there is one.
	route := func(f handler) gin.HandlerFunc {
		if upstream != nil {
			return forwarder(upstream)
		}
		return own(f)
	}
	reads := []string{http.MethodGet, http.MethodHead}
	r.Match(reads, "/api/version", route(showVersion(version)))
	r.Match(reads, "/api/tags", route(tags))
	r.GET("/api/ps", route(ps))
	r.POST("/api/show", route(show))

	store := route(refuse("warmkv serves the models that --model names and keeps no store of its own; " +
		"send this to Ollama itself, or start warmkv with --ollama, which forwards it"))
	for _, path := range []string{"/api/pull", "/api/create", "/api/copy"} {
		r.POST(path, store)
	}
	r.DELETE("/api/delete", store)
	r.Match([]string{http.MethodPost, http.MethodHead}, "/api/blobs/:digest", store)

	r.POST("/api/embed", route(serveEmbed))
	r.POST("/api/embeddings", route(serveLegacyEmbedding))
	if upstream != nil {
		r.POST("/v1/embeddings", forwarder(upstream))
	} else {
		r.POST("/v1/embeddings", wire.Handle(openai.Fail, svc, openai.ServeEmbeddings))
	}

	account := own(refuse("warmkv never forwards what acts with the ollama.com account of this machine's owner; send this to Ollama itself"))
	for _, path := range []string{"/api/push", "/api/me", "/api/signout", "/api/experimental/web_search", "/api/experimental/web_fetch"} {
		r.POST(path, account)
	}
}

func refuse(reason string) handler {
	return func(c *gin.Context, _ wire.Service) error {
		return chat.Errorf(chat.Invalid, "%s: %s", c.FullPath(), reason)
	}
}

type failure struct {
	Error  string `json:"error"`
	Status int    `json:"status,omitzero"` // in a stream, whose own status has gone out
}

// Fail ends the request with err in Ollama's shape.
func Fail(c *gin.Context, err error) {
	e := wire.AsError(err)
	wire.Fail(c, e, failure{Error: message(e)})
}

// message opens an overflow with Ollama's own words, which agents look for before they compact.
func message(e *chat.Error) string {
	if e.Kind == chat.ContextFull {
		return "the input length exceeds the context length: " + e.Message
	}
	return e.Message
}

func serveChat(upstream *url.URL) handler {
	return func(c *gin.Context, svc wire.Service) error {
		var body chatBody
		req, err := wire.Receive(c, &body)
		if err != nil {
			return err
		}
		return answer(c, svc, upstream, &body.common, &encoder{req: req, model: req.Model})
	}
}

func serveGenerate(upstream *url.URL) handler {
	return func(c *gin.Context, svc wire.Service) error {
		body := generateBody{fills: upstream != nil}
		req, err := wire.Receive(c, &body)
		if err != nil {
			return err
		}
		return answer(c, svc, upstream, &body.common, &encoder{req: req, model: req.Model, generate: true})
	}
}

// load answers a request with no prompt, which loads or unloads its model.
func load(c *gin.Context, svc wire.Service, upstream *url.URL, enc *encoder) error {
	if err := svc.Load(c.Request.Context(), enc.req); err != nil {
		return err
	}
	done := enc.line(chat.Event{})
	done.Done, done.DoneReason = true, "load"
	if keep := enc.req.KeepAlive; keep != nil && *keep == 0 {
		done.DoneReason = "unload"
		if upstream != nil && enc.model != "" { // another client, or a forwarded route, may have loaded it
			unload := &api.GenerateRequest{Model: enc.model, KeepAlive: &api.Duration{}}
			if err := api.NewClient(upstream, http.DefaultClient).Generate(c.Request.Context(), unload, func(api.GenerateResponse) error { return nil }); err != nil {
				return unreachable(upstream, err)
			}
		}
	}
	wire.JSON(c, http.StatusOK, done)
	return nil
}

func answer(c *gin.Context, svc wire.Service, upstream *url.URL, body *common, enc *encoder) error {
	switch req := enc.req; {
	case req.Raw == nil && len(req.Messages) == 0:
		return load(c, svc, upstream, enc)
	case body.Stream == nil || *body.Stream:
		return wire.Serve(c, svc, wire.NDJSON, enc, req)
	default:
		reply, err := svc.Complete(c.Request.Context(), req, nil)
		if err != nil {
			return err
		}
		wire.JSON(c, http.StatusOK, enc.whole(reply))
		return nil
	}
}
