package wire

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/gin-gonic/gin"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/warmkv/warmkv/internal/chat"
)

// Lenient reads JSON as JavaScript writes it: a string cut inside an emoji has a lone surrogate.
var Lenient = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

var decoding = json.JoinOptions(Lenient, json.WithUnmarshalers(json.JoinUnmarshalers(
	json.UnmarshalFromFunc(wholeNumber[int]), json.UnmarshalFromFunc(wholeNumber[int64]))))

// wholeNumber accepts 150.0 for 150, which is what a slider in a Python client sends.
func wholeNumber[T int | int64](dec *jsontext.Decoder, n *T) error {
	if dec.PeekKind() != '0' {
		return errors.ErrUnsupported
	}
	text, err := dec.ReadValue()
	if err != nil {
		return err
	}
	if i, err := strconv.ParseInt(string(text), 10, 64); err == nil {
		*n = T(i)
		return nil
	}
	f, err := strconv.ParseFloat(string(text), 64)
	if err != nil || f != math.Trunc(f) || math.Abs(f) >= 1<<63 {
		return errors.New("expected a whole number within 64 bits")
	}
	*n = T(f)
	return nil
}

// Body reads the request's body, up to MaxBodyBytes.
func Body(c *gin.Context) ([]byte, error) {
	tooLarge := func() error {
		return chat.Errorf(chat.TooLarge, "the request body is over the limit of %d MiB", MaxBodyBytes>>20)
	}
	if c.Request.ContentLength > MaxBodyBytes {
		return nil, tooLarge()
	}
	if coding := c.GetHeader("Content-Encoding"); coding != "" && coding != "identity" {
		return nil, chat.Errorf(chat.Invalid, "Content-Encoding %q is not supported: send the body uncompressed", Clip(coding))
	}
	// Only a test's recorder has no deadlines. One that stayed set would cancel a long answer.
	conn := http.NewResponseController(c.Writer)
	_ = conn.SetReadDeadline(time.Now().Add(MaxUpload))
	// A claimed length alone reserves only so much.
	const trustedBytes = 4 << 20
	buf := bytes.NewBuffer(make([]byte, 0, min(max(c.Request.ContentLength, 0), trustedBytes)+bytes.MinRead))
	_, err := buf.ReadFrom(http.MaxBytesReader(c.Writer, c.Request.Body, MaxBodyBytes))
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return nil, tooLarge()
	} else if err != nil {
		return nil, chat.Errorf(chat.Invalid, "the request body ended early: %v", err)
	}
	_ = conn.SetReadDeadline(time.Time{})
	return buf.Bytes(), nil
}

// Bind reads the request's body and decodes it into v.
func Bind(c *gin.Context, v any) error {
	body, err := Body(c)
	if err != nil {
		return err
	}
	return Decode(body, v)
}

// Text decodes what an editor saved: UTF-8, or UTF-8 or UTF-16 after a byte-order mark.
func Text(saved []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), saved)
	return text, err
}

// Decode reads a JSON body into v within the limits. Its errors are *chat.Error and name the field.
func Decode(body []byte, v any) (err error) {
	if !bytes.HasPrefix(body, []byte("{")) { // spares the usual body a copy
		if body, err = Text(body); err != nil {
			return chat.Errorf(chat.Invalid, "the body is not text: %v", err)
		}
	}
	if len(bytes.TrimSpace(body)) == 0 {
		return chat.Errorf(chat.Invalid, "the body is empty: send a JSON object")
	}
	if err := checkShape(body); err != nil {
		return err
	}
	if err := json.Unmarshal(body, v, decoding); err != nil {
		return describe(err)
	}
	return nil
}

// describe rewrites a decoding error in the client's terms, without Go's type names.
func describe(err error) error {
	if e, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		if errors.Is(e.Err, io.ErrUnexpectedEOF) {
			return chat.Errorf(chat.Invalid, "the body is not valid JSON: it ends early, at byte %d", e.ByteOffset)
		}
		return chat.Errorf(chat.Invalid, "the body is not valid JSON: %v, at byte %d", e.Err, e.ByteOffset)
	}
	e, ok := errors.AsType[*json.SemanticError](err)
	if !ok {
		return chat.Errorf(chat.Invalid, "the body is not valid JSON: %v", err)
	}
	field := fieldPath(e.JSONPointer)
	if e.Err != nil {
		return Invalid(field, "%v", e.Err)
	}
	return Invalid(field, "expected %s, got %s", chat.TypeName(e.GoType), KindName(e.JSONKind))
}

// fieldPath spells /messages/0/content as messages[0].content.
func fieldPath(p jsontext.Pointer) string {
	var path strings.Builder
	for name := range p.Tokens() {
		if _, err := strconv.Atoi(name); err == nil {
			path.WriteString("[" + name + "]")
		} else {
			path.WriteString("." + Clip(name))
		}
	}
	if path.Len() == 0 {
		return "body"
	}
	return strings.TrimPrefix(path.String(), ".")
}

// KindName names a kind of JSON value in an error.
func KindName(k jsontext.Kind) string {
	switch k {
	case '"':
		return "a string"
	case 't', 'f':
		return "a boolean"
	case '[':
		return "an array"
	case '{':
		return "an object"
	case '0':
		return "a number"
	}
	return "null"
}
