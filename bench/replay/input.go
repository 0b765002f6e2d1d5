package replay

import (
	"bufio"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"
	"slices"

	"github.com/warmkv/warmkv/internal/jsonfile"
	"github.com/warmkv/warmkv/internal/requestlog"
)

// IsTrace reports whether a file is named like a trace or a log.
func IsTrace(name string) bool {
	return slices.Contains([]string{".json", ".jsonl", ".ndjson", ".gz"}, filepath.Ext(name))
}

// Files expands each directory among paths to the traces in it.
func Files(paths []string) (files []string, err error) {
	for _, path := range paths {
		if info, err := os.Stat(path); err != nil || !info.IsDir() {
			files = append(files, path)
			continue
		}
		entries, err := os.ReadDir(path)
		if err != nil {
			return nil, err
		}
		previousCount := len(files)
		for _, e := range entries {
			if !e.IsDir() && IsTrace(e.Name()) {
				files = append(files, filepath.Join(path, e.Name()))
			}
		}
		if len(files) == previousCount {
			return nil, fmt.Errorf("%s holds no .json, .jsonl, .ndjson or .gz file", path)
		}
	}
	return files, nil
}

// A fileValue is a JSON value and the file that it is from.
type fileValue struct {
	jsonfile.Value
	path      string
	fileIndex int
}

// An Input is the JSON values of some files, read once and in order. "-" is standard input.
type Input struct {
	next     func() (fileValue, error, bool)
	stop     func()
	first    fileValue
	isSingle bool
}

// Open reads the first value of files. The caller closes the Input.
func Open(files []string) (*Input, error) {
	in := &Input{isSingle: len(files) == 1}
	in.next, in.stop = iter.Pull2(func(yield func(fileValue, error) bool) {
		for i, path := range files {
			for value, err := range scanFile(path) {
				if !yield(fileValue{value, path, i}, err) || err != nil {
					return
				}
			}
		}
	})
	first, err, found := in.next()
	if !found {
		err = errors.New("the trace holds no requests")
	}
	if err != nil {
		in.stop()
		return nil, err
	}
	in.first = first
	return in, nil
}

// Close closes the file that is being read.
func (in *Input) Close() { in.stop() }

// IsRequestLog reports whether the input holds request bodies, for RunLog, and not block ids, for Run.
func (in *Input) IsRequestLog() bool {
	return !isTraceValue(in.first.Text) && requestlog.IsRequest(in.first.Text)
}

// forEach stops at the first error.
func (in *Input) forEach(use func(fileValue) error) error {
	for value := in.first; ; {
		if err := use(value); err != nil {
			return err
		}
		next, err, found := in.next()
		if err != nil || !found {
			return err
		}
		value = next
	}
}

// scanFile yields the values of a file that may be gzipped. Its errors name the file.
func scanFile(path string) iter.Seq2[jsonfile.Value, error] {
	return func(yield func(jsonfile.Value, error) bool) {
		file := os.Stdin
		var err error
		if path != "-" {
			if file, err = os.Open(path); err != nil {
				yield(jsonfile.Value{}, err)
				return
			}
			defer file.Close()
		}
		text, err := decompress(file)
		if err != nil {
			yield(jsonfile.Value{}, addPath(path, err))
			return
		}
		for value, err := range jsonfile.Scan(text) {
			if !yield(value, addPath(path, err)) {
				return
			}
		}
	}
}

func decompress(r io.Reader) (io.Reader, error) {
	buffered := bufio.NewReader(r)
	// A read that fails here fails again in the scanner.
	if magic, err := buffered.Peek(2); err == nil && string(magic) == "\x1f\x8b" {
		return gzip.NewReader(buffered)
	}
	return buffered, nil
}

func addPath(path string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", path, err)
}
