package records

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"sync"

	"github.com/warmkv/warmkv/kvstore/disk"
)

// A volume holds sealed records by name. A read of a missing one returns fs.ErrNotExist.
type volume interface {
	write(name string, file []byte) error
	read(name string, maxBytes int64) (file []byte, size int64, err error)
	remove(name string) error
	list() ([]string, error)
}

const recordDirectory = "records"

type diskVolume struct{ directory disk.Directory }

func (v diskVolume) write(name string, file []byte) error {
	return v.directory.WriteFile(recordDirectory+"/"+name, file)
}

func (v diskVolume) read(name string, maxBytes int64) (data []byte, size int64, err error) {
	file, err := os.Open(v.directory.Join(recordDirectory, name))
	if err != nil {
		return nil, 0, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	info, err := file.Stat()
	if err != nil {
		return nil, 0, err
	}
	data = make([]byte, min(info.Size(), maxBytes))
	_, err = io.ReadFull(file, data)
	return data, info.Size(), err
}

func (v diskVolume) remove(name string) error {
	return disk.Remove(v.directory.Join(recordDirectory, name))
}

func (v diskVolume) list() ([]string, error) {
	names, err := disk.ReadNames(v.directory.Join(recordDirectory))
	return slices.DeleteFunc(names, func(name string) bool { return !fileName.MatchString(name) }), err
}

type memoryVolume struct {
	mu    sync.Mutex
	files map[string][]byte
}

func (v *memoryVolume) write(name string, file []byte) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.files[name] = file
	return nil
}

func (v *memoryVolume) read(name string, maxBytes int64) ([]byte, int64, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	file, found := v.files[name]
	if !found {
		return nil, 0, fs.ErrNotExist
	}
	size := int64(len(file))
	return file[:min(size, maxBytes)], size, nil
}

func (v *memoryVolume) remove(name string) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	delete(v.files, name)
	return nil
}

func (v *memoryVolume) list() ([]string, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return slices.Collect(maps.Keys(v.files)), nil
}
