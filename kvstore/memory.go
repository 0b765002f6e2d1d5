package kvstore

import (
	"errors"
	"fmt"
	"time"

	"github.com/warmkv/warmkv/kvstore/ram"
)

// This file applies the RAM budget. With a disk tier, a buffer on its way to or from disk may exceed the budget.

// ErrNoSpace marks state that no tier has room for.
var ErrNoSpace = errors.New("no tier has room for the state")

// Allocate returns a buffer for state that was last used at the given time, to be passed to Add or Free.
// It evicts to make room, and waits for the disk tier to take what has to leave RAM.
func (s *Store) Allocate(size int64, used time.Time) (*ram.Buffer, error) {
	s.mu.Lock()
	for s.hasDisk() && !s.evictUntil(s.stats.RAMBudget-size, used) && s.stats.UnwrittenCount > 0 {
		s.awaitWrite()
	}
	fits := size <= s.stats.DiskBudget || size <= s.stats.RAMBudget && s.evictUntil(s.stats.RAMBudget-size, used)
	stats := s.stats
	s.mu.Unlock()
	if !fits {
		return nil, fmt.Errorf("%w: %d bytes, with a RAM budget of %d and a disk budget of %d",
			ErrNoSpace, size, stats.RAMBudget, stats.DiskBudget)
	}
	return s.allocate(size)
}

func (s *Store) allocate(size int64) (*ram.Buffer, error) {
	buffer, err := s.options.Arena.Allocate(size)
	if err == nil {
		s.withLock(func() { s.stats.RAMBytes += size })
	}
	return buffer, err
}

// Free returns a buffer that was not passed to Add.
func (s *Store) Free(buffer *ram.Buffer) {
	s.withLock(func() { s.freeBuffer(&entry{buffer: buffer}) })
}

func (s *Store) freeBuffer(e *entry) {
	if e.buffer != nil {
		s.stats.RAMBytes -= int64(len(e.buffer.Data))
		s.options.Arena.Free(e.buffer)
		s.inRAM.Remove(e)
		e.buffer = nil
	}
}

// evictFromRAM frees e's buffer. If that was its only copy, it removes e and increments counter.
func (s *Store) evictFromRAM(e *entry, counter *int64) {
	s.freeBuffer(e)
	if e.fileBytes == 0 {
		*counter++
		s.remove(e)
	}
}

// evictUntil evicts in LRU order until RAM holds at most limit bytes, and reports whether it does.
// It spares the only copy of an entry that was used at protectedSince or later: a tail must not displace its own head.
func (s *Store) evictUntil(limit int64, protectedSince time.Time) bool {
	if s.stats.RAMBytes <= limit {
		return true
	}
	for _, e := range s.inRAM.Keys() {
		isExpendable := e.fileBytes > 0 || e.Used.Before(protectedSince) && !s.isLeased(e)
		if e.pinCount == 0 && !e.unwritten && isExpendable {
			s.evictFromRAM(e, &s.stats.Evictions)
		}
		if s.stats.RAMBytes <= limit {
			return true
		}
	}
	return false
}

// shrinkRAM returns memory to the system until the slabs fit the budget, however fragmented they are.
func (s *Store) shrinkRAM() error {
	// A slab is released only when it is empty, so the last ones may be partly filled.
	const fragmentationAllowance = 512 << 20
	for {
		var budget, spareBytes int64
		s.withLock(func() {
			budget = s.stats.RAMBudget
			s.evictUntil(budget, s.now().Add(Forever))
			spareBytes = s.limitSpareBytes(s.spareBytes)
		})
		if err := s.options.Arena.Shrink(spareBytes); err != nil {
			return err
		}
		totalBytes, _ := s.options.Arena.Usage()
		if totalBytes <= budget+fragmentationAllowance {
			return nil
		}
		var evicted bool
		s.withLock(func() { evicted = s.evictUntil(s.stats.RAMBytes-1, s.now().Add(Forever)) })
		if !evicted {
			return nil
		}
	}
}

func (s *Store) limitSpareBytes(spareBytes int64) int64 {
	totalBytes, emptyBytes := s.options.Arena.Usage()
	return min(spareBytes, s.stats.RAMBudget-(totalBytes-emptyBytes))
}

// Reserve asks that spareBytes of empty slabs be kept, as far as the budget allows. Grow adds them.
func (s *Store) Reserve(spareBytes int64) {
	s.withLock(func() { s.spareBytes = spareBytes })
}

// HasSpare reports whether spareBytes of slabs are empty, or as many as the budget allows.
func (s *Store) HasSpare(spareBytes int64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, emptyBytes := s.options.Arena.Usage()
	return emptyBytes >= s.limitSpareBytes(spareBytes)
}

// Grow adds a slab that holds a buffer of size bytes.
func (s *Store) Grow(size int64) error { return s.options.Arena.Grow(size) }
