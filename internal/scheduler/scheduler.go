// Package scheduler decides when and in which slot each request of one model runs, and moves its prefix there.
//
// One goroutine, the event loop, owns all state. It plans (plan.go, order.go), and other goroutines do the engine's
// work (run.go, transfer.go) and report back with events.
//
// Invariants:
//   - A slot is erased or overwritten before a prompt with another root hash uses it.
//   - State is shared or exported only under the tokens that the engine is known to hold.
//   - One transfer runs at a time, and no step is admitted during it, so its slots do not change.
//   - The cells that running steps have reserved fit the KV buffer, so no request fails for another's length.
package scheduler

import (
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warmkv/warmkv/internal/backend"
	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/kvstore"
)

// Counters are shared by the schedulers of one server.
type Counters struct {
	Running, ComputedTokens, Restores, ImportedBytes atomic.Int64
}

// Options configure a Scheduler.
type Options struct {
	Engine   backend.Engine
	Store    *kvstore.Store
	TTL      time.Duration // 0 never expires
	Counters *Counters
	Now      func() time.Time
	Log      *slog.Logger
}

// A Scheduler serves one loaded engine.
type Scheduler struct {
	options  Options
	info     backend.Info
	control  backend.Slots         // nil for an engine whose slots cannot be controlled
	transfer backend.StateTransfer // nil for an engine whose state cannot be moved

	events  chan func()
	stopped chan struct{}
	workers sync.WaitGroup

	// The event loop owns the rest.
	rates        rates
	slots        slotTable
	waiting      []*job
	loaded       []*step // whose transfers are done, and which start together
	transferring bool
	growing      bool      // the RAM tier is adding a slab
	growAfter    time.Time // set when that has failed
	wakeTime     time.Time // the earliest time at which a decision changes with no event
	lastActivity time.Time
	// Chunks wait until decodeUntil, and write-through beside running answers until saveAfter.
	decodeUntil, saveAfter time.Time
	closing                bool
}

// New starts a scheduler.
func New(options Options) *Scheduler {
	s := &Scheduler{options: options, info: options.Engine.Info(), events: make(chan func()), stopped: make(chan struct{})}
	if control, ok := options.Engine.(backend.Slots); ok {
		s.control, s.transfer = control, control.StateTransfer()
	}
	s.rates, s.slots = newRates(s.info), newSlotTable(s.info.Slots)
	go s.runLoop()
	return s
}

func (s *Scheduler) runLoop() {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case event := <-s.events:
			event()
		case <-timer.C:
		case <-s.stopped:
			return
		}
		s.wakeTime = time.Time{}
		s.dispatch()
		timer.Stop()
		if !s.wakeTime.IsZero() {
			timer.Reset(s.wakeTime.Sub(s.now()))
		}
	}
}

// call runs event on the event loop and waits for it. It does nothing once the scheduler has stopped.
func (s *Scheduler) call(event func()) {
	done := make(chan struct{})
	select {
	case s.events <- func() { defer close(done); event() }:
		<-done
	case <-s.stopped:
	}
}

func (s *Scheduler) now() time.Time { return s.options.Now() }

// isDue reports whether t has come. If not, the loop wakes then.
func (s *Scheduler) isDue(t time.Time) bool {
	if !s.now().Before(t) {
		return true
	}
	if s.wakeTime.IsZero() || t.Before(s.wakeTime) {
		s.wakeTime = t
	}
	return false
}

func (s *Scheduler) movesRanges() bool { return s.info.Transfer == chat.ViaConnector }

// usesCheckpoints reports whether state cannot be truncated, and it falls to the scheduler to keep earlier positions.
func (s *Scheduler) usesCheckpoints() bool {
	return s.info.Memory == chat.ExtendOnly && s.transfer != nil
}

func (s *Scheduler) isEngineLost() bool {
	select {
	case <-s.options.Engine.Lost():
		return true
	default:
		return false
	}
}

func (s *Scheduler) anyStep(predicate func(*step) bool) bool {
	return slices.ContainsFunc(s.slots, func(sl *slot) bool { return sl.step != nil && predicate(sl.step) })
}

// dispatch starts all that can start now.
func (s *Scheduler) dispatch() {
	s.expireSlots()
	for !s.transferring && !s.isEngineLost() && !s.anyStep(func(st *step) bool { return st.blocksOthers }) {
		p, ok := s.selectNext()
		// Each transfer waits for the engine's current batch, so a burst's transfers all run before its first step.
		if !ok || len(s.loaded) > 0 && p.transferTime > shortStep {
			break
		}
		s.admit(p)
	}
	if !s.transferring && len(s.loaded) > 0 {
		for _, st := range s.loaded {
			if st.chunkEnd == 0 {
				st.verified, st.slot.verified = st.slot.verified, 0
			}
			st.job.granted <- st
		}
		s.loaded = nil
		s.dispatch()
		return
	}
	if !s.closing && !s.isEngineLost() {
		s.startBackgroundWork()
	}
}

// admit gives p's slot to its job, and starts the transfer if it has one.
func (s *Scheduler) admit(p plan) {
	now, j, target := s.now(), p.job, p.slot
	st := &step{plan: p, started: now, blocksOthers: s.isLongStep(p)}
	s.waiting = slices.DeleteFunc(s.waiting, func(other *job) bool { return other == j })
	s.countRunning(j, 1)
	target.step = st
	if !p.needsTransfer() {
		s.finishTransfer(st, transferResult{})
		return
	}
	s.transferring = true
	t := s.newTransfer(p)
	s.workers.Go(func() {
		result := s.runTransfer(t)
		s.call(func() {
			s.transferring = false
			s.finishTransfer(st, result)
		})
	})
}

