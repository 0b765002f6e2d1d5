// Package backend says what warmkv needs of an inference engine. Its
// subpackages drive llama.cpp and Ollama, and find models and programs.
package backend

import (
	"context"
	"errors"
	"time"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/kvstore/ram"
)

// ErrEngineLost marks a failure after which the engine holds nothing that it held before.
var ErrEngineLost = errors.New("the engine stopped")

// A Library is the set of models that a server offers.
type Library interface {
	// Models lists them without loading any.
	Models(ctx context.Context) ([]chat.Model, error)
	// Resolve returns the listed name that a request's model field stands for, or a chat.NotFound error.
	Resolve(ctx context.Context, name string) (string, error)
	// Ready is nil unless something that every model needs, such as Ollama, is down.
	Ready(ctx context.Context) error
	// Fits reports whether the named model can load beside the loaded ones.
	Fits(ctx context.Context, name string, loaded []string) bool
	// Load starts an engine for a listed name.
	Load(ctx context.Context, name string) (Engine, error)
}

// Info is what is fixed for an engine's lifetime.
type Info struct {
	chat.Model
	// Fingerprint covers all that makes saved state incompatible.
	Fingerprint string
	// SharedCache is set when the engine cannot keep tenants apart.
	SharedCache bool
	// Prefill holds timings taken on this machine, from which the prefill curve starts.
	Prefill []Work
	// MaxTokens is the model's own limit for a request that sets none, or nil.
	MaxTokens *int
	// Cells is the size of the KV buffer that all slots share, or 0 if each slot has its own.
	Cells int
	TransferProfile
}

// A TransferProfile is what a probe measured of moving a model's state.
type TransferProfile struct {
	// CheckpointBytes is the part of the state that does not grow with its tokens.
	CheckpointBytes int64 `json:"checkpoint_bytes"`
	// ExportRate and ImportRate are in bytes a second.
	ExportRate float64 `json:"export_rate"`
	ImportRate float64 `json:"import_rate"`
	// IdleCellSeconds is what each other sequence's cell adds to the time for one token. It is 0 if that is too
	// little to measure.
	IdleCellSeconds float64 `json:"idle_cell_seconds"`
}

// SegmentTokens is the most tokens in one exported range. A segment costs a scan of the KV buffer to import,
// about 0.15 ms for 128K cells, and an export delays a request that arrives during it.
const SegmentTokens = 1024

// An Engine runs one model. Errors that a client caused are *chat.Error.
type Engine interface {
	Info() Info
	// Render applies the model's chat template.
	Render(ctx context.Context, req *chat.Request) (string, error)
	// Tokenize tokenizes each text by itself, parsing special tokens. With start
	// set, texts[0] begins a prompt and gets what the model puts there, such as BOS.
	Tokenize(ctx context.Context, texts []string, start bool) ([][]int32, error)
	// Pieces returns each token's text.
	Pieces(ctx context.Context, tokens []int32) ([]string, error)
	// Generate answers req in a slot. It emits output events, and Progress where the engine reports it.
	// An empty event stands for a token whose text is held back.
	Generate(ctx context.Context, slot int, req *chat.Request, emit func(chat.Event) error) (Result, error)
	// Lost is closed once the engine has stopped or lost its state for good.
	Lost() <-chan struct{}
	// Close stops the engine and frees its memory.
	Close() error
}

// Slots is the part of an engine whose state can be controlled. Ollama has none.
type Slots interface {
	// Prefill leaves the slot holding exactly tokens.
	Prefill(ctx context.Context, slot int, tokens []int32, lora []chat.LoraScale) (Work, error)
	// Erase empties the slot.
	Erase(ctx context.Context, slot int) error
	// StateTransfer returns nil if no way of moving state passed its probe.
	StateTransfer() StateTransfer
}

// A StateTransfer moves opaque state between slots and the RAM tier. It is safe for concurrent use
// on different slots.
//
// With chat.ViaConnector it moves any range of positions, also from a slot that is generating.
// With chat.ViaSlotFiles its only segment is an idle slot's whole sequence, and it cannot share or truncate.
type StateTransfer interface {
	// ReadTokens returns the tokens of an idle slot. Each position of an image is negative.
	ReadTokens(ctx context.Context, slot int) ([]int32, error)
	// Export writes a part of the slot's state to a buffer that it gets from one call of allocate.
	// Slot files ignore part, and return the tokens that the state is for.
	Export(ctx context.Context, slot int, part Part, allocate func(size int64) (*ram.Buffer, error)) ([]int32, error)
	// Apply changes an idle slot. After an error the slot must be erased.
	Apply(ctx context.Context, edit Edit) error
}

// A TokenReceiver is a StateTransfer that spares the engine the tokenizing of a prompt.
type TokenReceiver interface {
	// ProvideTokens precedes Generate. The tokens are used only if the engine renders exactly prompt's text.
	ProvideTokens(slot int, prompt *chat.Prompt) error
	// WithdrawTokens reports whether the engine has used them.
	WithdrawTokens(slot int) (used bool, err error)
}

// A Part is the segment at token positions [Start, End), or the checkpoint at End.
type Part struct {
	Start, End int
	Checkpoint bool
}

// An Import is a part, and the exported state that contains it.
type Import struct {
	Part
	Buffer *ram.Buffer
}

// An Edit builds a sequence in a slot, in the order of its fields.
type Edit struct {
	Slot int
	Lora []chat.LoraScale

	// Append continues the previous edit of the slot. Otherwise the slot is first truncated to Keep tokens,
	// and then gets Donor's cells up to position Shared, if that is further.
	Append        bool
	Keep          int
	Donor, Shared int

	Imports []Import
	Tokens  []int32 // that the slot then holds; nil if another edit follows
}

// Work is the engine's own account of one prefill.
type Work struct {
	Reused   int
	Computed int
	Took     time.Duration
}

// A Result ends a generation.
type Result struct {
	Work
	Inferred     bool // Reused was derived from Took
	OutputTokens int
	Finish       chat.Finish
	StopSequence string
}
