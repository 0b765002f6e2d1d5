package server

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tidwall/gjson"

	"github.com/warmkv/warmkv/internal/chat"
)

func listNames(tools []chat.Tool) (names []string) {
	for _, tool := range tools {
		names = append(names, tool.Name)
	}
	return names
}

func TestLoadedToolsAreDefinedWhereTheyAreLoaded(t *testing.T) {
	const user, late = `{"role":"user","content":"hi"}`, `{"type":"function","name":"late","description":"Late."}`
	const anthropicTools = `"tools":[{"name":"find"},{"name":"late","description":"Late.","defer_loading":true},` +
		`{"name":"unused","defer_loading":true}],"messages":[` + user
	const responsesTools = `"tools":[{"type":"tool_search","execution":"client"},` +
		`{"type":"function","name":"unused","defer_loading":true}],"input":[` + user
	for fields, path := range map[string]string{
		anthropicTools + `,{"role":"user","content":[{"type":"tool_result","content":` +
			`[{"type":"tool_reference","tool_name":"late"}]}]}]`: messagesPath,
		anthropicTools + `,{"role":"system","content":[{"type":"tool_addition","tool":{"name":"late"}}]}]`: messagesPath,
		responsesTools + `,{"type":"tool_search_call","call_id":"c","arguments":{}},` +
			`{"type":"tool_search_output","call_id":"c","tools":[` + late + `]}]`: responsesPath,
		responsesTools + `,{"type":"additional_tools","tools":[` + late + `]}]`:     responsesPath,
		responsesTools + `,{"type":"configuration_update","tools":[` + late + `]}]`: responsesPath,
	} {
		req := translate(t, path, with(path, fields))
		last := req.Messages[len(req.Messages)-1].Text()
		if len(req.Tools) != 1 || !slices.Equal(listNames(req.LoadedTools), []string{"late"}) ||
			!strings.Contains(last, "Late.") {
			t.Errorf(
				"%s: listed %q, loaded %q, text %q",
				fields,
				listNames(req.Tools),
				listNames(req.LoadedTools),
				last,
			)
		}
	}
}

func TestDeferredToolsAreListedWithoutAClientSearch(t *testing.T) {
	for path, search := range map[string]string{messagesPath: "tool_search_tool_regex", responsesPath: "tool_search"} {
		fields := `"tools":[{"type":"` + search + `"},{"type":"custom","name":"f","defer_loading":true}]`
		if names := listNames(translate(t, path, with(path, fields)).Tools); !slices.Equal(names, []string{"f"}) {
			t.Errorf("%s: listed %q", path, names)
		}
	}
}

func TestToolSearchCallIsTranslatedBack(t *testing.T) {
	service := &fake{output: []chat.Event{
		{ToolCalls: []chat.ToolCallDelta{{ID: "c", Name: "tool_search", Arguments: `{"query":"q"}`}}},
	}}
	body := with(responsesPath, `"tools":[{"type":"tool_search","execution":"client"}]`)
	expect(t, call(New(service, Config{}), responsesPath, body).Body.String(),
		"output.0.type", "tool_search_call", "output.0.execution", "client", "output.0.arguments.query", "q")
}

func TestSettingsInsideTheConversation(t *testing.T) {
	const user = `{"role":"user","content":"hi"}`
	req := translate(t, responsesPath, `{"reasoning":{"effort":"none"},"cache_prompt":false,"input":[`+user+
		`,{"type":"configuration_update","reasoning":{"effort":"high"},"text":{"format":{"type":"json_object"}}}]}`)
	if req.Reasoning != (chat.Reasoning{Effort: "high"}) || req.Format == nil || !req.DisableReuse {
		t.Errorf("Responses: %+v", req)
	}
	const reminder = `{"role":"system","content":"r","clear_at":"next_user_message"}`
	req = translate(t, messagesPath, with(messagesPath, `"messages":[`+user+`,`+reminder+`,`+user+`,`+reminder+
		`,{"role":"system","content":[],"output_config":{"effort":"low"}}]`))
	if len(req.Messages) != 3 || req.Messages[2].Role != chat.System || req.Reasoning.Effort != "low" {
		t.Errorf("Messages: %+v", req)
	}
}

func TestUnservedFeaturesAreRefusedByName(t *testing.T) {
	for _, c := range []struct{ path, fields, expected string }{
		{responsesPath, `"input":[{"type":"compaction_trigger"}]`, "compaction_trigger"},
		{responsesPath, `"tool_choice":{"type":"web_search"}`, "web_search"},
		{messagesPath, `"compaction":{}`, "compaction"},
		{messagesPath, `"tools":[{"name":"f","defer_loading":true,"cache_control":{"type":"ephemeral"}}]`, "defer_loading"},
		{messagesPath, `"tools":[{"type":"web_search_1","name":"w"}],"tool_choice":{"type":"tool","name":"w"}`, "hosted"},
		{chatPath, `"guided_regex":"a"`, "guided_regex"},
		{chatPath, `"continue_final_message":true`, "continue_final_message"},
		{textPath, `"grammar":"root ::= [a]","json_schema":{}`, "grammar"},
	} {
		w := call(New(new(fake), Config{}), c.path, with(c.path, c.fields))
		if w.Code != http.StatusBadRequest || !strings.Contains(w.Body.String(), c.expected) {
			t.Errorf("%s: %d %s", c.fields, w.Code, w.Body)
		}
	}
}

func TestCacheWritesAreSplitByTTL(t *testing.T) {
	system, question := strings.Repeat("s", 800), strings.Repeat("q", 200)
	service := &fake{prompt: &chat.Prompt{
		Text: system + question, Tokens: make([]int32, 1000), Cuts: []chat.Cut{{Byte: 1000, Token: 1000}},
	}}
	body := with(messagesPath, `"cache_control":{"type":"ephemeral"},`+
		`"system":[{"type":"text","text":"`+system+`","cache_control":{"type":"ephemeral","ttl":"1h"}}],`+
		`"messages":[{"role":"user","content":"`+question+`"}]`)
	expect(
		t,
		call(New(service, Config{}), messagesPath, body).Body.String(),
		"usage.cache_creation.ephemeral_1h_input_tokens",
		"100",
		"usage.cache_creation.ephemeral_5m_input_tokens",
		"160",
	)
}

func TestRoleComesWithTheFirstTokenOrKeepAlive(t *testing.T) {
	for queued, expectedContent := range map[time.Duration]string{time.Second: "a", 15 * time.Second: ""} {
		synctest.Test(t, func(t *testing.T) {
			service := &fake{queued: queued, output: []chat.Event{{Text: "a"}}}
			chunks := events(t, call(New(service, Config{}), chatPath, with(chatPath, `"stream":true`)).Body)
			expect(t, chunks[0], "choices.0.delta.role", "assistant", "choices.0.delta.content", expectedContent)
			if gjson.Get(chunks[1], "choices.0.delta.role").Exists() {
				t.Errorf("the role was repeated in %s", chunks[1])
			}
		})
	}
}
