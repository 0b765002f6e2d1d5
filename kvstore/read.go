package kvstore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"slices"

	"github.com/warmkv/warmkv/kvstore/ram"
)

// ReadWindow is the most entries that one Read has in flight from disk: being decrypted, or being imported.
const ReadWindow = 4

// A Part is a span with its entry's state.
type Part struct {
	Span
	Buffer *ram.Buffer
}

// Read passes match's state to consume, in order, in batches of what is in RAM. Meanwhile it reads and decrypts the
// next entries from disk. A buffer is valid until consume returns. A corrupt or missing entry is removed.
func (s *Store) Read(ctx context.Context, match Match, consume func([]Part) error) error {
	ctx, cancel := context.WithCancel(ctx)
	spans := match.Spans
	loads := make([]chan error, len(spans)) // nil for an entry that is in RAM
	loadCount := 0
	s.withLock(func() {
		for i, span := range spans {
			span.entry.pinCount++
			if span.entry.buffer == nil {
				loads[i] = make(chan error, 1)
				loadCount++
			}
		}
	})
	window, loaderDone := make(chan struct{}, ReadWindow), make(chan struct{})
	go func() {
		defer close(loaderDone)
		for i, result := range loads {
			if result == nil {
				continue
			}
			select {
			case window <- struct{}{}:
				result <- s.load(ctx, spans[i].entry)
			case <-ctx.Done():
				result <- ctx.Err()
			}
		}
	}()
	next := 0
	defer func() {
		cancel()
		<-loaderDone
		s.withLock(func() {
			for _, span := range spans[next:] {
				s.unpin(span.entry)
			}
			for _, span := range slices.Backward(spans) { // loading has put the head behind its tail
				s.inRAM.Get(span.entry)
			}
		})
	}()

	for next < len(spans) {
		var batch []Part
		for i := next; i < len(spans) && (i == next || loads[i] == nil || len(loads[i]) > 0); i++ {
			if loads[i] != nil {
				if err := <-loads[i]; err != nil {
					return err
				}
			}
			s.withLock(func() { batch = append(batch, Part{spans[i], spans[i].entry.buffer}) })
		}
		if err := consume(batch); err != nil {
			return err
		}
		for _, part := range batch {
			s.release(part.entry, loads[next] != nil && loadCount > ReadWindow)
			if loads[next] != nil {
				loadCount--
				<-window
			}
			next++
		}
	}
	return nil
}

// release unpins e. With recycle set it frees the buffer for the next load, unless another is free:
// faulting in and page-locking new memory takes several times as long as decrypting into it.
func (s *Store) release(e *entry, recycle bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unpin(e)
	_, emptyBytes := s.options.Arena.Usage()
	if recycle && e.pinCount == 0 && e.fileBytes > 0 && emptyBytes < ReadWindow*e.Bytes {
		s.freeBuffer(e)
	}
	s.evictUntil(s.stats.RAMBudget, e.Used)
}

// ReadAhead loads match's entries into RAM, as far as they fit the budget without evicting.
func (s *Store) ReadAhead(ctx context.Context, match Match) error {
	for _, span := range match.Spans {
		var fits bool
		s.withLock(func() {
			span.entry.pinCount++
			fits = span.entry.buffer != nil || s.stats.RAMBytes+span.Bytes <= s.stats.RAMBudget
		})
		var err error
		if fits {
			// A Read may be waiting for the same load, so only the next one is cancelled.
			err = s.load(context.WithoutCancel(ctx), span.entry)
		}
		s.release(span.entry, false)
		if err != nil || !fits || ctx.Err() != nil {
			return err
		}
	}
	return nil
}

// load makes sure that e, which the caller has pinned, is in RAM.
func (s *Store) load(ctx context.Context, e *entry) error {
	_, err, _ := s.loads.Do(e.name, func() (any, error) { return nil, s.readFile(ctx, e) })
	return err
}

