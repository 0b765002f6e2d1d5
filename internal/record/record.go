// Package record writes a server's traffic as block ids and times, with no text, for warmkv replay.
package record

import (
	"bytes"
	"encoding/binary"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/warmkv/warmkv/kvstore"
)

// header is the first line of a record. bench/replay reads it.
const header = `{"warmkv_record":1,"block_size":64}` + "\n"

// A line is one request, in the field names of Mooncake's traces so that other tools read it too.
type line struct {
	Timestamp int64    `json:"timestamp"` // Unix milliseconds
	Input     int      `json:"input_length"`
	Output    int      `json:"output_length"`
	IDs       []uint64 `json:"hash_ids"`
}

// A Writer appends to a record. It is safe for concurrent use.
type Writer struct {
	mu   sync.Mutex // held while a line is written or taken back
	file *os.File
}

// Open creates a record, or continues one. It refuses any other file that has content.
func Open(path string) (*Writer, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, fmt.Errorf("cannot record: %w", err)
	}
	w := &Writer{file: file}
	if err = w.resume(); err == nil {
		err = w.keepPrivate()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("cannot record to %s: %w", path, err), file.Close())
	}
	return w, nil
}

// resume checks the header, and drops what a crash left after the last whole line.
func (w *Writer) resume() error {
	buf := make([]byte, len(header))
	n, err := w.file.ReadAt(buf, 0)
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return err
	case n == 0:
		return w.append([]byte(header))
	case string(buf[:n]) != header:
		return errors.New("it exists and is not a record of this version; name another file")
	}
	return w.dropHalfLine()
}

// keepPrivate closes to others a file that existed before. A device such as /dev/null is not ours to change.
func (w *Writer) keepPrivate() error {
	info, err := w.file.Stat()
	if err != nil || !info.Mode().IsRegular() || info.Mode()&0o077 == 0 {
		return err
	}
	return w.file.Chmod(0o600)
}

func (w *Writer) dropHalfLine() error {
	buf := make([]byte, 64<<10)
	end, err := w.file.Seek(0, io.SeekEnd)
	for err == nil && end > 0 {
		from := max(0, end-int64(len(buf)))
		var n int
		n, err = w.file.ReadAt(buf[:end-from], from)
		if i := bytes.LastIndexByte(buf[:n], '\n'); i >= 0 && err == nil {
			// By name, since Windows cannot truncate through a handle that appends.
			return os.Truncate(w.file.Name(), from+int64(i)+1)
		}
		end = from
	}
	return err
}

// Add records a request that began at the given time, with its input and output tokens.
func (w *Writer) Add(at time.Time, chain kvstore.Chain, in, out int) error {
	l := line{Timestamp: at.UnixMilli(), Input: in, Output: out, IDs: make([]uint64, len(chain))}
	for i, h := range chain {
		// 53 bits are what a reader that holds numbers as doubles keeps exactly.
		l.IDs[i] = binary.BigEndian.Uint64(h[:]) >> 11
	}
	text, err := json.Marshal(l)
	if err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.append(append(text, '\n'))
}

// append leaves no part of a line behind when the disk is full.
func (w *Writer) append(text []byte) error {
	if _, err := w.file.Write(text); err != nil {
		return errors.Join(err, w.dropHalfLine())
	}
	return nil
}

// Close closes the file. Every line is already written.
func (w *Writer) Close() error { return w.file.Close() }
