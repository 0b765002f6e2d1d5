package chat

// An Event is one step of an answer. Exactly one of Accepted, Progress and
// Prefilled is set, or else it is a piece of output.
//
// The order is Accepted, any Progress, Prefilled, then output. A request that
// fails before Accepted can still be given an HTTP status.
type Event struct {
	Accepted  *Accepted
	Progress  *Progress
	Prefilled *Usage // the input counts; OutputTokens is 0

	Reasoning string
	Text      string
	ToolCalls []ToolCallDelta
	Logprobs  []Logprob
}

// Accepted says that the request is valid, fits the context and is queued.
type Accepted struct {
	ID           string // the receipt's
	Model        string
	PromptTokens int
	Prompt       *Prompt // read-only; it locates cache markers
}

// Progress counts the prompt tokens that are in the engine so far.
type Progress struct {
	Done  int `json:"processed"`
	Total int `json:"total"`
	Cache int `json:"cache"` // how many of Done were reused
}

// A ToolCallDelta adds to the call at Index. ID and Name come with its first delta.
type ToolCallDelta struct {
	Index     int
	ID        string
	Name      string
	Arguments string
}

// A Logprob is a generated token's log-probability, in OpenAI's shape.
type Logprob struct {
	Token   string    `json:"token"`
	Logprob float64   `json:"logprob"`
	Bytes   []int     `json:"bytes"`
	Top     []Logprob `json:"top_logprobs,omitzero"`
}

// Usage is what the engine really did for a request.
type Usage struct {
	PromptTokens  int
	ReusedTokens  int
	WrittenTokens int // computed prompt tokens that now stand in cached blocks
	OutputTokens  int
}

// Finish says why generation ended.
type Finish string

// The reasons.
const (
	Stopped     Finish = "stop"
	Length      Finish = "length"
	CalledTools Finish = "tool_calls"
)

// A Reply is a whole answer: the sum of its events, and its receipt.
type Reply struct {
	Reasoning string
	Text      string
	ToolCalls []ToolCall
	Logprobs  []Logprob

	Finish       Finish
	StopSequence string // the stop string that ended it, where the engine tells
	Usage        Usage
	Receipt      *Receipt
}
