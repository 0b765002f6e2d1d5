package models

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// sidecar matches the GGUF files that go with a model but are not one.
var sidecar = regexp.MustCompile(`(?i)mmproj|imatrix\.gguf$|^imatrix|^(mtp|eagle3|dflash|dspark)-`)

// A choice is the files of a repository that make one model.
type choice struct {
	parts     []string
	projector string
}

// chooseFiles picks a quantisation, by its label or its file's name, from a repository's files.
// With none named it prefers what llama.cpp does, so that both share a download.
func chooseFiles(names []string, quant string) (choice, error) {
	var weights, projectors []string
	for _, name := range names {
		switch base := path.Base(name); {
		case path.Ext(base) != ".gguf":
		case strings.Contains(strings.ToLower(base), "mmproj"):
			projectors = append(projectors, name)
		case !sidecar.MatchString(base) && parts(name)[0] == name:
			weights = append(weights, name)
		}
	}
	isSafetensors := func(name string) bool { return path.Ext(name) == ".safetensors" }
	if len(weights) == 0 && slices.ContainsFunc(names, isSafetensors) {
		return choice{}, errors.New("the repository has safetensors weights and no GGUF model: " + conversionAdvice)
	}
	if len(weights) == 0 {
		return choice{}, errors.New("the repository has no GGUF model; look for one whose name ends in -GGUF")
	}

	first := labelled(weights, quant)
	if quant == "" {
		first = cmp.Or(labelled(weights, "Q4_K_M"), labelled(weights, "Q8_0"), weights[0])
	} else if first == "" {
		return choice{}, fmt.Errorf("the repository has no %s; it has %s", quant, strings.Join(weights, ", "))
	}
	c := choice{parts: parts(first)}
	for _, part := range c.parts {
		if !slices.Contains(names, part) {
			return choice{}, fmt.Errorf("the repository lacks %s", part)
		}
	}

	// A projector belongs to the models in its directory and below.
	projectors = slices.DeleteFunc(projectors, func(name string) bool {
		directory, _ := path.Split(name)
		return !strings.HasPrefix(first, directory)
	})
	if len(projectors) > 0 {
		c.projector = cmp.Or(labelled(projectors, "F16"), labelled(projectors, "BF16"), projectors[0])
	}
	return c, nil
}

// labelled returns the shortest name with label as a whole word: F16 is not BF16, nor Q6_K Q6_K_L.
func labelled(names []string, label string) (best string) {
	word := regexp.MustCompile(`(?i)(^|[-_./])` + regexp.QuoteMeta(strings.ToValidUTF8(label, "?")) + `($|[-./])`)
	for _, name := range names {
		if word.MatchString(name) && (best == "" || len(name) < len(best)) {
			best = name
		}
	}
	return best
}

// all puts the projector first, so that a download cut short never looks like a whole model without one.
func (c choice) all() []string {
	if c.projector == "" {
		return c.parts
	}
	return append([]string{c.projector}, c.parts...)
}

func (c choice) locate(m *Model, directory string) {
	m.Path, m.Projector = filepath.Join(directory, c.parts[0]), ""
	if c.projector != "" {
		m.Projector = filepath.Join(directory, c.projector)
	}
}
