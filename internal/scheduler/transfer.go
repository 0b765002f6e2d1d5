package scheduler

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/warmkv/warmkv/internal/backend"
	"github.com/warmkv/warmkv/kvstore"
	"github.com/warmkv/warmkv/kvstore/ram"
)

// This file moves state, off the event loop. Nothing in it is cancelled: each call is short, and its result is kept.

// A slotSave is a copy of what storing a slot needs to know of it.
type slotSave struct {
	slot     *slot // only its id is read off the event loop
	sequence kvstore.Sequence
	origin   kvstore.Origin
	used     time.Time

	unverified    bool // read the slot's tokens first
	complete      bool // sequence is all that the slot holds, so its end can have a checkpoint
	maxSegments   int  // 0 for all
	blocksRequest bool // a request waits for it, so a gain of under a block is not worth it
}

func (s *Scheduler) newSlotSave(sl *slot) slotSave {
	save := slotSave{
		slot: sl, sequence: sl.sequence, used: sl.used,
		origin: kvstore.Origin{Model: s.info.Name, Fingerprint: s.info.Fingerprint, Tenant: sl.tenant},
	}
	if sl.reserved > 0 { // it is generating
		save.sequence = sl.sequence.Prefix(kvstore.FloorToBlock(sl.verified))
		return save
	}
	save.unverified, save.complete = sl.verified < sl.length, !sl.hasMedia
	return save
}

// A transfer is the engine calls that precede a step, or that write through in the background.
type transfer struct {
	saves  []slotSave
	edit   *backend.Edit
	load   kvstore.Match
	erases []int // slot ids
}

type transferResult struct {
	err                           error // of an edit or an erase; a failed save costs only a later miss
	exportedBytes, importedBytes  int64
	exportTime, loadTime          time.Duration
	fromDisk, hasUnsavedRemainder bool
	sequence                      kvstore.Sequence // of the last save, as verified
	storedTokens                  int              // of sequence
}

func (s *Scheduler) newTransfer(p plan) transfer {
	t := transfer{load: p.load}
	if p.saveFirst {
		t.saves = append(t.saves, s.newSlotSave(p.slot))
	}
	for _, evicted := range p.evictions {
		if s.isSavable(evicted) {
			t.saves = append(t.saves, s.newSlotSave(evicted))
		}
		t.erases = append(t.erases, evicted.id)
	}
	for i := range t.saves {
		t.saves[i].blocksRequest = true
	}
	if p.erase {
		t.erases = append(t.erases, p.slot.id)
	}
	if p.edits {
		t.edit = &backend.Edit{
			Slot: p.slot.id, Lora: p.job.Chat.Lora, Keep: p.keep, Shared: p.shared, Tokens: p.job.Sequence.Tokens[:p.cachedTokens],
		}
		if p.donor != nil {
			t.edit.Donor = p.donor.id
		}
	}
	return t
}

func (s *Scheduler) warn(message string, err error) {
	if err != nil && !errors.Is(err, backend.ErrEngineLost) && !errors.Is(err, context.Canceled) {
		s.options.Log.Warn(message, "model", s.info.Name, "error", err)
	}
}

func (s *Scheduler) runTransfer(t transfer) (result transferResult) {
	ctx, start := context.Background(), s.now()
	for _, save := range t.saves {
		// A full RAM tier with no disk behind it is normal operation.
		if err := s.saveSlot(ctx, save, &result); !errors.Is(err, kvstore.ErrNoSpace) {
			s.warn("a prefix could not be saved", err)
		}
	}
	if len(t.saves) > 0 {
		result.exportTime = s.now().Sub(start)
	}
	// An evicted donor is erased only once it has been shared, and the others first, to free their cells.
	isDonor := func(id int) bool { return t.edit != nil && t.edit.Shared > 0 && id == t.edit.Donor }
	erase := func(include func(int) bool) (err error) {
		for _, id := range t.erases {
			if include(id) {
				err = errors.Join(err, s.control.Erase(ctx, id))
			}
		}
		return err
	}
	result.err = erase(func(id int) bool { return !isDonor(id) })
	if t.edit == nil || result.err != nil {
		return result
	}
	start = s.now()
	edit := *t.edit
	if slices.ContainsFunc(t.erases, isDonor) {
		shareOnly := edit
		shareOnly.Tokens = nil
		result.err, edit.Append = errors.Join(s.transfer.Apply(ctx, shareOnly), erase(isDonor)), true
	}
	if result.err == nil {
		result.err = s.loadSlot(ctx, edit, t.load, &result)
	}
	result.loadTime = s.now().Sub(start)
	return result
}

// loadSlot applies edit with match's state, in as many batches as the store delivers it.
func (s *Scheduler) loadSlot(ctx context.Context, edit backend.Edit, match kvstore.Match, result *transferResult) error {
	if len(match.Spans) == 0 {
		return s.transfer.Apply(ctx, edit)
	}
	tokens, remaining := edit.Tokens, len(match.Spans)
	return s.options.Store.Read(ctx, match, func(parts []kvstore.Part) error {
		edit.Imports, edit.Tokens = nil, nil
		for _, part := range parts {
			edit.Imports = append(edit.Imports, backend.Import{Part: backend.Part(part.Range), Buffer: part.Buffer})
			result.importedBytes += part.Bytes
			result.fromDisk = result.fromDisk || part.OnDisk
		}
		remaining -= len(parts)
		if remaining == 0 {
			edit.Tokens = tokens
		}
		err := s.transfer.Apply(ctx, edit)
		edit.Append = true
		return err
	})
}

