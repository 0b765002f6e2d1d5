package scheduler

import (
	"cmp"
	"slices"
	"sort"
	"time"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/kvstore"
)

// This file plans one job's next step, and changes nothing.

const (
	// chunkTime bounds a request's wait for another's prefill. Chunks of this length cost a cold prompt under 3%.
	chunkTime = 400 * time.Millisecond
	// minChunkTokens keeps a slow CPU's matrix products efficient.
	minChunkTokens = 2 * block
	// batchTokens is the engine's unit of work. A chunk of whole batches adds no partial one.
	batchTokens = 512
	// Steps with less prefill than shortStep run side by side. Others take turns, since the first then ends sooner.
	shortStep = 50 * time.Millisecond
	// MinSnapshotTokens is the least gain for which a whole sequence is saved to a slot file.
	MinSnapshotTokens = 2 * block
)

// A plan is one step for one job. Its parts happen in the order of its fields.
type plan struct {
	job  *job
	slot *slot

	saveFirst bool    // store what slot is about to lose
	evictions []*slot // store, then erase

	erase  bool // empty the slot, because the engine would reuse what it must not
	edits  bool // change the slot with a StateTransfer, as the next four fields say
	keep   int
	donor  *slot
	shared int
	load   kvstore.Match

	cachedTokens int  // in the slot by now
	chunkEnd     int  // prefill to here; 0 sends the chat request instead
	checkpoint   bool // store the state at chunkEnd

	reservedCells int
	transferTime  time.Duration
}

func (p *plan) needsTransfer() bool { return p.saveFirst || p.erase || p.edits || len(p.evictions) > 0 }

// countShared returns the leading cells that p's slot will have in common with other.
func (p *plan) countShared(other *slot) int {
	switch {
	case other == p.donor:
		return p.shared
	case p.donor != nil:
		return min(p.shared, p.donor.sharedCells[other.id])
	}
	return min(p.keep, p.slot.sharedCells[other.id])
}

// getSource names the slowest tier that p needs for a block or more.
func (p *plan) getSource() chat.Source {
	switch {
	case len(p.load.Spans) == 0 || p.cachedTokens-max(p.keep, p.shared) < block:
		return chat.FromSlot
	case slices.ContainsFunc(p.load.Spans, func(span kvstore.Span) bool { return span.OnDisk }):
		return chat.FromDisk
	}
	return chat.FromRAM
}

func (s *Scheduler) hasStore() bool { return s.transfer != nil && s.options.Store.Capacity() > 0 }

// countReusable returns the tokens that the engine reuses for j in sl, with no transfer.
func (s *Scheduler) countReusable(sl *slot, j *job) int {
	common := j.countMatch(sl.sequence)
	if sl.step != nil {
		return 0
	}
	if !s.usesCheckpoints() {
		return common
	}
	// Only the engine can match what follows an image.
	if common == sl.sequence.Len() && (common == sl.length || sl.hasMedia && j.HasMedia) {
		return common
	}
	return 0
}

// countSharable returns the leading cells of sl that another slot can use for j.
func (s *Scheduler) countSharable(sl *slot, j *job) int {
	if !s.movesRanges() {
		return 0
	}
	return min(j.countMatch(sl.sequence), sl.verified)
}

// findDonor returns the slot with the most cells that j can share, or nil if they are under a block.
func (s *Scheduler) findDonor(j *job) (donor *slot, shared int) {
	for _, sl := range s.slots {
		if count := s.countSharable(sl, j); count > shared && count >= block {
			donor, shared = sl, count
		}
	}
	return donor, shared
}

func (s *Scheduler) matchStore(j *job, resident int) kvstore.Match {
	if !s.hasStore() || j.faultCount >= maxFaults {
		return kvstore.Match{}
	}
	query := kvstore.Query{Limit: j.reuseLimit(), Resident: resident, NeedsCheckpoint: s.usesCheckpoints()}
	return s.options.Store.Match(j.Sequence, query)
}

func (s *Scheduler) estimateLoad(match kvstore.Match) time.Duration {
	var ramBytes, diskBytes int64
	for _, span := range match.Spans {
		if span.OnDisk {
			diskBytes += span.Bytes
		} else {
			ramBytes += span.Bytes
		}
	}
	return estimateTransfer(ramBytes, s.rates.importRate) + fromSeconds(float64(diskBytes)/max(1, s.rates.readRate))
}

