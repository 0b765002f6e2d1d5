package scheduler

import (
	"context"
	"errors"
	"slices"

	"github.com/warmkv/warmkv/internal/backend"
	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/kvstore"
)

// This file runs a job's steps, in the goroutine of its request.

// Run serves request, and adds what was done for it to outcome, also if it fails.
func (s *Scheduler) Run(ctx context.Context, request *Request, outcome *Outcome) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	j := &job{Request: request, Outcome: outcome, ctx: ctx, granted: make(chan *step, 1), arrival: s.now()}
	if s.transfer != nil && !request.Chat.DisableReuse {
		s.options.Store.Touch(request.Sequence, s.getUseTime(j))
	}
	s.call(func() { s.waiting = append(s.waiting, j) })
	for {
		st, err := s.awaitStep(ctx, j)
		if err != nil {
			return err
		}
		done, err := s.runStep(ctx, st)
		if done || err != nil {
			return err
		}
		if st.err == nil {
			if err := j.emitProgress(st.chunkEnd); err != nil {
				cancel()
				_, cancelErr := s.awaitStep(ctx, j)
				return errors.Join(err, cancelErr)
			}
		}
	}
}

// awaitStep waits for j's next step. On an error, j has left the scheduler.
func (s *Scheduler) awaitStep(ctx context.Context, j *job) (st *step, err error) {
	start := s.now()
	select {
	case st = <-j.granted:
		err = ctx.Err()
	case <-ctx.Done():
		err = ctx.Err()
	case <-s.options.Engine.Lost():
		err = backend.ErrEngineLost
	}
	if err == nil {
		j.Queue += max(0, st.started.Sub(start))
		return st, nil
	}
	queued := false
	s.call(func() {
		queued = slices.Contains(s.waiting, j)
		s.waiting = slices.DeleteFunc(s.waiting, func(other *job) bool { return other == j })
	})
	if !queued {
		if st == nil {
			st = <-j.granted
		}
		s.call(func() { s.finishStep(st) })
	}
	return nil, err
}

// runStep carries out st. Unless it returns done or an error, the job is queued again.
func (s *Scheduler) runStep(ctx context.Context, st *step) (done bool, err error) {
	j := st.job
	// record runs on the event loop. Until it is replaced, nothing in the slot can be relied on, as after a panic.
	record := func() { s.slots.invalidate(st.slot, false) }
	requeue := false
	defer func() {
		s.call(func() {
			record()
			s.finishStep(st)
			if requeue {
				s.waiting = append(s.waiting, j)
			}
		})
	}()
	switch {
	case st.err != nil && (!st.edits || errors.Is(st.err, backend.ErrEngineLost)):
		return false, st.err
	case st.err != nil:
		s.warn("stored state could not be restored", st.err)
		j.Fault, requeue = st.err.Error(), true
		record = func() { j.faultCount++ }
		return false, nil
	case st.chunkEnd > 0:
		record, err = s.prefillChunk(st)
		done = j.prefillsOnly() && st.chunkEnd == j.Sequence.Len()
		requeue = !done && err == nil
		return done, err
	}
	record, err = s.generate(ctx, st)
	return true, err
}

func (j *job) emitProgress(done int) error {
	return j.Emit(chat.Event{Progress: &chat.Progress{Done: done, Total: j.PromptTokens, Cache: max(0, done-j.ComputedTokens)}})
}

func (s *Scheduler) addComputed(j *job, tokenCount int) {
	j.ComputedTokens += tokenCount
	s.options.Counters.ComputedTokens.Add(int64(tokenCount))
}

// prefillChunk is not cancelled: a chunk is short, and what it computes is kept.
func (s *Scheduler) prefillChunk(st *step) (record func(), err error) {
	j, target, ctx := st.job, st.slot, context.Background()
	sequence := j.Sequence.Prefix(st.chunkEnd)
	var work backend.Work
	if st.chunkEnd > st.cachedTokens { // else a request that only warms has found all of its prompt
		work, err = s.control.Prefill(ctx, target.id, sequence.Tokens, j.Chat.Lora)
		if err != nil {
			return func() { s.slots.invalidate(target, false) }, err
		}
	}
	s.addComputed(j, work.Computed)
	var saved transferResult
	if st.checkpoint {
		saved = s.saveCheckpoint(ctx, st, sequence)
		j.Save += saved.exportTime
	}
	if j.prefillsOnly() {
		j.Result, j.FirstToken = backend.Result{Finish: chat.Length}, s.now()
	}
	return func() {
		s.recordTransfer(saved)
		s.recordWork(st, work)
		s.decodeUntil = s.now().Add(work.Took)
		if work.Computed > 0 {
			s.recordReuse(target, work.Reused)
			target.setSequence(sequence, sequence.Len(), sequence.Len())
			target.hasMedia = false
		}
	}, nil
}

// saveCheckpoint stores the state at a chunk's end. No transfer can overlap it, since the chunk blocks all others.
// With the connector, the segments before it follow by write-through.
func (s *Scheduler) saveCheckpoint(ctx context.Context, st *step, sequence kvstore.Sequence) (result transferResult) {
	start, r := s.now(), kvstore.Range{Checkpoint: s.usesCheckpoints()}
	if s.movesRanges() {
		r.Start, r.End = sequence.Len(), sequence.Len()
	}
	var save slotSave
	s.call(func() { save = s.newSlotSave(st.slot) })
	save.sequence = sequence
	if err := s.export(ctx, save, r, &result); !errors.Is(err, kvstore.ErrNoSpace) {
		s.warn("a checkpoint could not be saved", err)
	}
	result.exportTime = s.now().Sub(start)
	return result
}

