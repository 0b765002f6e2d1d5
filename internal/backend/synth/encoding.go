package synth

import (
	"encoding/binary"
	"math"

	"github.com/ollama/ollama/fs/gguf"
	"github.com/x448/float16"
)

// blockValues is the unit of GGML's quantised types. Every row here is a whole number of blocks.
const blockValues = 32

type block [blockValues]float32

// An encoding is a GGML tensor type.
type encoding struct {
	tensorType gguf.TensorType
	fileType   uint32 // general.file_type of a model that mostly uses it
	blockBytes int
}

var (
	f32 = encoding{gguf.TensorTypeF32, 0, 4 * blockValues}
	q8  = encoding{gguf.TensorTypeQ8_0, 7, 2 + blockValues}
	q4  = encoding{gguf.TensorTypeQ4_0, 2, 2 + blockValues/2}
)

var le = binary.LittleEndian

func (e encoding) append(out []byte, b block) []byte {
	switch e {
	case f32:
		for _, v := range b {
			out = le.AppendUint32(out, math.Float32bits(v))
		}
	case q8:
		step, levels := b.quantise(127)
		out = appendHalf(out, step)
		for _, l := range levels {
			out = append(out, byte(l))
		}
	case q4:
		step, levels := b.quantise(7)
		out = appendHalf(out, step)
		for i := range blockValues / 2 {
			out = append(out, byte(levels[i]+8)|byte(levels[i+blockValues/2]+8)<<4)
		}
	}
	return out
}

func appendHalf(out []byte, v float32) []byte {
	return le.AppendUint16(out, float16.Fromfloat32(v).Bits())
}

// quantise gives each value as a multiple of step, from -top to top.
func (b block) quantise(top float32) (step float32, levels [blockValues]int8) {
	for _, v := range b {
		step = max(step, v/top, -v/top)
	}
	if step > 0 {
		for i, v := range b {
			levels[i] = int8(math.Round(float64(v / step)))
		}
	}
	return step, levels
}
