package kvstore

// A Sequence is tokens under a root hash, with the hashes of their full blocks.
type Sequence struct {
	Root   Hash
	Tokens []int32
	Chain  Chain
}

// NewSequence hashes tokens under root.
func NewSequence(root Hash, tokens []int32) Sequence {
	return Sequence{root, tokens, NewChain(root, tokens, BlockTokens)}
}

// Len returns the number of tokens.
func (s Sequence) Len() int { return len(s.Tokens) }

// Prefix returns the first tokenCount tokens.
func (s Sequence) Prefix(tokenCount int) Sequence {
	return Sequence{s.Root, s.Tokens[:tokenCount], s.Chain[:tokenCount/BlockTokens]}
}

// CommonPrefix counts the leading tokens that two sequences share. Under different roots they share none.
func (s Sequence) CommonPrefix(other Sequence) int {
	if s.Root != other.Root {
		return 0
	}
	n := s.Chain.Shared(other.Chain) * BlockTokens
	return n + countCommon(s.Tokens[n:], other.Tokens[n:])
}

func countCommon(a, b []int32) int {
	n := 0
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}

// FloorToBlock rounds a token position down to the start of its block.
func FloorToBlock(position int) int { return position / BlockTokens * BlockTokens }