func (s *Scheduler) recordWork(st *step, work backend.Work) {
	if !s.anyStep(func(other *step) bool { return other != st }) {
		s.rates.prefill.add(work)
	}
}

// recordReuse follows the engine where it kept less of a slot than was planned.
func (s *Scheduler) recordReuse(sl *slot, reused int) {
	s.slots.truncate(sl, reused)
	sl.verified, sl.storedTokens = min(sl.verified, reused), min(sl.storedTokens, reused)
}

// generate sends the chat request to the engine.
func (s *Scheduler) generate(ctx context.Context, st *step) (record func(), err error) {
	j, target := st.job, st.slot
	request := *j.Chat
	if s.info.Cells > 0 { // the engine itself would let one answer fill the shared buffer
		request.MaxTokens = new(s.getOutputLimit(j))
	}
	var progress chat.Progress
	outputEvents, start := 0, s.now()
	receiver, providesTokens := s.transfer.(backend.TokenReceiver)
	providesTokens = providesTokens && j.Prompt != nil
	if providesTokens {
		if err := receiver.ProvideTokens(target.id, j.Prompt); err != nil {
			return func() { s.slots.invalidate(target, false) }, err
		}
	}
	result, err := s.options.Engine.Generate(ctx, target.id, &request, func(event chat.Event) error {
		if event.Progress != nil {
			if progress.Total == 0 {
				s.call(func() { s.confirmReuse(st, event.Progress.Cache) })
			}
			progress = *event.Progress
			if progress.Total >= s.info.Context {
				return chat.Overflow(progress.Total, s.info.Context)
			}
			return nil
		}
		outputEvents++
		if outputEvents > 1 {
			return j.emitOutput(event)
		}
		j.FirstToken = s.now()
		if providesTokens {
			var err error
			j.TextConfirmed, err = receiver.WithdrawTokens(target.id)
			if err != nil {
				return err
			}
		}
		usage := chat.Usage{PromptTokens: max(progress.Total, j.PromptTokens), ReusedTokens: max(0, progress.Cache-j.ComputedTokens)}
		defer s.call(func() { s.startDecoding(st) })
		if err := j.Emit(chat.Event{Prefilled: &usage}); err != nil {
			return err
		}
		return j.emitOutput(event)
	})
	if outputEvents == 0 {
		j.FirstToken = s.now()
	}
	j.Decode = s.now().Sub(j.FirstToken)
	if err != nil {
		s.addComputed(j, max(0, progress.Done-progress.Cache))
		return func() { s.recordFailure(st, progress, outputEvents, err) }, err
	}
	s.addComputed(j, result.Computed)
	j.Result = result
	if s.control != nil {
		j.Render += max(0, j.FirstToken.Sub(start)-result.Took)
	}
	if j.Chat.WarmOnly() {
		j.Result.OutputTokens, j.Result.Finish = 0, chat.Length
	}
	// The last generated token is never fed back.
	length := max(result.Reused+result.Computed+max(0, result.OutputTokens-1), j.Sequence.Len())
	sequence, verified := j.Sequence, min(st.verified, result.Reused)
	// The next turn continues the answer. Less than a block of it can wait for write-through to read it.
	if !j.HasMedia && (s.usesCheckpoints() || s.movesRanges() && length-verified >= block) {
		held, readErr := s.readSequence(ctx, target.id, sequence, false)
		s.warn("a slot's tokens could not be read", readErr)
		if readErr == nil {
			sequence, verified, length = held, held.Len(), held.Len()
		}
	}
	return func() {
		s.recordWork(st, result.Work)
		s.rates.outputTokens += (float64(result.OutputTokens) - s.rates.outputTokens) / 4
		target.setSequence(sequence, verified, length)
		target.hasMedia, target.used = j.HasMedia, s.getUseTime(j)
	}, nil
}

// emitOutput drops the one token that the engine samples even for a request that only warms.
func (j *job) emitOutput(event chat.Event) error {
	if j.Chat.WarmOnly() {
		return nil
	}
	return j.Emit(event)
}

func (s *Scheduler) confirmReuse(st *step, reused int) {
	st.confirmed = true
	if !st.slot.discarded {
		st.slot.verified = st.verified
	}
	s.recordReuse(st.slot, reused)
}

func (s *Scheduler) startDecoding(st *step) {
	if !s.anyStep(func(other *step) bool { return other.decoding }) {
		s.saveAfter = s.now()
	}
	st.decoding, st.blocksOthers, st.decodeStart = true, false, s.now()
}

// recordFailure keeps what can be relied on after an answer that was refused, cancelled or cut short.
func (s *Scheduler) recordFailure(st *step, progress chat.Progress, outputEvents int, err error) {
	j, target := st.job, st.slot
	refusal, refused := errors.AsType[*chat.Error](err)
	switch {
	case progress.Total == 0 && outputEvents == 0 && refused && refusal.Kind != chat.Internal:
		target.verified = st.verified
	case s.isEngineLost() || progress.Total == 0 && outputEvents == 0:
		s.slots.invalidate(target, false)
	default:
		known := j.Sequence.Len()
		if outputEvents == 0 {
			known = min(known, progress.Done)
		}
		// The engine stops a few tokens after the connection closes.
		target.setSequence(j.Sequence.Prefix(known), min(known, target.verified), max(known, progress.Total)+outputEvents+block)
		target.hasMedia = j.HasMedia
	}
}
