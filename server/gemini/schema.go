package gemini

import (
	"cmp"
	"encoding/json/jsontext"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/warmkv/warmkv/server/wire"
)

// This file converts Google's schema dialect to JSON Schema. It keeps the order of keys, which orders the output.

// selectSchema returns whichever of a field's two forms is set, as JSON Schema.
func selectSchema(field string, dialect, plain wire.Schema) (jsontext.Value, error) {
	switch {
	case dialect == nil:
		return plain.Value(), nil
	case plain != nil:
		return nil, wire.Invalid(field, "it cannot be combined with its JsonSchema form")
	}
	return jsontext.Value(convertSchema(gjson.ParseBytes(dialect))), nil
}

// keywords maps the dialect's other spellings to JSON Schema's.
var keywords = map[string]string{
	"any_of": "anyOf", "min_items": "minItems", "max_items": "maxItems", "min_length": "minLength",
	"max_length": "maxLength", "min_properties": "minProperties", "max_properties": "maxProperties",
	"additional_properties": "additionalProperties", "property_ordering": "propertyOrdering",
	"ref": "$ref", "defs": "$defs",
}

// convertSchema passes on a value of the wrong type, which the check of the schema then names.
func convertSchema(schema gjson.Result) string {
	if !schema.IsObject() {
		return schema.Raw
	}
	var members []string
	typeName := strings.ToLower(schema.Get("type").Str)
	for key, value := range schema.ForEach {
		keyword, text := key.Raw, value.Raw
		name := cmp.Or(keywords[key.Str], key.Str)
		if name != key.Str {
			keyword = `"` + name + `"`
		}
		switch name {
		case "nullable", "propertyOrdering":
			continue
		case "type":
			if typeName == "type_unspecified" {
				continue
			}
			text = strings.ToLower(text)
		case "format":
			if value.Str == "enum" {
				continue
			}
		case "$ref":
			text = strings.Replace(text, "#/defs/", "#/$defs/", 1)
		case "items", "additionalProperties":
			text = convertSchema(value)
		case "anyOf":
			text = convertElements(value, convertSchema)
		case "properties", "$defs":
			ordering := cmp.Or(schema.Get("propertyOrdering").Raw, schema.Get("property_ordering").Raw)
			text = convertProperties(value, ordering)
		case "enum":
			if typeName == "integer" || typeName == "number" {
				text = convertElements(value, unquoteNumber)
			}
		case "minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties":
			text = unquoteNumber(value)
		}
		members = append(members, keyword+":"+text)
	}
	converted := "{" + strings.Join(members, ",") + "}"
	if schema.Get("nullable").Bool() {
		return `{"anyOf":[` + converted + `,{"type":"null"}]}`
	}
	return converted
}

// unquoteNumber undoes protobuf's encoding of a 64-bit integer as a string.
func unquoteNumber(value gjson.Result) string {
	if number := jsontext.Value(value.Str); number.Kind() == '0' && number.IsValid() {
		return value.Str
	}
	return value.Raw
}

func convertElements(list gjson.Result, convert func(gjson.Result) string) string {
	if !list.IsArray() {
		return list.Raw
	}
	var elements []string
	for _, element := range list.Array() {
		elements = append(elements, convert(element))
	}
	return "[" + strings.Join(elements, ",") + "]"
}

// convertProperties puts first the properties that ordering, a JSON array of names, lists.
func convertProperties(properties gjson.Result, ordering string) string {
	if !properties.IsObject() {
		return properties.Raw
	}
	ranks := map[string]int{} // negative, so that an unlisted property sorts last
	names := gjson.Parse(ordering).Array()
	for i, name := range names {
		ranks[name.Str] = i - len(names)
	}
	var pairs [][2]gjson.Result
	for key, value := range properties.ForEach {
		pairs = append(pairs, [2]gjson.Result{key, value})
	}
	slices.SortStableFunc(pairs, func(a, b [2]gjson.Result) int { return ranks[a[0].Str] - ranks[b[0].Str] })
	members := make([]string, len(pairs))
	for i, pair := range pairs {
		members[i] = pair[0].Raw + ":" + convertSchema(pair[1])
	}
	return "{" + strings.Join(members, ",") + "}"
}

var grammarEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\r", `\r`, "\x00", `\x00`)

// buildEnumGrammar returns a grammar for one of schema's enum values, without quotes.
func buildEnumGrammar(schema jsontext.Value) (string, error) {
	var alternatives []string
	for _, value := range gjson.GetBytes(schema, "enum").Array() {
		alternatives = append(alternatives, fmt.Sprintf(`"%s"`, grammarEscaper.Replace(value.String())))
	}
	if len(alternatives) == 0 {
		return "", wire.Invalid(configField+"responseSchema", "text/x.enum needs a schema with an enum")
	}
	return "root ::= " + strings.Join(alternatives, " | "), nil
}
