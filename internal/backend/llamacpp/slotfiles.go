package llamacpp

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/warmkv/warmkv/internal/backend"
	"github.com/warmkv/warmkv/kvstore/ram"
)

// A slotFileTransfer moves whole sequences through the engine's own save and restore. Each file lasts for one call.
type slotFileTransfer struct {
	engine    *engine
	directory string
}

// withFile passes a new, private file to use, and removes it afterwards.
func (t *slotFileTransfer) withFile(use func(file *os.File, name string) error) error {
	// A cleaner of temporary files may have deleted the directory.
	if err := os.MkdirAll(t.directory, 0o700); err != nil {
		return err
	}
	name := rand.Text()
	file, err := os.OpenFile(filepath.Join(t.directory, name), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	err = errors.Join(use(file, name), file.Close())
	if removeErr := os.Remove(file.Name()); !errors.Is(removeErr, fs.ErrNotExist) {
		err = errors.Join(err, removeErr)
	}
	return err
}

// save has the engine write the slot, and passes the file's content to read.
func (t *slotFileTransfer) save(ctx context.Context, slot int, read func(*io.SectionReader) error) error {
	return t.withFile(func(file *os.File, name string) error {
		result, err := t.engine.runSlotAction(context.WithoutCancel(ctx), slot, saveAction, name)
		if err != nil {
			return err
		}
		info, err := file.Stat()
		if err != nil {
			return err
		}
		// The engine reports success on a full volume too.
		if result.WrittenBytes == 0 || result.WrittenBytes != info.Size() {
			return fmt.Errorf("llama-server reported %d bytes saved to %s, and the file has %d",
				result.WrittenBytes, t.directory, info.Size())
		}
		return read(io.NewSectionReader(file, 0, info.Size()))
	})
}

func (t *slotFileTransfer) ReadTokens(ctx context.Context, slot int) (tokens []int32, err error) {
	err = t.save(ctx, slot, func(content *io.SectionReader) (err error) {
		tokens, err = backend.ReadSlotFileTokens(content)
		return err
	})
	return tokens, err
}

func (t *slotFileTransfer) Export(
	ctx context.Context, slot int, _ backend.Part, allocate func(int64) (*ram.Buffer, error),
) (tokens []int32, err error) {
	err = t.save(ctx, slot, func(content *io.SectionReader) error {
		buffer, err := allocate(content.Size())
		if err != nil {
			return err
		}
		if _, err := io.ReadFull(content, buffer.Data); err != nil {
			return err
		}
		tokens, err = backend.ReadSlotFileTokens(bytes.NewReader(buffer.Data))
		return err
	})
	return tokens, err
}

// Apply restores the one import whole. The engine itself drops the tokens that a prompt does not share.
func (t *slotFileTransfer) Apply(ctx context.Context, edit backend.Edit) error {
	if edit.Append || edit.Keep > 0 || edit.Shared > 0 || len(edit.Imports) != 1 {
		return fmt.Errorf("slot files restore one whole sequence; the edit has %d imports, keeps %d tokens and shares %d",
			len(edit.Imports), edit.Keep, edit.Shared)
	}
	if err := t.engine.selectAdapters(ctx, edit); err != nil {
		return err
	}
	return t.withFile(func(file *os.File, name string) error {
		if _, err := file.Write(edit.Imports[0].Buffer.Data); err != nil {
			return err
		}
		result, err := t.engine.runSlotAction(context.WithoutCancel(ctx), edit.Slot, restoreAction, name)
		if err == nil && result.RestoredTokens < len(edit.Tokens) {
			return fmt.Errorf("llama-server restored %d of %d tokens", result.RestoredTokens, len(edit.Tokens))
		}
		return err
	})
}
