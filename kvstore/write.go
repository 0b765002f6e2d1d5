package kvstore

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"
)

const (
	// maxWriteDelay bounds what a kill loses of the RAM tier. Until then writes yield to requests, since an engine's
	// threads wait for each other and stall whenever one of them loses its core.
	maxWriteDelay = 2 * time.Second
	// busyInterval is how often a deferred write checks whether requests still run.
	busyInterval = 25 * time.Millisecond
	// maxWriteWorkers encrypt one file. The kernel serializes writes to a file, so more would only wait.
	maxWriteWorkers = 4
)

type queuedWrite struct {
	*entry
	deadline time.Time
}

func (s *Store) queueWrite(e *entry) {
	if s.hasDisk() && !s.closed {
		e.unwritten = true
		s.stats.UnwrittenCount++
		s.writeQueue = append(s.writeQueue, queuedWrite{e, s.now().Add(maxWriteDelay)})
		s.notifyWriter()
	}
}

// requeueFailedWrites queues the entries that have no file. The volume may have room by now.
func (s *Store) requeueFailedWrites() {
	for _, e := range s.inRAM.Keys() {
		if e.fileBytes == 0 && !e.unwritten && !e.removed {
			s.queueWrite(e)
		}
	}
}

func (s *Store) notifyWriter() {
	select {
	case s.wakeWriter <- struct{}{}:
	default:
	}
}

// awaitWrite makes the writer proceed without delay, and waits for one write. The caller holds the mutex.
func (s *Store) awaitWrite() {
	s.flushCount++
	s.notifyWriter()
	s.written.Wait()
	s.flushCount--
}

// Flush waits until every queued entry has been written or has failed.
func (s *Store) Flush() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.stats.UnwrittenCount > 0 {
		s.awaitWrite()
	}
}

// runWriter writes queued entries until the store is closed and none is left.
func (s *Store) runWriter() {
	defer close(s.writerDone)
	for {
		busy := s.options.IsBusy()
		var next *entry
		var retry <-chan time.Time
		var closed bool
		s.withLock(func() {
			closed = s.closed
			if len(s.writeQueue) == 0 {
				return
			}
			urgent := closed || s.flushCount > 0 || s.stats.RAMBytes > s.stats.RAMBudget
			if busy && !urgent && s.now().Before(s.writeQueue[0].deadline) {
				retry = time.After(busyInterval)
				return
			}
			next, s.writeQueue = s.writeQueue[0].entry, s.writeQueue[1:]
			next.pinCount++
		})
		var err error
		if next != nil {
			err = s.writeEntry(next)
		}
		// A superseded file goes only after the queue has drained, so that a kill cannot lose both it and its successor.
		if s.Stats().UnwrittenCount == 0 {
			err = errors.Join(err, s.deleteFiles())
		}
		if err != nil {
			s.options.Log.Warn("the disk tier failed", "error", err)
		}
		switch {
		case next != nil:
		case closed:
			return
		default:
			select {
			case <-s.wakeWriter:
			case <-retry:
			}
		}
	}
}

// writeEntry writes e, which the caller has pinned, and unpins it.
func (s *Store) writeEntry(e *entry) error {
	fileBytes, err := s.writeFile(e)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.setFileBytes(e, fileBytes)
	s.stats.DiskWrittenBytes += fileBytes
	s.stats.UnwrittenCount--
	e.unwritten = false
	s.unpin(e)
	if e.removed {
		s.remove(e)
	}
	s.evictUntil(s.stats.RAMBudget, s.now().Add(Forever))
	s.written.Broadcast()
	return err
}

func (s *Store) writeFile(e *entry) (fileBytes int64, err error) {
	content := envelope{Header: e.Header}
	var state []byte
	s.withLock(func() {
		if !e.removed {
			content.Times, state, e.renewed = e.Times, e.buffer.Data, false
		}
	})
	if state == nil {
		return 0, nil
	}
	content.encodedHeader, err = json.Marshal(e.Header)
	if err != nil {
		return 0, err
	}
	if err := s.evictFromDisk(content.objectBytes(), &content); err != nil {
		return 0, fmt.Errorf("write positions [%d, %d): %w", e.Start, e.End, err)
	}
	sealer, err := newSealer(content, e.anchor, e.name)
	if err != nil {
		return 0, err
	}
	err = s.options.Directory.Put(e.name, func(file *os.File) error {
		return sealer.write(file, e.tokens, state, min(maxWriteWorkers, (runtime.GOMAXPROCS(0)+1)/2))
	})
	if err != nil {
		return 0, err
	}
	return content.objectBytes(), nil
}

func (s *Store) deleteFiles() (err error) {
	var names []string
	s.withLock(func() { names = s.deletions })
	for _, name := range names {
		err = errors.Join(err, s.options.Directory.Delete(name))
	}
	// The names stay listed until now, so that a concurrent scan does not index their files again.
	s.withLock(func() { s.deletions = subtract(s.deletions, names) })
	return err
}

func subtract(names, excluded []string) (rest []string) {
	set := make(map[string]bool, len(excluded))
	for _, name := range excluded {
		set[name] = true
	}
	for _, name := range names {
		if !set[name] {
			rest = append(rest, name)
		}
	}
	return rest
}
