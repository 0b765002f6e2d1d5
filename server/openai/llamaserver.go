package openai

import "github.com/warmkv/warmkv/internal/chat"

// timings is llama-server's field of that name.
type timings struct {
	ReusedTokens       int     `json:"cache_n"`
	ComputedTokens     int     `json:"prompt_n"`
	PromptMillis       float64 `json:"prompt_ms"`
	PromptPerToken     float64 `json:"prompt_per_token_ms"`
	PromptPerSecond    float64 `json:"prompt_per_second"`
	OutputTokens       int     `json:"predicted_n"`
	PredictedMillis    float64 `json:"predicted_ms"`
	PredictedPerToken  float64 `json:"predicted_per_token_ms"`
	PredictedPerSecond float64 `json:"predicted_per_second"`
}

func computeTimings(r *chat.Receipt) *timings {
	t := &timings{
		ReusedTokens: r.ReusedTokens, ComputedTokens: r.PromptTokens - r.ReusedTokens, PromptMillis: r.Phases.Prefill,
		OutputTokens: r.OutputTokens, PredictedMillis: r.Decode,
	}
	t.PromptPerToken, t.PromptPerSecond = computeRates(t.ComputedTokens, t.PromptMillis)
	// The first token comes from the prefill, so the decode time covers the others.
	t.PredictedPerToken, t.PredictedPerSecond = computeRates(t.OutputTokens-1, t.PredictedMillis)
	return t
}

// computeRates returns zeros where a rate is undefined, since JSON has no infinity.
func computeRates(tokenCount int, millis float64) (millisPerToken, tokensPerSecond float64) {
	if tokenCount <= 0 || millis <= 0 {
		return 0, 0
	}
	return millis / float64(tokenCount), 1000 * float64(tokenCount) / millis
}

// nativeFields are what llama-server's /completion returns in place of choices.
type nativeFields struct {
	Content         string         `json:"content"`
	Stop            bool           `json:"stop"`
	Probabilities   []chat.Logprob `json:"completion_probabilities,omitempty"`
	StopType        string         `json:"stop_type,omitzero"`
	StoppingWord    *string        `json:"stopping_word,omitzero"`
	TokensPredicted *int           `json:"tokens_predicted,omitzero"`
	TokensEvaluated *int           `json:"tokens_evaluated,omitzero"`
}

// newNativeFields describes out's only choice. It returns nil on the routes that have OpenAI's fields alone.
func (x *exchange) newNativeFields(out *completion, logprobs []chat.Logprob) *nativeFields {
	if !x.isNative {
		return nil
	}
	return &nativeFields{Content: *out.Choices[0].Text, Probabilities: Logprobs(logprobs)}
}

// finish adds the fields of the last event. It does nothing if f is nil.
func (f *nativeFields) finish(reply *chat.Reply) {
	if f == nil {
		return
	}
	f.Stop, f.StopType, f.StoppingWord = true, "eos", &reply.StopSequence
	f.TokensPredicted, f.TokensEvaluated = &reply.Usage.OutputTokens, &reply.Usage.PromptTokens
	if reply.Finish == chat.Length {
		f.StopType = "limit"
	} else if reply.StopSequence != "" {
		f.StopType = "word"
	}
}
