package scheduler

import (
	"context"
	"time"

	"github.com/warmkv/warmkv/internal/backend"
	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/kvstore"
)

// A Request is a tokenized prompt to answer, or only to prefill.
type Request struct {
	Chat *chat.Request // as the engine gets it
	// Sequence is the part of the prompt that can be cached: all that precedes any image.
	Sequence     kvstore.Sequence
	PromptTokens int
	Prompt       *chat.Prompt // nil unless the engine is to tokenize a text with no images
	HasMedia     bool
	// Boundaries are the positions at which later prompts are likely to diverge. They get checkpoints.
	Boundaries []int
	// Background requests run only while no other is waiting or running.
	Background bool
	// Used is the time from which the state's TTL counts. Zero means now.
	Used time.Time
	// Emit gets Progress, then Prefilled and the output, in Run's goroutine.
	Emit func(chat.Event) error
}

// An Outcome accumulates what was done for a request, over every engine that it has run on.
type Outcome struct {
	Result         backend.Result
	ComputedTokens int // chunks included, so that they never count as reuse
	ExpectedTokens int // that the index matched
	Source         chat.Source
	Fault          string // why stored state could not be used
	FirstToken     time.Time
	// TextConfirmed is set, before the Prefilled event, if the engine is known to have rendered Request.Prompt's text.
	TextConfirmed bool

	// Render is the engine's time to the first token less its prefill: its own rendering, and any wait for a batch.
	Queue, Save, Restore, Render, Decode time.Duration
}

// maxFaults is how many transfers may fail for one request before it stops using the store.
const maxFaults = 2

// A job is a request in the scheduler. The event loop owns its fields; Run's goroutine reads Request, and has the
// Outcome from the time that it receives a step until it reports the step's end.
type job struct {
	*Request
	*Outcome
	ctx     context.Context
	granted chan *step

	arrival    time.Time
	serviceSum time.Duration // spent in its own steps
	faultCount int
	// stored is the store's match, as of storeVersion.
	stored       kvstore.Match
	storeVersion uint64
	readingAhead bool
}

// prefillsOnly reports whether the job ends without a chat request. An image enters the engine only in one.
func (j *job) prefillsOnly() bool { return j.Chat.WarmOnly() && !j.HasMedia }

// reuseLimit is the most tokens that may come from the cache. Sampling needs the last token's logits.
func (j *job) reuseLimit() int {
	switch {
	case j.Chat.DisableReuse:
		return 0
	case j.HasMedia || j.prefillsOnly():
		return j.Sequence.Len()
	}
	return j.Sequence.Len() - 1
}

// countMatch counts the leading tokens of sequence that are of use to j.
func (j *job) countMatch(sequence kvstore.Sequence) int {
	return min(j.Sequence.CommonPrefix(sequence), j.reuseLimit())
}

// A step is a plan under way. A job is served in steps: chunks of prefill, then the answer.
// It queues again after each chunk and owns no slot in between, so a cancelled job takes nothing from the others.
type step struct {
	plan
	started time.Time
	// decodeStart is the time of its first token, and zero before that.
	decodeStart time.Time
	// blocksOthers is set until the step's prefill ends, unless that is too short to be worth a turn.
	blocksOthers bool
	// verified is the slot's count at the start of a chat request. The engine may overwrite any of the slot
	// until it has confirmed what it keeps.
	verified            int
	confirmed, decoding bool
	err                 error // of the transfer; the step is then not run
}
