package service

import (
	"bytes"
	"errors"
	"image"
	"image/png"
	"os"
	"path/filepath"
	"testing"

	"github.com/warmkv/warmkv/internal/backend/synth"
	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/internal/enginetest"
)

// writeAttachment writes a file that goes with synth:tiny.
func writeAttachment(t *testing.T, build func(synth.Shape) *synth.File) string {
	t.Helper()
	shape, err := synth.Lookup("tiny")
	if err != nil {
		t.Fatal(err)
	}
	var data bytes.Buffer
	path := filepath.Join(t.TempDir(), "attachment.gguf")
	if err := errors.Join(build(shape).Write(&data), os.WriteFile(path, data.Bytes(), 0o600)); err != nil {
		t.Fatal(err)
	}
	return path
}

func writeProjector(t *testing.T) string { return writeAttachment(t, synth.Shape.Projector) }

// expectDifferent fails if two answers are so alike that compareWithColdRun could not tell one from the other.
func expectDifferent(t *testing.T, a, b *chat.Reply) {
	t.Helper()
	if gap := computeLogprobGap(a, b); gap <= 2*batchingTolerance {
		t.Errorf("the log-probabilities differ by only %.3f", gap)
	}
}

func TestEachAdapterSettingHasItsOwnCache(t *testing.T) {
	enginetest.ForEachTransfer(t, func(t *testing.T, transfer chat.Transfer) {
		flags := []string{"--lora", writeAttachment(t, synth.Shape.Adapter)}
		f, text := newFixture(t, fixtureConfig{transfer: transfer, shape: "tiny", slots: 1, flags: flags}), generateDocument(1, 1500)
		withScale := func(scale float64, question string) *chat.Request {
			request := newRequest("a", text, question)
			request.Lora = []chat.LoraScale{{ID: 0, Scale: scale}}
			return request
		}
		expectDifferent(t, f.expectHit(withScale(0, "Who?"), 2000, chat.FromNone), f.expectHit(withScale(2, "Who?"), 2000, chat.FromNone))
		f.expectHit(newRequest("a", text, "Who?"), 2000, chat.FromNone)

		// Each is restored into a slot that last ran with other scales.
		requests := []*chat.Request{withScale(0, "Where?"), withScale(2, "Where?"), newRequest("a", text, "Where?")}
		var replies []*chat.Reply
		for _, request := range requests {
			replies = append(replies, f.expectHit(request, block, chat.FromRAM))
		}
		for i, request := range requests {
			f.compareWithColdRun(request, replies[i])
		}
	})
}

func TestImagesNeverMatchOnTextAlone(t *testing.T) {
	enginetest.ForEachTransfer(t, func(t *testing.T, transfer chat.Transfer) {
		flags := []string{"--mmproj", writeProjector(t)}
		f, text := newFixture(t, fixtureConfig{transfer: transfer, shape: "tiny", slots: 1, flags: flags}), generateDocument(1, 400)
		withImage := func(shade byte) *chat.Request {
			picture := image.NewGray(image.Rect(0, 0, 64, 64))
			picture.Pix = bytes.Repeat([]byte{shade}, len(picture.Pix))
			var file bytes.Buffer
			f.check(png.Encode(&file, picture))
			request := newRequest("a", text, "Look."+generateDocument(2, 200))
			request.Messages[1].Parts = append([]chat.Part{{Image: file.Bytes()}}, request.Messages[1].Parts...)
			return request
		}
		warming := withImage(0)
		warming.MaxTokens = new(0)
		if usage := f.send(warming).Usage; usage.ReusedTokens > 0 || usage.OutputTokens > 0 {
			t.Errorf("warming a new prompt reported %+v", usage)
		}
		black, white := f.expectHit(withImage(0), 1, chat.FromSlot), f.send(withImage(255))
		if reused := white.Usage.ReusedTokens; reused < 384 || reused > 450 {
			t.Errorf("another image reused %d tokens, expected the system prompt and no more", reused)
		}
		expectDifferent(t, black, white)
		f.compareWithColdRun(withImage(255), white)

		// Text goes on after an image has been in the slot.
		f.send(withImage(0))
		plain := newRequest("a", text, "Who?")
		f.compareWithColdRun(plain, f.expectHit(plain, block, chat.FromSlot))
	})
}
