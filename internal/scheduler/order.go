package scheduler

import (
	"cmp"
	"slices"
	"time"

	"github.com/warmkv/warmkv/kvstore"
)

// This file chooses the next job.

// deadlineFactor sets a job's deadline: its arrival plus this many times its own work. Jobs run in deadline order,
// so the least work goes first, and a job is overtaken only by those that arrive before its deadline.
const deadlineFactor = 2

// selectNext returns the plan of the job with the earliest deadline among those that can start.
func (s *Scheduler) selectNext() (plan, bool) {
	if len(s.waiting) == 0 || !slices.ContainsFunc(s.slots, func(sl *slot) bool { return sl.step == nil }) {
		return plan{}, false
	}
	type candidate struct {
		job      *job
		deadline time.Time
	}
	isForeground := func(j *job) bool { return !j.Background }
	foreground := slices.ContainsFunc(s.waiting, isForeground) || s.anyStep(func(st *step) bool { return isForeground(st.job) })
	var candidates []candidate
	for _, j := range s.waiting {
		if isForeground(j) || !foreground && s.isDue(s.lastActivity.Add(idleDelay)) {
			candidates = append(candidates, candidate{job: j})
		}
	}
	for i, c := range candidates {
		candidates[i].deadline = c.job.arrival.Add(deadlineFactor * (c.job.serviceSum + s.estimateWork(c.job)))
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return a.deadline.Compare(b.deadline) })

	for _, c := range candidates {
		p := s.makePlan(c.job)
		overdue := !s.now().Before(c.deadline)
		switch {
		case s.awaitsBusySlot(p):
		case p.chunkEnd > 0 && !overdue && s.yieldsToDecoding():
		case s.isLongStep(p) && s.anyStep(func(st *step) bool { return !st.decoding }):
			return plan{}, false // in one batch with p, a short step would wait for all of it
		case !s.fitCells(&p):
			if overdue { // or smaller jobs would take every cell that is freed
				return plan{}, false
			}
		default:
			return p, true
		}
	}
	return plan{}, false
}

func (s *Scheduler) isLongStep(p plan) bool {
	return p.chunkEnd > 0 || s.rates.estimatePrefill(p.cachedTokens, p.job.PromptTokens) > shortStep
}

// estimateWork is the time from admitting j to its first token, with the work of others that it would discard.
func (s *Scheduler) estimateWork(j *job) time.Duration {
	cached := 0
	for _, sl := range s.slots {
		cached = max(cached, s.countReusable(sl, j), s.countSharable(sl, j))
	}
	work := s.rates.estimatePrefill(cached, j.PromptTokens)
	if s.hasStore() && len(s.waiting) > 1 {
		s.refreshMatch(j)
		work = min(work, s.estimateLoad(j.stored)+s.rates.estimatePrefill(j.stored.TokenCount, j.PromptTokens))
	} else if !s.hasStore() {
		_, discardedWork := s.selectSlot(j)
		work = max(work, discardedWork)
	}
	return work
}

func (s *Scheduler) refreshMatch(j *job) {
	if version := s.options.Store.Version() + 1; j.storeVersion != version {
		j.stored, j.storeVersion = s.matchStore(j, 0), version
	}
}

// awaitsBusySlot reports whether p's job should wait for a busy slot with more of its prefix than p gets.
// It waits no longer than computing the difference would take, so waiting at most doubles its cost.
func (s *Scheduler) awaitsBusySlot(p plan) bool {
	for _, sl := range s.slots {
		if sl.step == nil || s.usesCheckpoints() && sl.step.confirmed {
			continue
		}
		common := p.job.countMatch(sl.step.job.Sequence)
		// The engine is about to confirm cells that can then be shared.
		if s.movesRanges() && !sl.step.confirmed && min(common, sl.step.verified) >= max(p.keep, p.shared)+block {
			return true
		}
		// The other step's prefill does not count as waiting, since the job could not have run during it.
		since := slices.MaxFunc([]time.Time{p.job.arrival, sl.step.started, sl.step.decodeStart}, time.Time.Compare)
		if common >= p.cachedTokens+block && !s.isDue(since.Add(s.rates.estimatePrefill(p.cachedTokens, common))) {
			return true
		}
	}
	return false
}

// yieldsToDecoding reports whether running answers have the engine to themselves. Beside a chunk, an answer gains
// only one token a batch, so after each chunk they get as much time as it took.
func (s *Scheduler) yieldsToDecoding() bool {
	return s.anyStep(func(st *step) bool { return st.decoding }) && !s.isDue(s.decodeUntil)
}

// fitCells adds to p the idle sequences that must leave the KV buffer, least recently used first: to make room, or
// because they would slow p by more than it costs to import them again. It reports false if p has to wait.
func (s *Scheduler) fitCells(p *plan) bool {
	if s.info.Cells == 0 {
		return true
	}
	j := p.job
	// countOthers returns the cells that the slots selected by include add to p's own.
	countOthers := func(include func(*slot) bool) int {
		included := func(sl *slot) bool { return sl != p.slot && include(sl) && !slices.Contains(p.evictions, sl) }
		shared := 0
		for _, sl := range s.slots {
			if included(sl) {
				shared = max(shared, p.countShared(sl))
			}
		}
		return s.slots.countCells(included) - shared
	}
	isBusy, isAny := func(sl *slot) bool { return sl.step != nil }, func(*slot) bool { return true }
	tokenCount := j.PromptTokens - p.cachedTokens + min(int(s.rates.outputTokens), s.getOutputLimit(j))

	busyCells := countOthers(isBusy)
	if busyCells+p.reservedCells > s.info.Cells {
		return false
	}
	if !s.isDue(j.arrival.Add(s.rates.estimateSlowdown(tokenCount, busyCells))) {
		return false
	}
	idle := slices.DeleteFunc(slices.Clone(s.slots), func(sl *slot) bool { return sl == p.slot || isBusy(sl) || sl.length == 0 })
	slices.SortFunc(idle, func(a, b *slot) int { return a.used.Compare(b.used) })
	for _, sl := range idle {
		if s.isWorthEvicting(tokenCount, sl.length-p.countShared(sl)) || countOthers(isAny)+p.reservedCells > s.info.Cells {
			p.evictions = append(p.evictions, sl)
		}
	}
	return true
}

// getOutputLimit is the most tokens that j may generate.
func (s *Scheduler) getOutputLimit(j *job) int {
	limit := s.info.Context - j.PromptTokens
	if requested := cmp.Or(j.Chat.MaxTokens, s.info.MaxTokens); requested != nil && *requested >= 0 {
		return min(limit, *requested)
	}
	return limit
}

// startReadAhead loads the prefixes of waiting jobs from disk.
func (s *Scheduler) startReadAhead() {
	for _, j := range s.waiting {
		if j.readingAhead || !s.hasStore() {
			continue
		}
		j.readingAhead = true
		_, shared := s.findDonor(j)
		match := s.matchStore(j, shared)
		if slices.ContainsFunc(match.Spans, func(span kvstore.Span) bool { return span.OnDisk }) {
			s.workers.Go(func() { s.warn("stored state could not be read ahead", s.options.Store.ReadAhead(j.ctx, match)) })
		}
	}
}
