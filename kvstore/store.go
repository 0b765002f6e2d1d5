package kvstore

import (
	"cmp"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/sync/singleflight"

	"github.com/warmkv/warmkv/kvstore/disk"
	"github.com/warmkv/warmkv/kvstore/ram"
)

// Options configure a Store.
type Options struct {
	TTL        time.Duration // 0 never expires
	Arena      *ram.Arena
	RAMBudget  func(heldBytes int64) int64 // called by each Maintain
	Directory  disk.Directory              // "" turns the disk tier off
	DiskBudget int64
	// IsBusy reports whether requests are running. Disk writes then wait, for up to maxWriteDelay.
	IsBusy func() bool
	Now    func() time.Time
	Log    *slog.Logger
}

// Stats are a Store's gauges and counters.
type Stats struct {
	RAMBytes, RAMBudget         int64
	DiskBytes, DiskBudget       int64
	DiskWrittenBytes            int64
	UnwrittenCount              int
	Evictions, Expirations      int64
	AddedCount, AddedStateBytes int64
}

// A Store keeps segments and checkpoints of engine state in RAM and on disk, under one index.
// It is safe for concurrent use.
//
// Invariants:
//   - An entry's state never changes, and is returned only to a sequence with its root hash and tokens.
//   - A read renews every entry that it uses whole, the head last. Eviction and expiry therefore go tail first.
//   - A buffer is freed only while nothing pins it.
//   - A leased entry neither expires nor loses its last copy to eviction.
//   - The mutex is never held during I/O.
type Store struct {
	options      Options
	registration *disk.Registration
	loads        singleflight.Group // by entry name
	wakeWriter   chan struct{}
	writerDone   chan struct{}
	sweepMu      sync.Mutex // serializes sweeps and changes of leases, and guards lastScan
	lastScan     time.Time

	mu         sync.Mutex
	written    *sync.Cond // signalled when an entry leaves the write queue
	byAnchor   map[anchorID][]*entry
	byName     map[string]*entry
	inRAM      *simplelru.LRU[*entry, struct{}]
	writeQueue []queuedWrite
	deletions  []string // names of files that the writer is to delete
	clearings  []disk.Clearing
	leases     map[string]Lease     // by id
	leaseEnds  map[string]time.Time // by entry name
	longestTTL time.Duration        // among the servers that share the directory
	spareBytes int64                // unallocated RAM that Reserve has asked for
	flushCount int                  // callers that wait for the writer
	version    uint64
	stats      Stats
	closed     bool
}

// Open returns a store. It reads no entry: lookups find files on demand, and Maintain lists them all.
func Open(options Options) (*Store, error) {
	options.TTL = min(cmp.Or(options.TTL, Forever), Forever)
	s := &Store{
		options: options, wakeWriter: make(chan struct{}, 1), writerDone: make(chan struct{}),
		byAnchor: map[anchorID][]*entry{}, byName: map[string]*entry{}, inRAM: newUnboundedLRU[*entry, struct{}](),
		longestTTL: options.TTL,
	}
	s.written = sync.NewCond(&s.mu)
	s.stats.RAMBudget = options.RAMBudget(0)
	if s.hasDisk() {
		s.stats.DiskBudget = options.DiskBudget
		s.registration = options.Directory.NewRegistration(options.TTL)
		if err := options.Directory.Initialize(); err != nil {
			return nil, err
		}
		if err := errors.Join(s.updateLongestTTL(), s.reloadLeases()); err != nil {
			return nil, err
		}
	}
	go s.runWriter()
	return s, nil
}

// Close writes what the disk tier lacks, applies the disk budget and frees the RAM tier.
func (s *Store) Close() (err error) {
	s.withLock(func() {
		s.requeueFailedWrites()
		s.closed = true
		s.notifyWriter()
	})
	<-s.writerDone
	if s.hasDisk() {
		err = errors.Join(s.sweepDisk(true), s.registration.Close())
	}
	s.withLock(func() {
		for _, e := range s.inRAM.Keys() {
			s.freeBuffer(e)
		}
	})
	return err
}

func (s *Store) hasDisk() bool { return s.options.Directory != "" }

// now is the wall clock, since a TTL must count the time that a laptop sleeps.
func (s *Store) now() time.Time { return s.options.Now().Round(0) }

func (s *Store) withLock(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

// Stats returns the current gauges and counters.
func (s *Store) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stats
}

// Version changes whenever an entry is added or removed.
func (s *Store) Version() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.version
}

// Capacity is the size of the larger tier.
func (s *Store) Capacity() int64 {
	stats := s.Stats()
	return max(stats.RAMBudget, stats.DiskBudget)
}

