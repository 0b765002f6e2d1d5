package normalize

import (
	"bytes"
	"slices"
	"strings"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/internal/schema"
)

// A schemaRepair respells one valid construct on which some templates fail.
// It changes only what the model is shown: the grammar and the validator get the schema as sent.
type schemaRepair struct {
	probe *probe
	apply func(subschema *schema.Object, isBoolean bool)
}

// schemaRepairs apply in this order to each subschema. Each probe's example has only its own construct.
var schemaRepairs = []schemaRepair{
	{newSchemaProbe(`true`, `{"type":"array","description":"d","items":true}`), expandBoolean},
	{newSchemaProbe(`{"type":["string","null"],"description":"d"}`), selectFirstType},
	{newSchemaProbe(
		`{"description":"d"}`, `{"enum":["a"],"description":"d"}`,
		`{"anyOf":[{"type":"string"},{"type":"null"}],"description":"d"}`,
		`{"type":"array","description":"d","items":{"description":"d"}}`,
	), addType},
	{newSchemaProbe(`{"type":"array","description":"d"}`, `{"type":"array","description":"d","items":{}}`), addItems},
	{newSchemaProbe(`{"type":"object","description":"d"}`), addProperties},
	{newSchemaProbe(`{"type":"object","description":"d","properties":{},"required":["a"]}`), defineRequired},
	{newSchemaProbe(`{"type":"string"}`), addDescription},
}

// newSchemaProbe tests tools whose one parameter has each of the given schemas.
func newSchemaProbe(parameters ...string) *probe {
	p := new(probe)
	for _, parameter := range parameters {
		p.cases = append(p.cases, buildToolCase(`{"type":"object","properties":{"value":`+parameter+`},"required":[]}`))
	}
	return p
}

// repairSchemas applies the repairs whose probes the template fails.
func (r *rewriter) repairSchemas() {
	if len(r.req.Tools) == 0 {
		return
	}
	needed := slices.DeleteFunc(slices.Clone(schemaRepairs), func(s schemaRepair) bool { return r.accepts(s.probe) })
	if len(needed) == 0 || r.err != nil {
		return
	}
	r.req.Tools = slices.Clone(r.req.Tools)
	for i := range r.req.Tools {
		tool := &r.req.Tools[i]
		repaired, err := schema.Rewrite(tool.Parameters, func(subschema *schema.Object, isBoolean bool) {
			for _, repair := range needed {
				repair.apply(subschema, isBoolean)
			}
		})
		if err != nil {
			r.err = chat.Errorf(chat.Invalid, "tools: the schema of %q: %v", tool.Name, err)
			return
		}
		if !bytes.Equal(repaired, tool.Parameters) {
			tool.GrammarSchema, tool.Parameters = tool.GetGrammarSchema(), repaired
		}
	}
}

func expandBoolean(subschema *schema.Object, isBoolean bool) {
	if isBoolean {
		subschema.Set("description", `""`)
	}
}

// selectFirstType keeps one of several types, and names them all in the description.
func selectFirstType(subschema *schema.Object, _ bool) {
	types := subschema.GetStrings("type")
	if subschema.Get("type").Kind() != '[' || len(types) == 0 {
		return
	}
	description, _ := subschema.GetString("description")
	subschema.Set("description", schema.Quote(strings.TrimSpace(description+" ("+strings.Join(types, " or ")+")")))
	index := slices.IndexFunc(types, func(t string) bool { return t != "null" })
	subschema.Set("type", schema.Quote(types[max(0, index)]))
}

func addType(subschema *schema.Object, _ bool) {
	switch {
	case subschema.Has("type"):
	case subschema.Has("properties"):
		subschema.Set("type", `"object"`)
	default:
		subschema.Set("type", `"any"`)
	}
}

func addItems(subschema *schema.Object, _ bool) {
	items := subschema.Get("items")
	if subschema.HasType("array") && (items == nil || string(items) == "{}") {
		subschema.Set("items", `{"type":"any"}`)
	}
}

func addProperties(subschema *schema.Object, _ bool) {
	if subschema.HasType("object") && !subschema.Has("properties") {
		subschema.Set("properties", `{}`)
	}
}

// defineRequired adds each required property that "properties" lacks.
func defineRequired(subschema *schema.Object, _ bool) {
	for _, name := range subschema.GetStrings("required") {
		properties, err := schema.ParseObject(subschema.Get("properties"))
		if err != nil { // absent, or not an object
			properties = new(schema.Object)
		}
		if !properties.Has(name) {
			properties.Set(name, `{"type":"any","description":""}`)
			subschema.Set("properties", string(properties.Encode()))
		}
	}
}

func addDescription(subschema *schema.Object, _ bool) {
	if !subschema.Has("description") {
		subschema.Set("description", `""`)
	}
}
