package wire

import (
	"github.com/gin-gonic/gin"

	"github.com/warmkv/warmkv/internal/chat"
)

// Handle adapts a handler that returns its error, which fail then writes in the protocol's shape.
// The handler's service sets the response's receipt headers.
func Handle(fail func(*gin.Context, error), svc Service, handler func(*gin.Context, Service) error) gin.HandlerFunc {
	return func(c *gin.Context) {
		err := handler(c, &receiptHeaderService{Service: svc, header: c.Writer.Header()})
		if err != nil {
			fail(c, resolveCancellation(c.Request.Context(), err))
		}
	}
}

// A Translator is a pointer to one protocol's request body.
type Translator interface {
	Translate() (*chat.Request, error)
}

// Parse decodes data into body, translates it and checks the limits.
func Parse(data []byte, body Translator) (*chat.Request, error) {
	if err := Decode(data, body); err != nil {
		return nil, err
	}
	req, err := body.Translate()
	if err == nil {
		err = Check(req)
	}
	if err != nil {
		return nil, err
	}
	return req, nil
}

// Receive parses the HTTP request's body and stamps the result.
func Receive(c *gin.Context, body Translator) (*chat.Request, error) {
	data, err := Body(c)
	if err != nil {
		return nil, err
	}
	req, err := Parse(data, body)
	if err != nil {
		return nil, err
	}
	Stamp(c, req)
	return req, nil
}