// readSequence returns the tokens that an idle slot holds. If images follow expected, it returns no more than that.
func (s *Scheduler) readSequence(ctx context.Context, id int, expected kvstore.Sequence, hasMedia bool) (kvstore.Sequence, error) {
	tokens, err := s.transfer.ReadTokens(ctx, id)
	if image := slices.IndexFunc(tokens, func(token int32) bool { return token < 0 }); image >= 0 {
		tokens = tokens[:image]
	}
	if hasMedia {
		tokens = tokens[:min(len(tokens), expected.Len())]
	}
	return kvstore.NewSequence(expected.Root, tokens), err
}

// saveSlot exports what the store lacks of a slot.
func (s *Scheduler) saveSlot(ctx context.Context, save slotSave, result *transferResult) (err error) {
	if !s.movesRanges() {
		return s.saveWholeSequence(ctx, save, result)
	}
	if save.blocksRequest && s.isNearlyStored(save.sequence) {
		return nil
	}
	if save.unverified {
		save.sequence, err = s.readSequence(ctx, save.slot.id, save.sequence, !save.complete)
		if err != nil {
			return err
		}
	}
	result.sequence, result.storedTokens = save.sequence, save.sequence.Len()
	s.options.Store.Touch(save.sequence, save.used)
	missing := s.options.Store.FindMissing(save.sequence, backend.SegmentTokens)
	if s.usesCheckpoints() && save.complete && s.lacksCheckpoint(save.sequence) {
		missing = append(missing, kvstore.Range{Start: save.sequence.Len(), End: save.sequence.Len(), Checkpoint: true})
	}
	if save.maxSegments > 0 && len(missing) > save.maxSegments {
		result.storedTokens = missing[save.maxSegments].Start
		missing, result.hasUnsavedRemainder = missing[:save.maxSegments], true
	}
	for _, r := range missing {
		if err := s.export(ctx, save, r, result); err != nil {
			result.hasUnsavedRemainder = false
			return err
		}
	}
	return nil
}

// isNearlyStored reports whether the store lacks less than a block of sequence, and no shared head needs its own segment.
func (s *Scheduler) isNearlyStored(sequence kvstore.Sequence) bool {
	match := s.options.Store.Match(sequence, kvstore.Query{Limit: sequence.Len(), NeedsCheckpoint: s.usesCheckpoints()})
	missing := s.options.Store.FindMissing(sequence, backend.SegmentTokens)
	return sequence.Len()-match.TokenCount < block && (len(missing) == 0 || sequence.Len()-missing[0].Start < 2*block)
}

// lacksCheckpoint reports whether sequence ends a block or more after its last stored checkpoint.
func (s *Scheduler) lacksCheckpoint(sequence kvstore.Sequence) bool {
	query := kvstore.Query{Limit: sequence.Len(), Resident: sequence.Len(), NeedsCheckpoint: true}
	return sequence.Len()-s.options.Store.Match(sequence, query).TokenCount >= block
}

// saveWholeSequence stores a slot file, unless one holds nearly all of the sequence. That one is renewed instead.
func (s *Scheduler) saveWholeSequence(ctx context.Context, save slotSave, result *transferResult) error {
	query := kvstore.Query{Limit: save.sequence.Len(), NeedsCheckpoint: s.usesCheckpoints()}
	match := s.options.Store.Match(save.sequence, query)
	if match.TokenCount > 0 && save.sequence.Len()-match.TokenCount < MinSnapshotTokens {
		s.options.Store.Renew(match, save.used)
		return nil
	}
	return s.export(ctx, save, kvstore.Range{Checkpoint: s.usesCheckpoints()}, result)
}

func (s *Scheduler) export(ctx context.Context, save slotSave, r kvstore.Range, result *transferResult) error {
	store := s.options.Store
	var buffer *ram.Buffer
	tokens, err := s.transfer.Export(ctx, save.slot.id, backend.Part(r), func(size int64) (_ *ram.Buffer, err error) {
		buffer, err = store.Allocate(size, save.used)
		return buffer, err
	})
	if tokens != nil { // a slot file says itself what it holds
		save.sequence, r.End = kvstore.NewSequence(save.sequence.Root, tokens), len(tokens)
	}
	if err != nil || r.End < block {
		if buffer != nil {
			store.Free(buffer)
		}
		return err
	}
	result.exportedBytes += int64(len(buffer.Data))
	store.Add(save.sequence, save.origin, r, buffer, save.used)
	return nil
}

// recordTransfer updates the rates and counters, on the event loop.
func (s *Scheduler) recordTransfer(result transferResult) {
	// Beside a running answer, a transfer's time is mostly the wait for the engine's batch.
	measurable := !s.anyStep(func(st *step) bool { return st.decoding })
	if measurable {
		updateRate(&s.rates.exportRate, result.exportedBytes, result.exportTime)
	}
	if result.err != nil || result.importedBytes == 0 {
		return
	}
	s.options.Counters.Restores.Add(1)
	s.options.Counters.ImportedBytes.Add(result.importedBytes)
	if measurable && result.fromDisk {
		updateRate(&s.rates.readRate, result.importedBytes, result.loadTime)
	} else if measurable {
		updateRate(&s.rates.importRate, result.importedBytes, result.loadTime)
	}
}