func (s *Scheduler) makePlan(j *job) plan {
	p, _ := s.selectSlot(j)
	p.chunkEnd, p.checkpoint = s.planChunk(&p)
	p.reservedCells = j.PromptTokens + s.getOutputLimit(j)
	if j.HasMedia { // the engine alone knows the length of an image
		p.reservedCells = s.info.Context
	}
	return p
}

// selectSlot returns the plan that brings j soonest to its first token, counting what the slot loses, and that cost.
func (s *Scheduler) selectSlot(j *job) (best plan, bestCost time.Duration) {
	donor, shared := s.findDonor(j)
	match := s.matchStore(j, shared)

	consider := func(p plan) {
		cost := p.transferTime + s.rates.estimatePrefill(p.cachedTokens, j.PromptTokens)
		tokenCount := j.PromptTokens - p.cachedTokens + int(s.rates.outputTokens)
		cost += s.rates.estimateSlowdown(tokenCount, s.predictCellOffset(&p, tokenCount))
		cost += s.planSave(&p)
		if best.slot == nil || cost < bestCost || cost == bestCost && p.slot.used.Before(best.slot.used) {
			best, bestCost = p, cost
		}
	}
	for _, sl := range s.slots {
		if sl.step != nil {
			continue
		}
		reusable := s.countReusable(sl, j)
		consider(plan{job: j, slot: sl, keep: reusable, cachedTokens: reusable, erase: s.needsErase(sl, j, reusable)})
		if match.TokenCount <= reusable && (donor == nil || s.usesCheckpoints() || shared <= reusable) {
			continue
		}
		edit := plan{job: j, slot: sl, edits: true, load: match, cachedTokens: match.TokenCount}
		edit.transferTime = s.estimateLoad(match)
		if !s.usesCheckpoints() {
			edit.cachedTokens = max(edit.cachedTokens, shared)
		}
		if resident := min(shared, edit.cachedTokens); s.countSharable(sl, j) >= resident {
			edit.keep = resident
		} else {
			edit.donor, edit.shared = donor, resident
		}
		consider(edit)
		if donor != nil && !s.usesCheckpoints() && len(match.Spans) > 0 { // computing the rest may beat importing it
			edit.load, edit.cachedTokens, edit.transferTime = kvstore.Match{}, shared, commandLatency
			consider(edit)
		}
	}
	if best.slot != nil && best.keep > 0 && best.slot.cellOffset > 0 && s.rates.idleCellSeconds > 0 {
		// Importing it again moves the sequence down to the lowest free cells.
		if reload := s.matchStore(j, 0); reload.TokenCount > 0 {
			consider(plan{job: j, slot: best.slot, edits: true, load: reload, cachedTokens: reload.TokenCount,
				transferTime: s.estimateLoad(reload)})
		}
	}
	return best, bestCost
}

// predictCellOffset returns the cellOffset of p's slot once it is loaded, if p computes tokenCount tokens.
// For a new sequence it is an upper bound that is the same for every slot, so that recency decides which is overwritten.
func (s *Scheduler) predictCellOffset(p *plan, tokenCount int) int {
	if p.keep >= block || p.donor != nil {
		return cmp.Or(p.donor, p.slot).cellOffset
	}
	return s.slots.countCells(func(other *slot) bool {
		return other.step != nil || !s.isWorthEvicting(tokenCount, other.length)
	})
}

// isWorthEvicting reports whether idle cells slow tokenCount tokens by more than it costs to import them again.
func (s *Scheduler) isWorthEvicting(tokenCount, cells int) bool {
	return s.hasStore() && s.rates.estimateSlowdown(tokenCount, cells) > s.rates.estimateImport(cells)
}

// needsErase reports whether the engine, which matches tokens and not hashes, could reuse what j must not.
func (s *Scheduler) needsErase(sl *slot, j *job, reusable int) bool {
	switch {
	case s.control == nil || sl.length == 0 && !sl.dirty:
		return false
	case sl.dirty || sl.sequence.Root != j.Sequence.Root || j.Chat.DisableReuse:
		return true
	case s.usesCheckpoints():
		return reusable == 0
	}
	// Given exactly the tokens that a hybrid model's slot holds, some builds abort.
	return s.info.Memory == chat.ExtendOnly && sl.length == j.PromptTokens && sl.sequence.CommonPrefix(j.Sequence) == sl.length
}

