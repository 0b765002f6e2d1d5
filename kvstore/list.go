package kvstore

import (
	"errors"
	"io/fs"
	"os"
	"time"

	"github.com/warmkv/warmkv/kvstore/disk"
)

// A Listing describes one segment or checkpoint.
type Listing struct {
	Header
	Times
	Name  string
	InRAM bool
	// Parent, Blocks and Header.Tenant are known once a request has matched the entry.
	Parent Hash
	Blocks Chain
	Sealed bool
}

// List returns the live entries in the index, in no order.
func (s *Store) List() (listings []Listing) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.now()
	for _, e := range s.byName {
		if !now.Before(e.Expires) {
			continue
		}
		l := Listing{Header: e.Header, Times: e.Times, Name: e.name, InRAM: e.buffer != nil, Sealed: e.identity == nil}
		if !l.Sealed {
			l.Parent, l.Blocks, l.Tenant = e.parent, e.blocks, e.tenant
		}
		listings = append(listings, l)
	}
	return listings
}

// ListDirectory returns the live files of a directory without opening a Store. It deletes the corrupt and the expired.
func ListDirectory(directory disk.Directory, now time.Time) (listings []Listing, err error) {
	names, err := directory.List("")
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		var content envelope
		err := directory.Open(name, os.O_RDONLY, func(file *os.File) (err error) {
			content, err = readEnvelope(file)
			return err
		})
		switch {
		case errors.Is(err, fs.ErrNotExist):
			continue
		case errors.Is(err, ErrCorrupt) || err == nil && !now.Before(content.Expires):
			err = directory.Delete(name)
		case err == nil:
			listings = append(listings, Listing{Header: content.Header, Times: content.Times, Name: name, Sealed: true})
		}
		if err != nil {
			return nil, err
		}
	}
	return listings, nil
}
