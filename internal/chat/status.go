package chat

import "time"

// A Viewer is who asks about the cache: one API key, or the server's owner, who sees all.
type Viewer struct {
	Key   string // from KeyDigest
	Owner bool
}

// Sees reports whether the viewer may see what belongs to the key digest.
func (v Viewer) Sees(key string) bool { return v.Owner || v.Key == key }

// A Model describes a served model. Fields from Loaded on are known once it has been loaded.
type Model struct {
	Name         string    `json:"name"`
	Task         Task      `json:"task,omitzero"`
	Synthetic    bool      `json:"synthetic"`
	Architecture string    `json:"architecture"`
	Parameters   int64     `json:"parameters"`
	Quantization string    `json:"quantization"`
	Bytes        int64     `json:"bytes"`
	Digest       string    `json:"digest"`
	Modified     time.Time `json:"modified"`
	Template     string    `json:"-"`
	System       string    `json:"-"`              // the default system prompt
	Context      int       `json:"context_tokens"` // 0 if only a load can tell

	VocabularySize int `json:"-"` // 0 if unknown

	// For a model from Ollama's store:
	Manifest  string         `json:"-"` // the digest by which Ollama tells apart models on the same weights
	Modelfile map[string]any `json:"-"` // the parameters that warmkv takes from it

	Loaded     bool      `json:"loaded"`
	UnloadsAt  time.Time `json:"unloads_at,omitzero"`
	Slots      int       `json:"slots"`
	Memory     Memory    `json:"memory"`
	NoRestores string    `json:"no_restores,omitzero"` // why state stays only in the slots, if it does
	// Transfer is how state leaves and enters the slots. TransferReason says why that is not the connector.
	Transfer       Transfer `json:"state_transfer,omitzero"`
	TransferReason string   `json:"state_transfer_reason,omitzero"`
	KVBytes        int64    `json:"kv_bytes_per_token"`
	Dimensions     int      `json:"dimensions,omitzero"` // of an embedding model's vectors
	Vision         bool     `json:"vision"`
	EngineBuild    string   `json:"engine_build"`
	EngineFlags    []string `json:"engine_flags"` // the tuning, which a fair peer shares; no paths, slots or context
	Devices        []string `json:"devices"`      // GPUs in use
}

// Memory is what an engine can do with a model's saved state.
type Memory string

// The kinds of memory.
const (
	Rewindable Memory = "rewindable"  // state serves any prefix of its tokens
	ExtendOnly Memory = "extend-only" // state serves only prompts that continue all of it
)

// Transfer is a way of moving engine state.
type Transfer string

// The ways, best first.
const (
	ViaConnector Transfer = "connector"  // token ranges, through shared memory
	ViaSlotFiles Transfer = "slot-files" // whole sequences, through files
	NoTransfer   Transfer = "none"
)

// Stats are the server's counters. They name no tenant.
type Stats struct {
	Queued           int   `json:"queued"`
	Running          int   `json:"running"`
	RAMBytes         int64 `json:"ram_bytes"`
	RAMBudget        int64 `json:"ram_budget_bytes"`
	DiskBytes        int64 `json:"disk_bytes"`
	DiskBudget       int64 `json:"disk_budget_bytes"`
	DiskWrittenBytes int64 `json:"disk_written_bytes"`
	DiskPending      int   `json:"disk_pending"` // segments and checkpoints waiting to be written
	Saves            int64 `json:"saves"`
	Restores         int64 `json:"restores"`
	ComputedTokens   int64 `json:"computed_tokens"` // also for requests that failed or were cancelled
	ExportedBytes    int64 `json:"exported_bytes"`
	ImportedBytes    int64 `json:"imported_bytes"`
	Evictions        int64 `json:"evictions"`
	Expirations      int64 `json:"expirations"`
	EngineRestarts   int64 `json:"engine_restarts"`
	TTLSeconds       int64 `json:"ttl_seconds"`
}

// A Branch is a run of cached blocks with one parent, one expiry and one nearest tier: an edge of the prefix tree.
type Branch struct {
	ID      string    `json:"id"` // short hash of its last block
	Parent  string    `json:"parent"`
	Tenant  string    `json:"tenant"`
	Model   string    `json:"model"`
	Start   int       `json:"start_block"`
	Blocks  int       `json:"blocks"`
	Source  Source    `json:"source"`
	Expires time.Time `json:"expires"`
}

// An Inspection shows how a request would be tokenized and matched, without running it.
type Inspection struct {
	Tokens       []int32  `json:"tokens"`
	Pieces       []string `json:"pieces"` // each token's text
	Hashes       []string `json:"hashes"` // short hash of each full block
	CachedBlocks int      `json:"cached_blocks"`
	Source       Source   `json:"source"`
}
