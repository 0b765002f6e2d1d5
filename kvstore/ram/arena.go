// Package ram is the RAM tier's allocator: slabs of anonymous memory that an engine process can map too.
//
// The slabs are ranges of one file that has no name, so they survive an engine restart and leave nothing behind.
// A slab's offset in that file is never reused, which makes a stale mapping in an engine harmless.
package ram

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
)

const (
	// alignment keeps buffers on separate cache lines, and suits DMA transfers.
	alignment = 256
	// minSlabBytes bounds the number of mappings.
	minSlabBytes = 2 << 20
	// pageBytes is a multiple of every page size.
	pageBytes = 64 << 10
)

// A Slab is a range of the arena's file. It is the unit of mapping and of page-locking.
type Slab struct{ Offset, Size int64 }

// A Buffer is an allocation. It lies inside one slab, since a DMA transfer cannot span two page-locked ranges.
type Buffer struct {
	Data   []byte
	Slab   Slab
	Offset int64 // of Data in the slab

	owner *slab
}

type extent struct{ offset, size int64 }

type slab struct {
	Slab
	data []byte
	free []extent // by offset, never adjacent
}

// An Observer is told of each slab that is added or removed. It must not block or call the Arena.
type Observer func(slab Slab, added bool)

// An Arena is safe for concurrent use.
type Arena struct {
	file *os.File // nil where memory cannot be shared

	mu         sync.Mutex
	slabs      []*slab
	nextOffset int64
	observers  map[*Observer]bool
}

// NewArena returns an arena with no slabs.
func NewArena() (*Arena, error) {
	file, err := createArenaFile()
	if err != nil {
		return nil, fmt.Errorf("create the RAM tier's shared memory: %w", err)
	}
	return &Arena{file: file, observers: map[*Observer]bool{}}, nil
}

// File returns the file that an engine maps slabs from.
func (a *Arena) File() *os.File { return a.file }

// Usage returns the bytes in all slabs, and in those that are empty.
func (a *Arena) Usage() (totalBytes, emptyBytes int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, s := range a.slabs {
		totalBytes += s.Size
		if s.isEmpty() {
			emptyBytes += s.Size
		}
	}
	return totalBytes, emptyBytes
}

func (s *slab) isEmpty() bool { return len(s.free) == 1 && s.free[0].size == s.Size }

// Observe reports every current slab to observer, then each change until cancel is called.
func (a *Arena) Observe(observer Observer) (cancel func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.observers[&observer] = true
	for _, s := range a.slabs {
		observer(s.Slab, true)
	}
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		delete(a.observers, &observer)
	}
}

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }

// Grow adds a slab of at least size bytes, with its pages faulted in.
func (a *Arena) Grow(size int64) error {
	s := &slab{Size: roundUp(max(size, minSlabBytes), pageBytes)}
	a.mu.Lock()
	s.Offset = a.nextOffset
	a.nextOffset += s.Size
	a.mu.Unlock()

	var err error
	s.data, err = mapSlab(a.file, s.Slab)
	if err != nil {
		return fmt.Errorf("add a slab of %d bytes to the RAM tier: %w", s.Size, err)
	}
	s.free = []extent{{0, s.Size}}

	a.mu.Lock()
	defer a.mu.Unlock()
	a.slabs = append(a.slabs, s)
	a.notify(s, true)
	return nil
}

func (a *Arena) notify(s *slab, added bool) {
	for observer := range a.observers {
		(*observer)(s.Slab, added)
	}
}

// Allocate returns size bytes from the smallest free extent that holds them. It adds a slab if there is none.
func (a *Arena) Allocate(size int64) (*Buffer, error) {
	if size <= 0 {
		return nil, fmt.Errorf("allocate %d bytes: size must be positive", size)
	}
	for {
		if buffer := a.allocateBestFit(size); buffer != nil {
			return buffer, nil
		}
		if err := a.Grow(size); err != nil {
			return nil, err
		}
	}
}

func (a *Arena) allocateBestFit(size int64) *Buffer {
	a.mu.Lock()
	defer a.mu.Unlock()
	alignedSize := roundUp(size, alignment)
	var owner *slab
	var best *extent
	for _, s := range a.slabs {
		for i, e := range s.free {
			if e.size >= alignedSize && (best == nil || e.size < best.size) {
				owner, best = s, &s.free[i]
			}
		}
	}
	if best == nil {
		return nil
	}
	offset := best.offset
	*best = extent{offset + alignedSize, best.size - alignedSize}
	owner.free = slices.DeleteFunc(owner.free, func(e extent) bool { return e.size == 0 })
	return &Buffer{Data: owner.data[offset : offset+size : offset+size], Slab: owner.Slab, Offset: offset, owner: owner}
}

// Free returns buffer to its slab. The caller must not use it again.
func (a *Arena) Free(buffer *Buffer) {
	a.mu.Lock()
	defer a.mu.Unlock()
	s, freed := buffer.owner, extent{buffer.Offset, roundUp(int64(len(buffer.Data)), alignment)}
	buffer.Data = nil
	i, _ := slices.BinarySearchFunc(s.free, freed, func(x, y extent) int { return cmp.Compare(x.offset, y.offset) })
	s.free = slices.Insert(s.free, i, freed)
	for _, left := range []int{i, i - 1} {
		if left >= 0 && left+1 < len(s.free) && s.free[left].offset+s.free[left].size == s.free[left+1].offset {
			s.free[left].size += s.free[left+1].size
			s.free = slices.Delete(s.free, left+1, left+2)
		}
	}
}

// Shrink returns empty slabs to the system, except for the first spareBytes of them.
func (a *Arena) Shrink(spareBytes int64) (err error) {
	var released []*slab
	a.mu.Lock()
	a.slabs = slices.DeleteFunc(a.slabs, func(s *slab) bool {
		if !s.isEmpty() {
			return false
		}
		if spareBytes > 0 {
			spareBytes -= s.Size
			return false
		}
		a.notify(s, false)
		released = append(released, s)
		return true
	})
	a.mu.Unlock()
	for _, s := range released {
		err = errors.Join(err, unmapSlab(a.file, s.Slab, s.data))
	}
	return err
}

// Close releases the empty slabs and closes the file. Slabs with live buffers last until the process ends.
func (a *Arena) Close() error {
	err := a.Shrink(0)
	if a.file != nil {
		err = errors.Join(err, a.file.Close())
	}
	return err
}
