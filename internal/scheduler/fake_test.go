package scheduler

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/warmkv/warmkv/internal/backend"
	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/kvstore/ram"
)

// A cell is one position's state. Its digest covers the tenant and every token up to it, as real state does.
type cell struct {
	Token  int32
	Digest [12]byte
}

const cellBytes = 16

type fakeSlot struct {
	cells      []*cell // slots that share a cell have the same pointer
	tokenCount int     // in its token list, which is the cells' tokens
	checkpoint int     // the position at which a model with checkpoints can continue
	busy       bool
}

// A fakeEngine holds real token sequences, follows llama-server's rules for reusing them, and fails the test
// when the scheduler breaks an invariant. It takes time on the clock of a synctest bubble.
type fakeEngine struct {
	backend.Engine // the methods that a scheduler does not call
	t              testing.TB
	info           backend.Info
	tokenTime      time.Duration
	mainLoop       chan struct{} // held during each batch and transfer
	failTransfer   func() bool

	mu          sync.Mutex
	slots       []fakeSlot
	exportCount int
	maxCells    int
}

func (e *fakeEngine) Info() backend.Info    { return e.info }
func (e *fakeEngine) Lost() <-chan struct{} { return nil }

func (e *fakeEngine) StateTransfer() backend.StateTransfer {
	if e.info.Transfer == chat.NoTransfer {
		return nil
	}
	return e
}

// run takes the main loop for duration, then calls f and checks the buffer's size.
func (e *fakeEngine) run(duration time.Duration, f func()) {
	e.mainLoop <- struct{}{}
	defer func() { <-e.mainLoop }()
	time.Sleep(duration)
	e.mu.Lock()
	defer e.mu.Unlock()
	f()
	if e.info.Cells == 0 || duration == 0 {
		return
	}
	distinct := map[*cell]bool{}
	for _, s := range e.slots {
		for _, c := range s.cells {
			distinct[c] = true
		}
	}
	wasWithinLimit := e.maxCells <= e.info.Cells
	e.maxCells = max(e.maxCells, len(distinct))
	if wasWithinLimit && e.maxCells > e.info.Cells {
		e.t.Errorf("the slots hold %d cells, and the buffer has %d", len(distinct), e.info.Cells)
	}
}

func (e *fakeEngine) getIdleSlot(id int) *fakeSlot {
	if e.slots[id].busy {
		e.t.Errorf("slot %d is used while it is busy", id)
	}
	return &e.slots[id]
}

// computeCell takes the tenant from lora, the one thing that both Prefill and Generate are given.
func computeCell(previous []*cell, token int32, lora []chat.LoraScale) *cell {
	input := []byte{byte(lora[0].ID)}
	if len(previous) > 0 {
		input = previous[len(previous)-1].Digest[:]
	}
	digest := sha256.Sum256(binary.LittleEndian.AppendUint32(slices.Clip(input), uint32(token)))
	return &cell{token, [12]byte(digest[:])}
}

// reuse truncates a slot to what it shares with prompt, which must be the state of that prompt and tenant.
func (e *fakeEngine) reuse(id int, prompt []int32, lora []chat.LoraScale) (reused int) {
	e.run(0, func() {
		s := e.getIdleSlot(id)
		for reused < min(s.tokenCount, len(prompt)-1) && s.cells[reused].Token == prompt[reused] {
			if *s.cells[reused] != *computeCell(s.cells[:reused], prompt[reused], lora) {
				e.t.Errorf("slot %d has another sequence's or tenant's state at position %d", id, reused)
				break
			}
			reused++
		}
		if e.info.Memory == chat.ExtendOnly && reused != s.checkpoint {
			reused = 0
		}
		s.cells, s.tokenCount, s.checkpoint, s.busy = s.cells[:reused:reused], reused, reused, true
	})
	return reused
}

func (e *fakeEngine) decode(id int, tokens []int32, lora []chat.LoraScale) time.Duration {
	duration := time.Duration(len(tokens)) * e.tokenTime
	e.run(duration, func() {
		s := &e.slots[id]
		for _, token := range tokens {
			s.cells = append(s.cells, computeCell(s.cells, token, lora))
		}
		s.tokenCount, s.checkpoint = len(s.cells), len(s.cells)
	})
	return duration
}

func (e *fakeEngine) release(id int) { e.run(0, func() { e.slots[id].busy = false }) }

func (e *fakeEngine) Prefill(_ context.Context, id int, tokens []int32, lora []chat.LoraScale) (backend.Work, error) {
	reused := e.reuse(id, tokens, lora)
	defer e.release(id)
	return backend.Work{Reused: reused, Computed: len(tokens) - reused, Took: e.decode(id, tokens[reused:], lora)}, nil
}

// answerToken is every token of every answer.
const answerToken = 7

