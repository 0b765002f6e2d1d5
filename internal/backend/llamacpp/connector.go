package llamacpp

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/warmkv/warmkv/internal/backend"
	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/internal/connector"
	"github.com/warmkv/warmkv/kvstore/ram"
)

// A connectorTransfer moves token ranges through the library that is preloaded into the engine.
type connectorTransfer struct {
	engine  *engine
	channel *connectorChannel
	scratch int // the slot after the last that is served

	// These are set before the first export.
	windowTokens    int
	usesCheckpoints bool
	segmentSize     segmentSize

	mu         sync.Mutex // guards the mailbox and lockFailed
	lockFailed bool
}

// A segmentSize gives a segment's exact bytes. An export of any other size has other cells than were asked for.
type segmentSize struct {
	FixedBytes    int64 `json:"fixed_bytes"`
	BytesPerToken int64 `json:"bytes_per_token"`
}

// initialize sends the first command, which also starts the library's background work.
func (c *connectorTransfer) initialize(ctx context.Context) error {
	model, err := c.run(ctx)
	if _, refused := errors.AsType[*chat.Error](err); refused {
		return fmt.Errorf("%w: llama-server did not call the connector; it is linked statically, or restores no slots "+
			"with this model (%w)", errMismatch, err)
	} else if err != nil {
		return err
	}
	c.windowTokens = int(model.WindowTokens)
	c.usesCheckpoints = model.HasPartialState || c.windowTokens > 0 && !flags(c.engine.info.EngineFlags).has("--swa-full")
	if !c.usesCheckpoints {
		return nil
	}
	// Setting an empty sequence's checkpoint drops recurrent state. Some builds skip an empty sliding window,
	// so for that the blank has one token.
	if !model.HasPartialState {
		if err := c.engine.overwrite(ctx, 0, nil); err != nil {
			return err
		}
	}
	_, err = c.run(ctx, connector.Operation{Kind: connector.CaptureBlankCheckpoint})
	return errors.Join(err, c.engine.Erase(ctx, 0))
}

// send runs a command on the engine's main loop, carried by an action on slot.
func (c *connectorTransfer) send(
	ctx context.Context, slot int, action string, tokens []int32, operations ...connector.Operation,
) (*connector.Reply, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	command := &connector.Command{
		Version: connector.Version, Scratch: int32(c.scratch), UsesCheckpoints: c.usesCheckpoints,
		Operations: operations, Tokens: tokens,
	}
	mailbox := c.channel.mailbox
	if err := connector.WriteMessage(mailbox, command); err != nil {
		return nil, c.engine.explainClosed(err)
	}
	// An abandoned command would still run, on buffers that have been freed.
	_, err := c.engine.runSlotAction(context.WithoutCancel(ctx), slot, action, fmt.Sprintf(connector.FileNameFormat, len(tokens)))
	if err != nil {
		return nil, err
	}
	reply, err := connector.ReadMessage[connector.Reply](mailbox)
	if err = errors.Join(err, mailbox.Truncate(0)); err != nil {
		return nil, c.engine.explainClosed(err)
	}
	if !reply.Executed {
		return nil, errors.New("the connector did not run the command")
	}
	if reply.LockError != "" && !c.lockFailed {
		c.lockFailed = true
		c.engine.log.Warn("the RAM tier is not page-locked, so transfers are slower", "error", reply.LockError)
	}
	if reply.Error != "" {
		return nil, errors.New("connector: " + reply.Error)
	}
	return reply, nil
}

// run sends operations by way of the scratch slot, which is idle even while the others generate.
func (c *connectorTransfer) run(ctx context.Context, operations ...connector.Operation) (*connector.Reply, error) {
	return c.send(ctx, c.scratch, restoreAction, nil, operations...)
}

func (c *connectorTransfer) ReadTokens(ctx context.Context, slot int) ([]int32, error) {
	reply, err := c.send(ctx, slot, saveAction, nil)
	if err != nil {
		return nil, err
	}
	return backend.UnpackTokens(reply.Packed)
}

func newOperation(segmentKind, checkpointKind connector.Kind, slot int, part backend.Part) connector.Operation {
	if part.Checkpoint {
		return connector.Operation{Kind: checkpointKind, Sequence: int32(slot), End: int32(part.End)}
	}
	return connector.Operation{Kind: segmentKind, Sequence: int32(slot), Start: int32(part.Start), End: int32(part.End)}
}

func regionOf(buffer *ram.Buffer) connector.Region {
	return connector.Region{Slab: connector.Slab(buffer.Slab), Offset: buffer.Offset, Length: int64(len(buffer.Data))}
}

func (c *connectorTransfer) Export(
	ctx context.Context, slot int, part backend.Part, allocate func(int64) (*ram.Buffer, error),
) ([]int32, error) {
	operation := newOperation(connector.ExportSegment, connector.ExportCheckpoint, slot, part)
	if part.Checkpoint && c.windowTokens > 0 { // some builds would write the cells that have left the window too
		operation.Start = int32(max(0, part.End-c.windowTokens-1))
	}
	size := c.segmentSize.FixedBytes + int64(part.End-part.Start)*c.segmentSize.BytesPerToken
	if part.Checkpoint || size == 0 {
		measured, err := c.run(ctx, operation)
		if err != nil {
			return nil, err
		}
		size = measured.Bytes
	}
	buffer, err := allocate(size)
	if err != nil {
		return nil, err
	}
	operation.Region = regionOf(buffer)
	_, err = c.run(ctx, operation)
	return nil, err
}

func (c *connectorTransfer) Apply(ctx context.Context, edit backend.Edit) error {
	var operations []connector.Operation
	slot, keep := int32(edit.Slot), int32(edit.Keep)
	if !edit.Append {
		if err := c.engine.selectAdapters(ctx, edit); err != nil {
			return err
		}
		operations = append(operations, connector.Operation{Kind: connector.Truncate, Sequence: slot, Start: keep})
		if edit.Shared > edit.Keep {
			operations = append(operations, connector.Operation{
				Kind: connector.Share, Sequence: slot, Source: int32(edit.Donor), Start: keep, End: int32(edit.Shared),
			})
		}
	}
	for _, part := range edit.Imports {
		operation := newOperation(connector.ImportSegment, connector.ImportCheckpoint, edit.Slot, part.Part)
		operation.Region = regionOf(part.Buffer)
		operations = append(operations, operation)
	}
	_, err := c.send(ctx, edit.Slot, restoreAction, edit.Tokens, operations...)
	return err
}

func (c *connectorTransfer) ProvideTokens(slot int, prompt *chat.Prompt) error {
	_, err := c.replacePrompt(connector.Prompt{Slot: slot, Text: prompt.Text, Tokens: prompt.Tokens})
	return err
}

func (c *connectorTransfer) WithdrawTokens(slot int) (used bool, err error) {
	unused, err := c.replacePrompt(connector.Prompt{Slot: slot})
	return !unused, err
}

// replacePrompt counts as a call in progress, so that a frozen engine is killed and the wait ends.
func (c *connectorTransfer) replacePrompt(prompt connector.Prompt) (replaced bool, err error) {
	c.engine.calls.Add(1)
	defer c.engine.calls.Add(-1)
	replaced, err = c.channel.sendPrompt(prompt)
	if err != nil {
		return false, c.engine.broken(context.Background(), err)
	}
	return replaced, nil
}
