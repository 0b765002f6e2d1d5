package server

import (
	"slices"
	"testing"

	"github.com/warmkv/warmkv/internal/chat"
)

// These bodies have the shapes that Codex 0.177 and OpenCode 1.19 send on the turn after a tool call. The words are ours.
func TestWhatAgentsSend(t *testing.T) {
	for _, c := range []struct {
		agent, path, body string
		tools, ignored    []string
		roles             []chat.Role
		call              chat.ToolCall
	}{{
		agent: "Codex with a model that it does not know", path: responsesPath,
		body: `{"model":"local","stream":true,"input":[
			{"type":"message","id":"m1","role":"developer","content":[{"type":"input_text","text":"Rules."}]},
			{"type":"message","id":"m2","role":"developer","content":[{"type":"input_text","text":"Skills."},{"type":"input_text","text":"Rights."}]},
			{"type":"message","id":"m3","role":"user","content":[{"type":"input_text","text":"Folder."}]},
			{"type":"message","id":"m4","role":"user","content":[{"type":"input_text","text":"Task."}]},
			{"type":"reasoning","id":"r","summary":[],"content":[{"type":"reasoning_text","text":"Hm."}],"encrypted_content":null},
			{"type":"message","status":"completed","role":"assistant","content":[{"type":"output_text","text":"On it.","annotations":[],"logprobs":[]}]},
			{"type":"function_call","status":"completed","id":"f","name":"show","namespace":"plans","arguments":"{}","call_id":"c"},
			{"type":"function_call_output","id":"o","call_id":"c","output":"None."}],
			"tools":[{"type":"function","name":"run","strict":false,"parameters":{}},
			{"type":"namespace","name":"plans","description":"","tools":[{"type":"function","name":"show","strict":false,"parameters":{}}]},
			{"type":"tool_search","execution":"client"},{"type":"web_search","external_web_access":false}],
			"tool_choice":"auto","parallel_tool_calls":true,"reasoning":{"summary":"auto"},"store":false,
			"include":["reasoning.encrypted_content"],"prompt_cache_key":"thread","client_metadata":{"turn_id":"t"}}`,
		tools: []string{"run", "plans__show", "tool_search"}, ignored: []string{"client_metadata", "tool web_search"},
		roles: []chat.Role{"developer", "developer", "user", "user", "assistant", "tool"},
		call:  chat.ToolCall{ID: "c", Name: "plans__show", Arguments: "{}"},
	}, {
		agent: "Codex with tools among the input", path: responsesPath,
		body: `{"stream":true,"input":[
			{"type":"additional_tools","role":"developer","tools":[{"type":"namespace","name":"functions","description":"","tools":[
				{"type":"custom","name":"script","description":"Runs.","format":{"type":"grammar","syntax":"lark","definition":"start: /.+/"}}]}]},
			{"type":"message","role":"user","content":[{"type":"input_text","text":"Task."}]},
			{"type":"reasoning","summary":[],"content":[{"type":"reasoning_text","text":"Hm."}]},
			{"type":"custom_tool_call","status":"completed","call_id":"c","name":"script","namespace":"functions","input":"1+1"},
			{"type":"custom_tool_call_output","call_id":"c","output":[{"type":"input_text","text":"Output:"},{"type":"input_text","text":"2"}]}],
			"parallel_tool_calls":false,"reasoning":{"effort":"low","context":"all_turns"},"text":{"verbosity":"low"}}`,
		tools: []string{"script"}, ignored: []string{"text.verbosity", "grammar of tool script"},
		roles: []chat.Role{"user", "assistant", "tool"},
		call:  chat.ToolCall{ID: "c", Name: "script", Arguments: `{"input":"1+1"}`},
	}, {
		agent: "OpenCode", path: chatPath,
		body: `{"max_tokens":4096,"messages":[{"role":"system","content":"Rules."},{"role":"user","content":"Task."},
			{"role":"assistant","content":"","reasoning_content":"Hm.","tool_calls":[{"id":"c","type":"function","function":{"name":"run","arguments":"{}"}}]},
			{"role":"tool","tool_call_id":"c","content":"Done.\n"}],"tools":[{"type":"function","function":{"name":"run","parameters":{}}}],
			"tool_choice":"auto","stream":true,"stream_options":{"include_usage":true}}`,
		tools: []string{"run"}, roles: []chat.Role{"system", "user", "assistant", "tool"},
		call: chat.ToolCall{ID: "c", Name: "run", Arguments: "{}"},
	}, {
		agent: "OpenCode's Anthropic provider", path: messagesPath,
		body: `{"max_tokens":4096,"system":[{"type":"text","text":"Rules.","cache_control":{"type":"ephemeral"}}],"messages":[
			{"role":"user","content":[{"type":"text","text":"Task."}]},
			{"role":"assistant","content":[{"type":"thinking","thinking":"Hm.","signature":"warmkv"},
				{"type":"tool_use","id":"c","name":"run","input":{},"cache_control":{"type":"ephemeral"}}]},
			{"role":"user","content":[{"type":"tool_result","tool_use_id":"c","content":"Done.\n","cache_control":{"type":"ephemeral"}}]}],
			"tools":[{"name":"run","input_schema":{}}],"tool_choice":{"type":"auto"},"stream":true}`,
		tools: []string{"run"}, roles: []chat.Role{"system", "user", "assistant", "tool"},
		call: chat.ToolCall{ID: "c", Name: "run", Arguments: "{}"},
	}} {
		t.Run(c.agent, func(t *testing.T) {
			req := translate(t, c.path, c.body)
			var tools []string
			for _, tool := range req.Tools {
				tools = append(tools, tool.Name)
			}
			var roles []chat.Role
			for _, m := range req.Messages {
				roles = append(roles, m.Role)
			}
			if !slices.Equal(tools, c.tools) || !slices.Equal(roles, c.roles) || !slices.Equal(req.Ignored, c.ignored) {
				t.Fatalf("tools %q, roles %q, ignored %q", tools, roles, req.Ignored)
			}
			turn, result := req.Messages[len(roles)-2], req.Messages[len(roles)-1]
			call := turn.ToolCalls[0]
			if call.Marker = nil; call != c.call || turn.Reasoning != "Hm." || result.ToolCallID != "c" {
				t.Errorf("turn %+v, result %+v", turn, result)
			}
		})
	}
}
