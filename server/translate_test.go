package server

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/wire"
)

const schema = `{"type":"object","properties":{"z":{"type":"integer","minimum":1},"a":{"$ref":"#/$defs/x"}},"additionalProperties":false,"$defs":{"x":{}}}`

// oneConversation is the same tool-using conversation in three protocols.
var oneConversation = map[string]string{
	chatPath: `{"tools":[{"type":"function","function":{"name":"read","description":"Reads.","parameters":` + schema + `}}],
	"messages":[{"role":"system","content":"Be brief."},
	{"role":"user","content":[{"type":"text","text":"Look"},{"type":"image_url","image_url":{"url":"data:image/png;base64,UE5H"}}]},
	{"role":"assistant","reasoning_content":"Hm.","content":"Sure.","tool_calls":[
		{"id":"c1","type":"function","function":{"name":"read","arguments":"{\"z\": 1, \"a\": \"\\u00e9\"}"}},
		{"id":"c2","type":"function","function":{"name":"read","arguments":""}}]},
	{"role":"tool","tool_call_id":"c1","content":"one"},{"role":"tool","tool_call_id":"c2","content":"two"},
	{"role":"user","content":"Go on"},{"role":"system","content":"Late rule."}]}`,

	messagesPath: `{"max_tokens":9,"tools":[{"name":"read","description":"Reads.","input_schema":` + schema + `}],"system":"Be brief.",
	"messages":[{"role":"user","content":[{"type":"text","text":"Look"},{"type":"image","source":{"type":"base64","data":"UE5H"}}]},
	{"role":"assistant","content":[{"type":"thinking","thinking":"Hm.","signature":"x"},{"type":"text","text":"Sure."}]},
	{"role":"assistant","content":[{"type":"tool_use","id":"c1","name":"read","input":{"z": 1, "a": "é"}},{"type":"tool_use","id":"c2","name":"read","input":{}}]},
	{"role":"user","content":[{"type":"tool_result","tool_use_id":"c1","content":"one"},
		{"type":"tool_result","tool_use_id":"c2","content":[{"type":"text","text":"two"}]},{"type":"text","text":"Go on"}]},
	{"role":"system","content":"Late rule."}]}`,

	responsesPath: `{"tools":[{"type":"function","name":"read","description":"Reads.","parameters":` + schema + `}],"instructions":"Be brief.",
	"input":[{"role":"user","content":[{"type":"input_text","text":"Look"},{"type":"input_image","image_url":"data:image/png;base64,UE5H"}]},
	{"type":"reasoning","summary":[],"content":[{"type":"reasoning_text","text":"Hm."}],"encrypted_content":null},
	{"type":"message","role":"assistant","content":[{"type":"output_text","text":"Sure."}]},
	{"type":"function_call","call_id":"c1","name":"read","arguments":"{\"z\":1,\"a\":\"é\"}"},{"type":"function_call","call_id":"c2","name":"read","arguments":"{}"},
	{"type":"function_call_output","call_id":"c1","output":"one"},{"type":"function_call_output","call_id":"c2","output":[{"type":"input_text","text":"two"}]},
	{"role":"user","content":"Go on"},{"role":"system","content":"Late rule."}]}`,
}

