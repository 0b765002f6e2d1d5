package synth

import (
	"bufio"
	"encoding/binary"
	"io"
)

// The types that a GGUF key may have here, and their codes in the format.
const (
	typeUint32  = 4
	typeInt32   = 5
	typeFloat32 = 6
	typeBool    = 7
	typeString  = 8
	typeArray   = 9
)

const alignment = 32

// keys is a GGUF key-value section in the making.
type keys struct {
	count uint64
	bytes []byte
}

func (k *keys) add(name string, code uint32, value any) {
	k.count++
	k.bytes = le.AppendUint32(appendString(k.bytes, name), code)
	k.bytes, _ = binary.Append(k.bytes, le, value) // fails only for types without a fixed size
}

type arrayHeader struct {
	Type  uint32
	Count uint64
}

func (k *keys) int(name string, v int)       { k.add(name, typeUint32, uint32(v)) }
func (k *keys) float(name string, v float32) { k.add(name, typeFloat32, v) }
func (k *keys) bool(name string, v bool)     { k.add(name, typeBool, v) }
func (k *keys) string(name, v string)        { k.add(name, typeString, appendString(nil, v)) }

func (k *keys) ints(name string, values []int32) {
	k.add(name, typeArray, arrayHeader{typeInt32, uint64(len(values))})
	for _, v := range values {
		k.bytes = le.AppendUint32(k.bytes, uint32(v))
	}
}

func (k *keys) strings(name string, values []string) {
	k.add(name, typeArray, arrayHeader{typeString, uint64(len(values))})
	for _, v := range values {
		k.bytes = appendString(k.bytes, v)
	}
}

func appendString(out []byte, s string) []byte {
	return append(le.AppendUint64(out, uint64(len(s))), s...)
}

// A tensor makes its data a run at a time, so that no model is ever held in memory.
type tensor struct {
	name     string
	dims     []int // the fastest-varying first
	encoding encoding
	runs     int
	run      func(out []byte, i int) []byte
}

func (t tensor) size() int {
	values := 1
	for _, d := range t.dims {
		values *= d
	}
	return values / blockValues * t.encoding.blockBytes
}

func padding(size int) int { return -size & (alignment - 1) }

// A File is a GGUF model, laid out and ready to be written.
type File struct {
	header  []byte
	tensors []tensor
	size    int64
}

func newFile(k keys, tensors []tensor) *File {
	header := le.AppendUint32([]byte("GGUF"), 3)
	header = le.AppendUint64(header, uint64(len(tensors)))
	header = append(le.AppendUint64(header, k.count), k.bytes...)
	var offset int64
	for _, t := range tensors {
		header = le.AppendUint32(appendString(header, t.name), uint32(len(t.dims)))
		for _, d := range t.dims {
			header = le.AppendUint64(header, uint64(d))
		}
		header = le.AppendUint32(header, uint32(t.encoding.tensorType))
		header = le.AppendUint64(header, uint64(offset))
		offset += int64(t.size() + padding(t.size()))
	}
	header = append(header, make([]byte, padding(len(header)))...)
	return &File{header, tensors, int64(len(header)) + offset}
}

// Size is the number of bytes that Write will write.
func (f *File) Size() int64 { return f.size }

// Write streams the model to w. A File can be written once.
func (f *File) Write(w io.Writer) error {
	out := bufio.NewWriterSize(w, 1<<20)
	out.Write(f.header) // a bufio.Writer keeps its first error for later calls
	var run []byte
	for _, t := range f.tensors {
		for i := range t.runs {
			run = t.run(run[:0], i)
			if _, err := out.Write(run); err != nil {
				return err
			}
		}
		out.Write(make([]byte, padding(t.size())))
	}
	return out.Flush()
}

// NewStubFile returns a file that names an architecture and has no hyperparameters. An engine selects its devices
// for it, and then fails to load it.
func NewStubFile() *File {
	var k keys
	k.string("general.architecture", plain)
	return newFile(k, nil)
}
