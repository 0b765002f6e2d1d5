package files

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

var content = bytes.Repeat([]byte("0123456789abcdef"), 4096)

func remote(t *testing.T, h http.HandlerFunc) Remote {
	s := httptest.NewServer(h)
	t.Cleanup(s.Close)
	return Remote{
		Name:   "f.gguf",
		URL:    s.URL,
		Size:   int64(len(content)),
		SHA256: fmt.Sprintf("%x", sha256.Sum256(content)),
	}
}

func serve(w http.ResponseWriter, r *http.Request) {
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
}

// cutShort passes on only the first bytes of a reply.
type cutShort struct {
	http.ResponseWriter
	left int
}

func (c *cutShort) Write(p []byte) (int, error) {
	n, _ := c.ResponseWriter.Write(p[:min(len(p), c.left)])
	if c.left -= n; n < len(p) {
		return n, io.ErrShortWrite
	}
	return n, nil
}

func expectContent(t *testing.T, path string) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || !bytes.Equal(got, content) {
		t.Fatalf("got %d bytes and %v, expected the whole file", len(got), err)
	}
	if left, _ := filepath.Glob(path + ".*"); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestDownloadGoesOnAfterEachBreak(t *testing.T) {
	var requests atomic.Int32
	r := remote(t, func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		serve(&cutShort{w, len(content) / 4}, r)
	})
	path := filepath.Join(t.TempDir(), "f")
	var bar strings.Builder
	if err := Download(t.Context(), r, path, &bar); err != nil {
		t.Fatal(err)
	}
	expectContent(t, path)
	if requests.Load() != 4 || !strings.Contains(bar.String(), "Downloading f.gguf") {
		t.Errorf("%d requests for four quarters, and progress %q", requests.Load(), bar.String())
	}
}

func TestDownloadTakesUpAnEarlierRun(t *testing.T) {
	for name, handler := range map[string]http.HandlerFunc{
		"with ranges": func(w http.ResponseWriter, r *http.Request) {
			if got := r.Header.Get("Range"); got != "bytes=1001-" {
				t.Errorf("Range is %q", got)
			}
			serve(w, r)
		},
		"without": func(w http.ResponseWriter, _ *http.Request) { w.Write(content) },
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "f")
			if err := os.WriteFile(path+".incomplete", content[:1001], 0o644); err != nil {
				t.Fatal(err)
			}
			if err := Download(t.Context(), remote(t, handler), path, nil); err != nil {
				t.Fatal(err)
			}
			expectContent(t, path)
		})
	}
}

func TestDownloadDiscardsWrongBytes(t *testing.T) {
	r, path := remote(t, serve), filepath.Join(t.TempDir(), "f")
	if err := os.WriteFile(path+".incomplete", []byte("damaged"), 0o644); err != nil {
		t.Fatal(err)
	}
	if err := Download(t.Context(), r, path, nil); err == nil || !strings.Contains(err.Error(), "checksum") {
		t.Fatalf("got %v, expected a checksum error", err)
	}
	if _, err := os.Stat(path); err == nil {
		t.Fatal("the damaged file was kept")
	}
	if err := Download(t.Context(), r, path, nil); err != nil {
		t.Fatal(err)
	}
	expectContent(t, path)
}

func TestDownloadStopsWhenCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	r := remote(t, func(_ http.ResponseWriter, r *http.Request) {
		cancel()
		<-r.Context().Done()
	})
	if err := Download(ctx, r, filepath.Join(t.TempDir(), "f"), nil); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
}

func TestOnceHasOneMaker(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "f")
	var makers atomic.Int32
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			err := Once(t.Context(), path, filepath.Join(filepath.Dir(path), "lock"), func() error {
				makers.Add(1)
				return Write(path, func(w io.Writer) error { _, err := w.Write(content); return err })
			})
			if err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	expectContent(t, path)
	if makers.Load() != 1 {
		t.Errorf("made %d times", makers.Load())
	}
}

func TestFailedWriteLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	err := Write(
		filepath.Join(dir, "f"),
		func(w io.Writer) error { _, _ = w.Write(content); return io.ErrUnexpectedEOF },
	)
	if left, _ := os.ReadDir(dir); !errors.Is(err, io.ErrUnexpectedEOF) || len(left) > 0 {
		t.Fatalf("got %v and files %v", err, left)
	}
}