func TestProtocolsAgreeOnAConversation(t *testing.T) {
	text := func(s string) []chat.Part { return []chat.Part{{Text: s}} }
	messages := []chat.Message{
		{Role: chat.System, Parts: text("Be brief.")},
		{Role: chat.User, Parts: []chat.Part{{Text: "Look"}, {Image: []byte("PNG")}}},
		{Role: chat.Assistant, Reasoning: "Hm.", Parts: text("Sure."), ToolCalls: []chat.ToolCall{
			{ID: "c1", Name: "read", Arguments: `{"z":1,"a":"é"}`}, {ID: "c2", Name: "read", Arguments: "{}"},
		}},
		{Role: chat.ToolResult, ToolCallID: "c1", Parts: text("one")},
		{Role: chat.ToolResult, ToolCallID: "c2", Parts: text("two")},
		{Role: chat.User, Parts: text("Go on")},
		{Role: chat.System, Parts: text("Late rule.")},
	}
	tools := []chat.Tool{{Name: "read", Description: "Reads.", Parameters: []byte(schema)}}
	places := map[string]string{chatPath: "messages[5]", messagesPath: "messages[3]", responsesPath: "input[7]"}
	for path, body := range oneConversation {
		wide, _ := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(body)
		for _, saved := range []string{body, "\ufeff" + strings.ReplaceAll(body, "\n", "\r\n"), wide} {
			req, err := ParseRequest([]byte(saved))
			if err != nil {
				t.Fatal(path, err)
			}
			if want := translate(t, path, body).Protocol; req.Protocol != want || req.Messages[5].Where != places[path] {
				t.Errorf("%s was read as %s, with the user's turn at %s", want, req.Protocol, req.Messages[5].Where)
			}
			for i := range req.Messages {
				req.Messages[i].Where = ""
			}
			if !reflect.DeepEqual(req.Messages, messages) || !reflect.DeepEqual(req.Tools, tools) || req.Ignored != nil {
				t.Errorf("%s:\n%+v\n%+v\nignored %q", path, req.Messages, req.Tools, req.Ignored)
			}
		}
	}
}

func TestOptions(t *testing.T) {
	const chatTool, ownTool = `"tools":[{"type":"function","function":{"name":"f"}}]`, `"tools":[{"type":"function","name":"f","input_schema":{}}]`
	forced := chat.ToolChoice{Mode: "required", Name: "f"}
	format := &chat.Format{Schema: []byte(schema)}
	for _, c := range []struct {
		path, fields, name string
		want               any
	}{
		{chatPath, `"temperature":0,"top_k":40.0,"min_p":0.1,"stop":"x","logit_bias":null,"logprobs":true`, "Sampling",
			chat.Sampling{Temperature: new(0.0), TopK: new(40), MinP: new(0.1), Stop: []string{"x"}, TopLogprobs: new(0)}},
		{messagesPath, `"top_p":0.5,"stop_sequences":["x"]`, "Sampling", chat.Sampling{TopP: new(0.5), Stop: []string{"x"}}},
		{textPath, `"logprobs":3,"stop":null`, "Sampling", chat.Sampling{TopLogprobs: new(3)}},
		{responsesPath, `"include":["message.output_text.logprobs"]`, "Sampling", chat.Sampling{TopLogprobs: new(0)}},
		{chatPath, `"max_tokens":5,"max_completion_tokens":7`, "MaxTokens", new(7)},
		{chatPath, `"max_tokens":-1`, "MaxTokens", (*int)(nil)},
		{responsesPath, `"prompt_cache_options":{"prewarm":true}`, "MaxTokens", new(0)},
		{textPath, `"prompt":[5,6]`, "Raw", &chat.Raw{Tokens: []int32{5, 6}}},
		{textPath, `"prompt":[[5,6]]`, "Raw", &chat.Raw{Tokens: []int32{5, 6}}},
		{textPath, `"prompt":"cut \ud83d"`, "Raw", &chat.Raw{Text: "cut \ufffd"}},
		{chatPath, `"response_format":{"type":"json_schema","json_schema":{"name":"n","schema":` + schema + `}}`, "Format", format},
		{chatPath, `"response_format":{"type":"json_object"}`, "Format", &chat.Format{}},
		{messagesPath, `"output_config":{"format":{"type":"json_schema","schema":` + schema + `}}`, "Format", format},
		{responsesPath, `"text":{"format":{"type":"json_schema","schema":` + schema + `}}`, "Format", format},
		{chatPath, chatTool + `,"tool_choice":{"type":"function","function":{"name":"f"}}`, "ToolChoice", forced},
		{messagesPath, ownTool + `,"tool_choice":{"type":"tool","name":"f"}`, "ToolChoice", forced},
		{responsesPath, ownTool + `,"tool_choice":{"type":"function","name":"f"}`, "ToolChoice", forced},
		{messagesPath, ownTool + `,"tool_choice":{"type":"any","disable_parallel_tool_use":true}`, "ParallelToolCalls", new(false)},
		{chatPath, `"reasoning_effort":"none"`, "Reasoning", chat.Reasoning{Enabled: new(false)}},
		{responsesPath, `"reasoning":{"effort":"high","summary":"auto"}`, "Reasoning", chat.Reasoning{Effort: "high"}},
		{messagesPath, `"thinking":{"type":"enabled","budget_tokens":64}`, "Reasoning", chat.Reasoning{Enabled: new(true), Budget: new(64)}},
		{messagesPath, `"cache_control":{"type":"ephemeral","ttl":"1h"}`, "Cache", chat.CacheHints{Marker: &chat.Marker{TTL: time.Hour}}},
		{chatPath, `"user_id":"u","prompt_cache_retention":"24h"`, "Cache", chat.CacheHints{Key: "u", Retention: "24h"}},
		{responsesPath, `"prompt_cache_key":"k","prompt_cache_options":{"mode":"explicit","ttl":"12h"}`, "Cache",
			chat.CacheHints{Key: "k", Explicit: true, TTL: 12 * time.Hour}},
		{responsesPath, `"input":[{"role":"user","content":[{"type":"input_text","text":"a","prompt_cache_breakpoint":{"mode":"explicit"}}]}]`, "Messages",
			[]chat.Message{{Role: chat.User, Where: "input[0]", Parts: []chat.Part{{Text: "a", Marker: &chat.Marker{}}}}}},
	} {
		req := translate(t, c.path, with(c.path, c.fields))
		if got := reflect.ValueOf(*req).FieldByName(c.name).Interface(); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s %s: %s is %+v, want %+v", c.path, c.fields, c.name, got, c.want)
		}
	}
}