// finishTransfer records what st's slot holds after its transfer.
func (s *Scheduler) finishTransfer(st *step, result transferResult) {
	j, target := st.job, st.slot
	s.recordTransfer(result)
	j.Save += result.exportTime
	j.Restore += result.loadTime
	s.loaded, st.err, target.reserved = append(s.loaded, st), result.err, st.reservedCells
	s.slots.truncate(target, st.keep)
	target.storedTokens = min(target.storedTokens, st.keep)
	if st.donor != nil {
		s.slots.share(target, st.donor, st.shared)
		target.storedTokens, target.cellOffset = min(st.donor.storedTokens, st.shared), st.donor.cellOffset
	}
	for _, evicted := range st.evictions {
		s.slots.invalidate(evicted, st.err == nil)
	}
	if st.err != nil {
		s.slots.invalidate(target, false)
		return
	}
	if st.donor == nil && st.keep < block {
		target.cellOffset = s.slots.countCells(func(other *slot) bool { return other != target })
	}
	if len(st.load.Spans) > 0 {
		target.storedTokens = st.cachedTokens
	}
	if st.edits || st.erase || target.sequence.Root != j.Sequence.Root {
		target.setSequence(j.Sequence.Prefix(st.cachedTokens), st.cachedTokens, st.cachedTokens)
		target.hasMedia = false
	}
	target.verified = min(target.verified, st.cachedTokens)
	target.dirty, target.tenant, target.used = false, j.Chat.Tenant.Key, s.getUseTime(j)

	// What others computed while j waited counts as reused, and its own chunks do not.
	if gained := st.cachedTokens - j.ComputedTokens; j.Source == "" || gained >= j.ExpectedTokens+block {
		j.ExpectedTokens, j.Source = kvstore.FloorToBlock(max(0, gained)), st.getSource()
	}
}

// getUseTime is the wall clock, since a TTL must count the time that a laptop sleeps.
func (s *Scheduler) getUseTime(j *job) time.Time {
	if j.Used.IsZero() {
		return s.now().Round(0)
	}
	return j.Used
}

func (s *Scheduler) countRunning(j *job, delta int64) {
	if !j.Background {
		s.options.Counters.Running.Add(delta)
	}
}

// finishStep frees st's slot.
func (s *Scheduler) finishStep(st *step) {
	now, target := s.now(), st.slot
	if target.discarded {
		s.slots.invalidate(target, false)
	}
	target.step, target.reserved, target.discarded = nil, 0, false
	s.countRunning(st.job, -1)
	if !st.job.Background {
		s.lastActivity = now
	}
	st.job.serviceSum += now.Sub(st.started)
}

func (s *Scheduler) expireSlots() {
	for _, sl := range s.slots {
		if s.options.TTL > 0 && sl.step == nil && sl.sequence.Len() > 0 && s.isDue(sl.used.Add(s.options.TTL)) {
			s.slots.invalidate(sl, false)
		}
	}
}

// Clear discards the slots that covers selects by their last use. A busy slot is discarded when its step ends.
func (s *Scheduler) Clear(covers func(used time.Time) bool) {
	s.call(func() {
		for _, sl := range s.slots {
			switch {
			case s.control == nil:
			case sl.step != nil && covers(sl.step.started):
				sl.discarded, sl.verified = true, 0
			case sl.step == nil && sl.length > 0 && covers(sl.used):
				s.slots.invalidate(sl, false)
			}
		}
	})
}

// A Resident is a sequence in a slot.
type Resident struct {
	kvstore.Sequence
	Tenant string
	Used   time.Time
}

// ListResidents returns what the slots hold.
func (s *Scheduler) ListResidents() (residents []Resident) {
	s.call(func() {
		s.expireSlots()
		for _, sl := range s.slots {
			if len(sl.sequence.Chain) > 0 && !sl.discarded {
				residents = append(residents, Resident{sl.sequence, sl.tenant, sl.used})
			}
		}
	})
	return residents
}

// Peek returns how much of sequence is cached, and the tier that a request would get it from. It renews nothing.
func (s *Scheduler) Peek(sequence kvstore.Sequence) (cachedTokens int, source chat.Source) {
	j := &job{Request: &Request{Chat: &chat.Request{MaxTokens: new(0)}, Sequence: sequence}}
	s.call(func() {
		s.expireSlots()
		var p plan
		for _, sl := range s.slots {
			p.keep = max(p.keep, s.countReusable(sl, j))
			p.shared = max(p.shared, s.countSharable(sl, j))
		}
		p.load = s.matchStore(j, p.shared)
		p.cachedTokens = max(p.keep, p.load.TokenCount)
		cachedTokens, source = p.cachedTokens, p.getSource()
	})
	return cachedTokens, source
}

// EstimatePrefill returns the time that this machine takes for the positions [start, end).
func (s *Scheduler) EstimatePrefill(start, end int) (estimate time.Duration) {
	s.call(func() { estimate = s.rates.estimatePrefill(start, end) })
	return estimate
}

// Close stops the scheduler. No call of Run may be in progress. With save set, it first stores what the slots hold.
func (s *Scheduler) Close(save bool) {
	s.call(func() { s.closing = true })
	s.workers.Wait()
	var saves []slotSave
	s.call(func() {
		s.expireSlots()
		for _, sl := range s.slots {
			if save && !s.isEngineLost() && s.isSavable(sl) {
				saves = append(saves, s.newSlotSave(sl))
			}
		}
	})
	s.runTransfer(transfer{saves: saves})
	close(s.stopped)
}
