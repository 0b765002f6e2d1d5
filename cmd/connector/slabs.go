//go:build linux && cgo

package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"

	"github.com/warmkv/warmkv/internal/connector"
)

// A slabTable maps slabs of the RAM tier into the engine, and page-locks them where a GPU is in use.
type slabTable struct {
	arena *os.File

	mu          sync.Mutex
	mappings    map[connector.Slab]*mapping
	lockedBytes int64
	lockError   string
}

type mapping struct {
	mu     sync.Mutex // held while the slab is being mapped, used or unmapped
	data   []byte
	locked bool
}

func newSlabTable(arena *os.File) *slabTable {
	return &slabTable{arena: arena, mappings: map[connector.Slab]*mapping{}}
}

// followEvents maps and unmaps slabs off the engine's main loop, until warmkv closes the pipe.
func (t *slabTable) followEvents(events *os.File) {
	var event connector.SlabEvent
	for binary.Read(events, binary.NativeEndian, &event) == nil {
		var err error
		if event.Added {
			err = t.use(connector.Region{Slab: event.Slab, Length: 1}, func([]byte) error { return nil })
		} else {
			err = t.unmap(event.Slab)
		}
		t.recordLocking(0, err)
	}
}

// use passes region's bytes to f. It maps the slab first, unless followEvents has.
func (t *slabTable) use(region connector.Region, f func([]byte) error) error {
	slab := region.Slab
	if region.Offset < 0 || region.Length <= 0 || region.Length > slab.Size-region.Offset {
		return fmt.Errorf("%d bytes at offset %d are outside a slab of %d", region.Length, region.Offset, slab.Size)
	}
	t.mu.Lock()
	m := t.mappings[slab]
	if m == nil {
		m = &mapping{}
		t.mappings[slab] = m
	}
	t.mu.Unlock()

	m.mu.Lock()
	defer m.mu.Unlock()
	if m.data == nil {
		if err := t.mapSlab(slab, m); err != nil {
			return fmt.Errorf("map %d bytes at offset %d: %w", slab.Size, slab.Offset, err)
		}
	}
	return f(m.data[region.Offset:][:region.Length])
}

func (t *slabTable) mapSlab(slab connector.Slab, m *mapping) error {
	info, err := t.arena.Stat()
	if err != nil {
		return err
	}
	if slab.Offset < 0 || slab.Size > info.Size()-slab.Offset { // an access there would raise SIGBUS
		return fmt.Errorf("the arena has %d bytes", info.Size())
	}
	const protection, flags = syscall.PROT_READ | syscall.PROT_WRITE, syscall.MAP_SHARED | syscall.MAP_POPULATE
	m.data, err = syscall.Mmap(int(t.arena.Fd()), slab.Offset, int(slab.Size), protection, flags)
	if err != nil {
		return err
	}
	// Memory that cannot be locked is only slower to copy.
	m.locked, err = lockPages(m.data)
	if m.locked {
		t.recordLocking(slab.Size, nil)
	}
	t.recordLocking(0, err)
	return nil
}

func (t *slabTable) unmap(slab connector.Slab) (err error) {
	t.mu.Lock()
	m := t.mappings[slab]
	delete(t.mappings, slab)
	t.mu.Unlock()
	if m == nil {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.locked {
		err = unlockPages(m.data)
		t.recordLocking(-slab.Size, nil)
	}
	if m.data != nil {
		err = errors.Join(err, syscall.Munmap(m.data))
	}
	m.data, m.locked = nil, false
	return err
}

func (t *slabTable) recordLocking(deltaBytes int64, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lockedBytes += deltaBytes
	if err != nil && t.lockError == "" {
		t.lockError = err.Error()
	}
}

func (t *slabTable) getLockStatus() (lockedBytes int64, firstError string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.lockedBytes, t.lockError
}