func TestEngineControlsAreDroppedAndListed(t *testing.T) {
	for path := range hello {
		plain := translate(t, path, with(path, ""))
		req := translate(t, path, with(path, `"id_slot":1,"filename":"x","n_keep":3,"unset":null`))
		if want := []string{"filename", "id_slot", "n_keep"}; !slices.Equal(req.Ignored, want) {
			t.Errorf("%s ignored %q, want %q", path, req.Ignored, want)
		}
		if req.Ignored, req.Arrived = nil, plain.Arrived; !reflect.DeepEqual(req, plain) {
			t.Errorf("%s: the controls changed the request to %+v", path, req)
		}
	}
}

func TestClaudeCodesStampCostsNoReuse(t *testing.T) {
	const rules = `{"type":"text","text":"Rules.","cache_control":{"type":"ephemeral"}}`
	const stamp = "x-anthropic-billing-header: cc_version=2.1.7.a3f; cc_entrypoint=cli; cch=9b1c0;"
	for _, system := range []string{`[{"type":"text","text":"` + stamp + `"},` + rules + `]`, `"` + stamp + `\nRules."`, `"` + stamp + `Rules."`} {
		if got := translate(t, messagesPath, with(messagesPath, `"system":`+system)).Messages[0].Text(); got != "Rules." {
			t.Errorf("%s became %q", system, got)
		}
	}
}

