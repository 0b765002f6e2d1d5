package files

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"time"
)

// readTimeout is how long a transfer may deliver no data.
const readTimeout = time.Minute

// A Remote is a file on a server, and what its publisher says of it.
type Remote struct {
	Name   string
	URL    string
	Token  string // a bearer token, if any; it does not follow a redirect to another site
	Size   int64
	SHA256 string // in hex
}

// Download puts r at path once its checksum matches. It takes up a broken transfer where it
// stopped, in this run or an earlier one. The caller holds a lock on path.
func Download(ctx context.Context, r Remote, path string, progress io.Writer) error {
	if !IsSHA256(r.SHA256) {
		return fmt.Errorf("%s has no published checksum", r.Name)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	// Hugging Face's own client uses this ending, so each can finish what the other began.
	f, err := os.OpenFile(path+".incomplete", os.O_RDWR|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	defer f.Close()
	t := transfer{Remote: r, file: f, hash: sha256.New()}
	t.meter = NewMeter(ctx, progress, "Downloading "+r.Name, r.Size)
	defer t.meter.Close()
	if t.done, err = io.Copy(io.MultiWriter(t.hash, t.meter), f); err != nil {
		return err
	}
	for t.done < r.Size {
		before := t.done
		if err := t.resume(ctx); t.done == before {
			return fmt.Errorf("downloading %s: %w", r.Name, err)
		}
	}
	if hex.EncodeToString(t.hash.Sum(nil)) != r.SHA256 {
		f.Close() // Windows removes no open file
		mismatch := fmt.Errorf("%s does not match its published checksum and was discarded; try again", r.Name)
		return errors.Join(mismatch, os.Remove(f.Name()))
	}
	return commit(f, path)
}

// IsSHA256 reports whether s is a digest in hex, which also makes it safe as a file name.
func IsSHA256(s string) bool {
	sum, err := hex.DecodeString(s)
	return err == nil && len(sum) == sha256.Size
}

type transfer struct {
	Remote
	file  *os.File
	hash  hash.Hash
	meter *Meter
	done  int64
}

// resume makes one request for the rest of the file.
func (t *transfer) resume(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timer := time.AfterFunc(readTimeout, func() { cancel(fmt.Errorf("no data for %s (read timeout)", readTimeout)) })
	defer timer.Stop()

	resp, err := sendRequest(ctx, t.URL, t.Token, t.done)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	read := resp.Body.Read
	body := readerFunc(func(p []byte) (int, error) {
		timer.Reset(readTimeout)
		return read(p)
	})
	if resp.StatusCode == http.StatusOK { // the whole file, whatever was asked for
		if _, err := io.CopyN(io.Discard, body, t.done); err != nil {
			return err
		}
	}
	_, err = io.CopyN(t, body, t.Size-t.done)
	return err
}

// Write counts just the bytes that reached the file, so that a full disk leaves a transfer that can go on.
func (t *transfer) Write(p []byte) (int, error) {
	n, err := t.file.Write(p)
	t.done += int64(n)
	t.hash.Write(p[:n])
	if err != nil {
		return n, err
	}
	return t.meter.Write(p)
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }
