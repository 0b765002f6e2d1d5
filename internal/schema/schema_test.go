package schema

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

func TestRewriteVisitsSubschemasAndKeepsOrder(t *testing.T) {
	const input = `{"z":1,"properties":{"x":{"x":1},"a":true},"const":{"x":1},"anyOf":[{"x":1,"b":2}],"x":1}`
	const expected = `{"z":1,"properties":{"x":{},"a":true},"const":{"x":1},"anyOf":[{"b":2}]}`
	actual, err := Rewrite([]byte(input), func(subschema *Object, _ bool) { subschema.Delete("x") })
	if err != nil || string(actual) != expected {
		t.Errorf("got %s, %v; expected %s", actual, err, expected)
	}
}

func TestValidateNamesTheKeyword(t *testing.T) {
	for _, c := range []struct{ schema, valid, invalid, keyword string }{
		{`{"properties":{"n":{"maximum":1}}}`, `{"n":0.5}`, `{"n":1.5}`, "#/properties/n/maximum"},
		{`{"pattern":"^(?!secret)\\w+?$"}`, `"public"`, `"secret"`, "#/pattern"},
		{`{"pattern":"^\\p{L}\\_$"}`, `"é_"`, `"1_"`, "#/pattern"},
		{`{"minimum":0,"exclusiveMinimum":true}`, `1`, `0`, "#/exclusiveMinimum"},
		{`{"items":[{"type":"string"}]}`, `["a"]`, `[1]`, "#/items/0/type"},
		{`{}`, `{}`, `{} secret`, "not one JSON value"},
	} {
		validator, err := Compile([]byte(c.schema))
		if err != nil {
			t.Fatalf("%s: %v", c.schema, err)
		}
		if err := validator.Validate(c.valid); err != nil {
			t.Errorf("%s refused %s: %v", c.schema, c.valid, err)
		}
		err = validator.Validate(c.invalid)
		if err == nil || !strings.Contains(err.Error(), c.keyword) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s on %s: got %v, expected %s", c.schema, c.invalid, err, c.keyword)
		}
	}
}

func TestCompileReadsNoFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "schema.json")
	if err := os.WriteFile(path, []byte(`{}`), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := Compile([]byte(`{"$ref":` + Quote("file://"+filepath.ToSlash(path)) + `}`)); err == nil {
		t.Error("a file reference was resolved")
	}
}

func TestDiscretizedNumbersSatisfyTheirBounds(t *testing.T) {
	for bounds, count := range map[string]int{
		`"minimum":0,"maximum":1`: 101, `"exclusiveMinimum":0.25,"exclusiveMaximum":0.5`: 249,
		`"minimum":-2.5,"maximum":-2.5`: 1, `"minimum":1,"exclusiveMinimum":true,"maximum":3`: 200,
	} {
		original := []byte(`{"type":"number",` + bounds + `}`)
		discretized, err := DiscretizeNumbers(original)
		if err != nil {
			t.Fatal(err)
		}
		validator, err := Compile(original)
		if err != nil {
			t.Fatal(err)
		}
		values := gjson.GetBytes(discretized, "anyOf.0.enum").Array()
		if len(values) != count {
			t.Errorf("%s: %d values, expected %d", bounds, len(values), count)
		}
		for _, value := range values {
			if err := validator.Validate(value.Raw); err != nil {
				t.Errorf("%s: %s: %v", bounds, value.Raw, err)
			}
		}
	}
	for input, expected := range map[string]string{
		`{"type":["number","null"],"exclusiveMinimum":0}`: `{"anyOf":[{"type":"integer","minimum":1},{"type":"null"}]}`,
		`{"type":"number"}`: `{"type":"number"}`,
	} {
		if actual, err := DiscretizeNumbers([]byte(input)); err != nil || string(actual) != expected {
			t.Errorf("%s: got %s, %v; expected %s", input, actual, err, expected)
		}
	}
}
