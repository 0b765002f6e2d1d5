package kvstore

import (
	"iter"
	"slices"
	"time"
)

// A Query says what part of a sequence a caller can use.
type Query struct {
	Limit    int // the most tokens that are of use
	Resident int // leading tokens whose segments the caller needs no copy of
	// NeedsCheckpoint is set for a model whose state cannot be truncated. The match then ends at a checkpoint.
	NeedsCheckpoint bool
}

// A Span is the part of one entry that a match uses.
type Span struct {
	Range
	Bytes  int64 // of the whole entry
	OnDisk bool  // and not in RAM

	entry *entry
}

// A Match is the longest stored prefix of a sequence.
type Match struct {
	TokenCount int
	Spans      []Span // in the order of import, without gaps from Query.Resident on; a checkpoint comes last
}

// walk yields the live entries that are anchored at sequence's blocks from firstBlock on, in order, each with its
// matchEnd. The caller holds the mutex, and adds or removes no entry meanwhile.
func (s *Store) walk(sequence Sequence, firstBlock int) iter.Seq2[*entry, int] {
	return func(yield func(*entry, int) bool) {
		now := s.now()
		for _, h := range sequence.Chain[min(firstBlock, len(sequence.Chain)):] {
			for _, e := range s.byAnchor[deriveAnchorID(h)] {
				if e.identity != nil && now.Before(e.Expires) && !yield(e, e.matchEnd(sequence)) {
					return
				}
			}
		}
	}
}

// Match returns the longest prefix of sequence that the index holds. It does no I/O and renews nothing.
// Call Discover first, for the files that this process has not yet opened.
func (s *Store) Match(sequence Sequence, query Query) Match {
	s.mu.Lock()
	defer s.mu.Unlock()
	var segments, checkpoints []Span
	for e, matchEnd := range s.walk(sequence, 0) {
		span := Span{Range{e.Start, min(matchEnd, query.Limit), e.Checkpoint}, e.Bytes, e.buffer == nil, e}
		switch {
		case e.Checkpoint && span.End == e.End:
			checkpoints = append(checkpoints, span)
		case !e.Checkpoint && span.End > max(span.Start, query.Resident):
			segments = append(segments, span)
		}
	}
	match := cover(segments, query.Resident, query.Limit)
	if !query.NeedsCheckpoint {
		return match
	}
	var best Span
	for _, checkpoint := range checkpoints {
		if checkpoint.Start <= match.TokenCount && checkpoint.End > best.End {
			best = checkpoint
		}
	}
	if best.entry == nil {
		return Match{}
	}
	return Match{best.End, append(cover(segments, query.Resident, best.Start).Spans, best)}
}

// cover chooses the fewest segments that reach from position start towards limit without a gap.
func cover(segments []Span, start, limit int) Match {
	slices.SortStableFunc(segments, func(a, b Span) int { return a.Start - b.Start })
	match := Match{TokenCount: start}
	for match.TokenCount < limit {
		best := Span{End: match.TokenCount}
		for ; len(segments) > 0 && segments[0].Start <= match.TokenCount; segments = segments[1:] {
			candidate := segments[0]
			candidate.End = min(candidate.End, limit)
			if candidate.End > best.End || candidate.End == best.End && candidate.isCheaperThan(best) {
				best = candidate
			}
		}
		if best.entry == nil {
			break
		}
		best.Start, match.TokenCount = match.TokenCount, best.End
		match.Spans = append(match.Spans, best)
	}
	return match
}

func (span Span) isCheaperThan(other Span) bool {
	if other.entry != nil && span.OnDisk != other.OnDisk {
		return other.OnDisk
	}
	return span.Bytes < other.Bytes
}

// Touch records a read of sequence at the given time. It renews the entries that sequence contains whole.
// One that it shares only in part also holds another conversation's tokens, and is left to expire.
func (s *Store) Touch(sequence Sequence, at time.Time) {
	s.withLock(func() { s.touch(sequence, at) })
}

func (s *Store) touch(sequence Sequence, at time.Time) {
	var path []*entry
	for e, matchEnd := range s.walk(sequence, 0) {
		if matchEnd == e.End {
			path = append(path, e)
		}
	}
	// Checkpoints are large, and a conversation needs only its latest few. The others are left to be evicted first.
	const renewedCheckpoints = 2
	checkpointCount := 0
	for _, e := range slices.Backward(path) {
		if e.Checkpoint {
			checkpointCount++
		}
		if !e.Checkpoint || checkpointCount <= renewedCheckpoints {
			s.renew(e, at)
		}
	}
}

// Renew records a read of every entry in match, also of those that it uses only in part.
func (s *Store) Renew(match Match, at time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, span := range slices.Backward(match.Spans) {
		s.renew(span.entry, at)
	}
}

func (s *Store) renew(e *entry, at time.Time) {
	s.inRAM.Get(e)
	if !at.After(e.Used) {
		return
	}
	e.Used, e.renewed = at, true
	if expires := at.Add(s.options.TTL); expires.After(e.Expires) {
		e.Expires = expires
	}
}

// FindMissing lists the segments, of up to maxTokens each, that would make all of sequence stored.
//
// Only an entry that sequence contains whole counts as stored. Where sequence diverges inside another, the shared head
// and the block of the divergence become segments of their own, so a hot prefix keeps no expired conversation alive.
// A final partial block is a segment of its own too, which the sequence's next turn supersedes.
func (s *Store) FindMissing(sequence Sequence, maxTokens int) (missing []Range) {
	s.mu.Lock()
	defer s.mu.Unlock()
	storedEnds := map[int]int{} // by start
	cuts := map[int]bool{FloorToBlock(sequence.Len()): true}
	for e, matchEnd := range s.walk(sequence, 0) {
		switch {
		case e.Checkpoint:
		case matchEnd == e.End:
			storedEnds[e.Start] = max(storedEnds[e.Start], e.End)
		case matchEnd > e.Start && matchEnd < sequence.Len():
			cuts[FloorToBlock(matchEnd)], cuts[FloorToBlock(matchEnd)+BlockTokens] = true, true
		}
	}
	storedEnd := 0
	for start := 0; start < sequence.Len() && len(sequence.Chain) > 0; start += BlockTokens {
		storedEnd = max(storedEnd, storedEnds[start])
		end, last := min(start+BlockTokens, sequence.Len()), len(missing)-1
		switch {
		case storedEnd >= end:
		case last >= 0 && missing[last].End == start && !cuts[start] && end-missing[last].Start <= maxTokens:
			missing[last].End = end
		default:
			missing = append(missing, Range{Start: start, End: end})
		}
	}
	return missing
}
