// Package peer starts the servers that a benchmark compares, on one model and with the same engine flags.
package peer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/warmkv/warmkv/bench/child"
	"github.com/warmkv/warmkv/bench/client"
	"github.com/warmkv/warmkv/internal/backend/install"
	"github.com/warmkv/warmkv/internal/backend/llamacpp"
	"github.com/warmkv/warmkv/internal/backend/models"
	"github.com/warmkv/warmkv/internal/backend/ollama"
)

// The peers.
const (
	Warmkv       = "warmkv"
	NoDisk       = "warmkv-nodisk" // --disk-budget 0
	Llama        = "llama-default"
	LlamaNP1     = "llama-np1"
	LlamaSPS0    = "llama-sps0" // one slot, whose state goes to the engine's RAM cache before every request
	WarmkvOllama = "warmkv-ollama"
	Ollama       = "ollama"
	URL          = "url"
)

// Names lists the peers, warmkv's own first.
var Names = []string{Warmkv, WarmkvOllama, NoDisk, Llama, LlamaNP1, LlamaSPS0, Ollama, URL}

// Options say what the peers run.
type Options struct {
	Home        string // for models, engines and the servers' temporary caches
	Model       string // as for serve; with Ollama set, a name in that Ollama
	LlamaServer string
	EngineArgs  []string // the user's own flags for llama-server
	Price       string
	Ollama      string          // a running Ollama; if empty, the Ollama peers get a private one
	URL         client.Endpoint // the url peer
	Progress    io.Writer       // for downloads
}

// A Shape is the room that a server gets. Zero leaves a choice to warmkv.
type Shape struct {
	Slots, Context int
	RAMBudget      int64 // for warmkv's RAM tier and the engine's RAM cache alike; 0 leaves each its default
	NoDisk         bool
}

// diskBudget is warmkv's default, which the engine's disk cache gets too.
const diskBudget = 50 << 30

// A Lab starts peers, one at a time.
type Lab struct {
	Options
	// Tuning is warmkv's choice of engine flags, which llama-server alone gets too. It is known once warmkv has run.
	Tuning []string

	gguf         string
	hasDiskCache bool // the engine has --cache-disk
	private      *ollama.Private
}

// Close stops the private Ollama, if one was needed.
func (l *Lab) Close() error {
	if l.private == nil {
		return nil
	}
	return l.private.Close()
}

// Main is the peer that is warmkv on this lab's model.
func (l *Lab) Main() string {
	if l.Ollama != "" && !strings.HasPrefix(l.Model, "ollama:") {
		return WarmkvOllama
	}
	return Warmkv
}

// Start runs the named peer with an empty cache.
func (l *Lab) Start(ctx context.Context, name string, shape Shape) (*Server, error) {
	s := &Server{}
	var err error
	switch name {
	case Warmkv:
		err = l.warmkv(ctx, s, shape)
	case NoDisk:
		shape.NoDisk = true
		err = l.warmkv(ctx, s, shape)
	case Llama:
		// Its default slots share one context, so it gets as much as all of warmkv's.
		err = l.llama(ctx, s, shape, "-c", strconv.Itoa(shape.Context*shape.Slots))
	case LlamaNP1:
		err = l.llama(ctx, s, shape, "-c", strconv.Itoa(shape.Context), "-np", "1")
	case LlamaSPS0:
		err = l.llama(ctx, s, shape, "-c", strconv.Itoa(shape.Context), "-np", "1", "-sps", "0")
	case Ollama:
		err = l.ollama(ctx, s, shape)
	case WarmkvOllama:
		err = l.warmkvOllama(ctx, s, shape)
	case URL:
		s.Endpoint = l.URL
		s.Only = client.Chat
	}
	if err != nil {
		return nil, errors.Join(err, s.Stop())
	}
	return s, nil
}

// fetch gets the model and the engine here, where a download can show its progress.
func (l *Lab) fetch(ctx context.Context) error {
	if l.gguf != "" {
		return nil
	}
	m, err := models.Find(ctx, l.Model, models.Options{Dir: l.Home, Progress: l.Progress})
	if err != nil {
		return err
	}
	if l.LlamaServer, err = install.LlamaServer(ctx, l.LlamaServer, l.Home, l.Progress); err != nil {
		return err
	}
	help, err := exec.CommandContext(ctx, l.LlamaServer, "--help").Output()
	if err != nil {
		return fmt.Errorf("%s --help: %w", l.LlamaServer, err)
	}
	l.gguf, l.hasDiskCache = m.Path, strings.Contains(string(help), "--cache-disk-max-size")
	return nil
}

func (l *Lab) warmkv(ctx context.Context, s *Server, shape Shape) error {
	if err := l.fetch(ctx); err != nil {
		return err
	}
	var args []string
	if shape.NoDisk {
		args = append(args, "--disk-budget", "0")
	}
	if shape.RAMBudget > 0 {
		args = append(args, "--ram-budget", strconv.FormatInt(shape.RAMBudget, 10))
	}
	args = append(args, "--model", l.Model, "--llama-server", l.LlamaServer, "--slots", strconv.Itoa(shape.Slots), "--")
	if err := l.serve(ctx, s, shape, append(args, l.EngineArgs...)); err != nil {
		return err
	}
	m, _, err := s.Status(ctx)
	s.Model, l.Tuning = m.Name, m.EngineFlags
	return err
}

