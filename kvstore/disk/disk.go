// Package disk is the disk tier's directory: one file for each object, which it puts, opens, deletes and lists.
// It knows nothing of the files' contents, expiry or eviction. Any number of processes may share a directory.
package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	volume "github.com/shirou/gopsutil/v4/disk"
)

// Version is the format that this release writes. docs/cache.md describes it.
const Version = 2

// ErrVersion marks a directory in a later format.
var ErrVersion = errors.New("the cache was written by a newer warmkv")

const (
	objectDirectory    = "objects"
	temporaryDirectory = "tmp"
	// fanOutDigits of an object's name select its subdirectory, which keeps a listing by prefix short.
	fanOutDigits = 2
	// abandonedAge is how long a temporary file goes unmodified before its writer is taken to be dead.
	abandonedAge = time.Minute
)

// objectName tells objects from other files, such as .DS_Store.
var objectName = regexp.MustCompile(`^[0-9a-f]{32}-[0-9a-f]{24}$`)

// A Directory is the path of a disk tier.
type Directory string

// Initialize checks the directory's format and creates what is missing.
func (d Directory) Initialize() error {
	names, err := ReadNames(string(d))
	if err != nil {
		return err
	}
	// The version is in a file's name, where it cannot be torn and needs no free space.
	for _, name := range names {
		var version int
		if _, err := fmt.Sscanf(name, "format-%d", &version); err == nil && version > Version {
			return fmt.Errorf("%w: %s has format %d and this release reads up to format %d; upgrade warmkv",
				ErrVersion, d, version, Version)
		}
	}
	if err := os.MkdirAll(d.Join(temporaryDirectory), 0o700); err != nil {
		return err
	}
	marker := fmt.Sprintf("format-%d", Version)
	if slices.Contains(names, marker) {
		return nil
	}
	return errors.Join(os.Chmod(string(d), 0o700), os.WriteFile(d.Join(marker), nil, 0o600))
}

// Join returns a path inside the directory.
func (d Directory) Join(elements ...string) string {
	return filepath.Join(string(d), filepath.Join(elements...))
}

func (d Directory) objectPath(name string) string {
	return d.Join(objectDirectory, name[:fanOutDigits], name)
}

// Put stores what write produces as the named object. The object appears whole or not at all.
func (d Directory) Put(name string, write func(*os.File) error) error {
	return d.writeAtomically(d.objectPath(name), write)
}

// WriteFile replaces the named file in the directory itself, atomically.
func (d Directory) WriteFile(name string, data []byte) error {
	return d.writeAtomically(d.Join(name), func(file *os.File) error {
		_, err := file.Write(data)
		return err
	})
}

func (d Directory) writeAtomically(path string, write func(*os.File) error) error {
	// A user may have deleted the directory under a running server.
	if err := errors.Join(d.Initialize(), os.MkdirAll(filepath.Dir(path), 0o700)); err != nil {
		return err
	}
	file, err := os.CreateTemp(d.Join(temporaryDirectory), "")
	if err != nil {
		return err
	}
	err = errors.Join(write(file), file.Close())
	if err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		return errors.Join(err, Remove(file.Name()))
	}
	return nil
}

// Open opens the named object with os.OpenFile's flag, and passes it to use.
func (d Directory) Open(name string, flag int, use func(*os.File) error) error {
	file, err := os.OpenFile(d.objectPath(name), flag, 0)
	if err != nil {
		return err
	}
	return errors.Join(use(file), file.Close())
}

// Delete removes the named object, if it exists.
func (d Directory) Delete(name string) error { return Remove(d.objectPath(name)) }

// List returns the names of the objects that begin with prefix, which is empty or has two digits or more.
func (d Directory) List(prefix string) (names []string, err error) {
	subdirectories := []string{prefix[:min(len(prefix), fanOutDigits)]}
	if prefix == "" {
		subdirectories, err = ReadNames(d.Join(objectDirectory))
		if err != nil {
			return nil, err
		}
	}
	for _, subdirectory := range subdirectories {
		if len(subdirectory) != fanOutDigits {
			continue
		}
		found, err := ReadNames(d.Join(objectDirectory, subdirectory))
		if err != nil {
			return nil, err
		}
		for _, name := range found {
			if strings.HasPrefix(name, prefix) && objectName.MatchString(name) {
				names = append(names, name)
			}
		}
	}
	return names, nil
}

// RemoveAbandoned deletes the temporary files of writers that were killed.
func (d Directory) RemoveAbandoned(now time.Time) error {
	names, err := ReadNames(d.Join(temporaryDirectory))
	for _, name := range names {
		path := d.Join(temporaryDirectory, name)
		info, statErr := os.Stat(path)
		if statErr == nil && now.Sub(info.ModTime()) >= abandonedAge {
			statErr = os.RemoveAll(path)
		}
		err = errors.Join(err, IgnoreMissing(statErr))
	}
	return err
}

// AvailableBytes is the volume's free space less a reserve for the user's own files. It may be negative.
func (d Directory) AvailableBytes() (int64, error) {
	usage, err := volume.Usage(string(d))
	if err != nil || usage.Total == 0 { // some network file systems report no size
		return math.MaxInt64 / 2, IgnoreMissing(err)
	}
	return int64(usage.Free) - int64(min(usage.Total/20, 2<<30)), nil
}

// ReadNames lists the directory at path. One that does not exist is empty.
func ReadNames(path string) ([]string, error) {
	directory, err := os.Open(path)
	if err != nil {
		return nil, IgnoreMissing(err)
	}
	names, err := directory.Readdirnames(0)
	return names, errors.Join(IgnoreMissing(err), directory.Close())
}

// Remove deletes the file at path, if it exists.
func Remove(path string) error { return IgnoreMissing(os.Remove(path)) }

// IgnoreMissing returns nil in place of fs.ErrNotExist.
func IgnoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
