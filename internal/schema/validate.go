package schema

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/dlclark/regexp2/v2"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

// matchTimeout bounds one pattern's backtracking.
const matchTimeout = time.Second

// A Validator checks JSON against one schema. It is not safe for concurrent use.
type Validator struct {
	schema   *jsonschema.Schema
	matchErr error // a pattern's timeout, which the library's interface cannot return
}

// Compile builds a Validator. It loads no external reference. A schema without "$schema" may follow any of
// drafts 2020-12, 7 and 4, since generators of all three omit it.
func Compile(schema jsontext.Value) (*Validator, error) {
	const location = "urn:warmkv:schema"
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(schema))
	if err != nil {
		return nil, err
	}
	validator := new(Validator)
	var firstErr error
	for _, draft := range []*jsonschema.Draft{jsonschema.Draft2020, jsonschema.Draft7, jsonschema.Draft4} {
		compiler := jsonschema.NewCompiler()
		compiler.DefaultDraft(draft)
		compiler.UseLoader(jsonschema.SchemeURLLoader{}) // the default loader reads files
		compiler.UseRegexpEngine(validator.compilePattern)
		if err := compiler.AddResource(location, document); err != nil {
			return nil, err
		}
		validator.schema, err = compiler.Compile(location)
		if err == nil {
			return validator, nil
		}
		firstErr = cmp.Or(firstErr, err)
	}
	if invalid, ok := errors.AsType[*jsonschema.SchemaValidationError](firstErr); ok {
		if cause, ok := errors.AsType[*jsonschema.ValidationError](invalid.Err); ok {
			leaf := findFirstLeaf(cause)
			reason := leaf.ErrorKind.LocalizedString(message.NewPrinter(language.English))
			return nil, fmt.Errorf("at /%s: %s", strings.Join(leaf.InstanceLocation, "/"), reason)
		}
	}
	return nil, firstErr
}

// Validate returns an error that names the violated keyword. It quotes nothing from text, so it is safe to log.
func (v *Validator) Validate(text string) error {
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
	if err != nil {
		return errors.New("it is not one JSON value")
	}
	v.matchErr = nil
	err = v.schema.Validate(document)
	if v.matchErr != nil {
		return fmt.Errorf("a pattern did not finish matching in %s", matchTimeout)
	}
	if violation, ok := errors.AsType[*jsonschema.ValidationError](err); ok {
		leaf := findFirstLeaf(violation)
		_, subschema, _ := strings.Cut(leaf.SchemaURL, "#")
		path := append([]string{subschema}, leaf.ErrorKind.KeywordPath()...)
		return fmt.Errorf("it violates #%s", strings.Join(path, "/"))
	}
	return err
}

func findFirstLeaf(err *jsonschema.ValidationError) *jsonschema.ValidationError {
	for len(err.Causes) > 0 {
		err = err.Causes[0]
	}
	return err
}

// A pattern is an ECMAScript regular expression. Go's own package lacks look-around and back-references.
type pattern struct {
	*regexp2.Regexp
	validator *Validator
}

func (v *Validator) compilePattern(expression string) (jsonschema.Regexp, error) {
	compiled, err := regexp2.Compile(expression, regexp2.ECMAScript|regexp2.Unicode)
	if err != nil { // Unicode mode refuses escapes such as \_, and ECMAScript has no inline flags
		compiled, err = regexp2.Compile(expression, regexp2.RE2)
	}
	if err != nil {
		return nil, err
	}
	compiled.MatchTimeout = matchTimeout
	return pattern{compiled, v}, nil
}

func (p pattern) MatchString(text string) bool {
	if p.validator.matchErr != nil {
		return false
	}
	matched, err := p.Regexp.MatchString(text)
	p.validator.matchErr = err
	return matched
}
