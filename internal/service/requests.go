package service

import (
	"slices"
	"sync"
	"time"

	"github.com/warmkv/warmkv/internal/chat"
)

// A requestTable lists the requests that are queued or running.
type requestTable struct {
	mu      sync.Mutex // guards the entries' fields too
	entries []*requestEntry
}

type requestEntry struct {
	chat.RunningRequest
	key     string
	cleared bool // `cache clear` ran while it did, so nothing of its prompt may be kept
}

func (t *requestTable) add(entry *requestEntry) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.entries) >= maxRequests {
		err := chat.Errorf(chat.Busy, "the queue is full: it holds %d requests", maxRequests)
		err.RetryAfter = 2 * time.Second
		return err
	}
	t.entries = append(t.entries, entry)
	return nil
}

func (t *requestTable) remove(entry *requestEntry) {
	t.update(func() {
		t.entries = slices.DeleteFunc(t.entries, func(other *requestEntry) bool { return other == entry })
	})
}

func (t *requestTable) update(f func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	f()
}

func (t *requestTable) count() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.entries)
}

func (t *requestTable) markCleared(covers func(model string, used time.Time) bool) {
	t.update(func() {
		for _, entry := range t.entries {
			entry.cleared = entry.cleared || covers(entry.Model, entry.Time)
		}
	})
}

// RunningRequests lists the viewer's requests that have no receipt yet, oldest first.
func (s *Service) RunningRequests(v chat.Viewer) (running []chat.RunningRequest) {
	s.requests.update(func() {
		for _, entry := range s.requests.entries {
			if v.Sees(entry.key) {
				running = append(running, entry.RunningRequest)
			}
		}
	})
	return running
}
