// Package kvstore knows which prompt prefixes have been prefilled, and where their state is.
//
// A prompt is cut into blocks, and each full block is hashed with its parent's
// hash, so one hash names a whole prefix. The Store keeps the engine's state for
// runs of blocks in RAM and on disk, in LRU order with a TTL that every read renews.
package kvstore

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"sort"
)

// BlockTokens is the size of a block.
const BlockTokens = 64

// A Hash names a block and everything before it.
type Hash [sha256.Size]byte

// String abbreviates the hash for display.
func (h Hash) String() string { return hex.EncodeToString(h[:6]) }

// Root is the parent of a prompt's first block. Prompts with different
// scopes share no hash, so the scope must cover the tenant and all that
// makes engine state incompatible.
func Root(scope ...string) Hash {
	var buf []byte
	for _, s := range scope {
		buf = binary.LittleEndian.AppendUint64(buf, uint64(len(s)))
		buf = append(buf, s...)
	}
	return sha256.Sum256(buf)
}

// A Chain is the hashes of a prompt's full blocks, in order.
type Chain []Hash

// NewChain hashes tokens in blocks of size. A partial last block has no hash.
func NewChain(root Hash, tokens []int32, size int) Chain {
	chain := make(Chain, len(tokens)/size)
	buf := make([]byte, len(root)+4*size)
	parent := root
	for i := range chain {
		body := buf[copy(buf, parent[:]):]
		for j, t := range tokens[i*size : (i+1)*size] {
			binary.LittleEndian.PutUint32(body[4*j:], uint32(t))
		}
		parent = sha256.Sum256(buf)
		chain[i] = parent
	}
	return chain
}

// Shared counts the leading blocks that two chains have in common.
// Chains that have parted never meet again, so it can bisect.
func (c Chain) Shared(other Chain) int {
	n := min(len(c), len(other))
	if n == 0 || c[0] != other[0] {
		return 0
	}
	return sort.Search(n, func(i int) bool { return c[i] != other[i] })
}
