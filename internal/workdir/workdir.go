// Package workdir gives a process private directories that are removed even if it is killed:
// by the next process that opens the same cache directory.
package workdir

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gofrs/flock"
	"github.com/shirou/gopsutil/v4/disk"
)

const (
	lockSuffix = ".lock"
	// pointerFile, in the directory under the cache, names the parent of its owner's other directory.
	pointerFile = "ram-dir"
)

// A Set is one process's directories.
type Set struct {
	Paths []string // the preferred one first
	locks []*flock.Flock
}

// FindTmpfs returns the system's memory-backed directory, or "" if it has none with room.
func FindTmpfs() string {
	const path, minFreeBytes = "/dev/shm", 1 << 30
	if usage, err := disk.Usage(path); err != nil || usage.Free < minFreeBytes {
		return ""
	}
	return path
}

// Open makes a directory under cacheDirectory, and one in preferredParent unless that is "".
func Open(preferredParent, cacheDirectory string) (*Set, error) {
	set := &Set{}
	err := set.claim(filepath.Join(cacheDirectory, "ram"))
	if err == nil && preferredParent != "" {
		err = set.claim(preferredParent)
		if err == nil {
			err = os.WriteFile(filepath.Join(set.Paths[1], pointerFile), []byte(filepath.Dir(set.Paths[0])), 0o600)
		}
	}
	if err != nil {
		return nil, errors.Join(err, set.Close())
	}
	return set, nil
}

// RemoveAbandoned deletes the directories of the killed processes that used cacheDirectory, wherever they are.
func RemoveAbandoned(cacheDirectory string) error {
	return errors.Join(removeAbandonedIn(filepath.Join(cacheDirectory, "ram")), removeAbandonedIn(FindTmpfs()))
}

func getPrefix() string { return fmt.Sprintf("warmkv-%d-", os.Getuid()) }

func removeAbandonedIn(parent string) error {
	entries, err := os.ReadDir(parent)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if !entry.IsDir() || !strings.HasPrefix(entry.Name(), getPrefix()) {
			continue
		}
		path := filepath.Join(parent, entry.Name())
		lock := flock.New(path + lockSuffix)
		abandoned, lockErr := lock.TryLock()
		if !abandoned {
			if !errors.Is(lockErr, fs.ErrPermission) { // another user's, under this user's prefix
				err = errors.Join(err, lockErr)
			}
			continue
		}
		if otherParent, readErr := os.ReadFile(filepath.Join(path, pointerFile)); readErr == nil {
			err = errors.Join(err, removeAbandonedIn(string(otherParent)))
		}
		err = errors.Join(err, release(lock))
	}
	return err
}

func (s *Set) claim(parent string) error {
	parent, err := filepath.Abs(parent)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return err
	}
	if err := removeAbandonedIn(parent); err != nil {
		return err
	}
	// The lock comes first, so that no other process sees the directory without it.
	path := filepath.Join(parent, getPrefix()+rand.Text()[:10])
	lock := flock.New(path + lockSuffix)
	if err := lock.Lock(); err != nil {
		return err
	}
	s.Paths, s.locks = slices.Insert(s.Paths, 0, path), append(s.locks, lock)
	return os.Mkdir(path, 0o700)
}

func release(lock *flock.Flock) error {
	return errors.Join(os.RemoveAll(strings.TrimSuffix(lock.Path(), lockSuffix)), lock.Close(), os.RemoveAll(lock.Path()))
}

// Close removes the directories and all that they hold.
func (s *Set) Close() (err error) {
	for _, lock := range s.locks {
		err = errors.Join(err, release(lock))
	}
	return err
}
