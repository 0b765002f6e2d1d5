// Package billing prices requests as hosted APIs would. It does no I/O.
//
// A provider's rules turn a request into a usage: whole tokens, each at exactly
// one rate. Usages are summed as integers and multiplied by decimal rates only
// when dollars are asked for, so no sum ever rounds.
package billing

import (
	"bytes"
	"cmp"
	_ "embed"
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/tidwall/gjson"

	"github.com/warmkv/warmkv/internal/jsonfile"
)

// DefaultPrice is the model that is billed when none is named.
const DefaultPrice = "claude-opus-5-5"

// MaxFileBytes is the size of the largest price file.
const MaxFileBytes = 4 << 20

const (
	fileVersion = 1
	maxModels   = 1000 // every request is billed at every model
)

//go:embed prices.json
var builtIn []byte

// Prices is a set of models with their rates and cache rules. It does not change once loaded.
type Prices struct {
	Checked string // the day on which the built-in prices were compared with their sources
	models  []*model
}

type priceFile struct {
	Version int               `json:"version"`
	Checked string            `json:"checked"`
	Rules   map[string]*rules `json:"rules"`
	Models  []*model          `json:"models"`
}

// Load returns the built-in prices. Models and rules in extra, a price file
// that may be nil, are added or replace those of the same name.
func Load(extra []byte) (*Prices, error) {
	all, err := parsePrices(builtIn)
	if err != nil {
		return nil, err
	}
	if extra != nil {
		more, err := parsePrices(extra)
		if err != nil {
			return nil, fmt.Errorf("price file: %w", err)
		}
		maps.Copy(all.Rules, more.Rules)
		for _, m := range more.Models {
			if i := slices.IndexFunc(all.Models, m.sameName); i >= 0 {
				all.Models[i] = m
			} else {
				all.Models = append(all.Models, m)
			}
		}
	}
	for _, m := range all.Models {
		if err := m.prepare(all.Rules); err != nil {
			return nil, fmt.Errorf("price file: model %q: %w", m.Name, err)
		}
	}
	return &Prices{Checked: all.Checked, models: all.Models}, nil
}

func parsePrices(data []byte) (*priceFile, error) {
	if len(data) > MaxFileBytes {
		return nil, fmt.Errorf("it is over the limit of %d MiB", MaxFileBytes>>20)
	}
	var f priceFile
	valueCount := 0
	for value, err := range jsonfile.Scan(bytes.NewReader(data)) {
		if err == nil {
			err = f.addValue(value)
		}
		if err != nil {
			return nil, err
		}
		valueCount++
	}
	if valueCount == 0 {
		return nil, errors.New("line 1: expected an object with models, or an array of models")
	}
	if len(f.Models) > maxModels {
		return nil, fmt.Errorf("%d models, but the limit is %d", len(f.Models), maxModels)
	}
	for name, r := range f.Rules {
		if err := r.check(); err != nil {
			return nil, fmt.Errorf("rules %q: %w", name, err)
		}
	}
	for i, m := range f.Models {
		if m == nil || m.Name == "" {
			return nil, fmt.Errorf("models[%d] has no name", i)
		}
		if slices.ContainsFunc(f.Models[:i], m.sameName) {
			return nil, fmt.Errorf("model %q is listed twice", m.Name)
		}
	}
	return &f, nil
}

// addValue takes a whole price file, or one model of an array or of JSON Lines.
func (f *priceFile) addValue(value jsonfile.Value) error {
	strict := json.RejectUnknownMembers(true)
	if gjson.GetBytes(value.Text, "[name,prices].#").Int() > 0 {
		m := new(model)
		f.Models = append(f.Models, m)
		return value.Decode(m, strict)
	}
	if version := gjson.GetBytes(value.Text, "version").Int(); version > fileVersion {
		return fmt.Errorf("version %d needs a newer warmkv; this one reads version %d", version, fileVersion)
	}
	earlier := f.Models
	f.Models = nil
	err := value.Decode(f, strict)
	f.Models = append(earlier, f.Models...)
	return err
}

// Names lists the models, in the price file's order.
func (p *Prices) Names() []string {
	names := make([]string, len(p.models))
	for i, m := range p.models {
		names[i] = m.Name
	}
	return names
}

// find returns the named model, or an error that names the nearest ones.
func (p *Prices) find(name string) (*model, error) {
	if i := slices.IndexFunc(p.models, (&model{Name: name}).sameName); i >= 0 {
		return p.models[i], nil
	}
	plain := strings.NewReplacer(".", "-", " ", "-", "_", "-")
	want := plain.Replace(strings.ToLower(name[:min(len(name), 100)]))
	// People leave out part of a name more often than they misspell it, so a missing letter weighs a tenth.
	distance := func(n string) int {
		return 10*levenshtein.ComputeDistance(plain.Replace(n), want) - 9*max(0, len(n)-len(want))
	}
	names := p.Names()
	slices.SortStableFunc(names, func(a, b string) int { return cmp.Compare(distance(a), distance(b)) })
	return nil, fmt.Errorf("unknown price %.100q; the nearest are %s", name, strings.Join(names[:3], ", "))
}

// current lists the models that can be bought today, and also, if it is not nil.
func (p *Prices) current(also *model) []*model {
	return slices.DeleteFunc(slices.Clone(p.models), func(m *model) bool { return m.Historic && m != also })
}
