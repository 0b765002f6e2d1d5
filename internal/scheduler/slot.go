package scheduler

import (
	"time"

	"github.com/warmkv/warmkv/kvstore"
)

const block = kvstore.BlockTokens

// A slot is what the scheduler knows of one of the engine's slots.
type slot struct {
	id int
	// sequence is the tokens expected to be there. The engine renders a chat request itself, so only the first
	// verified are known to be, and only those are shared or exported.
	sequence     kvstore.Sequence
	verified     int
	length       int  // of all that it holds, images and generated tokens included
	hasMedia     bool // images follow sequence
	tenant       string
	storedTokens int // leading tokens that were in the store when last checked
	used         time.Time

	dirty bool // it holds state that must be erased before any use
	saved bool // write-through has nothing left to do for it

	sharedCells []int // by slot: leading cells that both use
	// cellOffset counts the cells of other sequences that were there when it was loaded. Where attention spans up to
	// the highest used cell, they cost time even after they are freed.
	cellOffset int

	step      *step // nil while it is idle
	reserved  int   // cells that step may fill
	discarded bool  // it was cleared during step
}

// setSequence records the slot's content after the engine has changed it.
func (s *slot) setSequence(sequence kvstore.Sequence, verified, length int) {
	s.sequence, s.verified, s.length, s.saved = sequence, verified, length, false
}

// slotTable is all of an engine's slots.
type slotTable []*slot

func newSlotTable(count int) slotTable {
	slots := make(slotTable, count)
	for id := range slots {
		slots[id] = &slot{id: id, sharedCells: make([]int, count)}
	}
	return slots
}

// truncate records that s keeps only its first tokenCount cells.
func (t slotTable) truncate(s *slot, tokenCount int) {
	for _, other := range t {
		shared := min(s.sharedCells[other.id], tokenCount)
		s.sharedCells[other.id], other.sharedCells[s.id] = shared, shared
	}
}

// share records that s's first tokenCount cells are donor's.
func (t slotTable) share(s, donor *slot, tokenCount int) {
	for _, other := range t {
		shared := min(donor.sharedCells[other.id], tokenCount)
		if other == donor {
			shared = tokenCount
		}
		if other != s {
			s.sharedCells[other.id], other.sharedCells[s.id] = shared, shared
		}
	}
}

// invalidate forgets what s holds. The engine may still hold it, unless erased is set.
func (t slotTable) invalidate(s *slot, erased bool) {
	s.sequence, s.verified, s.hasMedia, s.saved, s.dirty = kvstore.Sequence{}, 0, false, true, !erased
	s.storedTokens, s.length = 0, max(s.length, s.reserved)
	if erased {
		s.length, s.cellOffset = 0, 0
		t.truncate(s, 0)
	}
}

// countCells returns the cells that the slots selected by include use or have reserved, each counted once.
func (t slotTable) countCells(include func(*slot) bool) (cells int) {
	var counted []*slot
	for _, s := range t {
		if !include(s) {
			continue
		}
		shared := 0
		for _, other := range counted {
			shared = max(shared, s.sharedCells[other.id])
		}
		cells += max(0, max(s.length, s.reserved)-shared)
		counted = append(counted, s)
	}
	return cells
}
