package models

import (
	"crypto/sha256"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/ollama/ollama/types/model"

	"github.com/warmkv/warmkv/internal/backend/files"
	"github.com/warmkv/warmkv/internal/chat"
)

// A store is Ollama's model directory. Ollama's manifest package is no use for it,
// because that creates directories as it reads, and the store is often another user's.
type store string

type layer struct {
	MediaType string `json:"mediaType"`
	Digest    string `json:"digest"`
}

type manifest struct {
	Layers   []layer    `json:"layers"`
	Variants []manifest `json:"manifests"` // in a list, one for each runner; each is here in full or by Digest
	Digest   string     `json:"digest"`
	Runner   string     `json:"runner"`

	sum string // of the file itself
}

// needsOllama is the error for a model that llama-server would answer differently with, or not at all.
func needsOllama(reason string) error {
	return fmt.Errorf("%s; serve it through Ollama itself, with --ollama", reason)
}

func findInOllama(spec, dir string) (*Model, error) {
	name := model.ParseName(spec)
	if !name.IsValid() {
		return nil, errors.New("write ollama:name or ollama:name:tag, as `ollama list` shows it")
	}
	for _, s := range stores() {
		mf, err := s.manifest(name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		m := &Model{}
		m.Name, m.Manifest = name.DisplayShortest(), mf.sum
		if err = s.read(m, mf, dir); errors.Is(err, fs.ErrNotExist) {
			err = fmt.Errorf("%w; run `ollama pull %s`", err, spec)
		}
		return m, err
	}
	return nil, fmt.Errorf(
		"it is not in %s; run `ollama pull %s`, or set OLLAMA_MODELS to Ollama's model directory",
		stores()[0],
		spec,
	)
}

// stores lists the user's own store, then those of Ollama's Linux service and of distributions' packages.
func stores() []store {
	if dir := os.Getenv("OLLAMA_MODELS"); dir != "" {
		dir, _ = filepath.Abs(dir)
		return []store{store(dir)}
	}
	home, _ := os.UserHomeDir()
	found := []store{store(filepath.Join(home, ".ollama", "models"))}
	if runtime.GOOS == "linux" {
		found = append(found, "/usr/share/ollama/.ollama/models", "/var/lib/ollama/models", "/var/lib/ollama")
	}
	return found
}

// manifest looks in both of Ollama's layouts, the newer first.
func (s store) manifest(name model.Name) (*manifest, error) {
	hosts := []string{name.Host}
	if public := []string{"ollama.com", model.DefaultName().Host}; slices.Contains(public, name.Host) {
		hosts = public
	}
	for _, layout := range []string{"manifests-v2", "manifests"} {
		for _, host := range hosts {
			if layout == "manifests-v2" {
				host = strings.ReplaceAll(host, ":", "%3A")
			}
			var mf manifest
			text, err := readJSON(s.inAnyCase(layout, host, name.Namespace, name.Model, name.Tag), &mf)
			if !errors.Is(err, fs.ErrNotExist) {
				mf.sum = fmt.Sprintf("%x", sha256.Sum256(text))
				return &mf, err
			}
		}
	}
	return nil, fs.ErrNotExist
}

// inAnyCase joins a path as the store spells it, since Ollama's names ignore case.
func (s store) inAnyCase(elem ...string) string {
	path := string(s)
	for _, name := range elem {
		entries, _ := os.ReadDir(path) // the caller meets the same error
		if i := slices.IndexFunc(
			entries,
			func(e fs.DirEntry) bool { return strings.EqualFold(e.Name(), name) },
		); i >= 0 {
			name = entries[i].Name()
		}
		path = filepath.Join(path, name)
	}
	return path
}

func (s store) blob(digest string) (string, error) {
	sum := strings.TrimPrefix(digest, "sha256:")
	if !files.IsSHA256(sum) {
		return "", fmt.Errorf("its manifest is corrupt: %q is not a digest", digest)
	}
	path := filepath.Join(string(s), "blobs", "sha256-"+sum)
	_, err := os.Stat(path)
	return path, err
}

// isMLX reports whether the weights are safetensors layers, which only Ollama's MLX runner loads.
func (mf *manifest) isMLX() bool {
	return mf.Runner == "mlx" || slices.ContainsFunc(mf.Layers, func(l layer) bool {
		return strings.HasPrefix(l.MediaType, "application/vnd.ollama.image.tensor")
	})
}

// variant selects from a manifest list the pulled variant that llama-server is likeliest to load.
func (s store) variant(list *manifest) (*manifest, error) {
	for _, runner := range []string{"llamacpp", "ggml", "mlx"} {
		for _, v := range list.Variants {
			if v.Runner != runner {
				continue
			}
			if len(v.Layers) > 0 {
				return &v, nil
			}
			if path, err := s.blob(v.Digest); err == nil {
				_, err = readJSON(path, &v)
				return &v, err
			}
		}
	}
	return list, nil
}

func (s store) read(m *Model, mf *manifest, dir string) error {
	mf, err := s.variant(mf)
	if err != nil {
		return err
	}
	if mf.isMLX() {
		return errors.New("it is an MLX (safetensors) variant, which llama-server cannot load; " +
			"pull a GGUF tag of the model, or serve this one through Ollama itself, with --ollama")
	}
	var weights []string
	var templated bool
	for _, layer := range mf.Layers {
		path, err := s.blob(layer.Digest)
		if err != nil {
			return err
		}
		switch strings.TrimPrefix(layer.MediaType, "application/vnd.ollama.image.") {
		case "model":
			weights = append(weights, path)
		case "adapter":
			m.Adapters = append(m.Adapters, path)
		case "projector":
			m.Projector = path
		case "template":
			templated = true
		case "system":
			var text []byte
			text, err = os.ReadFile(path)
			m.System = string(text)
		case "params":
			err = m.readParameters(path)
		case "messages":
			err = needsOllama("its Modelfile has MESSAGE lines")
		}
		if err != nil {
			return err
		}
	}
	if len(weights) == 0 {
		return needsOllama("it has no GGUF weights on this machine")
	}
	if templated {
		header, err := readHeader(weights[0])
		if err != nil {
			return err
		}
		if header.getChatTemplate() == "" {
			return needsOllama("its chat template is in a form that only Ollama reads")
		}
	}
	m.Path, err = linkParts(weights, dir)
	return err
}

func (m *Model) readParameters(path string) error {
	var p struct {
		chat.Sampling
		NumCtx     int      `json:"num_ctx,omitzero"`
		NumPredict int      `json:"num_predict,omitzero"`
		Stop       []string `json:"stop,omitzero"`
	}
	if _, err := readJSON(path, &p); err != nil {
		return err
	}
	m.Sampling, m.NumCtx, m.MaxTokens = p.Sampling, p.NumCtx, max(p.NumPredict, 0)
	m.Sampling.Stop = p.Stop
	taken, err := json.Marshal(p) // without those that only Ollama applies
	if err != nil {
		return err
	}
	return json.Unmarshal(taken, &m.Modelfile)
}

// linkParts gives a split model's blobs the names by which llama-server finds one part from another.
func linkParts(blobs []string, dir string) (first string, err error) {
	if len(blobs) == 1 {
		return blobs[0], nil
	}
	first, err = filepath.Abs(
		filepath.Join(dir, "models", fmt.Sprintf("%s-00001-of-%05d.gguf", filepath.Base(blobs[0]), len(blobs))),
	)
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(filepath.Dir(first), 0o755); err != nil {
		return "", err
	}
	for i, link := range parts(first) {
		if target, _ := os.Readlink(link); target != blobs[i] {
			os.Remove(link)
			if err := os.Symlink(blobs[i], link); err != nil {
				return "", needsOllama("it is in parts, and " + err.Error())
			}
		}
	}
	return first, nil
}

func readJSON(path string, v any) (text []byte, err error) {
	if text, err = os.ReadFile(path); err != nil {
		return nil, err
	}
	if err := json.Unmarshal(text, v); err != nil {
		return nil, fmt.Errorf("%s is corrupt: %w", path, err)
	}
	return text, nil
}
