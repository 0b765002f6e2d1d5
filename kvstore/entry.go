package kvstore

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"time"

	"github.com/warmkv/warmkv/kvstore/ram"
)

// A Range is the token positions [Start, End) of a segment or a checkpoint.
//
// A segment holds the attention state of its positions, and any leading part of it is usable. It starts on a block.
// A checkpoint holds the state that is valid only at End, and needs segments for the positions before Start.
type Range struct {
	Start      int  `json:"start"`
	End        int  `json:"end"`
	Checkpoint bool `json:"checkpoint,omitzero"`
}

// anchorBlock is the index of the block whose hash names and seals the range.
//
// A segment of several blocks is anchored at its own first block, so the tokens that one segment reveals do not open
// the next. A shorter one is anchored at its parent, so that a prompt that diverges inside it still reuses every token.
func (r Range) anchorBlock() int {
	switch {
	case r.Checkpoint:
		return r.End/BlockTokens - 1
	case r.Start > 0 && r.End-r.Start <= BlockTokens:
		return r.Start/BlockTokens - 1
	}
	return r.Start / BlockTokens
}

// anchorEnd is the position after the anchor block.
func (r Range) anchorEnd() int { return (r.anchorBlock() + 1) * BlockTokens }

// An anchorID stands for a block hash in file names and in the index. The hash cannot be recovered from it.
type anchorID [16]byte

func deriveAnchorID(h Hash) anchorID {
	var input [1 + len(h)]byte // the leading zero and the length set it apart from a block's input
	copy(input[1:], h[:])
	sum := sha256.Sum256(input[:])
	return anchorID(sum[:])
}

func (id anchorID) String() string { return hex.EncodeToString(id[:]) }

func generateName(id anchorID) string {
	var suffix [12]byte
	rand.Read(suffix[:])
	return id.String() + "-" + hex.EncodeToString(suffix[:])
}

// Origin says which model and tenant a sequence belongs to.
type Origin struct {
	Model       string `json:"model"`
	Fingerprint string `json:"fingerprint"` // of all that makes engine state incompatible
	Tenant      string `json:"-"`           // known only in memory, once a request has matched the entry
}

// A Header is what a file says in clear.
type Header struct {
	Origin
	Range
	Family string `json:"family"` // the same for all sequences with one first block
	Bytes  int64  `json:"bytes"`  // of the state
}

// Times are an entry's last use and expiry.
type Times struct{ Used, Expires time.Time }

// Forever is the TTL that stands for no expiry.
const Forever = 200 * 365 * 24 * time.Hour

// NeverExpires reports whether the entry was last used under no TTL.
func (t Times) NeverExpires() bool { return t.Expires.Sub(t.Used) > Forever/2 }

// An entry is one segment or checkpoint. The Store's mutex guards the fields from Times on.
type entry struct {
	Header
	name string
	id   anchorID

	Times
	*identity             // nil for a file that no request has matched yet
	buffer    *ram.Buffer // its copy in RAM
	fileBytes int64       // of its copy on disk, or 0
	pinCount  int         // readers and writers of buffer
	unwritten bool        // it is queued for the disk tier
	renewed   bool        // Times is ahead of the file's
	removed   bool
}

// An identity is what only a request with the entry's prefix can know of it.
type identity struct {
	anchor Hash
	tokens []int32 // from anchorEnd to End
	parent Hash    // of the block before Start; zero for the first
	blocks Chain   // of a segment's full blocks
	tenant string
}

func newIdentity(sequence Sequence, r Range, tokens []int32, tenant string) *identity {
	id := &identity{anchor: sequence.Chain[r.anchorBlock()], tokens: tokens, tenant: tenant}
	if r.Checkpoint {
		return id
	}
	if r.Start > 0 {
		id.parent = sequence.Chain[r.Start/BlockTokens-1]
	}
	if r.anchorEnd() > r.Start {
		id.blocks = Chain{id.anchor}
	}
	id.blocks = append(id.blocks, NewChain(id.anchor, tokens, BlockTokens)...)
	return id
}

// matchEnd returns the position up to which sequence, which has the entry's anchor block, agrees with the entry.
func (e *entry) matchEnd(sequence Sequence) int {
	return e.anchorEnd() + countCommon(e.tokens, sequence.Tokens[e.anchorEnd():])
}
