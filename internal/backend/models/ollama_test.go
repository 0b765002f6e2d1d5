package models

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

type testStore struct {
	*testing.T
	dir string
}

func newStore(t *testing.T) testStore {
	s := testStore{t, t.TempDir()}
	t.Setenv("OLLAMA_MODELS", s.dir)
	return s
}

func (s testStore) blob(data []byte) string {
	return write(s.T, filepath.Join(s.dir, "blobs", "sha256-"+sum(data)), data)
}

func (s testStore) layer(kind string, data []byte) string {
	s.blob(data)
	return fmt.Sprintf(`{"mediaType": "application/vnd.ollama.image.%s", "digest": "sha256:%s"}`, kind, sum(data))
}

func layers(list ...string) []byte { return []byte(`{"layers": [` + strings.Join(list, ",") + `]}`) }

func (s testStore) add(name string, list ...string) {
	write(s.T, filepath.Join(s.dir, "manifests", "registry.ollama.ai", "library", name, "latest"), layers(list...))
}

func TestOllamaModelInPlace(t *testing.T) {
	s := newStore(t)
	model, adapter := weights("m", "tokenizer.chat_template", "jinja"), []byte("adapter")
	s.add(
		"Mine",
		s.layer("model", model),
		s.layer("template", []byte("{{ .Prompt }}")),
		s.layer("system", []byte("Be brief.")),
		s.layer("adapter", adapter),
		s.layer("projector", projector),
		s.layer("license", []byte("MIT")),
		s.layer(
			"params",
			[]byte(`{"temperature": 0, "top_k": 7, "stop": ["END"], "num_ctx": 8192, "num_predict": 99, "num_gpu": 1}`),
		),
	)
	m := find(t, "ollama:mine")
	if m.Name != "mine:latest" || m.Path != s.blob(model) || m.Projector != s.blob(projector) ||
		!slices.Equal(m.Adapters, []string{s.blob(adapter)}) {
		t.Errorf("files: %+v", m)
	}
	if p := m.Sampling; m.System != "Be brief." || *p.Temperature != 0 || *p.TopK != 7 || p.TopP != nil ||
		p.Stop[0] != "END" ||
		m.NumCtx != 8192 ||
		m.MaxTokens != 99 {
		t.Errorf("settings: %+v", m)
	}
	if got := fmt.Sprint(m.Modelfile); got != "map[num_ctx:8192 num_predict:99 stop:[END] temperature:0 top_k:7]" {
		t.Errorf("parameters to show: %s", got)
	}
	if entries, _ := os.ReadDir(s.dir); len(entries) != 2 {
		t.Errorf("the store was written to: %v", entries)
	}
}

func TestOllamaManifestListAndParts(t *testing.T) {
	s := newStore(t)
	second := ggufFile("split.no", 1)
	variant := layers(s.layer("model", weights("1")), s.layer("model", second))
	s.blob(variant)
	write(t, filepath.Join(s.dir, "manifests-v2", "ollama.com", "me", "big", "70b"), fmt.Appendf(nil, `{"manifests": [
		{"runner": "mlx", "layers": [%s]}, {"runner": "llamacpp", "digest": "sha256:%s"}, {"runner": "ggml", "digest": "sha256:%s"}]}`,
		s.layer("tensor", nil), sum([]byte("not pulled")), sum(variant)))
	paths := parts(find(t, "ollama:me/big:70b").Path)
	if target, _ := os.Readlink(paths[len(paths)-1]); len(paths) != 2 || target != s.blob(second) {
		t.Errorf("parts %v, the last linked to %q", paths, target)
	}
}

func TestOllamaErrors(t *testing.T) {
	s := newStore(t)
	s.add("cloud")
	s.add("primed", s.layer("model", weights("m")), s.layer("messages", []byte("[]")))
	s.add("go-template", s.layer("model", weights("m")), s.layer("template", []byte("[INST]")))
	s.add("pruned", s.layer("model", weights("gone")))
	os.Remove(s.blob(weights("gone")))
	s.add("changed", s.layer("model", weights("good")))
	write(t, s.blob(weights("good")), weights("evil"))
	s.add("cut", "{")
	s.add("mlx", s.layer("tensor", nil), s.layer("template", []byte("[INST]")))
	variant := layers(s.layer("tensor", nil))
	s.blob(variant)
	write(t, filepath.Join(s.dir, "manifests-v2", "ollama.com", "library", "mlx-list", "latest"), fmt.Appendf(nil,
		`{"manifests": [{"runner": "ggml", "digest": "sha256:%s"}, {"runner": "mlx", "digest": "sha256:%s"}]}`,
		sum([]byte("not pulled")), sum(variant)))
	s.add("path", `{"digest": "../../x"}`)
	for name, expected := range map[string]string{
		"absent": "ollama pull absent", "cloud": "--ollama", "primed": "--ollama", "go-template": "--ollama",
		"mlx": "MLX (safetensors) variant", "mlx-list": "MLX (safetensors) variant",
		"pruned": "ollama pull pruned", "changed": "checksum", "cut": "corrupt", "path": "not a digest",
	} {
		expectError(t, "ollama:"+name, expected)
	}
}
