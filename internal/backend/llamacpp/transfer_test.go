package llamacpp

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/warmkv/warmkv/internal/backend"
	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/internal/connector"
	"github.com/warmkv/warmkv/internal/enginetest"
)

func newTransferOptions(t *testing.T, transfer chat.Transfer, path string) Options {
	options := newTestOptions(t, path)
	if transfer == chat.ViaConnector {
		if runtime.GOOS != "linux" {
			t.Skip("the connector needs Linux")
		}
		options.Connector = enginetest.Connector(t)
	}
	return options
}

func newTestProber(t *testing.T, options Options) *prober {
	e := loadEngine(t, options)
	p := &prober{engine: e.engine, transfer: e.transfer, arena: options.Arena, now: time.Now}
	check(t, p.tokenize(t.Context(), 128))
	t.Cleanup(p.freeBuffers)
	return p
}

func TestProbeFindsTheKindOfMemory(t *testing.T) {
	enginetest.ForEachTransfer(t, func(t *testing.T, transfer chat.Transfer) {
		expected := map[string][]chat.Memory{"tiny": {chat.Rewindable}, "tiny-hybrid": {chat.ExtendOnly}, "tiny-swa": {chat.ExtendOnly}}
		if transfer == chat.ViaSlotFiles { // with --swa-full, it depends on the build
			expected["tiny-swa"] = append(expected["tiny-swa"], chat.Rewindable)
		}
		for shape, memories := range expected {
			info := loadEngine(t, newTransferOptions(t, transfer, enginetest.Model(t, shape))).Info()
			if !slices.Contains(memories, info.Memory) || info.Transfer != transfer || info.KVBytes <= 0 || info.ImportRate <= 0 {
				t.Errorf("%s: %s memory, %d bytes a token, moved by %s (%s)", shape, info.Memory, info.KVBytes, info.Transfer, info.TransferReason)
			}
			if transfer == chat.ViaConnector && slices.Contains(info.EngineFlags, "--swa-full") {
				t.Errorf("%s: the engine has flags %v", shape, info.EngineFlags)
			}
		}
	})
}

func TestProbeResultIsCachedAndStateOutlastsTheLayout(t *testing.T) {
	options := newTransferOptions(t, chat.ViaConnector, enginetest.Model(t, "tiny"))
	first, second := loadEngine(t, options).Info(), loadEngine(t, options).Info()
	// A second measurement would not give the same rates to the last digit.
	if first.TransferProfile != second.TransferProfile || first.Prefill[0] != second.Prefill[0] {
		t.Errorf("the probe ran twice: %+v, then %+v", first.TransferProfile, second.TransferProfile)
	}
	options.Slots, options.Context = 3, 4096
	if loadEngine(t, options).Info().Fingerprint != first.Fingerprint {
		t.Error("the slots and context changed the fingerprint")
	}
}

func TestImportedSegmentsMatchAColdRunUnlessOneIsLeftOut(t *testing.T) {
	paths := []string{anyModel(t), enginetest.Model(t, "tiny-hybrid"), enginetest.Model(t, "tiny-swa")}
	for _, path := range paths {
		p := newTestProber(t, newTransferOptions(t, chat.ViaConnector, path))
		state, err := p.captureState(t.Context(), p.transfer.(*connectorTransfer), p.prefillText, len(p.text))
		check(t, err)
		edit := backend.Edit{Slot: 1, Imports: slices.Concat(state.segments, state.checkpoint), Tokens: p.text}
		check(t, p.verify(t.Context(), "all segments", edit, state.cold))

		edit.Imports = slices.Delete(edit.Imports, 1, 2)
		if state.checkpoint == nil { // the connector sees the gap itself
			edit.Imports = state.segments[1:]
		}
		err = p.verify(t.Context(), "a sequence with a gap", edit, state.cold)
		if err == nil || !errors.Is(err, errMismatch) && !strings.Contains(err.Error(), "ends at position") {
			t.Errorf("%s: leaving out a segment gave %v", filepath.Base(path), err)
		}
	}
}

func TestCorruptSlotFileFailsTheProbe(t *testing.T) {
	p := newTestProber(t, newTestOptions(t, enginetest.Model(t, "tiny")))
	check(t, p.prefillText(t.Context()))
	whole, err := p.export(t.Context(), backend.Part{})
	check(t, err)
	// Only values change, not the layout, so that the engine takes the file.
	state := whole.Buffer.Data
	clear(state[len(state)-len(state)/16:])
	if err := p.verifySlotFile(t.Context(), 1, whole); !errors.Is(err, errMismatch) {
		t.Errorf("got %v", err)
	}
}