func (s *Store) readFile(ctx context.Context, e *entry) error {
	var inRAM, onDisk bool
	s.withLock(func() {
		inRAM, onDisk = e.buffer != nil, e.fileBytes > 0
		if !inRAM && onDisk {
			s.evictUntil(s.stats.RAMBudget-e.Bytes, e.Used)
		}
	})
	if inRAM {
		return nil
	}
	if !onDisk {
		return fmt.Errorf("positions [%d, %d) were evicted before they were read", e.Start, e.End)
	}
	buffer, err := s.allocate(e.Bytes)
	if err != nil {
		return err
	}
	err = s.options.Directory.Open(e.name, os.O_RDONLY, func(file *os.File) error {
		sealer, err := openSealer(file, e.anchor, e.name)
		if err != nil {
			return err
		}
		return sealer.readState(ctx, file, buffer.Data, runtime.GOMAXPROCS(0))
	})
	if err != nil {
		s.Free(buffer)
		s.removeIfUnreadable(e, err)
		return fmt.Errorf("read positions [%d, %d) from disk: %w", e.Start, e.End, err)
	}
	s.withLock(func() {
		e.buffer = buffer
		s.inRAM.Add(e, struct{}{})
	})
	return nil
}

func (s *Store) removeIfUnreadable(e *entry, err error) {
	if errors.Is(err, ErrCorrupt) || errors.Is(err, fs.ErrNotExist) {
		s.withLock(func() { s.remove(e) })
	}
}

// A Discovery is a stored prefix that this process had not seen before.
type Discovery struct {
	TokenCount int
	Times
}

// Discover opens the files that hold a prefix of sequence, whichever process wrote them, so that Match sees them.
// It goes on past a file that it cannot read, and returns that error too.
func (s *Store) Discover(sequence Sequence, tenant string) (found []Discovery, err error) {
	if !s.hasDisk() {
		return nil, nil
	}
	storedEnd, unscanned := 0, false
	for i, h := range sequence.Chain {
		id, start := deriveAnchorID(h), i*BlockTokens
		var entries []*entry
		collect := func() {
			entries = slices.Clone(s.byAnchor[id])
			for _, e := range entries {
				if e.identity != nil && !e.Checkpoint && e.Start <= max(storedEnd, start+BlockTokens) && s.now().Before(e.Expires) {
					storedEnd = max(storedEnd, e.matchEnd(sequence))
				}
			}
			entries = slices.DeleteFunc(entries, func(e *entry) bool { return e.identity != nil })
		}
		s.withLock(collect)
		// What another process added since the last scan continues a stored prefix, so listing starts at its end.
		if start <= storedEnd && (unscanned || storedEnd < start+2*BlockTokens) {
			unknownCount, scanErr := s.scan(id.String())
			unscanned, err = unscanned || unknownCount > 0, errors.Join(err, scanErr)
			s.withLock(collect)
		}
		for _, e := range entries {
			discovery, openErr := s.identify(e, sequence, i, tenant)
			if openErr == nil {
				found = append(found, discovery)
			}
			s.removeIfUnreadable(e, openErr)
			err = errors.Join(err, openErr)
		}
		if len(entries) > 0 {
			s.withLock(collect)
		}
	}
	return found, err
}

// identify decrypts the tokens of e, which is named after sequence's block at anchorBlock.
func (s *Store) identify(e *entry, sequence Sequence, anchorBlock int, tenant string) (d Discovery, err error) {
	var tokens []int32
	err = s.options.Directory.Open(e.name, os.O_RDONLY, func(file *os.File) error {
		sealer, err := openSealer(file, sequence.Chain[anchorBlock], e.name)
		if err != nil {
			return err
		}
		if sealer.Header != e.Header || e.anchorBlock() != anchorBlock {
			return fmt.Errorf("%w: the header of %s has changed", ErrCorrupt, e.name)
		}
		tokens, err = sealer.readTokens(file)
		return err
	})
	if err != nil {
		return d, err
	}
	id := newIdentity(sequence, e.Range, tokens, tenant)
	s.mu.Lock()
	defer s.mu.Unlock()
	if e.identity == nil {
		e.identity = id
		s.version++
	}
	return Discovery{e.matchEnd(sequence), e.Times}, nil
}
