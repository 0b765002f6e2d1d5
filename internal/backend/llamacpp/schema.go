package llamacpp

import (
	"cmp"
	"encoding/json/jsontext"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/warmkv/warmkv/internal/schema"
)

const (
	// maxStringRepetition is below the grammar parser's limit of 2,000 rules for one repetition.
	maxStringRepetition = 1999
	// maxArrayRepetition is lower, because an item and its separator take several rules.
	maxArrayRepetition = 256
	// rootDefinition names the copy of the root that "$ref": "#" is redirected to.
	rootDefinition = "warmkv-root"
)

var jsonTypes = []string{"object", "array", "string", "number", "integer", "boolean", "null"}

// relaxSchema returns a schema that the engine can convert to a grammar. The engine refuses some valid
// schemas, and on others it drops the whole grammar without an error. A keyword that it cannot
// express is loosened or removed, and is left to the validation of the answer.
func relaxSchema(original jsontext.Value) (jsontext.Value, error) {
	patternBudget, refersToRoot := maxPatternBytes, false
	var boundsErr error
	relaxed, err := schema.Rewrite(original, func(subschema *schema.Object, isBoolean bool) {
		if isBoolean {
			subschema.Delete("not")
			subschema.Set("description", `""`) // old builds take {} for an object
		}
		relaxStructure(subschema)
		relaxBounds(subschema)
		boundsErr = cmp.Or(boundsErr, checkBounds(subschema))
		if pattern, ok := subschema.GetString("pattern"); ok {
			if translated, ok := translatePattern(pattern, patternBudget); ok {
				subschema.Set("pattern", schema.Quote(translated))
				patternBudget -= len(translated)
			} else {
				subschema.Delete("pattern")
			}
		}
		reference, hasReference := subschema.GetString("$ref")
		if reference == "#" {
			subschema.Set("$ref", `"#/$defs/`+rootDefinition+`"`)
			refersToRoot = true
		} else if hasReference && !strings.HasPrefix(reference, "#/") { // some builds would download it
			subschema.Delete("$ref")
		}
	})
	if err = cmp.Or(err, boundsErr); err != nil || !refersToRoot {
		return relaxed, err
	}
	return defineRoot(relaxed)
}

func relaxStructure(subschema *schema.Object) {
	if slices.ContainsFunc(
		subschema.GetStrings("type"),
		func(t string) bool { return !slices.Contains(jsonTypes, t) },
	) {
		subschema.Delete("type")
	}
	if subschema.Has("prefixItems") { // the engine would apply "items" to every position
		subschema.Delete("items")
	}
	for _, keyword := range []string{"enum", "anyOf", "oneOf", "allOf"} {
		if string(subschema.Get(keyword)) == "[]" {
			subschema.Delete(keyword)
		}
	}
}

func relaxBounds(subschema *schema.Object) {
	for suffix, limit := range map[string]int{"Length": maxStringRepetition, "Items": maxArrayRepetition} {
		if count, ok := subschema.GetNumber("max" + suffix); ok && count > float64(limit) {
			subschema.Delete("max" + suffix)
		}
		if count, ok := subschema.GetNumber("min" + suffix); ok && count > float64(limit) {
			subschema.Set("min"+suffix, strconv.Itoa(limit))
		}
	}
	for inclusive, exclusive := range map[string]string{"minimum": "exclusiveMinimum", "maximum": "exclusiveMaximum"} {
		if subschema.Get(exclusive).Kind() == 't' && subschema.Has(inclusive) { // draft 4
			subschema.Set(exclusive, string(subschema.Get(inclusive)))
			subschema.Delete(inclusive)
		}
		for _, keyword := range []string{inclusive, exclusive} {
			if bound, ok := subschema.GetNumber(keyword); !ok || math.Abs(bound) >= 1<<62 {
				subschema.Delete(keyword)
			}
		}
	}
}

// checkBounds refuses a range that no value satisfies. Some builds abort on one, or allocate without end.
func checkBounds(subschema *schema.Object) error {
	for _, suffix := range []string{"Length", "Items"} {
		low, _ := subschema.GetNumber("min" + suffix)
		high, hasHigh := subschema.GetNumber("max" + suffix)
		if low < 0 || hasHigh && high < low {
			return fmt.Errorf("no value satisfies min%s %v and max%[1]s %[3]v", suffix, low, high)
		}
	}
	if !subschema.HasType("integer") {
		return nil
	}
	low, high := math.Inf(-1), math.Inf(1)
	if bound, ok := subschema.GetNumber("minimum"); ok {
		low = math.Ceil(bound)
	}
	if bound, ok := subschema.GetNumber("exclusiveMinimum"); ok {
		low = max(low, math.Floor(bound)+1)
	}
	if bound, ok := subschema.GetNumber("maximum"); ok {
		high = math.Floor(bound)
	}
	if bound, ok := subschema.GetNumber("exclusiveMaximum"); ok {
		high = min(high, math.Ceil(bound)-1)
	}
	if low > high {
		return fmt.Errorf("no integer satisfies the schema's minimum and maximum: it would be from %v to %v", low, high)
	}
	return nil
}

// defineRoot adds a copy of the schema to its own "$defs".
func defineRoot(text jsontext.Value) (jsontext.Value, error) {
	root, err := schema.ParseObject(text)
	if err != nil {
		return nil, err
	}
	definitions := new(schema.Object)
	if root.Has("$defs") {
		if definitions, err = schema.ParseObject(root.Get("$defs")); err != nil {
			return nil, err
		}
	}
	root.Delete("$defs")
	definitions.Set(rootDefinition, string(root.Encode()))
	root.Set("$defs", string(definitions.Encode()))
	return root.Encode(), nil
}
