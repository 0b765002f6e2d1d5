package synth

import (
	"fmt"
	"math"
)

// Adapter lays out a LoRA adapter that changes the values in every layer's KV, so that state computed without it is wrong.
func (s Shape) Adapter() *File {
	const rank = blockValues
	var k keys
	k.string("general.architecture", s.arch)
	k.string("general.type", "adapter")
	k.string("adapter.type", "lora")
	k.float("adapter.lora.alpha", rank)
	w := newWeights()
	for layer := range s.layers {
		if name := fmt.Sprintf("blk.%d.attn_v", layer); s.attends(layer) {
			w.matrix(name, s.width, rank, f32, 1, 0)
			w.tensors[len(w.tensors)-1].name += ".lora_a"
			w.matrix(name, rank, s.kvHeads*s.headWidth, f32, 1, 0)
			w.tensors[len(w.tensors)-1].name += ".lora_b"
		}
	}
	return newFile(k, w.tensors)
}

// Projector lays out a vision projector with no layers: each patch of an image maps straight to a token.
func (s Shape) Projector() *File {
	const side, patch, channels, width = 64, 8, 3, blockValues
	var k keys
	k.string("general.architecture", "clip")
	k.string("clip.projector_type", "gemma3")
	k.bool("clip.has_vision_encoder", true)
	k.int("clip.vision.image_size", side)
	k.int("clip.vision.patch_size", patch)
	k.int("clip.vision.projector.scale_factor", 1)
	k.int("clip.vision.block_count", 0)
	k.int("clip.vision.embedding_length", width)
	k.int("clip.vision.feed_forward_length", width)
	k.int("clip.vision.projection_dim", s.width)
	k.int("clip.vision.attention.head_count", 1)
	k.float("clip.vision.attention.layer_norm_epsilon", 1e-5)
	for _, name := range []string{"clip.vision.image_mean", "clip.vision.image_std"} {
		k.add(name, typeArray, struct {
			arrayHeader
			Values [channels]float32
		}{arrayHeader{typeFloat32, channels}, [channels]float32{0.5, 0.5, 0.5}})
	}
	w := newWeights()
	w.noise("v.patch_embd", patch*patch*channels, width)
	w.tensors[0].dims = []int{patch, patch, channels, width}
	w.norm("mm.soft_emb_norm", width, 1)
	w.matrix("mm.input_projection", s.width, width, f32, math.Sqrt(float64(s.width)/width), 0)
	return newFile(k, w.tensors)
}
