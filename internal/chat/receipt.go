package chat

import "time"

// Source says where reused state came from.
type Source string

// The sources.
const (
	FromSlot Source = "slot"
	FromRAM  Source = "ram"
	FromDisk Source = "disk"
	FromNone Source = "none"
)

// A Receipt says what a request reused, how long it took and what it would have cost.
type Receipt struct {
	ID        string    `json:"id"`
	Time      time.Time `json:"time"`
	Model     string    `json:"model"`
	Synthetic bool      `json:"synthetic,omitzero"` // random weights: real timings, meaningless text
	Protocol  Protocol  `json:"protocol"`
	Tenant    string    `json:"tenant"` // Tenant.Label

	PromptTokens   int  `json:"prompt_tokens"`
	ReusedTokens   int  `json:"reused_tokens"`           // as the engine confirmed
	ReuseInferred  bool `json:"reuse_inferred,omitzero"` // derived from the prefill time, for an engine that gives no count
	ExpectedTokens int  `json:"expected_tokens"`         // as the index predicted
	// PrefetchedTokens are those of ReusedTokens that were computed ahead of this request, while the server was idle.
	PrefetchedTokens int    `json:"prefetched_tokens,omitzero"`
	OutputTokens     int    `json:"output_tokens"`
	Source           Source `json:"source"`

	TTFT      float64 `json:"ttft_ms"`
	Phases    Phases  `json:"phases_ms"`
	Decode    float64 `json:"decode_ms"`
	ColdTTFT  float64 `json:"cold_ttft_ms"`
	ColdBasis string  `json:"cold_ttft_basis"` // "measured" or "estimated"

	Miss    *Miss    `json:"miss,omitzero"`
	Bill    Bill     `json:"bill"`
	Ignored []string `json:"ignored,omitempty"`
}

// Phases divides the time to the first token, in milliseconds.
type Phases struct {
	Load     float64 `json:"load,omitzero"` // starting the model's engine
	Queue    float64 `json:"queue"`
	Tokenize float64 `json:"tokenize"` // reading the request, rendering, tokenizing and hashing
	Save     float64 `json:"save,omitzero"`
	Restore  float64 `json:"restore"`
	Prefill  float64 `json:"prefill"`
}

// Millis is d as receipts give it.
func Millis(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

// Cause says why part of a prompt was computed.
type Cause string

// The causes.
const (
	New           Cause = "new"
	Extended      Cause = "extended"
	Diverged      Cause = "diverged"
	Expired       Cause = "expired"
	Evicted       Cause = "evicted"
	NotRewindable Cause = "not_rewindable"
	EngineMiss    Cause = "engine"
)

// A Miss explains the tokens that were not reused.
type Miss struct {
	Cause       Cause   `json:"cause"`
	Token       int     `json:"token"`
	Where       string  `json:"where,omitzero"`
	Before      string  `json:"before,omitzero"`
	Now         string  `json:"now,omitzero"`
	Pattern     string  `json:"pattern,omitzero"` // what was recognised, such as "timestamp"
	Detail      string  `json:"detail,omitzero"`
	Fix         string  `json:"fix,omitzero"`
	LostTokens  int     `json:"lost_tokens,omitzero"` // what the fix would have reused
	LostSeconds float64 `json:"lost_seconds,omitzero"`
	LostUSD     float64 `json:"lost_usd,omitzero"`
}

// A Bill is what a hosted API would have charged for the local model's token counts.
type Bill struct {
	Price    string  `json:"price"`
	Uncached float64 `json:"uncached_usd"`
	Billed   float64 `json:"billed_usd"` // with well-placed markers
	AsSent   float64 `json:"as_sent_usd"`

	Advice     string  `json:"advice,omitzero"`      // why the provider would cache less, and the fix
	AdviceCode string  `json:"advice_code,omitzero"` // its kind, such as "no_marker"
	AdviceUSD  float64 `json:"advice_usd,omitzero"`  // how much lower AsSent would be after the fix
}
