package synth

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/ollama/ollama/fs/gguf"
)

// The published sizes count one token table for all but the 8B model, and these models always have two.
func TestShapesHaveTheRealModelsSizes(t *testing.T) {
	published := map[string]uint64{
		"135m": 134_515_008, "360m": 361_821_120, "1b": 1_235_814_400, "3b": 3_212_749_824, "8b": 8_030_261_248,
		"hybrid-350m": 354_483_968, "swa-270m": 268_098_176,
	}
	for name, want := range published {
		s, _ := Lookup(name)
		var got uint64
		for _, tensor := range s.tensors(make([]token, s.vocabulary)) {
			if tensor.name != "output.weight" || name == "8b" {
				got += uint64(tensor.size() / tensor.encoding.blockBytes * blockValues)
			}
		}
		if got != want {
			t.Errorf("%s has %d parameters, want %d", name, got, want)
		}
	}
}

func TestEveryEncodingGivesAWholeFile(t *testing.T) {
	for _, e := range []encoding{f32, q8, q4} {
		s, _ := Lookup("tiny-hybrid")
		s.weights = e
		f, err := os.Create(filepath.Join(t.TempDir(), "m.gguf"))
		if err != nil {
			t.Fatal(err)
		}
		defer f.Close()
		file := s.File()
		err = file.Write(f)
		if size, _ := f.Seek(0, io.SeekCurrent); err != nil || size != file.Size() {
			t.Errorf("%v: wrote %d of %d bytes: %v", e.tensorType, size, file.Size(), err)
		}
		header, err := gguf.ReadFileMetadata(f.Name(), 0)
		if err != nil || header.TensorInfos("blk.0.ffn_up")[0].Type != e.tensorType {
			t.Errorf("%v: read back with %v", e.tensorType, err)
		}
	}
}

func BenchmarkWrite8B(b *testing.B) {
	s, _ := Lookup("8b")
	for b.Loop() {
		file := s.File()
		b.SetBytes(file.Size())
		if err := file.Write(io.Discard); err != nil {
			b.Fatal(err)
		}
	}
}
