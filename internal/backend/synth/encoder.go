package synth

import "fmt"

// encoderContext is the context of every embedding and reranking shape.
const encoderContext = 512

// The values of a GGUF's pooling_type.
const meanPooling, lastPooling = 1, 3

// addEncoderKeys adds the keys that only an embedding or a reranking shape has.
func (s Shape) addEncoderKeys(k *keys) {
	if s.pooling != 0 {
		k.int(s.arch+".pooling_type", s.pooling)
	}
	if s.isEncoder() {
		k.bool("tokenizer.ggml.add_eos_token", true)
	}
	if s.arch == bert {
		k.bool(s.arch+".attention.causal", false)
		k.float(s.arch+".attention.layer_norm_epsilon", 1e-5)
		k.int("tokenizer.ggml.token_type_count", 1)
	}
}

func (s Shape) isEncoder() bool { return s.arch == bert || s.pooling != 0 }

// buildBERTTensors lets the token embeddings dominate the output, so that texts with words in common have similar
// vectors. A shape without pooling gets a classifier head.
func (s Shape) buildBERTTensors() []tensor {
	const minorGain = 0.2
	w := newWeights()
	addMatrix := func(name string, columns, rows int, gain float64) { w.matrix(name, columns, rows, f32, gain, 0) }
	addLayerNorm := func(name string) {
		w.norm(name, s.width, 1)
		w.norm(name, s.width, 0)
		w.tensors[len(w.tensors)-1].name = name + ".bias"
	}
	addMatrix("token_embd", s.width, s.vocabulary, 1)
	addMatrix("position_embd", s.width, encoderContext, minorGain)
	addLayerNorm("token_embd_norm")
	for layer := range s.layers {
		prefix := fmt.Sprintf("blk.%d.", layer)
		for _, name := range []string{"attn_q", "attn_k", "attn_v"} {
			addMatrix(prefix+name, s.width, s.width, 1)
		}
		addMatrix(prefix+"attn_output", s.width, s.width, minorGain)
		addLayerNorm(prefix + "attn_output_norm")
		addMatrix(prefix+"ffn_up", s.width, s.feedForward, 1)
		addMatrix(prefix+"ffn_down", s.feedForward, s.width, minorGain)
		addLayerNorm(prefix + "layer_output_norm")
	}
	if s.pooling == 0 {
		addMatrix("cls", s.width, s.width, 1)
		addMatrix("cls.output", s.width, 1, 1)
	}
	return w.tensors
}