func TestAnthropicBlocks(t *testing.T) {
	req := translate(t, messagesPath, with(messagesPath, `
	"tools":[{"name":"f","input_schema":{}},{"type":"web_search_20250305","name":"web_search","cache_control":{"type":"ephemeral","ttl":"1h"}}],
	"messages":[{"role":"assistant","content":[{"type":"redacted_thinking","data":"x"},{"type":"server_tool_use","input":{}},
		{"type":"web_search_tool_result","content":{"type":"web_search_tool_result_error"}},{"type":"tool_use","id":"c","name":"f"}]},
	{"role":"user","content":[{"type":"document","title":"T","source":{"type":"text","data":"Body"}},
		{"type":"tool_result","tool_use_id":"c","is_error":true,"content":"no file","cache_control":{"type":"ephemeral"}},
		{"type":"search_result","source":"wiki","content":[{"type":"text","text":"Found"}]}]}]`))
	var texts []string
	for _, m := range req.Messages {
		texts = append(texts, string(m.Role)+":"+m.Text())
	}
	if want := []string{"assistant:", "user:T\nBody", "tool:Error: no file", "user:wiki\nFound"}; !slices.Equal(texts, want) {
		t.Errorf("got %q, want %q", texts, want)
	}
	if want := []string{"tool web_search_20250305", "block server_tool_use", "block web_search_tool_result"}; !slices.Equal(req.Ignored, want) {
		t.Errorf("ignored %q, want %q", req.Ignored, want)
	}
	if len(req.Tools) != 1 || req.Tools[0].Marker.TTL != time.Hour || req.Messages[2].Parts[0].Marker == nil {
		t.Errorf("a marker was lost: %+v", req)
	}
}

