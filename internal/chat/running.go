package chat

import "time"

// Phase is the stage of the pipeline that a running request is in.
type Phase string

// The phases, in the order that a request passes through them.
const (
	PhaseQueued  Phase = "queued"
	PhasePrefill Phase = "prefill"
	PhaseDecode  Phase = "decode"
)

// RunningRequest is a snapshot of a request that has no receipt yet.
type RunningRequest struct {
	// ID is the ID that the request's receipt will have.
	ID string `json:"id"`
	// Time is the arrival time.
	Time  time.Time `json:"time"`
	Model string    `json:"model"`
	// Tenant is the tenant's label, as in a receipt.
	Tenant   string `json:"tenant,omitempty"`
	Protocol string `json:"protocol"`
	Phase    Phase  `json:"phase"`

	PromptTokens int `json:"prompt_tokens"`
	// ReusedTokens is the length of the prompt prefix that came from the cache.
	ReusedTokens int `json:"reused_tokens"`
	// ProcessedTokens counts the prompt tokens prefilled so far. It excludes ReusedTokens.
	ProcessedTokens int `json:"processed_tokens"`
	OutputTokens    int `json:"output_tokens"`
}
