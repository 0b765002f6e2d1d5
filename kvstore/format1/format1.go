// Package format1 reads the disk tier's first format, for as long as it takes to migrate a directory.
//
// A snapshot there is a manifest that lists byte ranges of packs. The engine that wrote it kept a KV buffer for each
// slot, so its state cannot be loaded; its tokens are read, and computed again.
package format1

import (
	"encoding/json/v2"
	"errors"
	"os"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/warmkv/warmkv/kvstore"
	"github.com/warmkv/warmkv/kvstore/disk"
)

const (
	manifestDirectory = "manifests"
	packDirectory     = "packs"
	indexFile         = "index.db"
)

// A Snapshot is one saved sequence.
type Snapshot struct {
	Name        string    `json:"name"`
	Model       string    `json:"model"`
	Fingerprint string    `json:"fingerprint"`
	Tokens      int       `json:"tokens"`
	Bytes       int64     `json:"bytes"`
	ExtendOnly  bool      `json:"extend_only"`
	Used        time.Time `json:"used"`
	Expires     time.Time `json:"expires,omitzero"` // zero is never
	Family      string    `json:"family"`
	Packs       []struct {
		ID string `json:"id"`
	} `json:"packs"`
	Chain kvstore.Chain `json:"-"`

	key     string // the manifest's file name
	extents []extent
}

// List returns the directory's snapshots, most recently used first. It removes those that are corrupt, have expired
// or were last used more than ttl ago (0 for no limit), and all of format 1's files once no snapshot is left.
func List(directory disk.Directory, now time.Time, ttl time.Duration) (snapshots []Snapshot, err error) {
	keys, err := disk.ReadNames(directory.Join(manifestDirectory))
	if err != nil {
		return nil, err
	}
	var renewals map[string]Snapshot
	if len(keys) > 0 {
		renewals = readRenewals(directory.Join(indexFile))
	}
	for _, key := range keys {
		data, err := os.ReadFile(directory.Join(manifestDirectory, key))
		if disk.IgnoreMissing(err) != nil {
			return nil, err
		}
		s, ok := decodeManifest(data)
		if renewed := renewals[key]; renewed.Used.After(s.Used) {
			s.Used, s.Expires = renewed.Used, renewed.Expires
		}
		s.key = key
		if ok && (s.Expires.IsZero() || now.Before(s.Expires)) && (ttl == 0 || now.Sub(s.Used) < ttl) {
			snapshots = append(snapshots, s)
		} else if err := Remove(directory, s); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(snapshots, func(a, b Snapshot) int { return b.Used.Compare(a.Used) })
	return snapshots, removeUnused(directory, snapshots)
}

// readRenewals returns the times of last use by manifest. As in format 1, the manifests' own times stand in for an
// index that is missing or corrupt.
func readRenewals(path string) (renewals map[string]Snapshot) {
	defer func() {
		if recover() != nil { // bbolt panics on a corrupt page
			renewals = nil
		}
	}()
	db, err := bolt.Open(path, 0o600, &bolt.Options{ReadOnly: true, Timeout: time.Second})
	if err != nil {
		return nil
	}
	renewals = map[string]Snapshot{}
	err = db.View(func(tx *bolt.Tx) error {
		return tx.Bucket([]byte("records")).ForEach(func(key, value []byte) error {
			var s Snapshot
			err := json.Unmarshal(value, &s)
			renewals[string(key)] = s
			return err
		})
	})
	if errors.Join(err, db.Close()) != nil {
		return nil
	}
	return renewals
}

// Remove deletes a snapshot's manifest. The next List deletes the packs that only it used.
func Remove(directory disk.Directory, s Snapshot) error {
	return disk.Remove(directory.Join(manifestDirectory, s.key))
}

func removeUnused(directory disk.Directory, snapshots []Snapshot) error {
	if len(snapshots) == 0 {
		names, err := disk.ReadNames(string(directory))
		for _, name := range names {
			if slices.Contains([]string{manifestDirectory, packDirectory, indexFile, "locks", "format-1"}, name) ||
				len(name) == len("sum-")+16 && name[:4] == "sum-" {
				err = errors.Join(err, os.RemoveAll(directory.Join(name)))
			}
		}
		return err
	}
	used := map[string]bool{}
	for _, s := range snapshots {
		for _, pack := range s.Packs {
			used[pack.ID] = true
		}
	}
	families, err := disk.ReadNames(directory.Join(packDirectory))
	for _, family := range slices.DeleteFunc(families, func(name string) bool { return !isID(name) }) {
		packs, readErr := disk.ReadNames(directory.Join(packDirectory, family))
		for _, pack := range slices.DeleteFunc(packs, func(id string) bool { return used[id] }) {
			readErr = errors.Join(readErr, disk.Remove(directory.Join(packDirectory, family, pack)))
		}
		err = errors.Join(err, readErr)
	}
	return err
}
