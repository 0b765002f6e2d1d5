package kvstore

import (
	"errors"
	"testing"
	"time"

	"github.com/warmkv/warmkv/kvstore/disk"
)

func newLeaseSequence(scope string) Sequence {
	return NewSequence(Root(scope), make([]int32, 2*testSegmentTokens))
}

func (f *storeFixture) findMatch(sequence Sequence) Match {
	_, err := f.Discover(sequence, "")
	check(f.t, err)
	return f.Match(sequence, Query{Limit: sequence.Len()})
}

func TestLeaseOutlastsTTLEvictionAndRestart(t *testing.T) {
	const budget = 80 << 10 // about three sequences on disk, and five in RAM
	for _, directory := range []disk.Directory{"", disk.Directory(t.TempDir())} {
		clock, options := new(testClock), Options{TTL: time.Minute, Directory: directory}
		if directory != "" {
			options.DiskBudget = budget
		}
		f, leased := openFixture(t, clock, budget, options), newLeaseSequence("leased")
		expectStored := func(stage string, expected int) {
			t.Helper()
			check(t, f.Maintain())
			if count := f.findMatch(leased).TokenCount; count != expected {
				t.Fatalf("directory %q, %s: %d tokens are stored, expected %d", directory, stage, count, expected)
			}
		}
		f.save(leased)
		check(t, f.AddLease("a", "m", f.findMatch(leased), clock.now().Add(time.Hour)))
		for _, scope := range "123456789" {
			clock.advance(time.Second)
			f.save(newLeaseSequence(string(scope)))
		}
		expectStored("after evictions", leased.Len())
		check(t, f.AddLease("b", "m", f.findMatch(newLeaseSequence("9")), clock.now().Add(time.Minute)))
		err := f.AddLease("c", "m", f.findMatch(newLeaseSequence("8")), clock.now().Add(time.Minute))
		if !errors.Is(err, ErrLeaseBudget) {
			t.Errorf("a third lease gave %v, expected ErrLeaseBudget", err)
		}
		clock.advance(50 * time.Minute)
		expectStored("after the TTL", leased.Len())
		check(t, f.SetLeaseExpiry("a", clock.now().Add(time.Hour)))
		clock.advance(50 * time.Minute)
		if directory != "" {
			f.close()
			_, err := ListDirectory(directory, clock.now()) // it deletes what has expired
			check(t, err)
			f = openFixture(t, clock, budget, options)
		}
		expectStored("after an extension", leased.Len())
		check(t, f.SetLeaseExpiry("a", time.Time{}))
		expectStored("after the lease's removal", 0)
	}
}
