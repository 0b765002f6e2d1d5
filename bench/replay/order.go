package replay

import (
	"fmt"
	"slices"
	"sort"
	"time"

	"github.com/warmkv/warmkv/internal/billing"
)

// The sorter's window, which bounds its memory.
const (
	windowRequests = 1000
	windowIDs      = 1 << 20
)

const sortRemedy = "sort the file by time, as with jq -cs 'sort_by(.timestamp)[]'"

// A sorter yields requests in order of time, and rejects one that arrives after its window has passed.
type sorter[T any] struct {
	yield   func(T) error
	queue   []queuedRequest[T] // by time
	idCount int                // in queue
	latest  time.Duration      // of the requests yielded
	floor   time.Duration      // no request may be earlier
}

type queuedRequest[T any] struct {
	request T
	at      time.Duration
	idCount int
	// keepOrder is for a record, whose order is that of completion and holds even where the clock was set back.
	keepOrder bool
}

// add names the request by location in an error.
func (s *sorter[T]) add(location string, r queuedRequest[T]) error {
	if r.at < s.floor {
		return fmt.Errorf("%s: it starts at least %s before an earlier request; %s, "+
			"or give joined logs as separate files",
			location, billing.ShortDuration(s.floor-r.at), sortRemedy)
	}
	index := sort.Search(len(s.queue), func(i int) bool { return s.queue[i].at > r.at })
	s.queue, s.idCount = slices.Insert(s.queue, index, r), s.idCount+r.idCount
	if r.keepOrder {
		return s.release(0)
	}
	return s.release(windowRequests)
}

// release yields the earliest requests, until at most keepCount are queued.
func (s *sorter[T]) release(keepCount int) error {
	for len(s.queue) > keepCount || s.idCount > windowIDs {
		r := s.queue[0]
		clear(s.queue[:1]) // or the array would keep the request alive
		s.queue, s.idCount, s.latest = s.queue[1:], s.idCount-r.idCount, max(s.latest, r.at)
		if !r.keepOrder {
			s.floor = s.latest
		}
		if err := s.yield(r.request); err != nil {
			return err
		}
	}
	return nil
}

// flush is called at the end of a file and at each header of a record. The server writes only one header,
// so what follows another is a second record, which must not overlap the first.
func (s *sorter[T]) flush() error {
	err := s.release(0)
	s.floor = s.latest
	return err
}