// Add stores buffer, from Allocate, as the state of range r of sequence, last used at the given time.
// It takes over the buffer, also where the state has expired or been cleared in the meantime.
func (s *Store) Add(sequence Sequence, origin Origin, r Range, buffer *ram.Buffer, used time.Time) {
	e := &entry{
		Origin: origin, Range: r, Family: deriveAnchorID(sequence.Chain[0]).String(), Bytes: int64(len(buffer.Data)),
		Used: used, Expires: used.Add(s.options.TTL), buffer: buffer,
		identity: newIdentity(sequence, r, slices.Clone(sequence.Tokens[r.anchorEnd():r.End]), origin.Tenant),
	}
	e.id = deriveAnchorID(e.anchor)
	e.name = generateName(e.id)

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.wasCleared(origin.Model, used) {
		s.freeBuffer(e)
		return
	}
	s.removeSuperseded(sequence, e)
	s.insert(e)
	s.inRAM.Add(e, struct{}{})
	s.stats.AddedCount++
	s.stats.AddedStateBytes += e.Bytes
	s.touch(sequence.Prefix(r.End), used)
	s.queueWrite(e)
}

// removeSuperseded removes the entries whose whole state is part of added's.
// A segment that ends at a checkpoint stays: added may be unreadable to a prompt that diverges there.
func (s *Store) removeSuperseded(sequence Sequence, added *entry) {
	var superseded []*entry
	checkpointEnds := map[int]bool{}
	for e, matchEnd := range s.walk(sequence.Prefix(added.End), max(0, added.Start/BlockTokens-1)) {
		switch {
		case matchEnd < e.End:
		case e.Range == added.Range:
			superseded = append(superseded, e)
		case e.Checkpoint:
			checkpointEnds[e.End] = true
		case !added.Checkpoint && e.Start >= added.Start:
			superseded = append(superseded, e)
		}
	}
	for _, e := range superseded {
		if !checkpointEnds[e.End] && !s.isLeased(e) {
			s.remove(e)
		}
	}
}

func (s *Store) insert(e *entry) {
	s.byName[e.name] = e
	s.byAnchor[e.id] = append(s.byAnchor[e.id], e)
	s.version++
}

// remove drops e from the index and from every tier.
func (s *Store) remove(e *entry) {
	if e.fileBytes > 0 {
		s.deletions = append(s.deletions, e.name)
		s.notifyWriter()
	}
	s.setFileBytes(e, 0)
	if !e.removed {
		e.removed = true
		s.version++
		delete(s.byName, e.name)
		s.byAnchor[e.id] = slices.DeleteFunc(s.byAnchor[e.id], func(other *entry) bool { return other == e })
		if len(s.byAnchor[e.id]) == 0 {
			delete(s.byAnchor, e.id)
		}
	}
	if e.pinCount == 0 {
		s.freeBuffer(e)
	}
}

func (s *Store) setFileBytes(e *entry, fileBytes int64) {
	const fileSystemBlock = 4096
	fileBytes = (fileBytes + fileSystemBlock - 1) / fileSystemBlock * fileSystemBlock
	s.stats.DiskBytes += fileBytes - e.fileBytes
	e.fileBytes = fileBytes
}

// dropFile records that e has no file, and removes it unless it is in RAM.
func (s *Store) dropFile(e *entry) {
	s.setFileBytes(e, 0)
	if e.buffer == nil {
		s.remove(e)
	}
}

func (s *Store) unpin(e *entry) {
	e.pinCount--
	if e.pinCount == 0 && e.removed {
		s.freeBuffer(e)
	}
}

// Clear removes the entries that clearing covers, and refuses such state from now on.
func (s *Store) Clear(clearing disk.Clearing) {
	s.mu.Lock()
	defer s.mu.Unlock()
	const maxClearings = 32 // each matters only while an export that began before it is running
	s.clearings = append(s.clearings[max(0, len(s.clearings)-maxClearings+1):], clearing)
	s.removeLeases(clearing.Covers)
	for _, e := range s.byName {
		if clearing.Covers(e.Model, e.Used) {
			s.remove(e)
		}
	}
}

// wasCleared ignores clearings in the future, or a clock that was set back would keep everything out.
func (s *Store) wasCleared(model string, used time.Time) bool {
	now := s.now()
	return slices.ContainsFunc(s.clearings, func(c disk.Clearing) bool {
		return !c.At.After(now) && c.Covers(model, used)
	})
}

// Maintain applies the TTL and the budgets, and records renewals on disk. The owner calls it about once a second.
func (s *Store) Maintain() error {
	heldBytes, _ := s.options.Arena.Usage()
	budget := s.options.RAMBudget(heldBytes)
	s.withLock(func() {
		s.stats.RAMBudget = budget
		now := s.now()
		for _, e := range s.inRAM.Keys() {
			if !now.Before(e.Expires) && e.pinCount == 0 {
				s.evictFromRAM(e, &s.stats.Expirations)
			}
		}
	})
	err := s.shrinkRAM()
	if s.hasDisk() {
		err = errors.Join(err, s.sweepDisk(false))
	}
	return err
}