func TestBadCommandIsAnErrorAndTheEngineGoesOn(t *testing.T) {
	p := newTestProber(t, newTransferOptions(t, chat.ViaConnector, enginetest.Model(t, "tiny")))
	transfer := p.transfer.(*connectorTransfer)
	state, err := p.captureState(t.Context(), transfer, p.prefillText, len(p.text))
	check(t, err)
	valid := regionOf(state.segments[0].Buffer)
	scratch, err := p.arena.Allocate(4096)
	check(t, err)
	p.buffers = append(p.buffers, scratch)
	zeros, outside, pastTheFile := regionOf(scratch), valid, valid
	outside.Offset, pastTheFile.Slab.Offset = valid.Slab.Size, 1<<62
	for name, operation := range map[string]connector.Operation{
		"an unknown kind":         {Kind: 99, End: 1},
		"a sequence out of range": {Kind: connector.Truncate, Sequence: 200},
		"a negative source":       {Kind: connector.Share, Sequence: 1, Source: -1, End: 64},
		"the scratch sequence":    {Kind: connector.Truncate, Sequence: int32(transfer.scratch)},
		"an empty range":          {Kind: connector.ExportSegment, Start: 64, End: 64},
		"positions not held":      {Kind: connector.ExportSegment, End: 2000},
		"a small region":          {Kind: connector.ExportSegment, End: 64, Region: zeros},
		"no state":                {Kind: connector.ImportSegment, Sequence: 1, End: 64, Region: zeros},
		"no region":               {Kind: connector.ImportSegment, Sequence: 1, End: 64},
		"other positions":         {Kind: connector.ImportSegment, Sequence: 1, End: 128, Region: valid},
		"bytes outside the slab":  {Kind: connector.ImportSegment, Sequence: 1, End: 64, Region: outside},
		"a slab past the file":    {Kind: connector.ImportSegment, Sequence: 1, End: 64, Region: pastTheFile},
	} {
		if _, err := transfer.run(t.Context(), operation); err == nil || !strings.HasPrefix(err.Error(), "connector: ") {
			t.Errorf("%s: got %v", name, err)
		}
	}
	check(t, p.verify(context.Background(), "all segments", backend.Edit{Slot: 1, Imports: state.segments, Tokens: p.text}, state.cold))
}

func TestEngineThatIgnoresTheConnectorUsesSlotFiles(t *testing.T) {
	options := newTransferOptions(t, chat.ViaConnector, enginetest.Model(t, "tiny"))
	// To warmkv, this is the same as an engine that is linked statically.
	script := "#!/bin/sh\nunset LD_PRELOAD\nexec '" + options.Program + "' \"$@\"\n"
	options.Program = filepath.Join(t.TempDir(), "llama-server")
	check(t, os.WriteFile(options.Program, []byte(script), 0o700))
	if info := loadEngine(t, options).Info(); info.Transfer != chat.ViaSlotFiles || !strings.Contains(info.TransferReason, "did not call") {
		t.Errorf("state moves by %s, because %s", info.Transfer, info.TransferReason)
	}
}

func TestDraftModelTurnsRestoresOff(t *testing.T) {
	path := enginetest.Model(t, "tiny")
	if e := loadEngine(t, newTestOptions(t, path, "-md", path)); e.StateTransfer() != nil || e.Info().NoRestores == "" {
		t.Error("restores are on, though stored state lacks the draft model's")
	}
}

func TestProvidedTokensAreUsedOnceAndOnlyForTheirText(t *testing.T) {
	e := loadEngine(t, newTransferOptions(t, chat.ViaConnector, anyModel(t)))
	text := strings.Repeat("The ferry leaves at nine. ", 50)
	countTokens := func(text string) int {
		request := &chat.Request{MaxTokens: new(1), Raw: &chat.Raw{Text: text}}
		result, err := e.Generate(t.Context(), 0, request, func(chat.Event) error { return nil })
		check(t, err)
		return result.Reused + result.Computed
	}
	expected := countTokens(text)
	provided := slices.Repeat([]int32{e.plainToken}, 5) // not the text's tokens, so that their use shows
	check(t, e.transfer.(backend.TokenReceiver).ProvideTokens(0, &chat.Prompt{Text: text, Tokens: provided}))
	if other, first, second := countTokens(text+"!"), countTokens(text), countTokens(text); other < expected || first != 5 || second != expected {
		t.Errorf("another text had %d tokens, and the text %d, then %d; expected %d or more, 5 and %d", other, first, second, expected, expected)
	}
}

func TestProvidedTokensEqualTheEnginesOwnWithAndWithoutBOS(t *testing.T) {
	for _, addBOS := range []string{"false", "true"} {
		options := newTransferOptions(t, chat.ViaConnector, anyModel(t))
		options.Flags = append(options.Flags, "--override-kv", "tokenizer.ggml.add_bos_token=bool:"+addBOS)
		e := loadEngine(t, options)
		receiver := e.transfer.(backend.TokenReceiver)
		request := &chat.Request{MaxTokens: new(1), Messages: []chat.Message{{Role: chat.User, Parts: []chat.Part{{Text: "Name a river."}}}}}
		generate := func() []int32 {
			_, err := e.Generate(t.Context(), 0, request, func(chat.Event) error { return nil })
			tokens, readErr := e.transfer.ReadTokens(t.Context(), 0)
			check(t, errors.Join(err, readErr))
			return tokens
		}
		expected := generate()
		text, err := e.Render(t.Context(), request)
		tokens, tokenizeErr := e.Tokenize(t.Context(), []string{text}, true)
		check(t, errors.Join(err, tokenizeErr))
		check(t, receiver.ProvideTokens(0, &chat.Prompt{Text: text, Tokens: tokens[0]}))
		actual := generate()
		if used, err := receiver.WithdrawTokens(0); !used || err != nil || !slices.Equal(actual, expected) {
			t.Errorf("with BOS %s: used is %t (%v); the slot has %v, expected %v", addBOS, used, err, actual, expected)
		}
	}
}
