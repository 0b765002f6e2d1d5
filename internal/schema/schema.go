// Package schema rewrites JSON schemas with their key order intact, and validates JSON against them.
package schema

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"slices"
	"strconv"
)

var lenient = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

// An Object is a JSON object, usually one subschema, with its members in source order.
type Object struct {
	members  []member
	modified bool
}

type member struct {
	name  string
	value jsontext.Value
}

// ParseObject splits a JSON object into its members, whose values alias text.
func ParseObject(text jsontext.Value) (*Object, error) {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(text), lenient)
	if decoder.PeekKind() != '{' {
		return nil, fmt.Errorf("expected a JSON object, got %.20q", text)
	}
	if _, err := decoder.ReadToken(); err != nil {
		return nil, err
	}
	object := new(Object)
	for decoder.PeekKind() != '}' {
		token, err := decoder.ReadToken()
		if err != nil {
			return nil, err
		}
		name := token.String()
		value, err := decoder.ReadValue()
		if err != nil {
			return nil, err
		}
		end := int(decoder.InputOffset())
		object.members = append(object.members, member{name, text[end-len(value) : end : end]})
	}
	return object, nil
}

// Get returns a member's value, or nil.
func (o *Object) Get(name string) jsontext.Value {
	for _, m := range slices.Backward(o.members) {
		if m.name == name {
			return m.value
		}
	}
	return nil
}

// Has reports whether the object has the member.
func (o *Object) Has(name string) bool { return o.Get(name) != nil }

// GetNumber returns a member's value if it is a number within the range of float64.
func (o *Object) GetNumber(name string) (float64, bool) {
	value := o.Get(name)
	if value.Kind() != '0' {
		return 0, false
	}
	number, err := strconv.ParseFloat(string(value), 64)
	return number, err == nil
}

// GetString returns a member's value if it is a string.
func (o *Object) GetString(name string) (string, bool) {
	value := o.Get(name)
	if value.Kind() != '"' {
		return "", false
	}
	var text string
	err := json.Unmarshal(value, &text, lenient)
	return text, err == nil
}

// GetStrings returns a member's value if it is a string or an array of strings, as "type" may be.
func (o *Object) GetStrings(name string) []string {
	if text, ok := o.GetString(name); ok {
		return []string{text}
	}
	var texts []string
	if value := o.Get(name); value.Kind() != '[' || json.Unmarshal(value, &texts, lenient) != nil {
		return nil
	}
	return texts
}

// HasType reports whether the subschema's "type" is, or includes, name.
func (o *Object) HasType(name string) bool { return slices.Contains(o.GetStrings("type"), name) }

// Set replaces or appends a member. value is JSON text.
func (o *Object) Set(name, value string) {
	o.modified = true
	for i, m := range slices.Backward(o.members) {
		if m.name == name {
			o.members[i].value = jsontext.Value(value)
			return
		}
	}
	o.members = append(o.members, member{name, jsontext.Value(value)})
}

// Delete removes the named members.
func (o *Object) Delete(names ...string) {
	count := len(o.members)
	o.members = slices.DeleteFunc(o.members, func(m member) bool { return slices.Contains(names, m.name) })
	o.modified = o.modified || len(o.members) != count
}

// Encode returns the object as JSON text.
func (o *Object) Encode() jsontext.Value {
	text := []byte{'{'}
	for i, m := range o.members {
		if i > 0 {
			text = append(text, ',')
		}
		text = append(append(append(text, Quote(m.name)...), ':'), m.value...)
	}
	return append(text, '}')
}

// Quote returns text as a JSON string. Invalid UTF-8 becomes U+FFFD.
func Quote(text string) string {
	quoted, _ := jsontext.AppendQuote(nil, text) // the only error reports that replacement
	return string(quoted)
}
