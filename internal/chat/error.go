package chat

import (
	"fmt"
	"reflect"
	"time"
)

// ErrorKind is what a protocol needs to choose a status and a code.
type ErrorKind int

// The kinds.
const (
	Internal     ErrorKind = iota // 500
	Invalid                       // 400
	ContextFull                   // 400, in the provider's own wording, so that agents compact
	Unauthorized                  // 401
	Forbidden                     // 403
	NotFound                      // 404
	TooLarge                      // 413
	Busy                          // 429
	Unavailable                   // 503
	WrongMethod                   // 405
)

// An Error is a failure that a client may be told of.
type Error struct {
	Kind    ErrorKind
	Message string
	Param   string // the field at fault, if known

	PromptTokens, ContextTokens int           // for ContextFull
	RetryAfter                  time.Duration // for Busy
}

func (e *Error) Error() string { return e.Message }

// Errorf makes an Error of the given kind.
func Errorf(kind ErrorKind, format string, args ...any) *Error {
	return &Error{Kind: kind, Message: fmt.Sprintf(format, args...)}
}

// Overflow is the error for a prompt that leaves no room for an answer.
func Overflow(promptTokens, contextTokens int) *Error {
	e := Errorf(ContextFull, "the prompt has %d tokens, but the context holds %d, answer included", promptTokens, contextTokens)
	e.PromptTokens, e.ContextTokens = promptTokens, contextTokens
	return e
}

// TypeName says in an error what JSON a Go type takes.
func TypeName(t reflect.Type) string {
	switch t.Kind() {
	case reflect.String:
		return "a string"
	case reflect.Bool:
		return "a boolean"
	case reflect.Slice, reflect.Array:
		return "an array"
	case reflect.Struct, reflect.Map:
		return "an object"
	case reflect.Float32, reflect.Float64:
		return "a number"
	}
	return "a whole number"
}
