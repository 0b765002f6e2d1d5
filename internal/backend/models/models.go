// Package models turns what a user writes after --model into files that an engine can load.
package models

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/warmkv/warmkv/internal/backend/files"
	"github.com/warmkv/warmkv/internal/backend/synth"
	"github.com/warmkv/warmkv/internal/chat"
)

// A Model is a model on this machine. Its Context is the one it was trained for,
// and its Digest covers the weights in all their parts, but no adapter or projector.
type Model struct {
	chat.Model
	Path      string // the GGUF file, or the first of its parts
	Projector string
	Adapters  []string

	Sampling  chat.Sampling // the model's own defaults
	NumCtx    int           // the context that its Modelfile asks for, or 0
	MaxTokens int           // the longest reply that its Modelfile allows, or 0

	SlidingWindow int   // in tokens, or 0
	KVElements    int64 // K plus V values per token, over all layers with attention

	Pooling       Pooling // "" for a chat model
	Bidirectional bool    // its attention is not causal, so it has no KV cache

	ProjectorBytes int64

	header *header // of the first part, with the tensors of all parts
}

// Options say where Find may write.
type Options struct {
	Dir      string    // warmkv's home directory
	Progress io.Writer // for progress bars; may be nil
}

// Find resolves a GGUF path, hf:owner/repo[:quant], ollama:name or synth:shape,
// and downloads or writes the model if it has to.
func Find(ctx context.Context, spec string, o Options) (*Model, error) {
	var m *Model
	var err error
	switch scheme, name, _ := strings.Cut(spec, ":"); scheme {
	case "synth":
		m, err = findSynthetic(ctx, name, o)
	case "hf":
		m, err = findOnHub(ctx, name, o)
	case "ollama":
		m, err = findInOllama(name, o.Dir)
	default:
		m, err = findFile(spec)
	}
	if err == nil {
		err = m.describe(ctx, o)
	}
	if err != nil {
		return nil, fmt.Errorf("model %s: %w", spec, err)
	}
	return m, nil
}

func findFile(path string) (*Model, error) {
	m := &Model{}
	m.Name = strings.TrimSuffix(partSuffix.ReplaceAllString(filepath.Base(path), ""), ".gguf")
	var err error
	m.Path, err = filepath.Abs(path)
	return m, err
}

func findSynthetic(ctx context.Context, name string, o Options) (*Model, error) {
	shape, err := synth.Lookup(name)
	if err != nil {
		return nil, err
	}
	m := &Model{Path: filepath.Join(o.Dir, "models", shape.FileName())}
	m.Name = "synth:" + strings.ToLower(name)
	return m, files.Once(ctx, m.Path, m.Path+".lock", func() error {
		file := shape.File()
		meter := files.NewMeter(ctx, o.Progress, "Writing "+m.Name, file.Size())
		defer meter.Close()
		hash := sha256.New()
		if err := files.Write(
			m.Path,
			func(w io.Writer) error { return file.Write(io.MultiWriter(w, hash, meter)) },
		); err != nil {
			return err
		}
		cacheDigest(o.Dir, m.Path, hex.EncodeToString(hash.Sum(nil)))
		return nil
	})
}