// createCacheDirectory avoids the system's temporary directory, which may be in RAM and so flatter a disk cache.
func (l *Lab) createCacheDirectory(s *Server) (err error) {
	if err := os.MkdirAll(l.Home, 0o700); err != nil {
		return err
	}
	s.cacheDir, err = os.MkdirTemp(l.Home, "bench-")
	return err
}

// serve adds a warmkv process with a cache directory of its own.
func (l *Lab) serve(ctx context.Context, s *Server, shape Shape, args []string) error {
	if err := l.createCacheDirectory(s); err != nil {
		return err
	}
	own := []string{"--cache-dir", s.cacheDir, "--ctx", strconv.Itoa(shape.Context)}
	if l.Price != "" {
		own = append(own, "--price", l.Price)
	}
	s.Warmkv, s.Key = true, "bench" // the page's routes need a key
	return s.add(ctx, func(ctx context.Context) (func() error, error) {
		c, err := child.Start(ctx, child.Options{Args: slices.Concat(own, args)})
		if err != nil {
			return nil, err
		}
		s.URL, s.OwnerSecret = c.URL, c.OwnerSecret
		s.process = c.Cmd.Process
		return c.Stop, nil
	})
}

func (l *Lab) llama(ctx context.Context, s *Server, shape Shape, args ...string) error {
	if err := errors.Join(l.fetch(ctx), l.createCacheDirectory(s)); err != nil {
		return err
	}
	if shape.RAMBudget > 0 {
		args = append(args, "--cache-ram", strconv.FormatInt((shape.RAMBudget+1<<20-1)>>20, 10))
	}
	if l.hasDiskCache && !shape.NoDisk {
		args = append(args, "--cache-disk", s.cacheDir, "--cache-disk-max-size", strconv.Itoa(diskBudget>>20))
	}
	s.Only, s.HangsUp = client.Chat, true
	return s.add(ctx, func(ctx context.Context) (func() error, error) {
		p, err := llamacpp.StartAlone(ctx, l.LlamaServer, slices.Concat([]string{"-m", l.gguf}, l.Tuning, args))
		if err != nil {
			return nil, err
		}
		s.URL = p.URL
		s.process = p.Handle()
		return p.Terminate, nil
	})
}

// ollamaEndpoint finds the user's Ollama, or imports the model into a private one.
func (l *Lab) ollamaEndpoint(ctx context.Context) (client.Endpoint, error) {
	if l.Ollama != "" {
		e, err := client.Parse(l.Ollama)
		if e.Model = strings.TrimPrefix(l.Model, "ollama:"); err == nil && e.Model == "" {
			e.Model, err = e.FirstModel(ctx)
		}
		return e, err
	}
	const name = "bench"
	if l.private == nil {
		program, err := exec.LookPath("ollama")
		if err != nil {
			return client.Endpoint{}, fmt.Errorf("the Ollama peers need ollama on PATH, or --ollama URL: %w", err)
		}
		if err := l.fetch(ctx); err != nil {
			return client.Endpoint{}, err
		}
		if l.private, err = ollama.StartPrivate(ctx, program, l.gguf, name); err != nil {
			return client.Endpoint{}, err
		}
	}
	return client.Endpoint{URL: l.private.URL.String(), Model: name}, nil
}

func (l *Lab) ollama(ctx context.Context, s *Server, shape Shape) error {
	e, err := l.ollamaEndpoint(ctx)
	if err != nil {
		return err
	}
	e.Only, e.NumCtx = client.Ollama, shape.Context
	s.Endpoint = e
	return s.add(ctx, func(ctx context.Context) (func() error, error) {
		// Loading is no part of any other peer's time to the first token.
		return func() error { return e.Unload(context.WithoutCancel(ctx)) }, e.Load(ctx)
	})
}

func (l *Lab) warmkvOllama(ctx context.Context, s *Server, shape Shape) error {
	e, err := l.ollamaEndpoint(ctx)
	if err != nil {
		return err
	}
	s.Model = e.Model
	if err := l.serve(ctx, s, shape, []string{"--ollama", e.URL}); err != nil {
		return err
	}
	return s.add(ctx, func(ctx context.Context) (func() error, error) {
		return func() error { return e.Unload(context.WithoutCancel(ctx)) }, s.Load(ctx)
	})
}

// Reach checks that the url peer answers, and asks it for a model if none was named.
func (l *Lab) Reach(ctx context.Context) (err error) {
	if l.URL.URL == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute) // it may load its model now
	defer cancel()
	if l.URL.Model == "" {
		if l.URL.Model, err = l.URL.FirstModel(ctx); err != nil {
			return err
		}
	}
	return (&Server{Endpoint: l.URL}).WarmUp(ctx)
}
