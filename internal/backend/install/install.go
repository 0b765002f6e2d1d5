// Package install locates the engines' executables, and installs them under warmkv's home directory if necessary.
package install

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"
)

// SourceVariable names the environment variable that sets Options.Source for LlamaServer.
const SourceVariable = "WARMKV_ENGINE_SOURCE"

// A Source restricts where llama-server is downloaded from.
type Source string

// The sources. AnySource prefers ReleaseSource, whose CPU build uses AVX2.
const (
	AnySource     Source = "auto"
	ReleaseSource Source = "release" // llama.cpp's own, on GitHub
	CondaSource   Source = "conda"
)

// Options configure an installation of llama-server.
type Options struct {
	Directory string    // warmkv's home directory
	Source    Source    // "" is AnySource
	Progress  io.Writer // may be nil
}

// LlamaServer is FindLlamaServer with the source that SourceVariable names.
func LlamaServer(ctx context.Context, explicit, directory string, progress io.Writer) (string, error) {
	return FindLlamaServer(ctx, explicit, Options{directory, Source(os.Getenv(SourceVariable)), progress})
}

// FindLlamaServer returns the executable to run: explicit if it is not "", else the one on PATH,
// else the one under o.Directory, which it installs if necessary.
func FindLlamaServer(ctx context.Context, explicit string, o Options) (string, error) {
	if explicit != "" {
		program, err := exec.LookPath(explicit)
		if err != nil {
			return "", fmt.Errorf("--llama-server %s cannot be run: %w", explicit, errors.Unwrap(err))
		}
		return filepath.Abs(program)
	}
	m, err := newLlamaManager(o)
	if err != nil {
		return "", err
	}
	program, err := m.findProgram(ctx)
	if err != nil {
		return "", fmt.Errorf("%w; install llama.cpp yourself, and put llama-server on PATH or name it with "+
			"--llama-server", err)
	}
	return program, nil
}

// GetLlamaServer returns the installation under directory, or nil if there is none.
func GetLlamaServer(directory string) (*Installation, error) {
	m, err := newLlamaManager(Options{Directory: directory})
	if err != nil {
		return nil, err
	}
	return m.readInstallation()
}

// UpdateLlamaServer installs the latest version of the fastest build that runs on this machine.
// It does not replace a working installation with a slower build, unless o.Source excludes its source.
func UpdateLlamaServer(ctx context.Context, o Options) (current *Installation, changed bool, err error) {
	m, err := newLlamaManager(o)
	if err != nil {
		return nil, false, err
	}
	return m.update(ctx)
}

func newLlamaManager(o Options) (*manager, error) {
	source := cmp.Or(o.Source, AnySource)
	if !slices.Contains([]Source{AnySource, ReleaseSource, CondaSource}, source) {
		return nil, fmt.Errorf("the engine source is %q; expected auto, release or conda", source)
	}
	return newManager("llama-server", o.Directory, o.Progress, func(ctx context.Context) []method {
		r := &release{api: releasesAPI, progress: o.Progress}
		return listLlamaMethods(detectMachine(ctx), source, r, o.Directory)
	})
}

// listLlamaMethods orders the methods by speed: every source of a GPU build precedes the CPU build.
func listLlamaMethods(m machine, source Source, r *release, directory string) (methods []method) {
	for _, b := range m.builds {
		verify := func(ctx context.Context, program string) error { return verifyBuild(ctx, program, b, directory) }
		if source != CondaSource {
			methods = append(methods, method{
				name: fmt.Sprintf("llama.cpp's %s release", b), verify: verify, getTag: r.getTag,
				download: func(ctx context.Context, target string) error { return r.install(ctx, m, b, target) },
			})
		}
		if source != ReleaseSource {
			methods = append(methods, listCondaMethods(b.formatCondaSpec(m), verify)...)
		}
	}
	return methods
}

// Ollama returns the ollama on PATH, else the one under directory, which it installs if necessary.
func Ollama(ctx context.Context, directory string, progress io.Writer) (string, error) {
	m, err := newManager("ollama", directory, progress, func(context.Context) []method {
		return listCondaMethods("ollama>=0.24", func(ctx context.Context, program string) error {
			_, err := runProgram(ctx, program, "--version")
			return err
		})
	})
	if err != nil {
		return "", err
	}
	program, err := m.findProgram(ctx)
	if err != nil {
		return "", fmt.Errorf("%w; put ollama or micromamba on PATH", err)
	}
	return program, nil
}

func newManager(name, directory string, progress io.Writer, list func(context.Context) []method) (*manager, error) {
	root, err := filepath.Abs(filepath.Join(directory, "engines"))
	return &manager{
		name:        name,
		root:        root,
		progress:    cmp.Or(progress, io.Discard),
		listMethods: list,
		now:         time.Now,
	}, err
}

// runProgram returns the program's output. Its error includes the last line of that.
func runProgram(ctx context.Context, program string, args ...string) ([]byte, error) {
	output, err := exec.CommandContext(ctx, program, args...).CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("%s: %w: %s", filepath.Base(program), err, getLastLine(output))
	}
	return output, nil
}

func getLastLine(output []byte) []byte {
	output = bytes.TrimSpace(output)
	return output[bytes.LastIndexByte(output, '\n')+1:]
}
