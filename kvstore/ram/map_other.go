//go:build !linux

package ram

import (
	"errors"
	"os"
)

// Only Linux has a connector, so elsewhere no engine maps the slabs and they come from the heap.

// CreateFile is supported only on Linux.
func CreateFile(string) (*os.File, error) { return nil, errors.ErrUnsupported }

func createArenaFile() (*os.File, error)         { return nil, nil }
func mapSlab(_ *os.File, s Slab) ([]byte, error) { return make([]byte, s.Size), nil }
func unmapSlab(*os.File, Slab, []byte) error     { return nil }