func (e *fakeEngine) Generate(
	ctx context.Context, id int, request *chat.Request, emit func(chat.Event) error,
) (result backend.Result, err error) {
	prompt := request.Raw.Tokens
	result.Reused = e.reuse(id, prompt, request.Lora)
	defer e.release(id)
	if err := emit(chat.Event{Progress: &chat.Progress{Done: result.Reused, Total: len(prompt), Cache: result.Reused}}); err != nil {
		return result, err
	}
	result.Computed, result.Took = len(prompt)-result.Reused, e.decode(id, prompt[result.Reused:], request.Lora)
	for result.OutputTokens < max(1, *request.MaxTokens) {
		if result.OutputTokens > 0 {
			e.decode(id, []int32{answerToken}, request.Lora)
		}
		result.OutputTokens++
		if err := errors.Join(emit(chat.Event{Text: "a"}), ctx.Err()); err != nil {
			return result, err
		}
	}
	return result, nil
}

func (e *fakeEngine) Erase(_ context.Context, id int) error {
	e.run(0, func() { *e.getIdleSlot(id) = fakeSlot{} })
	return nil
}

func listTokens(cells []*cell) (tokens []int32) {
	for _, c := range cells {
		tokens = append(tokens, c.Token)
	}
	return tokens
}

func (e *fakeEngine) ReadTokens(_ context.Context, id int) (tokens []int32, err error) {
	e.run(0, func() { tokens = listTokens(e.getIdleSlot(id).cells) })
	return tokens, nil
}

var errInjected = errors.New("injected fault")

// Export writes the first position, then the cells. A checkpoint is its last cell.
func (e *fakeEngine) Export(
	_ context.Context, id int, part backend.Part, allocate func(int64) (*ram.Buffer, error),
) (tokens []int32, err error) {
	var data []byte
	e.run(estimateTransfer(int64(part.End-part.Start)*e.info.KVBytes, e.info.ExportRate), func() {
		e.exportCount++
		s := &e.slots[id]
		switch {
		case e.info.Transfer == chat.ViaSlotFiles:
			tokens, part = listTokens(e.getIdleSlot(id).cells), backend.Part{End: len(s.cells)}
		case part.End > len(s.cells) || part.Checkpoint && part.End != s.checkpoint:
			e.t.Errorf("slot %d has %d cells and a checkpoint at %d, but %+v is exported", id, len(s.cells), s.checkpoint, part)
			part = backend.Part{}
		case part.Checkpoint:
			part.Start = part.End - 1
		}
		data = binary.LittleEndian.AppendUint32(nil, uint32(part.Start))
		for _, c := range s.cells[part.Start:part.End] {
			data = append(binary.LittleEndian.AppendUint32(data, uint32(c.Token)), c.Digest[:]...)
		}
	})
	buffer, err := allocate(int64(len(data)))
	if err != nil {
		return nil, err
	}
	if e.failTransfer() {
		return nil, errInjected
	}
	copy(buffer.Data, data)
	return tokens, nil
}

func (e *fakeEngine) Apply(_ context.Context, edit backend.Edit) (err error) {
	tokenCount := 0
	for _, part := range edit.Imports {
		tokenCount += part.End - part.Start
	}
	e.run(estimateTransfer(int64(tokenCount)*e.info.KVBytes, e.info.ImportRate), func() {
		s := e.getIdleSlot(edit.Slot)
		if !edit.Append {
			s.cells, s.checkpoint, s.tokenCount = s.cells[:edit.Keep:edit.Keep], 0, 0
			if edit.Shared > edit.Keep {
				s.cells = append(s.cells, e.slots[edit.Donor].cells[edit.Keep:edit.Shared]...)
			}
		}
		for _, part := range edit.Imports {
			err = errors.Join(err, e.importPart(s, part))
		}
		if e.info.Transfer == chat.ViaSlotFiles {
			s.tokenCount, s.checkpoint = len(s.cells), len(s.cells)
		} else if edit.Tokens != nil {
			s.tokenCount = len(s.cells)
			if !slices.Equal(listTokens(s.cells), edit.Tokens) || e.info.Memory == chat.ExtendOnly && s.checkpoint != len(s.cells) {
				err = fmt.Errorf("%d cells with a checkpoint at %d are labelled as %d tokens", len(s.cells), s.checkpoint, len(edit.Tokens))
			}
		}
	})
	if err != nil {
		e.t.Errorf("slot %d: %v", edit.Slot, err)
	} else if e.failTransfer() {
		return errInjected
	}
	return err
}

func (e *fakeEngine) importPart(s *fakeSlot, part backend.Import) error {
	data := part.Buffer.Data
	start, cells := int(binary.LittleEndian.Uint32(data)), make([]cell, len(data)/cellBytes)
	if err := binary.Read(bytes.NewReader(data[4:]), binary.LittleEndian, cells); err != nil {
		return err
	}
	switch {
	case e.info.Transfer == chat.ViaSlotFiles:
	case part.Checkpoint && part.End == len(s.cells) && cells[0] == *s.cells[part.End-1]:
		s.checkpoint = part.End
		return nil
	case !part.Checkpoint && part.Start == len(s.cells):
		cells = cells[part.Start-start : part.End-start]
	default:
		return fmt.Errorf("%+v does not continue %d cells", part.Part, len(s.cells))
	}
	for i := range cells {
		s.cells = append(s.cells, &cells[i])
	}
	return nil
}
