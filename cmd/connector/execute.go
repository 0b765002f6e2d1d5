//go:build linux && cgo

package main

import (
	"errors"
	"fmt"

	"github.com/warmkv/warmkv/internal/connector"
)

// An executor runs one command's operations. It checks every argument first, since libllama aborts on a bad one,
// and every position afterwards, since the engine reports a full hit on a sequence with a gap.
type executor struct {
	*session
	llama   llamaContext
	command *connector.Command
}

// execute returns the size of the state for an export.
func (x *executor) execute(o connector.Operation) (int64, error) {
	if err := x.validate(o); err != nil {
		return 0, err
	}
	switch o.Kind {
	case connector.Truncate:
		return 0, x.truncate(o)
	case connector.CaptureBlankCheckpoint:
		return 0, x.captureBlankCheckpoint(o.Sequence)
	case connector.Share:
		return 0, x.share(o)
	case connector.ImportSegment, connector.AddFiller:
		return 0, x.withScratch(func() error { return x.importSegment(o) })
	case connector.ImportCheckpoint:
		return 0, x.importCheckpoint(o)
	case connector.ExportSegment:
		return x.export(o, wholeState)
	case connector.ExportCheckpoint:
		return x.export(o, partialState)
	}
	return 0, errors.New("unknown kind")
}

func (x *executor) validate(o connector.Operation) error {
	count := x.llama.countSequences()
	for _, sequence := range []int32{o.Sequence, o.Source, x.command.Scratch} {
		if sequence < 0 || sequence >= count {
			return fmt.Errorf("sequence %d is not in [0, %d)", sequence, count)
		}
	}
	switch {
	case o.Sequence == x.command.Scratch:
		return errors.New("the target is the scratch sequence")
	case o.Start < 0 || o.Kind != connector.Truncate && o.Kind != connector.CaptureBlankCheckpoint && o.End <= o.Start:
		return errors.New("the range is empty or negative")
	case o.Kind == connector.Share && o.Source == o.Sequence:
		return errors.New("the source is the target")
	}
	return nil
}

// withScratch runs f, and leaves the scratch sequence empty whatever the outcome.
func (x *executor) withScratch(f func() error) error {
	return errors.Join(f(), x.llama.removeFrom(x.command.Scratch, 0))
}

func (x *executor) checkEnd(sequence, expected int32) error {
	if _, end := x.llama.getRange(sequence); end != expected {
		return fmt.Errorf("sequence %d ends at position %d, expected %d", sequence, end, expected)
	}
	return nil
}

// checkSegmentEnd is checkEnd where positions can be seen. With checkpoints, libllama reports only theirs.
func (x *executor) checkSegmentEnd(sequence, expected int32) error {
	if x.command.UsesCheckpoints {
		return nil
	}
	return x.checkEnd(sequence, expected)
}

func (x *executor) checkHolds(sequence, end int32) error {
	if _, actual := x.llama.getRange(sequence); actual < end {
		return fmt.Errorf("sequence %d ends at position %d, before %d", sequence, actual, end)
	}
	return nil
}

func (x *executor) captureBlankCheckpoint(sequence int32) error {
	x.blankCheckpoint = make([]byte, x.llama.measureState(sequence, partialState))
	return x.llama.getState(sequence, partialState, x.blankCheckpoint)
}

func (x *executor) dropCheckpoint(sequence int32) error {
	if !x.command.UsesCheckpoints {
		return nil
	}
	return x.llama.setState(sequence, partialState, x.blankCheckpoint)
}

func (x *executor) truncate(o connector.Operation) error {
	if o.Start > 0 {
		if err := errors.Join(x.checkHolds(o.Sequence, o.Start), x.dropCheckpoint(o.Sequence)); err != nil {
			return err
		}
	}
	return x.llama.removeFrom(o.Sequence, o.Start)
}

func (x *executor) share(o connector.Operation) error {
	if err := errors.Join(x.checkHolds(o.Source, o.End), x.checkSegmentEnd(o.Sequence, o.Start)); err != nil {
		return err
	}
	x.llama.shareCells(o.Source, o.Sequence, o.Start, o.End)
	return errors.Join(x.dropCheckpoint(o.Sequence), x.checkSegmentEnd(o.Sequence, o.End))
}

func (x *executor) importSegment(o connector.Operation) error {
	checked := o.Kind != connector.AddFiller
	if checked {
		if err := x.checkSegmentEnd(o.Sequence, o.Start); err != nil {
			return err
		}
	}
	scratch := x.command.Scratch
	if err := x.slabs.use(o.Region, func(data []byte) error { return x.llama.setState(scratch, wholeState, data) }); err != nil {
		return err
	}
	if start, end := x.llama.getRange(scratch); !x.command.UsesCheckpoints && (start > o.Start || end < o.End) {
		return fmt.Errorf("the segment holds positions [%d, %d)", start, end)
	}
	x.llama.shareCells(scratch, o.Sequence, o.Start, o.End)
	return nil
}

func (x *executor) importCheckpoint(o connector.Operation) error {
	err := x.slabs.use(o.Region, func(data []byte) error { return x.llama.setState(o.Sequence, partialState, data) })
	if err != nil {
		return err
	}
	return x.checkEnd(o.Sequence, o.End)
}

// export fills o's region with its positions' state, which must have exactly that length. An empty region only measures.
func (x *executor) export(o connector.Operation, scope stateScope) (size int64, err error) {
	check := x.checkHolds
	if scope == partialState {
		check = x.checkEnd
	}
	if err := check(o.Sequence, o.End); err != nil {
		return 0, err
	}
	scratch := x.command.Scratch
	err = x.withScratch(func() error {
		x.llama.shareCells(o.Sequence, scratch, o.Start, o.End)
		if scope == wholeState {
			if err := x.dropCheckpoint(scratch); err != nil {
				return err
			}
		}
		if o.Region.Length == 0 {
			size = x.llama.measureState(scratch, scope)
			return nil
		}
		size = o.Region.Length
		return x.slabs.use(o.Region, func(data []byte) error { return x.llama.getState(scratch, scope, data) })
	})
	return size, err
}
