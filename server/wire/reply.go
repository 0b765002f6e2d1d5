package wire

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/warmkv/warmkv/internal/chat"
)

// encoding lets a token that ends inside a character through, as U+FFFD.
var encoding = json.JoinOptions(Lenient, json.Deterministic(true))

// Marshal encodes a value that is part of a reply.
func Marshal(v any) (jsontext.Value, error) { return json.Marshal(v, encoding) }

// JSON writes a whole reply.
func JSON(c *gin.Context, status int, v any) {
	body, err := Marshal(v)
	if err != nil {
		_ = c.AbortWithError(http.StatusInternalServerError, err)
		return
	}
	allowWrites(c, MaxStall)
	c.Data(status, "application/json", body)
}

func allowWrites(c *gin.Context, d time.Duration) {
	// Only a test's recorder has no deadlines.
	_ = http.NewResponseController(c.Writer).SetWriteDeadline(time.Now().Add(d))
}

// Invalid is a 400 that names the field at fault.
func Invalid(field, format string, args ...any) error {
	return &chat.Error{Kind: chat.Invalid, Param: field, Message: field + ": " + fmt.Sprintf(format, args...)}
}

// AsError is err as a client is told of it.
func AsError(err error) *chat.Error {
	if e, ok := errors.AsType[*chat.Error](err); ok {
		return e
	}
	if errors.Is(err, context.Canceled) {
		return chat.Errorf(chat.Unavailable, "the request was cancelled")
	}
	return chat.Errorf(chat.Internal, "%v", err)
}

// resolveCancellation replaces context.Canceled with the cause of ctx's cancellation, such as a shutdown.
func resolveCancellation(ctx context.Context, err error) error {
	if errors.Is(err, context.Canceled) && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// Status is the HTTP status for a kind of error.
func Status(kind chat.ErrorKind) int {
	switch kind {
	case chat.Invalid, chat.ContextFull:
		return http.StatusBadRequest
	case chat.Unauthorized:
		return http.StatusUnauthorized
	case chat.Forbidden:
		return http.StatusForbidden
	case chat.NotFound:
		return http.StatusNotFound
	case chat.WrongMethod:
		return http.StatusMethodNotAllowed
	case chat.TooLarge:
		return http.StatusRequestEntityTooLarge
	case chat.Busy:
		return http.StatusTooManyRequests
	case chat.Unavailable:
		return http.StatusServiceUnavailable
	}
	return http.StatusInternalServerError
}

// Fail ends the request with e's status and headers, and body, which is e in the protocol's shape.
func Fail(c *gin.Context, e *chat.Error, body any) {
	switch e.Kind {
	case chat.Busy, chat.Unavailable:
		c.Header("Retry-After", strconv.Itoa(max(1, int(math.Ceil(e.RetryAfter.Seconds())))))
	case chat.Unauthorized:
		c.Header("WWW-Authenticate", "Bearer")
	}
	_ = c.Error(e)
	c.Abort()
	JSON(c, Status(e.Kind), body)
}
