// Package jsonfile reads JSON from users' files, in the forms that editors and exporters save it.
package jsonfile

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"math"
	"reflect"
	"strconv"

	"github.com/shopspring/decimal"

	"github.com/warmkv/warmkv/internal/chat"
)

// A Value is one JSON value of a file.
type Value struct {
	Text jsontext.Value
	Line int // of its first byte, from 1
}

var integerOptions = json.WithUnmarshalers(json.JoinUnmarshalers(
	json.UnmarshalFromFunc(unmarshalInteger[int]), json.UnmarshalFromFunc(unmarshalInteger[int64])))

func unmarshalInteger[T int | int64](dec *jsontext.Decoder, n *T) error {
	if dec.PeekKind() != '0' {
		return errors.ErrUnsupported // the default unmarshaler reports the type mismatch
	}
	text, err := dec.ReadValue()
	if err != nil {
		return err
	}
	integer, err := ParseInteger(string(text))
	*n = T(integer)
	return err
}

// ParseInteger accepts 12.0 and 1.2e1 for 12, as data frames export it, if a float64 holds the value exactly.
func ParseInteger(text string) (int64, error) {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return n, nil
	}
	f, err := strconv.ParseFloat(text, 64)
	if err != nil || f != math.Trunc(f) || math.Abs(f) > 1<<53 {
		return 0, errors.New("expected a whole number")
	}
	return int64(f), nil
}

// Decode unmarshals v into target. Its error names the line and the field, and no Go type.
func (v Value) Decode(target any, options ...json.Options) error {
	err := json.Unmarshal(v.Text, target, append(options, integerOptions)...)
	if err == nil {
		return nil
	}
	var offset int64
	if e, ok := errors.AsType[*json.SemanticError](err); ok {
		offset, err = e.ByteOffset, describeSemanticError(e)
		if e.JSONPointer != "" {
			err = fmt.Errorf("%.100s: %w", e.JSONPointer[1:], err)
		}
	} else if e, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		offset, err = e.ByteOffset, describeSyntaxError(e)
	}
	return fmt.Errorf("line %d: %w", v.Line+countLines(v.Text[:min(offset, int64(len(v.Text)))]), err)
}

func countLines(text []byte) int { return bytes.Count(text, []byte("\n")) }

func describeSyntaxError(e *jsontext.SyntacticError) error {
	if errors.Is(e, io.ErrUnexpectedEOF) {
		return errors.New("the JSON ends early")
	}
	return fmt.Errorf("not valid JSON: %w", e.Err)
}

func describeSemanticError(e *json.SemanticError) error {
	switch {
	case errors.Is(e.Err, json.ErrUnknownName):
		return errors.New("no such field")
	case e.GoType == reflect.TypeFor[decimal.Decimal]():
		return errors.New("expected a number")
	case e.Err != nil && !errors.Is(e.Err, strconv.ErrSyntax):
		return e.Err
	}
	return errors.New("expected " + chat.TypeName(e.GoType))
}
