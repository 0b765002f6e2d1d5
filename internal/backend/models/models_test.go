package models

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// ggufFile is a GGUF file without tensors. Values are strings or ints.
func ggufFile(pairs ...any) []byte {
	le := binary.LittleEndian
	text := func(out []byte, s string) []byte { return append(le.AppendUint64(out, uint64(len(s))), s...) }
	out := le.AppendUint64(le.AppendUint64([]byte("GGUF\x03\x00\x00\x00"), 0), uint64(len(pairs)/2))
	for pair := range slices.Chunk(pairs, 2) {
		out = text(out, pair[0].(string))
		switch v := pair[1].(type) {
		case string:
			out = text(le.AppendUint32(out, 8), v)
		case int:
			out = le.AppendUint32(le.AppendUint32(out, 4), uint32(v))
		}
	}
	return out
}

// weights is the least that passes for a model; name makes its bytes its own.
func weights(name string, more ...any) []byte {
	return ggufFile(append([]any{"general.architecture", "a", "general.name", name, "a.block_count", 8}, more...)...)
}

var projector = ggufFile("general.architecture", "clip")

func sum(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

func write(t *testing.T, path string, data []byte) string {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, data, 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

func find(t *testing.T, spec string) *Model {
	t.Helper()
	m, err := Find(t.Context(), spec, Options{Dir: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func expectError(t *testing.T, spec, expected string) {
	t.Helper()
	_, err := Find(t.Context(), spec, Options{Dir: t.TempDir()})
	if err == nil || !strings.Contains(err.Error(), expected) || strings.Contains(err.Error(), "\n") ||
		strings.Contains(err.Error(), "delet") {
		t.Errorf("%s: got %v, expected one line with %q", spec, err, expected)
	}
}

func TestSynthetic(t *testing.T) {
	for shape, expected := range map[string]struct {
		architecture string
		kvElements   int64
		window       int
	}{"tiny": {"llama", 256, 0}, "tiny-hybrid": {"lfm2", 256, 0}, "tiny-swa": {"gemma3", 384, 128}} {
		m := find(t, "synth:"+shape)
		if m.Name != "synth:"+shape || m.Architecture != expected.architecture || m.KVElements != expected.kvElements ||
			m.SlidingWindow != expected.window ||
			m.Context != 131072 {
			t.Errorf("%s: got %+v", shape, m)
		}
		if byPath := find(t, m.Path); !byPath.Synthetic {
			t.Errorf("%s is not labelled when given by its path", shape)
		}
	}
	if a, b := find(t, "synth:tiny"), find(t, "synth:TINY"); a.Digest != find(t, b.Path).Digest {
		t.Error("one shape gave two different files")
	}
}

func TestBadModels(t *testing.T) {
	dir := t.TempDir()
	safetensors := []byte("\x02\x00\x00\x00\x00\x00\x00\x00{}")
	whole, _ := os.ReadFile(find(t, "synth:tiny").Path)
	for spec, expected := range map[string]string{
		"synth:9000b":                     "choose from tiny",
		"hf:just-a-name":                  "hf:owner/repo",
		"hf:../..":                        "hf:owner/repo",
		"ollama:":                         "ollama:name",
		filepath.Join(dir, "absent.gguf"): "there is no file",
		dir:                               "not a file",
		write(t, filepath.Join(dir, "empty.gguf"), nil):                                        "corrupt",
		write(t, filepath.Join(dir, "page.gguf"), []byte("<!doctype html>")):                   "not a GGUF file",
		write(t, filepath.Join(dir, "header.gguf"), whole[:5000]):                              "corrupt",
		write(t, filepath.Join(dir, "tail.gguf"), whole[:len(whole)-1]):                        "corrupt",
		write(t, filepath.Join(dir, "hub", "model.safetensors"), safetensors):                  "convert it with",
		filepath.Join(dir, "hub"):                                                              "convert it with",
		write(t, filepath.Join(dir, "lfs.gguf"), []byte("version https://git-lfs.github.com")): "git lfs pull",
		write(t, filepath.Join(dir, "type.gguf"), weights("t", "a.embedding_length", "wide")):  "invalid hyperparameters",
		write(t, filepath.Join(dir, "mmproj.gguf"), projector):                                 "not a model",
		write(t, filepath.Join(dir, "half-00001-of-00002.gguf"), weights("1")):                 "half-00002-of-00002.gguf",
	} {
		expectError(t, spec, expected)
	}
}

// appendTensor turns a file without tensors into one with a tensor of 256 values in dataBytes.
func appendTensor(file []byte, tensorType uint32, dataBytes int) []byte {
	le := binary.LittleEndian
	le.PutUint64(file[8:], 1)
	file = append(le.AppendUint64(file, 1), 't')
	file = le.AppendUint64(le.AppendUint32(le.AppendUint64(le.AppendUint32(file, 1), 256), tensorType), 0)
	return append(file, make([]byte, -len(file)&31+dataBytes)...)
}

func TestTernaryAndFP8FilesAreValid(t *testing.T) {
	for name, c := range map[string]struct{ fileType, tensorType, dataBytes int }{
		"TQ1_0": {36, 34, 54}, "TQ2_0": {37, 35, 66}, "Q2_0": {41, 42, 72}, "F8_E4M3": {42, 43, 256},
		"PTQ1_0": {143, 143, 56}, "unknown": {200, 200, 10}, "Q4_K_M": {15, 12, 144}, "F32": {0, 0, 1024},
	} {
		file := appendTensor(weights(name, "general.file_type", c.fileType), uint32(c.tensorType), c.dataBytes)
		path := write(t, filepath.Join(t.TempDir(), "m.gguf"), file)
		if m := find(t, path); m.Quantization != name || m.Parameters != 256 {
			t.Errorf("%s: quantization %q, %d parameters", name, m.Quantization, m.Parameters)
		}
		expectError(t, write(t, path, file[:len(file)-c.dataBytes]), "corrupt")
	}
}

func TestDigestCoversEveryPart(t *testing.T) {
	dir := t.TempDir()
	first := write(t, filepath.Join(dir, "big-00001-of-00002.gguf"), weights("1"))
	second := write(t, filepath.Join(dir, "big-00002-of-00002.gguf"), ggufFile("split.no", 1))
	before := find(t, second)
	if before.Path != first || before.Name != "big" {
		t.Errorf("got %s at %s", before.Name, before.Path)
	}
	write(t, second, ggufFile("split.no", 2))
	if find(t, first).Digest == before.Digest {
		t.Error("the second part changed, and the digest did not")
	}
}

func TestDigestIsRememberedBySizeAndTime(t *testing.T) {
	home, path := t.TempDir(), filepath.Join(t.TempDir(), "f")
	digestOf := func(text string, second int64) string {
		if err := os.Chtimes(write(t, path, []byte(text)), time.Time{}, time.Unix(second, 0)); err != nil {
			t.Fatal(err)
		}
		got, err := Digest(home, path)
		if err != nil {
			t.Fatal(err)
		}
		return got
	}
	for _, step := range []struct {
		text     string
		second   int64
		expected string
	}{{"one", 1, "one"}, {"two", 1, "one"}, {"two", 2, "two"}, {"three", 2, "three"}} {
		if digestOf(step.text, step.second) != sum([]byte(step.expected)) {
			t.Errorf("%+v: wrong digest", step)
		}
	}
	notes, _ := filepath.Glob(filepath.Join(home, "digests", "*"))
	for _, note := range notes {
		write(t, note, bytes.Repeat([]byte{0}, 64))
	}
	if digestOf("three", 2) != sum([]byte("three")) {
		t.Error("a damaged note was believed")
	}
}

func TestKVElements(t *testing.T) {
	heads := []any{"a.embedding_length", 512, "a.attention.head_count", 8}
	for name, c := range map[string]struct {
		keys     []any
		expected int64
	}{
		"every head has its own": {nil, 8 * 8 * 128},
		"grouped, wide heads":    {[]any{"a.attention.head_count_kv", 2, "a.attention.key_length", 256, "a.attention.value_length", 128}, 8 * 2 * 384},
		"one layer in four":      {[]any{"a.attention.head_count_kv", 2, "a.full_attention_interval", 4}, 2 * 2 * 128},
		"latent": {[]any{
			"a.attention.head_count_kv", 1, "a.attention.kv_lora_rank", 512, "a.rope.dimension_count", 64,
			"a.attention.key_length_mla", 192, "a.attention.value_length_mla", 128,
		}, 8 * 576},
	} {
		path := write(t, filepath.Join(t.TempDir(), "m.gguf"), weights(name, slices.Concat(heads, c.keys)...))
		if got := find(t, path).KVElements; got != c.expected {
			t.Errorf("%s: got %d, expected %d", name, got, c.expected)
		}
	}
}
