package install

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/warmkv/warmkv/internal/backend/files"
)

// retryInterval limits how often a machine without a route to a source waits for it.
const retryInterval = 24 * time.Hour

// A method is one build of a program from one source.
type method struct {
	name     string
	download func(ctx context.Context, directory string) error
	verify   func(ctx context.Context, program string) error
	getTag   func(ctx context.Context) (string, error) // nil if the version is known only after the download
}

// errUnusable marks a build that the source lacks or that does not run here. Another download would not help.
var errUnusable = errors.New("unusable on this machine")

// A manager maintains the installations of one program.
type manager struct {
	name        string
	root        string
	progress    io.Writer
	listMethods func(context.Context) []method // the fastest first
	now         func() time.Time
}

func (m *manager) withLock(ctx context.Context, action func() error) error {
	return files.WithLock(ctx, filepath.Join(m.root, m.name+".lock"), action)
}

func (m *manager) isRetryDue(installed *Installation) bool {
	return len(installed.Pending) > 0 && !m.now().Before(installed.RetryAt)
}

// findProgram returns the program on PATH, else the installed one.
func (m *manager) findProgram(ctx context.Context) (string, error) {
	if program, err := exec.LookPath(m.name); err == nil {
		return program, nil
	}
	installed, err := m.readInstallation()
	if err == nil && (installed == nil || m.isRetryDue(installed)) {
		err = m.withLock(ctx, func() (err error) {
			installed, err = m.installOrRetry(ctx)
			return err
		})
	}
	if err != nil {
		return "", err
	}
	return installed.Program, nil
}

// installOrRetry reads the manifest again, since another process may have held the lock.
func (m *manager) installOrRetry(ctx context.Context) (*Installation, error) {
	current, err := m.readInstallation()
	if err != nil || current != nil && !m.isRetryDue(current) {
		return current, err
	}
	methods := m.listMethods(ctx)
	if current != nil {
		methods = slices.DeleteFunc(methods, func(c method) bool { return !slices.Contains(current.Pending, c.name) })
	}
	installed, failures, err := m.installFirst(ctx, methods, current)
	if err == nil && installed == nil {
		err = errors.New(strings.Join(slices.Insert(failures, 0, m.name+" is not on PATH"), ", "))
	}
	return installed, err
}

func (m *manager) update(ctx context.Context) (installed *Installation, changed bool, err error) {
	err = m.withLock(ctx, func() error {
		current, err := m.readInstallation()
		if err != nil {
			return err
		}
		methods := m.listMethods(ctx)
		index := slices.IndexFunc(methods, func(c method) bool { return current != nil && c.name == current.Method })
		if index >= 0 {
			if err := methods[index].verify(ctx, current.Program); err != nil {
				fmt.Fprintf(m.progress, "The installed %s no longer works: %v\n", m.name, err)
				current.Tag, current.Version = "", "" // so that the same version replaces it
				index = -1
			} else {
				methods = methods[:index+1]
			}
		}
		var failures []string
		installed, failures, err = m.installFirst(ctx, methods, current)
		changed = installed != nil && (current == nil || installed.Directory != current.Directory)
		if err == nil && !changed && (index < 0 || len(installed.Pending) > 0) {
			err = fmt.Errorf("%s was not updated: %s", m.name, strings.Join(failures, ", "))
		}
		return err
	})
	return installed, changed, err
}

// installFirst records the first of methods that yields a working program. If none does, it keeps current, which
// may be nil. failures describes each method that failed.
func (m *manager) installFirst(ctx context.Context, methods []method, current *Installation) (
	installed *Installation, failures []string, err error,
) {
	installed = current
	var pending []string
	for _, candidate := range methods {
		result, err := m.install(ctx, candidate, current)
		if err == nil {
			installed = result
			break
		}
		if ctx.Err() != nil {
			return nil, nil, ctx.Err()
		}
		failures = append(failures, fmt.Sprintf("%s failed (%v)", candidate.name, err))
		fmt.Fprintln(m.progress, failures[len(failures)-1])
		if !errors.Is(err, errUnusable) {
			pending = append(pending, candidate.name)
		}
	}
	if installed == nil {
		return nil, failures, nil
	}
	installed.Pending, installed.RetryAt = pending, time.Time{}
	if len(pending) > 0 {
		installed.RetryAt = m.now().Add(retryInterval)
		fmt.Fprintf(m.progress, "Using %s; the failed downloads are tried again in a day\n", installed.Method)
	}
	if err := m.writeInstallation(installed); err != nil || installed == current {
		return installed, failures, err
	}
	if err := m.removeOthers(installed, current); err != nil {
		fmt.Fprintf(m.progress, "An earlier installation could not be removed: %v\n", err)
	}
	return installed, failures, nil
}

var versionLine = regexp.MustCompile(`version(?::| is) ([^\r\n]+)`)

// install downloads and verifies one build. It returns current if that is the same version of the same build.
func (m *manager) install(ctx context.Context, candidate method, current *Installation) (_ *Installation, err error) {
	installed := &Installation{Directory: m.name + "-" + strings.ToLower(rand.Text()[:8]), Method: candidate.name}
	isSameBuild := current != nil && current.Method == candidate.name
	if candidate.getTag != nil {
		if installed.Tag, err = candidate.getTag(ctx); err != nil {
			return nil, err
		}
		if isSameBuild && current.Tag != "" && current.Tag == installed.Tag {
			return current, nil
		}
	}
	directory := filepath.Join(m.root, installed.Directory)
	fmt.Fprintf(m.progress, "Installing %s from %s in %s\n", m.name, candidate.name, directory)
	if err := m.populate(ctx, candidate, installed); err != nil {
		return nil, errors.Join(err, os.RemoveAll(directory))
	}
	if isSameBuild && candidate.getTag == nil && current.Version != "" && current.Version == installed.Version {
		return current, os.RemoveAll(directory)
	}
	return installed, nil
}

// populate fills the installation's directory, and sets its Program and Version.
func (m *manager) populate(ctx context.Context, candidate method, installed *Installation) error {
	directory := filepath.Join(m.root, installed.Directory)
	if err := candidate.download(ctx, directory); err != nil {
		return err
	}
	installed.Program = locateProgram(directory, m.name)
	if installed.Program == "" {
		return fmt.Errorf("%w: the download contains no %s", errUnusable, m.name)
	}
	output, err := runProgram(ctx, installed.Program, "--version")
	if err != nil {
		return fmt.Errorf("%w: %w", errUnusable, err)
	}
	if match := versionLine.FindSubmatch(output); match != nil {
		installed.Version = string(match[1])
	}
	return candidate.verify(ctx, installed.Program)
}
