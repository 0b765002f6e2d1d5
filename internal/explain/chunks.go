package explain

import (
	"bytes"
	"slices"

	"github.com/warmkv/warmkv/internal/chat"
)

const (
	chunkOrder = "chunk_order"
	// chunkProbeBytes is how much of a retrieved chunk identifies it.
	chunkProbeBytes = 48
	// maxChunkSearchBytes bounds the earlier prompts that one request copies to look for its chunks.
	maxChunkSearchBytes = 1 << 20
)

// hasReorderedChunks reports whether the text that each prompt has at the divergence comes later in the other,
// before the next assistant message.
func (p parting) hasReorderedChunks() bool {
	end := len(p.now)
	for i, message := range p.is.messages {
		if p.req.Messages[i].Role == chat.Assistant && message.end > p.offset {
			end = max(p.offset, message.start)
			break
		}
	}
	before, now := p.before[p.offset:], p.now[p.offset:end]
	if min(len(before), len(now)) < 2*chunkProbeBytes {
		return false
	}
	// A smaller displacement is an insertion or a deletion within repetitive text.
	return bytes.Index(before, now[:chunkProbeBytes]) >= chunkProbeBytes &&
		bytes.Index(now, before[:chunkProbeBytes]) >= chunkProbeBytes
}

func newChunkOrderFinding(where string) finding {
	return finding{
		where: where, pattern: chunkOrder,
		detail: "An earlier prompt had the same chunks of text in another order, and only a prefix can be reused.",
		fix:    "Sort retrieved chunks by a stable key, such as their id, and put the question after them.",
	}
}

// findReorderedChunks explains c by the latest earlier prompt that had its chunks in another order, or returns nil.
// RAG prompts all diverge after the same instructions, so the nearest one is seldom the one with the same chunks.
func findReorderedChunks(c Case, shape outline, nearest match, all []match) *chat.Miss {
	if len(c.Prompt.Tokens)-c.Reused < block {
		return nil
	}
	searchedBytes := 0
	for _, earlier := range slices.Backward(all) {
		if earlier.past == nearest.past || earlier.common+block <= nearest.common || c.expired(earlier.at) {
			continue
		}
		searchedBytes += earlier.text.length
		if searchedBytes > maxChunkSearchBytes {
			break
		}
		if !newParting(c, shape, earlier).hasReorderedChunks() {
			continue
		}
		if miss := diverge(c, shape, earlier); miss.Pattern == chunkOrder {
			return miss
		}
	}
	return nil
}
