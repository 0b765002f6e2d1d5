package scheduler

import (
	"slices"
	"time"

	"github.com/warmkv/warmkv/internal/backend"
	"github.com/warmkv/warmkv/kvstore"
)

// This file does the work that no request waits for: write-through, erasing, and preparing memory.

const (
	// idleDelay lets a client's next request arrive before background work starts. One that is sent at once, as an
	// agent's or a benchmark's is, takes a few milliseconds to be read and rendered.
	idleDelay = 25 * time.Millisecond
	// stallFactor keeps write-through beside running answers to one part in this many of the engine's time.
	stallFactor = 100
	// A slot file stalls every slot for a whole sequence, so its save waits for this many times its own duration.
	slotFileIdleFactor = 5
)

func (s *Scheduler) startBackgroundWork() {
	s.startReadAhead()
	if s.control == nil {
		return
	}
	hasSpareMemory := s.reserveMemory()
	isPrefilling := func(st *step) bool { return !st.decoding }
	if s.transferring || s.anyStep(isPrefilling) || slices.ContainsFunc(s.waiting, func(j *job) bool { return !j.Background }) {
		return
	}
	for _, sl := range s.slots {
		switch {
		case sl.dirty && sl.step == nil && s.isDue(s.lastActivity.Add(idleDelay)):
			s.startBackgroundTransfer(sl, transfer{erases: []int{sl.id}})
		case !sl.saved && hasSpareMemory && s.isSavable(sl) && s.isSaveDue(sl):
			save := s.newSlotSave(sl)
			save.maxSegments = 1
			s.startBackgroundTransfer(sl, transfer{saves: []slotSave{save}})
		default:
			continue
		}
		return
	}
}

func (s *Scheduler) isSaveDue(sl *slot) bool {
	stall := s.rates.estimateExport(sl.sequence.Len())
	switch {
	case s.anyStep(func(*step) bool { return true }):
		if s.movesRanges() {
			stall = s.rates.estimateExport(min(sl.sequence.Len(), backend.SegmentTokens))
		}
		return s.isDue(s.saveAfter.Add(stallFactor * stall))
	case s.movesRanges():
		return s.isDue(s.lastActivity.Add(idleDelay))
	}
	return s.isDue(s.lastActivity.Add(idleDelay + slotFileIdleFactor*stall))
}

func (s *Scheduler) startBackgroundTransfer(sl *slot, t transfer) {
	s.transferring = true
	st, root := sl.step, sl.sequence.Root
	s.workers.Go(func() {
		result := s.runTransfer(t)
		s.call(func() {
			s.transferring, s.saveAfter = false, s.now()
			s.recordTransfer(result)
			s.warn("a slot could not be erased", result.err)
			switch {
			case len(t.erases) > 0 && result.err == nil:
				s.slots.invalidate(sl, true)
			case len(t.erases) > 0:
				s.lastActivity = s.now().Add(time.Second) // the next use erases it in any case
			case sl.step == st && sl.sequence.Root == root: // it has not changed meanwhile
				if t.saves[0].unverified && result.sequence.Root == root {
					sl.setSequence(result.sequence, result.sequence.Len(), max(sl.length, result.sequence.Len()))
				}
				// A save that failed is not repeated until the slot changes or is evicted.
				sl.saved, sl.storedTokens = !result.hasUnsavedRemainder, result.storedTokens
			}
		})
	})
}

// reserveMemory keeps slabs ready for the state that is still to be exported, and for a read from disk, since
// faulting in and page-locking memory takes far longer than the copy. It reports whether an export finds room.
func (s *Scheduler) reserveMemory() bool {
	if !s.hasStore() || !s.movesRanges() {
		return true
	}
	const segmentOverheadBytes = 32 << 10 // covers a segment's header
	slabBytes := max(int64(backend.SegmentTokens)*s.rates.bytesPerToken, s.rates.checkpointBytes) + segmentOverheadBytes
	spareBytes := kvstore.ReadWindow * slabBytes
	for _, sl := range s.slots {
		if !sl.saved {
			spareBytes += s.rates.estimateBytes(max(0, sl.sequence.Len()-sl.storedTokens))
		}
	}
	s.options.Store.Reserve(spareBytes)
	if s.now().Before(s.growAfter) || s.options.Store.HasSpare(spareBytes) {
		return true
	}
	if !s.growing {
		s.growing = true
		s.workers.Go(func() {
			err := s.options.Store.Grow(slabBytes)
			s.warn("the RAM tier could not grow", err)
			s.call(func() {
				s.growing = false
				if err != nil {
					s.growAfter = s.now().Add(time.Minute)
				}
			})
		})
	}
	return s.options.Store.HasSpare(slabBytes)
}
