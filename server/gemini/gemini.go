// Package gemini translates the Gemini Developer API: generateContent, explicit caches and the Interactions API.
//
// Google accepts each field in camelCase and in snake_case, which the tag option case:ignore reproduces.
package gemini

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/gin-gonic/gin"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/wire"
)

// Recognizes reports whether r is for this API. Under /v1, OpenAI's API has the same paths for its models.
func Recognizes(r *http.Request) bool {
	path := r.URL.Path
	isModelCall := r.Method == http.MethodPost && strings.HasPrefix(path, "/v1/models/")
	hasGoogleKey := r.Header.Get("X-Goog-Api-Key") != "" || r.URL.Query().Has("key")
	return strings.Contains(path, "/v1beta/") || isModelCall || hasGoogleKey && strings.HasPrefix(path, "/v1/models") ||
		strings.HasPrefix(path, "/v1/cachedContents") || strings.HasPrefix(path, "/v1/interactions")
}

// InterceptModels answers Gemini's clients at GET /v1/models and /v1/models/*name, before those routes' own handlers.
func InterceptModels(svc wire.Service) gin.HandlerFunc {
	handler := wire.Handle(Fail, svc, getModel)
	return func(c *gin.Context) {
		if Recognizes(c.Request) {
			handler(c)
			c.Abort()
		}
	}
}

// Mount adds the routes under /v1beta and /v1, except those that InterceptModels serves.
func Mount(r gin.IRouter, svc wire.Service) {
	for _, route := range []struct {
		method, path string
		handler      func(*gin.Context, wire.Service) error
	}{
		{http.MethodPost, "models/*name", callModel},
		{http.MethodPost, "cachedContents", createCache},
		{http.MethodGet, "cachedContents", listCaches},
		{http.MethodGet, "cachedContents/:id", getCache},
		{http.MethodPatch, "cachedContents/:id", updateCache},
		{http.MethodDelete, "cachedContents/:id", deleteCache},
		{http.MethodPost, "interactions", createInteraction},
		{http.MethodGet, "interactions/:id", getInteraction},
		{http.MethodDelete, "interactions/:id", deleteInteraction},
	} {
		for _, prefix := range []string{"/v1beta/", "/v1/"} {
			r.Handle(route.method, prefix+route.path, wire.Handle(Fail, svc, route.handler))
		}
	}
	r.GET("/v1beta/models", wire.Handle(Fail, svc, listModels))
	r.GET("/v1beta/models/*name", wire.Handle(Fail, svc, getModel))
}

// callModel takes the method from after the last colon, since a model's name may have colons too.
func callModel(c *gin.Context, svc wire.Service) error {
	model, method, _ := strings.CutLast(strings.TrimPrefix(c.Param("name"), "/"), ":")
	switch method {
	case "generateContent":
		return generateContent(c, svc, model, false)
	case "streamGenerateContent":
		return generateContent(c, svc, model, true)
	case "countTokens":
		return countTokens(c, svc, model)
	}
	return chat.Errorf(chat.NotFound,
		"the method %q is not served: use generateContent, streamGenerateContent or countTokens", wire.Clip(method))
}

func generateContent(c *gin.Context, svc wire.Service, model string, streams bool) error {
	b := new(body)
	if err := wire.Bind(c, b); err != nil {
		return err
	}
	req, err := b.resolve(c, svc, model)
	if err != nil {
		return err
	}
	answer := newAnswer(b)
	if streams && c.Query("alt") == "sse" {
		requests := make([]*chat.Request, answer.candidateCount)
		for i := range requests {
			requests[i] = newCandidateRequest(req, i)
		}
		err = wire.Serve(c, svc, wire.SSE, &encoder{answer: answer}, requests...)
	} else {
		err = answer.writeWhole(c, svc, req, streams)
	}
	if err == nil && b.cache != nil && answer.usage != nil {
		b.cache.restorePin(c, svc, answer.usage.Cached)
	}
	return err
}

func countTokens(c *gin.Context, svc wire.Service, model string) error {
	var request struct {
		body
		Whole *body `json:"generateContentRequest,case:ignore"`
	}
	if err := wire.Bind(c, &request); err != nil {
		return err
	}
	b := &request.body
	if request.Whole != nil {
		if len(b.Contents) > 0 {
			return wire.Invalid("contents", "send contents or generateContentRequest, not both")
		}
		b = request.Whole
	}
	req, err := b.resolve(c, svc, model)
	if err != nil {
		return err
	}
	tokenCount, err := svc.CountTokens(c.Request.Context(), req)
	if err != nil {
		return err
	}
	wire.JSON(c, http.StatusOK, struct {
		Total  int `json:"totalTokens"`
		Cached int `json:"cachedContentTokenCount,omitzero"`
	}{tokenCount, req.Cache.Stored.ReadTokens})
	return nil
}

type errorBody struct {
	Error errorDetail `json:"error"`
}

type errorDetail struct {
	Code    any    `json:"code"` // the HTTP status, but a string in the Interactions API
	Message string `json:"message"`
	Status  string `json:"status"`
}

var errorStatuses = map[chat.ErrorKind]string{
	chat.Internal:     "INTERNAL",
	chat.Invalid:      "INVALID_ARGUMENT",
	chat.ContextFull:  "INVALID_ARGUMENT",
	chat.TooLarge:     "INVALID_ARGUMENT",
	chat.WrongMethod:  "UNIMPLEMENTED",
	chat.Unauthorized: "UNAUTHENTICATED",
	chat.Forbidden:    "PERMISSION_DENIED",
	chat.NotFound:     "NOT_FOUND",
	chat.Busy:         "RESOURCE_EXHAUSTED",
	chat.Unavailable:  "UNAVAILABLE",
}

func describeError(e *chat.Error, isInteraction bool) errorDetail {
	detail := errorDetail{wire.Status(e.Kind), e.Message, errorStatuses[e.Kind]}
	if e.Kind == chat.ContextFull {
		detail.Message = fmt.Sprintf("The input token count (%d) exceeds the maximum number of tokens allowed (%d).",
			e.PromptTokens, min(e.ContextTokens, e.PromptTokens-1))
	}
	if isInteraction {
		detail.Code = strings.ToLower(detail.Status)
	}
	return detail
}

// Fail ends the request with err in Google's shape.
func Fail(c *gin.Context, err error) {
	e := wire.AsError(err)
	wire.Fail(c, e, errorBody{describeError(e, strings.Contains(c.FullPath(), "/interactions"))})
}
