package kvstore

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/warmkv/warmkv/kvstore/disk"
)

// This file exempts entries from the TTL and from eviction. With a disk tier each lease is a file, so that it
// survives a restart and binds every server that shares the directory.

const leaseDirectory = "leases"

// ErrLeaseBudget marks a lease that would take the leased state past LeaseBudget.
var ErrLeaseBudget = errors.New("the leased state would exceed its budget")

// A Lease keeps entries in some tier until it expires.
type Lease struct {
	Model   string    `json:"model"`
	Updated time.Time `json:"updated"` // a clearing selects the lease by this time
	Expires time.Time `json:"expires"`
	Entries []string  `json:"entries"` // by name
}

// LeaseBudget is the most state that can be leased: half of the tier that keeps it.
func (s *Store) LeaseBudget() int64 {
	if s.hasDisk() {
		return s.Stats().DiskBudget / 2
	}
	return s.Stats().RAMBudget / 2
}

// AddLease keeps match's entries until expires, and replaces any lease with that id, which must be a valid file name.
func (s *Store) AddLease(id, model string, match Match, expires time.Time) error {
	lease := Lease{Model: model, Updated: s.now(), Expires: expires}
	for _, span := range match.Spans {
		lease.Entries = append(lease.Entries, span.entry.name)
	}
	budget := s.LeaseBudget()
	return s.changeLease(id, func(leases map[string]Lease) error {
		leases[id] = lease
		var leasedBytes int64
		for name := range s.computeLeaseEnds(leases) {
			if e := s.byName[name]; e != nil {
				leasedBytes += e.Bytes
			}
		}
		if leasedBytes > budget {
			return ErrLeaseBudget
		}
		return nil
	})
}

// SetLeaseExpiry changes when a lease ends. A time that has passed removes it. An unknown id has no effect.
func (s *Store) SetLeaseExpiry(id string, expires time.Time) error {
	return s.changeLease(id, func(leases map[string]Lease) error {
		lease, found := leases[id]
		lease.Updated, lease.Expires = s.now(), expires
		if found && expires.After(lease.Updated) {
			leases[id] = lease
		} else {
			delete(leases, id)
		}
		return nil
	})
}

// changeLease calls change under the mutex with a copy of the leases. If it succeeds, the copy takes effect,
// and the lease with the given id and its entries are on disk by the return.
func (s *Store) changeLease(id string, change func(map[string]Lease) error) (err error) {
	s.sweepMu.Lock()
	defer s.sweepMu.Unlock()
	if err := s.reloadLeases(); err != nil {
		return err
	}
	leases := map[string]Lease{}
	s.withLock(func() {
		maps.Copy(leases, s.leases)
		err = change(leases)
		if err == nil {
			s.setLeases(leases)
		}
	})
	if err != nil || !s.hasDisk() {
		return err
	}
	lease, found := leases[id]
	if !found {
		return disk.Remove(s.options.Directory.Join(leaseDirectory, id))
	}
	data, err := json.Marshal(lease)
	if err == nil {
		err = s.options.Directory.WriteFile(leaseDirectory+"/"+id, data)
	}
	s.Flush()
	for _, name := range lease.Entries {
		err = errors.Join(err, s.synchronize(name))
	}
	return err
}

// computeLeaseEnds returns the latest expiry of each leased entry, by name.
func (s *Store) computeLeaseEnds(leases map[string]Lease) map[string]time.Time {
	ends, now := map[string]time.Time{}, s.now()
	for _, lease := range leases {
		for _, name := range lease.Entries {
			if lease.Expires.After(now) && lease.Expires.After(ends[name]) {
				ends[name] = lease.Expires
			}
		}
	}
	return ends
}

// setLeases updates the expiry of each entry whose lease has changed. The caller holds the mutex.
func (s *Store) setLeases(leases map[string]Lease) {
	previous := s.leaseEnds
	s.leases, s.leaseEnds = leases, s.computeLeaseEnds(leases)
	for _, ends := range []map[string]time.Time{previous, s.leaseEnds} {
		for name := range ends {
			e := s.byName[name]
			if e != nil && !previous[name].Equal(s.leaseEnds[name]) {
				e.Expires, e.renewed = s.extendToLease(name, e.Used.Add(s.options.TTL)), true
			}
		}
	}
}

// extendToLease returns the later of expires and the end of the named entry's lease.
func (s *Store) extendToLease(name string, expires time.Time) time.Time {
	return slices.MaxFunc([]time.Time{expires, s.leaseEnds[name]}, time.Time.Compare)
}

func (s *Store) isLeased(e *entry) bool {
	end, found := s.leaseEnds[e.name]
	return found && s.now().Before(end)
}

// removeLeases removes from memory the covered and the expired leases. The caller holds the mutex.
func (s *Store) removeLeases(covers func(model string, updated time.Time) bool) {
	leases := maps.Clone(s.leases)
	maps.DeleteFunc(leases, func(_ string, lease Lease) bool {
		return covers(lease.Model, lease.Updated) || !lease.Expires.After(s.now())
	})
	s.setLeases(leases)
}

// reloadLeases follows the directory, and drops the leases that have expired or been cleared.
// The caller holds sweepMu.
func (s *Store) reloadLeases() error {
	if !s.hasDisk() {
		s.withLock(func() { s.removeLeases(s.wasCleared) })
		return nil
	}
	leases, err := SweepLeases(s.options.Directory, s.now(), func(model string, updated time.Time) (cleared bool) {
		s.withLock(func() { cleared = s.wasCleared(model, updated) })
		return cleared
	})
	if err == nil {
		s.withLock(func() { s.setLeases(leases) })
	}
	return err
}

// SweepLeases deletes a directory's leases that are corrupt, expired or covered, and returns the rest by id.
func SweepLeases(
	directory disk.Directory, now time.Time, covers func(model string, updated time.Time) bool,
) (map[string]Lease, error) {
	ids, err := disk.ReadNames(directory.Join(leaseDirectory))
	leases := map[string]Lease{}
	for _, id := range ids {
		path := directory.Join(leaseDirectory, id)
		data, readErr := os.ReadFile(path)
		var lease Lease
		switch {
		case readErr != nil:
			err = errors.Join(err, disk.IgnoreMissing(readErr))
		case json.Unmarshal(data, &lease) != nil || !lease.Expires.After(now) || covers(lease.Model, lease.Updated):
			err = errors.Join(err, disk.Remove(path))
		default:
			leases[id] = lease
		}
	}
	if err != nil {
		return nil, fmt.Errorf("read the leases: %w", err)
	}
	return leases, nil
}
