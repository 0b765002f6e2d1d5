// Package records keeps what protocols store between requests: responses, interactions and explicit caches.
// A record is sealed under its tenant's secret, expires, and counts against one budget.
package records

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/kvstore/disk"
)

// ErrFull marks a record that does not fit the budget.
var ErrFull = errors.New("the record does not fit the budget for stored responses and explicit caches")

// minRecordBytes is what a record counts at least. It bounds the number of files and the size of the index.
const minRecordBytes = 16 << 10

// Options configure a Store.
type Options struct {
	Directory disk.Directory // "" keeps the records in memory
	Budget    int64          // in bytes; explicit caches may take half of it
	Now       func() time.Time
}

// A Store is safe for concurrent use, and processes may share its directory. Reads go to the volume and take no lock.
type Store struct {
	options Options
	volume  volume

	writeMu   sync.Mutex // serializes changes to the volume, and guards the rest
	index     map[string]indexEntry
	clearings []disk.Clearing
}

type indexEntry struct {
	header
	size int64
}

// New returns a store. Its budget covers earlier records from the first Sweep on.
func New(options Options) *Store {
	s := &Store{options: options, volume: diskVolume{options.Directory}, index: map[string]indexEntry{}}
	if options.Directory == "" {
		s.volume = &memoryVolume{files: map[string][]byte{}}
	}
	return s
}

// Put adds or replaces a record. It returns chat.ErrNoRecord if a clearing since record.Updated covers it.
func (s *Store) Put(record chat.Record) error {
	name, h := Name(record.RecordKey), header{record.Kind, record.Model, record.Updated, record.Expires}
	file, err := sealRecord(record, name, h)
	if err != nil {
		return err
	}
	entry := indexEntry{h, max(int64(len(file)), minRecordBytes)}
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	if s.wasCleared(h) {
		return chat.ErrNoRecord
	}
	if err := s.evictFor(name, entry); err != nil {
		return err
	}
	if err := s.volume.write(name, file); err != nil {
		return err
	}
	s.index[name] = entry
	return nil
}

// evictFor removes the oldest records that are not explicit caches, until incoming fits.
func (s *Store) evictFor(incomingName string, incoming indexEntry) error {
	totalBytes, cacheBytes, budget := incoming.size, int64(0), s.options.Budget
	for name, entry := range s.index {
		if name == incomingName {
			continue
		}
		totalBytes += entry.size
		if entry.Kind == chat.ExplicitCache && !s.isExpired(entry.header) {
			cacheBytes += entry.size
		}
	}
	if incoming.size > budget/2 || incoming.Kind == chat.ExplicitCache && cacheBytes+incoming.size > budget/2 {
		return ErrFull
	}
	if totalBytes <= budget {
		return nil
	}
	oldestFirst := slices.SortedFunc(maps.Keys(s.index), func(a, b string) int {
		return s.index[a].Updated.Compare(s.index[b].Updated)
	})
	for _, name := range oldestFirst {
		entry := s.index[name]
		if totalBytes <= budget-budget/100 { // the 1% amortizes the sort
			break
		}
		if name == incomingName || entry.Kind == chat.ExplicitCache {
			continue
		}
		if err := s.remove(name); err != nil {
			return err
		}
		totalBytes -= entry.size
	}
	return nil
}

// Get returns a record, or chat.ErrNoRecord.
func (s *Store) Get(key chat.RecordKey) (chat.Record, error) { return s.read(key.Secret, Name(key)) }

func (s *Store) read(secret chat.Secret, name string) (chat.Record, error) {
	file, _, err := s.volume.read(name, s.options.Budget)
	if errors.Is(err, fs.ErrNotExist) {
		return chat.Record{}, chat.ErrNoRecord
	}
	if err != nil {
		return chat.Record{}, err
	}
	record, err := openRecord(secret, name, file)
	if errors.Is(err, errCorrupt) {
		return chat.Record{}, fmt.Errorf("%w: %w", chat.ErrNoRecord, err)
	}
	if err == nil && !record.Expires.After(s.options.Now()) {
		return chat.Record{}, chat.ErrNoRecord
	}
	return record, err
}

// Visit calls visit with each of a tenant's records of one kind, in no order.
func (s *Store) Visit(secret chat.Secret, kind chat.RecordKind, visit func(chat.Record) error) error {
	names, err := s.volume.list()
	if err != nil {
		return err
	}
	prefix := derivePrefix(secret, kind)
	for _, name := range names {
		if !strings.HasPrefix(name, prefix) {
			continue
		}
		record, err := s.read(secret, name)
		if err == nil {
			err = visit(record)
		}
		if err != nil && !errors.Is(err, chat.ErrNoRecord) {
			return err
		}
	}
	return nil
}

// Delete removes a record. It returns chat.ErrNoRecord if there was none.
func (s *Store) Delete(key chat.RecordKey) error {
	_, err := s.Get(key)
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	if err := s.remove(Name(key)); err != nil {
		return err
	}
	return err
}

func (s *Store) remove(name string) error {
	err := s.volume.remove(name)
	if err == nil {
		delete(s.index, name)
	}
	return err
}

func (s *Store) isExpired(h header) bool { return !h.Expires.After(s.options.Now()) }

// wasCleared ignores clearings in the future, or a clock that was set back would keep everything out.
func (s *Store) wasCleared(h header) bool {
	return slices.ContainsFunc(s.clearings, func(c disk.Clearing) bool {
		return !c.At.After(s.options.Now()) && c.Covers(h.Model, h.Updated)
	})
}

// Clear removes and counts the records that clearing covers, and refuses such records from now on.
func (s *Store) Clear(clearing disk.Clearing) (clearedCount int, err error) {
	const maxClearings = 32 // each matters only while a request that began before it is running
	s.writeMu.Lock()
	s.clearings = append(s.clearings[max(0, len(s.clearings)-maxClearings+1):], clearing)
	s.writeMu.Unlock()
	return s.sweep()
}

// Sweep indexes other processes' records, and removes the expired and the corrupt.
func (s *Store) Sweep() error {
	_, err := s.sweep()
	return err
}

func (s *Store) sweep() (clearedCount int, err error) {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	names, err := s.volume.list()
	if err != nil {
		return 0, err
	}
	previous := s.index
	s.index = make(map[string]indexEntry, len(names))
	for _, name := range names {
		entry, isKnown := previous[name]
		var readErr error
		// Another process may have extended it, so the header is read again before a removal.
		if !isKnown || s.isExpired(entry.header) || s.wasCleared(entry.header) {
			entry, readErr = s.readIndexEntry(name)
		}
		switch {
		case errors.Is(readErr, errCorrupt) || readErr == nil && s.isExpired(entry.header):
			err = errors.Join(err, s.remove(name))
		case readErr != nil:
			err = errors.Join(err, disk.IgnoreMissing(readErr))
		case s.wasCleared(entry.header):
			err = errors.Join(err, s.remove(name))
			clearedCount++
		default:
			s.index[name] = entry
		}
	}
	return clearedCount, err
}

func (s *Store) readIndexEntry(name string) (indexEntry, error) {
	file, size, err := s.volume.read(name, maxHeaderBytes)
	if err != nil {
		return indexEntry{}, err
	}
	h, _, _, err := parseHeader(file)
	return indexEntry{h, max(size, minRecordBytes)}, err
}
