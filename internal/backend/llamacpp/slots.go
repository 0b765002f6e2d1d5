package llamacpp

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/warmkv/warmkv/internal/backend"
	"github.com/warmkv/warmkv/internal/chat"
)

// timings is the engine's account of a request.
type timings struct {
	Reused    int     `json:"cache_n"`
	Computed  int     `json:"prompt_n"`
	PromptMS  float64 `json:"prompt_ms"`
	Predicted int     `json:"predicted_n"`
}

func (t timings) work() backend.Work {
	return backend.Work{Reused: t.Reused, Computed: t.Computed, Took: time.Duration(t.PromptMS * float64(time.Millisecond))}
}

// A prefillRequest gives a slot tokens and asks for no answer.
type prefillRequest struct {
	Prompt      []int32          `json:"prompt"`
	Slot        int              `json:"id_slot"`
	Cache       bool             `json:"cache_prompt"`
	CacheReuse  int              `json:"n_cache_reuse"` // always 0: shifted state gives other answers
	Lora        []chat.LoraScale `json:"lora,omitempty"`
	Probs       int              `json:"n_probs,omitzero"`
	Predict     int              `json:"n_predict"`
	Samplers    []string         `json:"samplers"`
	Temperature float64          `json:"temperature"`
	Bias        [][2]int32       `json:"logit_bias"`
	Fields      []string         `json:"response_fields"`
}

type prefillResponse struct {
	Timings timings `json:"timings"`
	Probs   []struct {
		Top []topToken `json:"top_logprobs"`
	} `json:"completion_probabilities"`
}

type topToken struct {
	ID      int32   `json:"id"`
	Logprob float64 `json:"logprob"`
}

func (e *engine) sendPrefill(ctx context.Context, request prefillRequest) (response prefillResponse, err error) {
	// The engine samples one token even so, and fails if it is half a character. This one is whole.
	request.Bias, request.Samplers = [][2]int32{{e.plainToken, 1000}}, []string{"temperature"}
	request.Fields = []string{"timings", "completion_probabilities"}
	err = e.call(ctx, "/completion", request, &response)
	return response, err
}

// A controlledEngine is an engine with the operations on its slots.
type controlledEngine struct {
	*engine
	transfer backend.StateTransfer
}

func (e *controlledEngine) StateTransfer() backend.StateTransfer { return e.transfer }

func (e *engine) Prefill(ctx context.Context, slot int, tokens []int32, lora []chat.LoraScale) (backend.Work, error) {
	response, err := e.sendPrefill(ctx, prefillRequest{Prompt: tokens, Slot: slot, Cache: true, Lora: lora})
	return response.Timings.work(), err
}

const (
	saveAction    = "save"
	restoreAction = "restore"
	eraseAction   = "erase"
)

type slotActionResult struct {
	WrittenBytes   int64 `json:"n_written"`
	RestoredTokens int   `json:"n_restored"`
}

func (e *engine) runSlotAction(ctx context.Context, slot int, action, fileName string) (slotActionResult, error) {
	request := struct {
		FileName string `json:"filename"`
	}{fileName}
	var result slotActionResult
	err := e.call(ctx, fmt.Sprintf("/slots/%d?action=%s", slot, action), request, &result)
	return result, err
}

func (e *engine) Erase(ctx context.Context, slot int) error {
	_, err := e.runSlotAction(ctx, slot, eraseAction, "")
	_, refused := errors.AsType[*chat.Error](err)
	// Some builds refuse when a projector is loaded, and keep their own checkpoints over an erase.
	// A prompt that may reuse nothing overwrites both.
	if refused || err == nil && e.info.Transfer == chat.NoTransfer {
		return e.overwrite(ctx, slot, nil)
	}
	return err
}

func (e *engine) overwrite(ctx context.Context, slot int, lora []chat.LoraScale) error {
	_, err := e.sendPrefill(ctx, prefillRequest{Prompt: []int32{e.plainToken}, Slot: slot, Lora: lora})
	return err
}

// selectAdapters precedes an edit that replaces a slot's state, since the engine empties a slot whose adapters change.
func (e *engine) selectAdapters(ctx context.Context, edit backend.Edit) error {
	if e.adapters == 0 || edit.Keep > 0 {
		return nil
	}
	return e.overwrite(ctx, edit.Slot, edit.Lora)
}

// explainClosed reports a failure on the connector's files as the loss of the engine, whose end closes them.
func (e *engine) explainClosed(err error) error {
	select {
	case <-e.done:
		return fmt.Errorf("%w (%s)", backend.ErrEngineLost, e.cmd.ProcessState)
	default:
		return err
	}
}
