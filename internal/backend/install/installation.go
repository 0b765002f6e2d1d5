package install

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/warmkv/warmkv/internal/backend/files"
)

// An Installation is one verified copy of a program. Each has its own directory: a conda environment cannot be
// moved, and a running server restarts its engine from the path that it started with.
type Installation struct {
	Directory string `json:"directory"` // a name under "engines"
	Method    string `json:"method"`
	Tag       string `json:"tag,omitzero"`     // of the release
	Version   string `json:"version,omitzero"` // as the program prints it

	// Pending names the faster methods whose download failed. They are tried again after RetryAt.
	Pending []string  `json:"pending,omitempty"`
	RetryAt time.Time `json:"retry_at,omitzero"`

	Program string `json:"-"` // the executable's path
}

func (m *manager) getManifestPath() string { return filepath.Join(m.root, m.name+".json") }

// readInstallation returns nil if there is no manifest, or if the program that it names is missing.
func (m *manager) readInstallation() (*Installation, error) {
	var installed Installation
	text, err := os.ReadFile(m.getManifestPath())
	switch {
	case err == nil:
		if err := json.Unmarshal(text, &installed); err != nil {
			fmt.Fprintf(m.progress, "Ignoring %s, which is corrupt: %v\n", m.getManifestPath(), err)
			return nil, nil
		}
	case errors.Is(err, fs.ErrNotExist):
		// An installation without a manifest has a marker file in a directory of a fixed name.
		text, err = os.ReadFile(filepath.Join(m.root, m.name, "installed-from"))
		installed = Installation{Directory: m.name, Method: strings.TrimSpace(string(text))}
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	installed.Program = locateProgram(filepath.Join(m.root, installed.Directory), m.name)
	if installed.Program == "" || installed.Method == "" {
		return nil, nil
	}
	return &installed, nil
}

func (m *manager) writeInstallation(installed *Installation) error {
	return files.Write(m.getManifestPath(), func(w io.Writer) error { return json.MarshalWrite(w, installed) })
}

// locateProgram searches the layouts of a release, of conda and of conda on Windows. It returns "" for no match.
func locateProgram(directory, name string) string {
	for _, subdirectory := range []string{"", "bin", "Library/bin"} {
		if program, err := exec.LookPath(filepath.Join(directory, subdirectory, name)); err == nil {
			return program
		}
	}
	return ""
}

// removeOthers removes every installation of the program but current and previous, which may be nil.
// A running server may still use previous.
func (m *manager) removeOthers(current, previous *Installation) error {
	entries, err := os.ReadDir(m.root)
	for _, entry := range entries {
		name := entry.Name()
		isInstallation := entry.IsDir() && (name == m.name || strings.HasPrefix(name, m.name+"-"))
		if isInstallation && name != current.Directory && (previous == nil || name != previous.Directory) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(m.root, name)))
		}
	}
	return err
}
