package kvstore

import (
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/warmkv/warmkv/kvstore/disk"
)

// This file keeps the index and the directory in agreement. Other processes add, renew and delete files too,
// so a file's own times are read again before it is deleted.

// scanInterval is the time between listings of the whole directory. Lookups do not depend on them.
const scanInterval = 15 * time.Second

func (s *Store) updateLongestTTL() error {
	ttl, err := s.registration.LongestTTL()
	if err == nil {
		s.withLock(func() { s.longestTTL = ttl })
	}
	return err
}

// limitTimes applies the longest TTL of the running servers and e's lease to e's times,
// and undoes a clock that was set back.
func (s *Store) limitTimes(e *entry) Times {
	t := e.Times
	if ahead := t.Used.Sub(s.now()); ahead > 0 {
		t = Times{t.Used.Add(-ahead), t.Expires.Add(-ahead)}
	}
	if limit := t.Used.Add(s.longestTTL); limit.Before(t.Expires) {
		t.Expires = limit
	}
	t.Expires = s.extendToLease(e.name, t.Expires)
	return t
}

// scan indexes the unknown files whose names begin with prefix, and counts them.
func (s *Store) scan(prefix string) (unknownCount int, err error) {
	var indexed []string
	if prefix == "" {
		indexed = s.selectNames(func(*entry) bool { return true })
	}
	names, err := s.options.Directory.List(prefix)
	if err != nil {
		return 0, err
	}
	var unknown []string
	s.withLock(func() {
		unknown = slices.DeleteFunc(subtract(names, s.deletions), func(name string) bool { return s.byName[name] != nil })
	})
	for _, name := range append(unknown, subtract(indexed, names)...) {
		err = errors.Join(err, s.synchronize(name))
	}
	return len(unknown), err
}

// selectNames lists the entries on disk that satisfy predicate.
func (s *Store) selectNames(predicate func(*entry) bool) (names []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, e := range s.byName {
		if e.fileBytes > 0 && predicate(e) {
			names = append(names, name)
		}
	}
	return names
}

// synchronize merges the named file's times with the index's, in both directions. It indexes a file that is unknown,
// and removes one that is corrupt, expired or cleared.
func (s *Store) synchronize(name string) error {
	err := s.options.Directory.Open(name, os.O_RDWR, func(file *os.File) error {
		content, err := readEnvelope(file)
		if err != nil {
			return err
		}
		var id anchorID
		if _, err := hex.Decode(id[:], []byte(name[:2*len(id)])); err != nil {
			return err
		}
		merged := s.mergeEnvelope(name, id, content)
		if max(merged.Used.Sub(content.Used).Abs(), merged.Expires.Sub(content.Expires).Abs()) >= time.Microsecond {
			_, err = file.WriteAt(encodeTimes(merged), 0)
		}
		return err
	})
	if !errors.Is(err, ErrCorrupt) && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	s.withLock(func() {
		if e := s.byName[name]; e != nil {
			s.dropFile(e)
		}
	})
	return errors.Join(disk.IgnoreMissing(err), s.options.Directory.Delete(name))
}

func (s *Store) mergeEnvelope(name string, id anchorID, content envelope) Times {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.byName[name]
	if e == nil {
		e = &entry{Header: content.Header, name: name, id: id}
		s.insert(e)
		s.setFileBytes(e, content.objectBytes())
	}
	e.Used = slices.MaxFunc([]time.Time{e.Used, content.Used}, time.Time.Compare)
	e.Expires = slices.MaxFunc([]time.Time{e.Expires, content.Expires}, time.Time.Compare)
	e.Times, e.renewed = s.limitTimes(e), false
	if !s.now().Before(e.Expires) {
		s.stats.Expirations++
		s.remove(e)
	} else if s.wasCleared(e.Model, e.Used) {
		s.remove(e)
	}
	return e.Times
}

// sweepDisk records renewals, and deletes the files that have expired or exceed the budget.
func (s *Store) sweepDisk(forceScan bool) error {
	s.sweepMu.Lock()
	defer s.sweepMu.Unlock()
	now := s.now()
	err := s.updateLongestTTL()
	if forceScan || s.lastScan.Sub(now).Abs() >= scanInterval {
		s.lastScan = now
		err = errors.Join(err, s.reloadLeases())
		_, scanErr := s.scan("")
		err = errors.Join(err, scanErr, s.options.Directory.RemoveAbandoned(now))
		s.withLock(s.requeueFailedWrites)
	}
	isExpired := func(e *entry) bool { return !now.Before(s.limitTimes(e).Expires) }
	if len(s.selectNames(isExpired)) > 0 { // another process may have leased them since the last scan
		err = errors.Join(err, s.reloadLeases())
	}
	due := s.selectNames(func(e *entry) bool { return e.renewed || isExpired(e) })
	for _, name := range due {
		err = errors.Join(err, s.synchronize(name))
	}
	return errors.Join(err, s.evictFromDisk(0, nil), s.deleteFiles())
}

// compareForEviction orders by last use. Entries that were read together go tail first.
func compareForEviction(a, b envelope) int {
	return cmp.Or(a.Used.Truncate(time.Microsecond).Compare(b.Used.Truncate(time.Microsecond)), b.End-a.End, b.Start-a.Start)
}

// evictFromDisk deletes files in LRU order until size more bytes fit. It deletes none that ranks above incoming.
func (s *Store) evictFromDisk(size int64, incoming *envelope) error {
	available, err := s.options.Directory.AvailableBytes()
	if err != nil {
		return err
	}
	stats := s.Stats()
	limit := min(stats.DiskBudget, stats.DiskBytes+available) - size
	if stats.DiskBytes <= limit {
		return nil
	}
	type candidate struct {
		envelope
		entry *entry
	}
	var candidates []candidate
	s.withLock(func() {
		for _, e := range s.byName {
			if e.fileBytes > 0 && e.pinCount == 0 && limit >= 0 && !s.isLeased(e) {
				candidates = append(candidates, candidate{envelope{Header: e.Header, Times: e.Times}, e})
			}
		}
	})
	slices.SortFunc(candidates, func(a, b candidate) int { return compareForEviction(a.envelope, b.envelope) })
	// Evicting 1% more than is needed amortizes the sort.
	for _, c := range candidates {
		if s.Stats().DiskBytes <= limit-limit/100 || incoming != nil && compareForEviction(c.envelope, *incoming) > 0 {
			break
		}
		err = errors.Join(err, s.synchronize(c.entry.name))
		s.withLock(func() {
			if c.entry.fileBytes > 0 && !c.entry.Used.After(c.Used) {
				s.stats.Evictions++
				s.remove(c.entry)
			}
		})
	}
	if size > 0 && s.Stats().DiskBytes > limit {
		err = errors.Join(err, fmt.Errorf("%w: %d bytes, with a disk budget of %d and %d bytes free",
			ErrNoSpace, size, stats.DiskBudget, max(0, available)))
	}
	return errors.Join(err, s.deleteFiles())
}
