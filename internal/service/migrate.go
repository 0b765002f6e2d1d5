package service

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"time"

	"github.com/warmkv/warmkv/internal/backend"
	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/internal/scheduler"
	"github.com/warmkv/warmkv/kvstore"
	"github.com/warmkv/warmkv/kvstore/disk"
	"github.com/warmkv/warmkv/kvstore/format1"
)

// A migration computes the prefixes of a format-1 directory again, at idle priority, as their models are loaded.
type migration struct {
	directory disk.Directory // "" if there is nothing to migrate
	aliases   *format1.Aliases
}

func (s *Service) openMigration(directory disk.Directory) *migration {
	if directory == "" {
		return &migration{aliases: &format1.Aliases{}}
	}
	snapshots, listErr := format1.List(directory, s.readWallClock(), s.options.TTL)
	aliases, err := format1.LoadAliases(directory, snapshots)
	s.warn("the cache in format 1 could not be read", errors.Join(listErr, err))
	if len(snapshots) == 0 || err != nil {
		directory = ""
	}
	return &migration{directory, aliases}
}

// listUnmigrated also removes the snapshots that have expired.
func (s *Service) listUnmigrated() []format1.Snapshot {
	if s.migration.directory == "" {
		return nil
	}
	snapshots, err := format1.List(s.migration.directory, s.readWallClock(), s.options.TTL)
	s.warn("the cache in format 1 could not be read", err)
	return snapshots
}

// migrate runs until r's model has no snapshot left, or r is unloaded.
func (s *Service) migrate(r *runner) {
	snapshots := slices.DeleteFunc(s.listUnmigrated(), func(snapshot format1.Snapshot) bool {
		return snapshot.Model != r.info.Name
	})
	if len(snapshots) == 0 {
		return
	}
	s.options.Log.Info("computing the prefixes in cache format 1 again, while idle", "model", r.info.Name, "count", len(snapshots))
	for _, snapshot := range snapshots {
		err := s.migrateSnapshot(r, snapshot)
		if r.ctx.Err() != nil || r.isLost() {
			return
		}
		if !errors.Is(err, fs.ErrNotExist) { // `cache clear` or another server has removed it
			s.warn("a prefix in cache format 1 was not migrated, and is kept until it expires", err)
		}
	}
	s.options.Log.Info("the migration has ended", "model", r.info.Name, "remaining", len(s.listUnmigrated()))
}

func (s *Service) migrateSnapshot(r *runner, snapshot format1.Snapshot) error {
	var tokens []int32
	err := snapshot.Read(s.migration.directory, func(file io.Reader) (err error) {
		tokens, err = backend.ReadSlotFileTokens(file)
		return err
	})
	if err != nil {
		return err
	}
	if len(tokens) < kvstore.BlockTokens || len(tokens) >= r.info.Context {
		return fmt.Errorf("it has %d tokens, and the context holds %d", len(tokens), r.info.Context)
	}
	sequence := kvstore.NewSequence(format1.DeriveRoot(r.info.Fingerprint, snapshot.Chain[0]), tokens)
	used := slices.MinFunc([]time.Time{snapshot.Used, s.readWallClock()}, time.Time.Compare)
	s.discover(sequence, "")
	err = r.scheduler.Run(r.ctx, &scheduler.Request{
		Chat: &chat.Request{MaxTokens: new(0)}, Sequence: sequence, PromptTokens: len(tokens), Background: true, Used: used,
		Emit: func(chat.Event) error { return nil },
	}, &scheduler.Outcome{})
	if err != nil {
		return err
	}
	// The old copy goes only once write-through has stored the new one.
	query := kvstore.Query{Limit: len(tokens), NeedsCheckpoint: r.info.Memory == chat.ExtendOnly}
	timeout := time.After(time.Minute)
	for s.store.Match(sequence, query).TokenCount <= len(tokens)-scheduler.MinSnapshotTokens {
		select {
		case <-r.ctx.Done():
			return r.ctx.Err()
		case <-timeout:
			return errors.New("no tier has taken its state")
		case <-time.After(20 * time.Millisecond):
		}
	}
	s.store.Flush()
	if match := s.store.Match(sequence, query); match.TokenCount == 0 || !s.store.IsOnDisk(match) {
		return errors.New("the disk tier has no room for its state")
	}
	s.options.Ledger.Recall(sequence.Chain, used)
	return format1.Remove(s.migration.directory, snapshot)
}
