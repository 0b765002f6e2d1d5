package schema

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
)

// Rewrite calls visit with every subschema, children first, and returns the schema with visit's changes.
// The contents of "const", "enum", "default" and "examples" are data, and are not visited.
//
// A boolean in place of a property's or an item's schema is visited as its object equivalent, {} or {"not":{}},
// with isBoolean set. It stays a boolean unless visit modifies it.
func Rewrite(schema jsontext.Value, visit func(subschema *Object, isBoolean bool)) (jsontext.Value, error) {
	text, kind := schema, schema.Kind()
	switch kind {
	case '{':
	case 't':
		text = jsontext.Value(`{}`)
	case 'f':
		text = jsontext.Value(`{"not":{}}`)
	case '[':
		return rewriteArray(schema, visit)
	default:
		return schema, nil
	}
	object, err := ParseObject(text)
	if err != nil {
		return nil, err
	}
	if kind == '{' {
		err = object.replaceValues(func(m member) (jsontext.Value, error) { return rewriteKeyword(m, visit) })
		if err != nil {
			return nil, err
		}
	}
	visit(object, kind != '{')
	if !object.modified {
		return schema, nil
	}
	return object.Encode(), nil
}

func rewriteKeyword(keyword member, visit func(*Object, bool)) (jsontext.Value, error) {
	switch keyword.name {
	case "items", "prefixItems", "anyOf", "oneOf", "allOf", "not", "if", "then", "else", "contains", "propertyNames":
		return Rewrite(keyword.value, visit)
	case "additionalProperties", "additionalItems", "unevaluatedProperties", "unevaluatedItems":
		if keyword.value.Kind() == '{' { // a boolean is the usual form of these
			return Rewrite(keyword.value, visit)
		}
	case "properties", "patternProperties", "dependentSchemas", "$defs", "definitions":
		if keyword.value.Kind() == '{' {
			return rewriteMap(keyword.value, visit)
		}
	}
	return keyword.value, nil
}

func rewriteMap(text jsontext.Value, visit func(*Object, bool)) (jsontext.Value, error) {
	object, err := ParseObject(text)
	if err != nil {
		return nil, err
	}
	err = object.replaceValues(func(m member) (jsontext.Value, error) { return Rewrite(m.value, visit) })
	if err != nil || !object.modified {
		return text, err
	}
	return object.Encode(), nil
}

func rewriteArray(text jsontext.Value, visit func(*Object, bool)) (jsontext.Value, error) {
	var items []jsontext.Value
	if err := json.Unmarshal(text, &items, lenient); err != nil {
		return nil, err
	}
	modified := false
	for i, item := range items {
		rewritten, err := Rewrite(item, visit)
		if err != nil {
			return nil, err
		}
		items[i], modified = rewritten, modified || !bytes.Equal(rewritten, item)
	}
	if !modified {
		return text, nil
	}
	return json.Marshal(items, lenient)
}

func (o *Object) replaceValues(replace func(member) (jsontext.Value, error)) error {
	for i, m := range o.members {
		value, err := replace(m)
		if err != nil {
			return err
		}
		o.members[i].value, o.modified = value, o.modified || !bytes.Equal(value, m.value)
	}
	return nil
}
