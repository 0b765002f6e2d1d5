package disk

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"os"
	"time"
)

// A Filter selects state by model and age.
type Filter struct {
	Model      string    `json:"model"`       // "" for all
	UsedBefore time.Time `json:"used_before"` // zero for all
}

// Covers reports whether the filter selects a model's state that was last used at the given time.
func (f Filter) Covers(model string, used time.Time) bool {
	return (f.Model == "" || f.Model == model) && (f.UsedBefore.IsZero() || used.Before(f.UsedBefore))
}

// A Clearing records a `cache clear`, so that running servers can drop the same state from memory.
// Its UsedBefore is never zero, and no later than At.
type Clearing struct {
	Filter
	At time.Time `json:"at"`
}

const (
	clearingsFile = "cleared.json"
	// maxClearings is far more than can happen between two reads, which are at most a second apart.
	maxClearings = 32
)

// AnnounceClearing appends a clearing by filter to the directory's record.
func (d Directory) AnnounceClearing(filter Filter, now time.Time) error {
	if filter.UsedBefore.IsZero() || filter.UsedBefore.After(now) {
		filter.UsedBefore = now
	}
	clearings, err := d.ReadClearings()
	if err != nil && !errors.Is(err, errCorruptClearings) {
		return err
	}
	data, err := json.Marshal(append(clearings[max(0, len(clearings)-maxClearings+1):], Clearing{filter, now}))
	if err != nil {
		return err
	}
	return d.WriteFile(clearingsFile, data)
}

var errCorruptClearings = errors.New(clearingsFile + " is corrupt and was removed")

// ReadClearings returns the latest clearings, oldest first.
func (d Directory) ReadClearings() ([]Clearing, error) {
	data, err := os.ReadFile(d.Join(clearingsFile))
	if err != nil {
		return nil, IgnoreMissing(err)
	}
	var clearings []Clearing
	if err := json.Unmarshal(data, &clearings); err != nil {
		return nil, errors.Join(fmt.Errorf("%w: %w", errCorruptClearings, err), Remove(d.Join(clearingsFile)))
	}
	return clearings, nil
}