func TestBadInputNamesItsCause(t *testing.T) {
	repeat := func(item string, n int) string { return "[" + strings.Repeat(item+",", n-1) + item + "]" }
	user := func(blocks ...string) string {
		return `"messages":[{"role":"user","content":[` + strings.Join(blocks, ",") + `]}]`
	}
	marked := func(ttl string) string {
		return fmt.Sprintf(`{"type":"text","text":"a","cache_control":{"type":"ephemeral","ttl":%q}}`, ttl)
	}
	short, long := marked("5m"), marked("1h")
	for _, c := range []struct{ path, fields, want string }{
		{chatPath, `"temperature":"hot"`, "temperature: expected a number, got a string"},
		{chatPath, `"top_k":1.5`, "top_k: expected a whole number"},
		{chatPath, `"x":tru`, "not valid JSON"},
		{chatPath, `"messages":[]`, "messages: send at least one"},
		{chatPath, `"messages":{}`, "messages: expected an array, got an object"},
		{chatPath, `"messages":[{"role":"user"}]`, "messages[0].content"},
		{chatPath, `"messages":[{"role":"user","content":7}]`, "messages[0].content: expected a string or an array, got a number"},
		{chatPath, `"messages":[{"role":"robot","content":"a"}]`, `messages[0].role: "robot"`},
		{chatPath, user(`{"type":"input_audio"}`), `messages[0].content[0].type: "input_audio"`},
		{chatPath, user(`{"type":"image_url","image_url":{"url":"https://images.test/a.png"}}`), "never fetched"},
		{chatPath, user(`{"type":"image_url","image_url":"file://a.png"}`), "never fetched"},
		{chatPath, user(`{"type":"image_url","image_url":"data:image/png;base64,!"}`), "not base64"},
		{chatPath, `"tools":[{"type":"function","function":{"name":"f","parameters":[]}}]`, "tools[0].function.parameters: expected an object"},
		{chatPath, `"tool_choice":{"type":"function","function":{"name":"g"}}`, `no tool is named "g"`},
		{chatPath, `"tool_choice":"required"`, "no tool to call"},
		{chatPath, `"response_format":{"type":"yaml"}`, `response_format.type: "yaml"`},
		{chatPath, `"max_tokens":-5`, "max_tokens: -5"},
		{chatPath, `"n":0`, "n: 0"},
		{chatPath, `"mirostat":3`, "mirostat: 3"},
		{chatPath, `"logit_bias":"none"`, "logit_bias: expected an array or an object"},
		{chatPath, `"grammar":"root ::= ` + strings.Repeat("(", 50_000) + `"`, "grammar: more opening parentheses"},
		{chatPath, `"json_schema":{"pattern":"` + strings.Repeat(`\u0028`, 50_000) + `"}`, "schema: more opening parentheses"},
		{chatPath, `"repeat_last_n":2000000000`, "repeat_last_n"},
		{chatPath, `"prompt_cache_options":{"ttl":"5m"}`, `prompt_cache_options.ttl: "5m" is not one of 30m, 12h`},
		{chatPath, `"x":` + strings.Repeat("[", 1000), "limit of 128 levels"},
		{chatPath, `"x":` + repeat("0", wire.MaxValues+1), "limit of 2000000"},
		{chatPath, `"x":` + repeat("{}", wire.MaxObjects), "limit of 500000"},
		{chatPath, `"messages":` + repeat(`{}`, wire.MaxMessages+1), "limit of 20000"},
		{chatPath, `"tools":` + repeat(`{"function":{"name":"f"}}`, wire.MaxTools+1), "limit of 2000"},
		{chatPath, `"stop":` + repeat(`"a"`, wire.MaxStops+1), "limit of 256"},
		{textPath, `"prompt":""`, "prompt: send a prompt"},
		{textPath, `"prompt":[1,"a"]`, "prompt[1]: expected a whole number"},
		{textPath, `"prompt":[-1]`, "negative"},
		{textPath, `"prompt":["a","b"],"n":100`, "limit of 128"},
		{responsesPath, `"previous_response_id":"resp_1"`, "Previous response with id 'resp_1' not found"},
		{responsesPath, `"input":3`, "input: expected a string or an array"},
		{responsesPath, `"input":[{"role":"user","content":[{"type":"input_image","image_url":"https://images.test/a"}]}]`, "never fetched"},
		{responsesPath, `"input":[{"role":"user","content":[{"type":"input_file","file_id":"f"}]}]`, "never fetched"},
		{responsesPath, `"tools":[{"type":"function","name":"a__b"},{"type":"namespace","name":"a","tools":[{"type":"function","name":"b"}]}]`, "another tool"},
		{messagesPath, `"max_tokens":null`, "max_tokens: Field required"},
		{messagesPath, `"system":{}`, "system: expected a string or an array"},
		{messagesPath, user(`{"type":"image","source":{"type":"url","url":"https://images.test/a"}}`), "never fetched"},
		{messagesPath, user(`{"type":"document","source":{"type":"base64","data":"UE5H"}}`), "PDFs"},
		{messagesPath, user(short, short, short, short, short), "A maximum of 4 blocks with cache_control may be provided. Found 5."},
		{messagesPath, user(short, short, short, short, `{"type":"text","text":"b"}`) + `,"cache_control":{"type":"ephemeral"}`, "Found 5."},
		{messagesPath, user(short, long), "messages.0.content.1.cache_control.ttl"},
		{messagesPath, user(long) + `,"cache_control":{"type":"ephemeral"}`, "cache_control.ttl: it differs"},
		{messagesPath, user(marked("2h")), `"2h" is not one of 5m, 1h`},
		{messagesPath, user(`{"type":"text","text":"","cache_control":{"type":"ephemeral"}}`), "cannot be set for empty text"},
		{messagesPath, `"max_tokens":0,"stream":true`, "stream: true"},
		{messagesPath, `"max_tokens":0,"thinking":{"type":"enabled"}`, "thinking"},
		{messagesPath, `"max_tokens":0,"tool_choice":{"type":"any"}`, "tool_choice"},
	} {
		f := new(fake)
		w := call(New(f, Config{}), c.path, with(c.path, c.fields))
		message := strings.ReplaceAll(w.Body.String(), `\"`, `"`)
		if w.Code/100 != 4 || !strings.Contains(message, c.want) || !strings.Contains(message, "invalid_request_error") || len(f.requests) > 0 {
			t.Errorf("%s %.100s: %d %s, want %s", c.path, c.fields, w.Code, message, c.want)
		}
	}
	// The top-level marker takes no slot when the last block has one like it.
	translate(t, messagesPath, with(messagesPath, user(long, short, short, short)+`,"cache_control":{"type":"ephemeral"}`))
}
