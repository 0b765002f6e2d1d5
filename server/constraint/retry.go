package constraint

import (
	"slices"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/internal/schema"
	"github.com/warmkv/warmkv/server/wire"
)

// maxAttempts covers a free answer beside tools, one under the format, and one with discretized numbers.
const maxAttempts = 3

// hasStricterGrammar reports whether some answer to req could be generated again.
func hasStricterGrammar(req *chat.Request) bool {
	callable := req.ListCallableTools()
	if req.Format != nil && req.ToolChoice.Mode != "required" &&
		(len(callable) > 0 || schema.HasBoundedNumber(req.Format.Schema)) {
		return true
	}
	return slices.ContainsFunc(callable, func(tool chat.Tool) bool {
		return isEnforced(req, tool) && schema.HasBoundedNumber(tool.GetGrammarSchema())
	})
}

// buildRetry returns a request with req's prompt and a grammar that is stricter about what reply violated, or nil.
func buildRetry(req *chat.Request, reply *chat.Reply) (*chat.Request, error) {
	if len(reply.ToolCalls) > 0 {
		return buildCallRetry(req, reply.ToolCalls)
	}
	if req.Format == nil || req.ToolChoice.Mode == "required" {
		return nil, nil
	}
	retry := *req
	if len(req.ListCallableTools()) > 0 { // the model chose to answer, so the format can now apply
		retry.ToolChoice = chat.ToolChoice{Mode: "none"}
		return &retry, nil
	}
	if !schema.HasBoundedNumber(req.Format.Schema) {
		return nil, nil
	}
	discretized, err := schema.DiscretizeNumbers(req.Format.Schema)
	if err != nil {
		return nil, wire.Invalid("schema", "%v", err)
	}
	retry.Format = &chat.Format{Schema: discretized}
	return &retry, nil
}

// buildCallRetry requires a call to one of the tools that the model chose.
func buildCallRetry(req *chat.Request, calls []chat.ToolCall) (*chat.Request, error) {
	retry, isStricter := *req, false
	retry.Tools, retry.LoadedTools = slices.Clone(req.Tools), slices.Clone(req.LoadedTools)
	retry.ToolChoice.Mode = "required"
	retry.DisableTools(func(name string) bool { return !isCalled(name, calls) })
	for _, tools := range [][]chat.Tool{retry.Tools, retry.LoadedTools} {
		for i, tool := range tools {
			if tool.Disabled || !schema.HasBoundedNumber(tool.GetGrammarSchema()) {
				continue
			}
			discretized, err := schema.DiscretizeNumbers(tool.GetGrammarSchema())
			if err != nil {
				return nil, wire.Invalid("tools", "%v", err)
			}
			tools[i].GrammarSchema, isStricter = discretized, true
		}
	}
	if !isStricter {
		return nil, nil
	}
	return &retry, nil
}

func isCalled(name string, calls []chat.ToolCall) bool {
	return slices.ContainsFunc(calls, func(call chat.ToolCall) bool { return call.Name == name })
}
