// Package files makes the large files under warmkv's home directory: whole or not at all,
// by one process at a time, with a progress bar.
package files

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/gofrs/flock"
	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// Once calls create unless path exists. It holds the file lock at lockPath meanwhile,
// so of several processes one does the work and the others wait for it.
func Once(ctx context.Context, path, lockPath string, create func() error) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return WithLock(ctx, lockPath, func() error {
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		return create()
	})
}

// WithLock calls action while it holds the file lock at lockPath.
func WithLock(ctx context.Context, lockPath string, action func() error) error {
	if err := os.MkdirAll(filepath.Dir(lockPath), 0o755); err != nil {
		return err
	}
	lock := flock.New(lockPath)
	if _, err := lock.TryLockContext(ctx, 50*time.Millisecond); err != nil {
		return err
	}
	defer lock.Close()
	return action()
}

// Write fills path through a file beside it, so that a crash leaves no half of it. The caller holds a lock on path.
func Write(path string, fill func(io.Writer) error) error { return writeWithMode(path, 0o666, fill) }

// WritePrivate is Write for a file that only its owner may read.
func WritePrivate(path string, fill func(io.Writer) error) error {
	return writeWithMode(path, 0o600, fill)
}

func writeWithMode(path string, mode fs.FileMode, fill func(io.Writer) error) error {
	f, err := os.OpenFile(path+".part", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, mode)
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	defer f.Close()
	if err := fill(f); err != nil {
		return err
	}
	return commit(f, path)
}

func commit(f *os.File, path string) error {
	if err := errors.Join(f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), path)
}

// A Meter counts the bytes written to it on a progress bar, and fails once its context has ended.
type Meter struct {
	ctx context.Context
	bar *progressbar.ProgressBar
}

// NewMeter draws on out, which may be nil. A log gets one line in place of the bar.
func NewMeter(ctx context.Context, out io.Writer, label string, total int64) *Meter {
	if f, ok := out.(*os.File); ok && !term.IsTerminal(int(f.Fd())) {
		fmt.Fprintf(f, "%s (%s)\n", label, humanize.Bytes(uint64(total)))
		out = nil
	}
	return &Meter{ctx, progressbar.NewOptions64(max(total, 1),
		progressbar.OptionSetWriter(cmp.Or(out, io.Discard)),
		progressbar.OptionSetVisibility(out != nil),
		progressbar.OptionSetDescription(label),
		progressbar.OptionShowBytes(true),
		progressbar.OptionShowCount(),
		progressbar.OptionSetWidth(20),
		progressbar.OptionThrottle(200*time.Millisecond),
		progressbar.OptionClearOnFinish(),
	)}
}

func (m *Meter) Write(p []byte) (int, error) {
	_ = m.bar.Add(len(p)) // a bar that cannot be drawn must not stop the work
	return len(p), m.ctx.Err()
}

// Close takes the bar off the screen.
func (m *Meter) Close() error { return m.bar.Clear() }
