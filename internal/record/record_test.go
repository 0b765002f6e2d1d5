package record

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/warmkv/warmkv/kvstore"
)

// Version 1 of the format, which every later release must go on reading.
const (
	firstLine = `{"warmkv_record":1,"block_size":64}` + "\n"
	oneLine   = `{"timestamp":1500,"input_length":70,"output_length":3,"hash_ids":[35184372088832]}` + "\n"
)

func add(w *Writer) error { return w.Add(time.UnixMilli(1500), kvstore.Chain{{1}}, 70, 3) }

func TestOpenContinuesARecordAndRefusesOtherFiles(t *testing.T) {
	for before, after := range map[string]string{
		"":                               firstLine + oneLine,
		firstLine + oneLine:              firstLine + oneLine + oneLine,
		firstLine + oneLine + `{"timest`: firstLine + oneLine + oneLine,
		firstLine + strings.Repeat("1,", 100_000): firstLine + oneLine,
		"my notes": "my notes",
	} {
		path := filepath.Join(t.TempDir(), "record")
		if err := os.WriteFile(path, []byte(before), 0o600); err != nil {
			t.Fatal(err)
		}
		w, err := Open(path)
		if err == nil {
			err = errors.Join(add(w), w.Close())
		}
		if got, _ := os.ReadFile(path); string(got) != after || (err != nil) != (before == after) {
			t.Errorf("%.80q became %.200q, with error %v", before, got, err)
		}
	}
}

func TestOnlyARecordBecomesPrivate(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no such modes")
	}
	for content, want := range map[string]os.FileMode{"": 0o600, firstLine: 0o600, "my notes": 0o644} {
		path := filepath.Join(t.TempDir(), "record")
		if err := errors.Join(os.WriteFile(path, []byte(content), 0o600), os.Chmod(path, 0o644)); err != nil {
			t.Fatal(err)
		}
		if w, err := Open(path); err == nil {
			w.Close()
		}
		if info, _ := os.Stat(path); info.Mode() != want {
			t.Errorf("%q has mode %v, want %v", content, info.Mode(), want)
		}
	}
}

func TestConcurrentLinesStayWhole(t *testing.T) {
	path := filepath.Join(t.TempDir(), "record")
	w, err := Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer w.Close()
	var wg sync.WaitGroup
	for range 50 {
		wg.Go(func() {
			if err := add(w); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	if got, _ := os.ReadFile(path); string(got) != firstLine+strings.Repeat(oneLine, 50) {
		t.Errorf("got %q", got)
	}
}