// planSave decides whether to store p's slot before it is overwritten, and returns the expected cost of the loss.
func (s *Scheduler) planSave(p *plan) time.Duration {
	sl := p.slot
	known, kept := sl.sequence.Len(), sl.sequence.CommonPrefix(p.job.Sequence)
	if s.usesCheckpoints() {
		kept = p.keep
	}
	if known-kept < block {
		return 0
	}
	newerCount, needed := 0, false
	for _, other := range s.slots {
		if other.used.After(sl.used) {
			newerCount++
		}
		if other != sl && !s.usesCheckpoints() {
			kept = max(kept, sl.sequence.CommonPrefix(other.sequence))
		}
	}
	for _, j := range s.waiting {
		needed = needed || j != p.job && j.countMatch(sl.sequence) >= kept+block
	}
	loss := s.rates.estimatePrefill(kept, known)
	var saveTime time.Duration
	if s.isSavable(sl) {
		moved := known
		if s.movesRanges() {
			moved -= kept
		}
		p.saveFirst, loss = true, min(loss, s.rates.estimateImport(moved))
		if !sl.saved {
			saveTime = s.rates.estimateExport(max(0, known-sl.storedTokens))
		}
	}
	p.transferTime += saveTime
	if needed {
		return saveTime + loss
	}
	// A sequence is expected back less often the longer it has been idle. Its save is due sooner or later anyway.
	return (saveTime + loss) / time.Duration(2*(1+newerCount))
}

// isSavable reports whether sl holds state that a tier can take, and that is quicker to import than to compute.
func (s *Scheduler) isSavable(sl *slot) bool {
	known := sl.sequence.Len()
	return s.hasStore() && known >= block && !sl.discarded && (s.movesRanges() || !sl.hasMedia && sl.step == nil) &&
		s.rates.estimateImport(known) < s.rates.estimatePrefill(0, known)
}

// planChunk returns where p's prefill ends, or 0 if the chat request should do the rest, and whether to store there.
func (s *Scheduler) planChunk(p *plan) (end int, checkpoint bool) {
	j, start := p.job, p.cachedTokens
	if s.control == nil || s.info.Memory == chat.ExtendOnly && !s.usesCheckpoints() && !j.prefillsOnly() {
		return 0, false
	}
	last := j.Sequence.Len()
	if !j.prefillsOnly() && !j.HasMedia {
		last--
	}
	if j.Chat.DisableReuse { // a later chunk would reuse the earlier ones
		if j.prefillsOnly() {
			return last, false
		}
		return 0, false
	}
	if !p.edits && p.keep > 0 && p.keep == p.slot.sequence.Len() && !j.prefillsOnly() {
		start = min(p.slot.length, last) // the prompt may go on as the model's answer did, which a chunk would cut
	}
	chunkTokens := s.selectChunkTokens(j, start)
	switch {
	case last-start >= chunkTokens+block:
		end = kvstore.FloorToBlock(start) + chunkTokens
	case j.prefillsOnly():
		end, checkpoint = last, s.usesCheckpoints() && last > start
	case last-start >= batchTokens && s.movesRanges():
		end = last // tokens that are sent as such are verified, so later requests can share them during the answer
	}
	for _, stop := range s.listStops(p) {
		stop = min(stop, last)
		if stop < start+block || end > 0 && stop > end {
			continue
		}
		// Cells can be shared as they are. Any other state is of use only as a stored copy.
		needsCopy := s.usesCheckpoints() || !s.movesRanges()
		copied := stop
		if s.movesRanges() {
			copied = 0
		}
		if !needsCopy || s.hasStore() && s.rates.estimateExport(copied)+s.rates.estimateImport(copied) < s.rates.estimatePrefill(start, stop) {
			return stop, needsCopy
		}
	}
	return end, checkpoint
}

// listStops returns, in order, the positions from which other requests will or may go on.
func (s *Scheduler) listStops(p *plan) []int {
	var stops []int
	if s.usesCheckpoints() {
		stops = slices.Clone(p.job.Boundaries)
	}
	for _, other := range s.waiting {
		if other != p.job && len(s.slots) > 1 {
			stops = append(stops, other.countMatch(p.job.Sequence))
		}
	}
	slices.Sort(stops)
	return stops
}

// selectChunkTokens returns how many tokens from position start fill chunkTime.
func (s *Scheduler) selectChunkTokens(j *job, start int) int {
	limit, minTokens := chunkTime, minChunkTokens
	if j.Background { // its efficiency matters less than a request's wait for it
		limit, minTokens = chunkTime/4, block
	}
	blocks := sort.Search(s.info.Context/block, func(blocks int) bool {
		return s.rates.estimatePrefill(start, start+(blocks+1)*block) > limit
	})
	tokenCount := max(minTokens, blocks*block)
	if tokenCount > batchTokens {
		tokenCount -= tokenCount % batchTokens
	}
	return tokenCount
}
