package wire

import (
	"bytes"
	"math"
	"slices"
	"time"

	"github.com/warmkv/warmkv/internal/chat"
)

// The limits on one request, which docs/limits.md states.
const (
	MaxBodyBytes = 64 << 20
	MaxDepth     = 128 // the engine walks JSON recursively
	MaxValues    = 2_000_000
	MaxObjects   = 500_000 // and arrays: each costs far more memory than its two bytes
	MaxMessages  = 20_000  // and items of any other List
	MaxTools     = 2_000
	MaxChoices   = 128
	MaxSaltBytes = 1024
	MaxLogprobs  = 100
	MaxCount     = math.MaxInt32 // the engine's integers have 32 bits

	MaxGroups        = 2_000   // in one grammar or schema: the engine parses nested groups on its stack
	MaxStops         = 256     // the engine searches for each after every token
	MaxPenaltyWindow = 1 << 20 // the engine allocates the window before it reads a token

	MaxStall  = 30 * time.Second // the time, in all, for which a slow reader may hold up its slot
	MaxUpload = 2 * time.Minute

	maxSamplersBytes = 512 // each name makes a sampler, with its own window
	maxIgnored       = 32
	maxNameBytes     = 80
)

// checkShape refuses JSON that is too deep or has too many values, before any memory is spent on it.
// It jumps over strings, which are nearly all of a prompt, and leaves syntax to the decoder.
func checkShape(body []byte) error {
	depth, values, objects := 0, 0, 0
	for i := 0; i < len(body); i++ {
		switch body[i] {
		case '"':
			i = stringEnd(body, i)
		case '{', '[':
			if depth++; depth > MaxDepth {
				return chat.Errorf(chat.Invalid, "the JSON is nested deeper than the limit of %d levels", MaxDepth)
			}
			if objects++; objects > MaxObjects {
				return chat.Errorf(
					chat.TooLarge,
					"the JSON has more objects and arrays than the limit of %d",
					MaxObjects,
				)
			}
		case '}', ']':
			depth--
		case ',':
			if values++; values >= MaxValues {
				return chat.Errorf(chat.TooLarge, "the JSON has more values than the limit of %d", MaxValues)
			}
		}
	}
	return nil
}

// stringEnd finds the quote that closes the string opened at body[start].
func stringEnd(body []byte, start int) int {
	for i := start; ; {
		n := bytes.IndexByte(body[i+1:], '"')
		if n < 0 {
			return len(body)
		}
		i += 1 + n
		slashes := 0
		for body[i-1-slashes] == '\\' {
			slashes++
		}
		if slashes%2 == 0 {
			return i
		}
	}
}

// Check applies the limits and rules that hold in every protocol to a translated request.
func Check(req *chat.Request) error {
	tools, callable := slices.Concat(req.Tools, req.LoadedTools), req.ListCallableTools()
	switch {
	case len(req.Messages) > MaxMessages:
		return Invalid("messages", "%d messages are over the limit of %d", len(req.Messages), MaxMessages)
	case len(tools) > MaxTools:
		return Invalid("tools", "%d tools are over the limit of %d", len(tools), MaxTools)
	case req.ToolChoice.Name != "" && len(callable) == 0:
		return Invalid("tool_choice", "no tool is named %q", Clip(req.ToolChoice.Name))
	case req.ToolChoice.Mode == "required" && len(callable) == 0:
		return Invalid("tool_choice", "a call is required, but there is no tool to call")
	case req.Sampling.Grammar != "" && (req.Format != nil || len(callable) > 0):
		return Invalid("grammar", "it cannot be combined with a JSON schema, or with tools that may be called")
	case len(req.Tenant.Salt) > MaxSaltBytes:
		return Invalid("cache_salt", "longer than the limit of %d bytes", MaxSaltBytes)
	}
	for _, m := range req.Messages {
		for _, call := range m.ToolCalls {
			// Arguments travel as a string, and the engine parses them.
			if err := checkShape([]byte(call.Arguments)); err != nil {
				return Invalid(m.Where, "in a tool call's arguments, %v", err)
			}
		}
	}
	for _, t := range tools {
		if err := checkGroups("tools", t.Parameters); err != nil {
			return err
		}
	}
	if req.Format != nil {
		if err := checkGroups("schema", req.Format.Schema); err != nil {
			return err
		}
	}
	return checkSampling(&req.Sampling)
}
