package synth

import (
	"fmt"
	"math"
)

// Marker is a GGUF key that only synthetic models have, so that a copy under any name is still labelled.
const Marker = "general.warmkv.synthetic"

// These gains make log-probabilities follow the context, far back included, while rounding moves them little.
const (
	focus         = 1.4 // of queries and of keys: higher, and a head reads only a few tokens
	attentionGain = 3   // an average over many values is small, and must still be heard
	wordGain      = 3   // the spread of the logits of a state's words
)

const (
	convolutionTaps = 3
	slidingPeriod   = 6 // Gemma 3 has full attention in every sixth layer
)

// File lays the model out. The same shape always gives the same bytes.
func (s Shape) File() *File {
	tokens := vocabulary(s.vocabulary)
	return newFile(s.keys(tokens), s.tensors(tokens))
}

func (s Shape) keys(tokens []token) (k keys) {
	k.string("general.architecture", s.arch)
	k.string("general.name", "synth:"+s.name)
	k.int("general.file_type", int(s.weights.fileType))
	k.int("general.quantization_version", 2)
	k.bool(Marker, true)

	contextLength := contextTokens
	if s.isEncoder() {
		contextLength = encoderContext
	}
	k.int(s.arch+".context_length", contextLength)
	k.int(s.arch+".vocab_size", s.vocabulary)
	k.int(s.arch+".block_count", s.layers)
	k.int(s.arch+".embedding_length", s.width)
	k.int(s.arch+".feed_forward_length", s.feedForward)
	k.int(s.arch+".attention.head_count", s.heads)
	k.int(s.arch+".attention.key_length", s.headWidth)
	k.int(s.arch+".attention.value_length", s.headWidth)
	k.float(s.arch+".attention.layer_norm_rms_epsilon", 1e-5)
	k.int(s.arch+".rope.dimension_count", s.headWidth)
	k.float(s.arch+".rope.freq_base", 500000)
	if s.arch == hybrid {
		kvHeads := make([]int32, s.layers)
		for _, layer := range s.attending {
			kvHeads[layer] = int32(s.kvHeads)
		}
		k.ints(s.arch+".attention.head_count_kv", kvHeads)
		k.int(s.arch+".shortconv.l_cache", convolutionTaps)
	} else {
		k.int(s.arch+".attention.head_count_kv", s.kvHeads)
	}
	if s.arch == sliding {
		k.int(s.arch+".attention.sliding_window", s.window)
	}

	texts, kinds := make([]string, len(tokens)), make([]int32, len(tokens))
	for i, t := range tokens {
		texts[i], kinds[i] = t.text, t.kind
	}
	k.string("tokenizer.ggml.model", "gpt2")
	k.string("tokenizer.ggml.pre", "llama-bpe") // takes a whole word from the vocabulary before it tries merges
	k.strings("tokenizer.ggml.tokens", texts)
	k.ints("tokenizer.ggml.token_type", kinds)
	k.strings("tokenizer.ggml.merges", merges())
	k.int("tokenizer.ggml.bos_token_id", endOfText)
	k.int("tokenizer.ggml.eos_token_id", endOfTurn)
	k.bool("tokenizer.ggml.add_bos_token", s.arch == bert)
	k.string("tokenizer.chat_template", chatTemplate)
	s.addEncoderKeys(&k)
	return k
}

func (s Shape) tensors(tokens []token) []tensor {
	if s.arch == bert {
		return s.buildBERTTensors()
	}
	w := newWeights()

	// The script needs finer steps than four bits give.
	tables := s.weights
	if tables == q4 {
		tables = q8
	}
	scale := 1.0
	if s.arch == sliding {
		scale /= math.Sqrt(float64(s.width)) // the engine multiplies it back
	}
	w.table("token_embd", s.width, len(tokens), tables, func(i int) (block, float64) {
		return tokens[i].embedding(float32(scale)), scale
	})
	for layer := range s.layers {
		s.addLayer(w, layer)
	}
	if s.arch == hybrid {
		w.norm("token_embd_norm", s.width, 1) // this architecture's name for the last norm
	} else {
		w.norm("output_norm", s.width, 1)
	}
	w.table("output", s.width, len(tokens), tables, func(i int) (block, float64) {
		if tokens[i].saidIn == (state{}) || tokens[i].rank != printable {
			return tokens[i].output(), 0
		}
		return tokens[i].output(), wordGain / math.Sqrt(float64(s.width))
	})
	return w.tensors
}

func (s Shape) addLayer(w *weights, layer int) {
	name := func(part string) string { return fmt.Sprintf("blk.%d.%s", layer, part) }
	read := func(part string, rows int, gain float64) { w.matrix(name(part), s.width, rows, s.weights, gain, 0) }
	// All the layers together add about as much to the stream as the embedding holds, and nothing to the script.
	share := 1 / math.Sqrt(float64(s.layers))
	write := func(part string, columns int, gain float64) {
		w.matrix(name(part), columns, s.width, s.weights, gain*share, blockValues)
	}

	w.norm(name("attn_norm"), s.width, 1)
	if s.attends(layer) {
		read("attn_q", s.heads*s.headWidth, focus)
		read("attn_k", s.kvHeads*s.headWidth, focus)
		read("attn_v", s.kvHeads*s.headWidth, 1)
		write("attn_output", s.heads*s.headWidth, attentionGain)
		if s.arch != plain {
			w.norm(name("attn_q_norm"), s.headWidth, focus)
			w.norm(name("attn_k_norm"), s.headWidth, focus)
		}
	} else {
		read("shortconv.in_proj", 3*s.width, 1)
		w.noise(name("shortconv.conv"), convolutionTaps, s.width)
		write("shortconv.out_proj", s.width, 1)
	}
	w.norm(name("ffn_norm"), s.width, 1)
	read("ffn_gate", s.feedForward, 1)
	read("ffn_up", s.feedForward, 1)
	write("ffn_down", s.feedForward, 1)
	if s.arch == sliding {
		gain := share
		if layer%slidingPeriod == slidingPeriod-1 {
			gain *= attentionGain // only these layers see past the window
		}
		w.norm(name("post_attention_norm"), s.width, float32(gain))
		w.norm(name("post_ffw_norm"), s.width, float32(share))
	}
}
