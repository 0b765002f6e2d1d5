package billing

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

// nameAffixes matches what gateways and clouds add to a model's name: a route or a vendor before it, and a snapshot
// date, a version or a context size after it.
var nameAffixes = regexp.MustCompile(
	`^(.*/)?((\w+\.)?(anthropic|openai)\.)?|([-@](\d{8}|\d{4}-\d\d-\d\d|latest))?(-v\d+(:\d+)?)?(\[1m\]|:latest)?$`)

func normalizeName(name string) string { return strings.ReplaceAll(strings.ToLower(name), ".", "-") }

// A modelSelector chooses the model at whose prices a request is billed.
type modelSelector struct {
	models       []*model
	defaultIndex int
	indexByName  map[string]int // nil if the price is fixed
}

// newModelSelector always selects priceName. For "" it selects the model that a request names, else DefaultPrice.
func newModelSelector(prices *Prices, priceName string) (modelSelector, error) {
	defaultModel, err := prices.find(cmp.Or(priceName, DefaultPrice))
	if err != nil {
		return modelSelector{}, err
	}
	s := modelSelector{models: prices.current(defaultModel)}
	s.defaultIndex = slices.Index(s.models, defaultModel)
	if priceName != "" {
		return s, nil
	}
	s.indexByName = map[string]int{}
	for i, m := range s.models {
		for _, alias := range m.Aliases {
			s.indexByName[normalizeName(alias)] = i
		}
	}
	for i, m := range s.models { // a name takes precedence over another model's alias
		s.indexByName[normalizeName(m.Name)] = i
	}
	return s, nil
}

// selectModel returns an index into s.models, and false if that is the default in place of an unknown name.
func (s *modelSelector) selectModel(requested string) (index int, isKnown bool) {
	const maxNameBytes = 200
	if s.indexByName == nil || len(requested) > maxNameBytes {
		return s.defaultIndex, s.indexByName == nil
	}
	index, isKnown = s.indexByName[normalizeName(requested)]
	if !isKnown {
		index, isKnown = s.indexByName[normalizeName(nameAffixes.ReplaceAllString(strings.ToLower(requested), ""))]
	}
	if !isKnown {
		return s.defaultIndex, false
	}
	return index, true
}

// listCaches returns the distinct caches of s.models, and the index of each model's.
func (s *modelSelector) listCaches() (caches []cache, cacheIndexes []int) {
	for _, m := range s.models {
		if !slices.Contains(caches, m.cache()) {
			caches = append(caches, m.cache())
		}
		cacheIndexes = append(cacheIndexes, slices.Index(caches, m.cache()))
	}
	return caches, cacheIndexes
}
