package wire

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/warmkv/warmkv/internal/chat"
)

// A List is a JSON array that is refused as soon as it passes MaxMessages items.
type List[T any] []T

// UnmarshalJSONFrom implements json.UnmarshalerFrom.
func (l *List[T]) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	if dec.PeekKind() != '[' {
		return json.UnmarshalDecode(dec, (*[]T)(l))
	}
	if _, err := dec.ReadToken(); err != nil {
		return err
	}
	items := []T{}
	for dec.PeekKind() != ']' {
		if len(items) == MaxMessages {
			return fmt.Errorf("the list is over the limit of %d items", MaxMessages)
		}
		var zero T
		items = append(items, zero)
		if err := json.UnmarshalDecode(dec, &items[len(items)-1]); err != nil {
			return err
		}
	}
	*l = items
	_, err := dec.ReadToken()
	return err
}

// TextOr is a field that holds either a string or a T, as content and tool_choice do.
type TextOr[T any] struct {
	IsText bool
	Text   string
	Value  T
}

// UnmarshalJSONFrom implements json.UnmarshalerFrom.
func (t *TextOr[T]) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	*t = TextOr[T]{IsText: dec.PeekKind() == '"'}
	if t.IsText {
		return json.UnmarshalDecode(dec, &t.Text)
	}
	return json.UnmarshalDecode(dec, &t.Value)
}

// Raw is JSON that is passed on with its key order and keywords intact. It is held compact and
// as valid UTF-8, so that equal values from different clients are equal bytes. Null is nil.
type Raw jsontext.Value

// UnmarshalJSONFrom implements json.UnmarshalerFrom.
func (r *Raw) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	v, err := dec.ReadValue()
	if err != nil || v.Kind() == 'n' {
		*r = nil
		return err
	}
	*r, err = jsontext.AppendFormat(make([]byte, 0, len(v)), v, Lenient)
	return err
}

// Object returns the value, which must be an object or absent.
func (r Raw) Object(field string) (jsontext.Value, error) {
	v := jsontext.Value(r)
	if v != nil && v.Kind() != '{' {
		return nil, Invalid(field, "expected an object, got %s", KindName(v.Kind()))
	}
	return v, nil
}

// Arguments spells a tool call's arguments as Raw does, so that protocols that send them as a
// string agree with those that send an object. Text that is not JSON stays as it is.
func Arguments(text string) string {
	if text == "" {
		return "{}"
	}
	compact, err := jsontext.AppendFormat(nil, []byte(text), Lenient)
	if err != nil {
		return text
	}
	return string(compact)
}

// ArgumentsObject returns a call's arguments for a field that must be an object: {} if max_tokens cut them off.
func ArgumentsObject(text string) jsontext.Value {
	if value := jsontext.Value(text); value.Kind() == '{' && value.IsValid(Lenient) {
		return value
	}
	return jsontext.Value("{}")
}

// Unknown gathers the fields that a struct does not name, when it is tagged `json:",embed"`.
type Unknown map[string]unread

// unread is a value that is skipped; it is true unless the value was null.
type unread bool

func (u *unread) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	*u = dec.PeekKind() != 'n'
	return dec.SkipValue()
}

// Has reports whether the field was sent, and not as null.
func (u Unknown) Has(name string) bool { return bool(u[name]) }

// List adds the fields to req.Ignored, each after prefix.
func (u Unknown) List(req *chat.Request, prefix string) {
	if len(u) == 0 {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(u)) {
		if u[name] {
			Ignore(req, prefix+name)
		}
	}
}

// Ignore notes in the receipt that translation dropped something. The list is bounded, since receipts are kept.
func Ignore(req *chat.Request, what string) {
	if what = Clip(what); len(req.Ignored) < maxIgnored && !slices.Contains(req.Ignored, what) {
		req.Ignored = append(req.Ignored, what)
	}
}

// Clip shortens a client's word for an error or a receipt.
func Clip(s string) string {
	if len(s) <= maxNameBytes {
		return s
	}
	return strings.ToValidUTF8(s[:maxNameBytes], "") + "…"
}
