package models

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	parser "github.com/gpustack/gguf-parser-go"

	"github.com/warmkv/warmkv/internal/backend/files"
	"github.com/warmkv/warmkv/internal/backend/synth"
)

// partSuffix ends the name of each file of a split model.
var partSuffix = regexp.MustCompile(`-(\d{5})-of-(\d{5})\.gguf$`)

// parts names all the files of the model that path is one of, in order.
func parts(path string) []string {
	match := partSuffix.FindStringSubmatch(path)
	if match == nil {
		return []string{path}
	}
	count, _ := strconv.Atoi(match[2]) // five digits
	paths := make([]string, max(count, 1))
	for i := range paths {
		paths[i] = fmt.Sprintf("%s-%05d-of-%s.gguf", strings.TrimSuffix(path, match[0]), i+1, match[2])
	}
	return paths
}

// maxLayers bounds the work that a malformed block_count can cause.
const maxLayers = 4096

// describe fills in m from the headers and digests of the files at m.Path.
func (m *Model) describe(ctx context.Context, o Options) error {
	paths := parts(m.Path)
	m.Path = paths[0]
	for i, path := range paths {
		h, err := readHeader(path)
		if err != nil {
			return err
		}
		if i == 0 {
			m.header = h
		} else {
			m.header.TensorInfos = append(m.header.TensorInfos, h.TensorInfos...)
		}
		m.Bytes += h.info.Size()
		m.Modified = h.info.ModTime()
	}
	if err := m.readHyperparameters(); err != nil {
		return err
	}
	if m.Projector != "" {
		h, err := readHeader(m.Projector)
		if err != nil {
			return err
		}
		m.ProjectorBytes = h.info.Size()
	}
	return m.computeDigest(ctx, paths, o)
}

func (m *Model) readHyperparameters() (err error) {
	h := m.header
	m.Architecture = getValue[string](h, "general.architecture")
	switch layerCount := h.getInteger(m.Architecture + ".block_count"); {
	case layerCount <= 0 || m.Architecture == "clip":
		return fmt.Errorf("%s holds an adapter, a projector or a part of a model, not a model", m.Path)
	case layerCount > maxLayers:
		return newCorruptError(m.Path, fmt.Errorf("block_count is %d", layerCount))
	}
	m.Synthetic = getValue[bool](h, synth.Marker)
	m.Parameters = int64(h.TensorInfos.Elements())
	m.Quantization = h.getQuantization()
	m.VocabularySize = int(getValue[parser.GGUFMetadataKVArrayValue](h, "tokenizer.ggml.tokens").Len)
	m.Template = h.getChatTemplate()
	m.Context = int(h.getInteger(m.Architecture + ".context_length"))
	m.SlidingWindow = int(h.getInteger(m.Architecture + ".attention.sliding_window"))
	m.detectTask()
	h.describeLatentCache(m.Architecture)
	m.KVElements, err = m.countKVElements()
	return err
}

func (m *Model) computeDigest(ctx context.Context, paths []string, o Options) error {
	digests := make([]string, len(paths))
	for i, path := range paths {
		var err error
		if digests[i], err = digest(ctx, path, o); err != nil {
			return err
		}
		if expected := getBlobDigest(path); files.IsSHA256(expected) && expected != digests[i] {
			return newCorruptError(path, errors.New("its checksum differs from its name"))
		}
	}
	m.Digest = digests[0]
	if len(digests) > 1 {
		sum := sha256.Sum256([]byte(strings.Join(digests, "")))
		m.Digest = hex.EncodeToString(sum[:])
	}
	return nil
}

// getBlobDigest returns the SHA-256 in the name of the Ollama or Hugging Face blob that path resolves to, or "".
func getBlobDigest(path string) string {
	target, err := filepath.EvalSymlinks(path)
	if err != nil || filepath.Base(filepath.Dir(target)) != "blobs" {
		return ""
	}
	return strings.TrimPrefix(filepath.Base(target), "sha256-")
}
