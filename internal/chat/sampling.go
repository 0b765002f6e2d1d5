package chat

import "encoding/json/jsontext"

// Sampling lists every field that may reach the engine's sampler, under
// llama-server's names. A field that is not here cannot reach the engine.
type Sampling struct {
	Temperature      *float64 `json:"temperature,omitzero"`
	DynatempRange    *float64 `json:"dynatemp_range,omitzero"`
	DynatempExponent *float64 `json:"dynatemp_exponent,omitzero"`
	TopK             *int     `json:"top_k,omitzero"`
	TopP             *float64 `json:"top_p,omitzero"`
	MinP             *float64 `json:"min_p,omitzero"`
	TopNSigma        *float64 `json:"top_n_sigma,omitzero"`
	TypicalP         *float64 `json:"typical_p,omitzero"`
	XTCProbability   *float64 `json:"xtc_probability,omitzero"`
	XTCThreshold     *float64 `json:"xtc_threshold,omitzero"`
	AdaptiveTarget   *float64 `json:"adaptive_target,omitzero"`
	AdaptiveDecay    *float64 `json:"adaptive_decay,omitzero"`
	MinKeep          *int     `json:"min_keep,omitzero"`
	Seed             *int64   `json:"seed,omitzero"`

	RepeatLastN      *int     `json:"repeat_last_n,omitzero"`
	RepeatPenalty    *float64 `json:"repeat_penalty,omitzero"`
	PresencePenalty  *float64 `json:"presence_penalty,omitzero"`
	FrequencyPenalty *float64 `json:"frequency_penalty,omitzero"`

	DryMultiplier       *float64 `json:"dry_multiplier,omitzero"`
	DryBase             *float64 `json:"dry_base,omitzero"`
	DryAllowedLength    *int     `json:"dry_allowed_length,omitzero"`
	DryPenaltyLastN     *int     `json:"dry_penalty_last_n,omitzero"`
	DrySequenceBreakers []string `json:"dry_sequence_breakers,omitzero"`

	Mirostat    *int     `json:"mirostat,omitzero"`
	MirostatTau *float64 `json:"mirostat_tau,omitzero"`
	MirostatEta *float64 `json:"mirostat_eta,omitzero"`

	Samplers          jsontext.Value `json:"samplers,omitzero"`   // a list of names, or a string of initials
	LogitBias         jsontext.Value `json:"logit_bias,omitzero"` // an object, or a list of pairs
	Grammar           string         `json:"grammar,omitzero"`
	IgnoreEOS         *bool          `json:"ignore_eos,omitzero"`
	NIndent           *int           `json:"n_indent,omitzero"`
	MaxPredictMS      *int           `json:"t_max_predict_ms,omitzero"`
	PostSamplingProbs *bool          `json:"post_sampling_probs,omitzero"`

	// Protocols spell these two differently, so each sets them itself.
	Stop        []string `json:"-"`
	TopLogprobs *int     `json:"-"` // set to get log-probabilities, with this many alternatives
}
