package server

import (
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/openai/openai-go/v4"
	"github.com/openai/openai-go/v4/option"
	"github.com/tidwall/gjson"

	"github.com/warmkv/warmkv/internal/chat"
)

func listen(t *testing.T, f *fake) string {
	s := httptest.NewServer(New(f, Config{}))
	t.Cleanup(s.Close)
	return s.URL
}

func stream(t *testing.T, f *fake, path, fields string) []string {
	t.Helper()
	return events(t, call(New(f, Config{}), path, with(path, `"stream":true,`+fields)).Body)
}

func TestChatReply(t *testing.T) {
	client := openai.NewClient(option.WithBaseURL(listen(t, busyAnswer())+"/v1"), option.WithAPIKey("k"),
		option.WithUnsafeAllowHTTP())
	params := openai.ChatCompletionNewParams{Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("hi")}}
	whole, err := client.Chat.Completions.New(t.Context(), params)
	if err != nil {
		t.Fatal(err)
	}
	expect(t, whole.RawJSON(), "warmkv.id", "r1", "choices.0.message.reasoning_content", "Hmm.", "usage.total_tokens", "1009",
		"usage.prompt_tokens_details.cache_write_tokens", "260", "usage.prompt_cache_hit_tokens", "700", "usage.prompt_cache_miss_tokens", "300")

	params.StreamOptions.IncludeUsage = openai.Bool(true)
	var sum openai.ChatCompletionAccumulator
	s := client.Chat.Completions.NewStreaming(t.Context(), params)
	for s.Next() {
		if !sum.AddChunk(s.Current()) {
			t.Errorf("the SDK refused %s", s.Current().RawJSON())
		}
	}
	if s.Err() != nil {
		t.Fatal(s.Err())
	}
	expect(t, s.Current().RawJSON(), "warmkv.id", "r1", "choices", "[]")
	for _, reply := range []*openai.ChatCompletion{whole, &sum.ChatCompletion} {
		c := reply.Choices[0]
		if c.Message.Content != "Let me look." || c.FinishReason != "tool_calls" || reply.Usage.PromptTokensDetails.CachedTokens != 700 ||
			len(c.Message.ToolCalls) != 2 || c.Message.ToolCalls[0].Function.Arguments != `{"z":1,"a":2}` || c.Message.ToolCalls[1].ID != "c2" {
			t.Errorf("%+v", reply)
		}
	}
}

func TestChatStreamSendsOnlyWhatWasAskedFor(t *testing.T) {
	all := stream(t, busyAnswer(), chatPath, `"n":1`)
	if joined := strings.Join(all, ""); strings.Contains(joined, `"choices":[]`) || strings.Contains(joined, "prompt_progress") || all[len(all)-1] != "[DONE]" {
		t.Errorf("%q", all)
	}
	expect(t, all[len(all)-2], "choices.0.finish_reason", "tool_calls", "warmkv.id", "r1")
	expect(t, stream(t, busyAnswer(), chatPath, `"return_progress":true`)[0], "prompt_progress.processed", "800")
}

func TestSeveralChoices(t *testing.T) {
	f := &fake{output: []chat.Event{{Text: "é", Logprobs: []chat.Logprob{{Token: "é", Logprob: -1}}}, {Text: "!", Logprobs: []chat.Logprob{{Token: "!"}}}}}
	h := New(f, Config{})
	expect(t, call(h, chatPath, with(chatPath, `"n":2,"seed":5`)).Body.String(), "choices.#.index", "[0,1]",
		"usage.prompt_tokens", "1000", "usage.completion_tokens", "18", "choices.1.logprobs.content.0.top_logprobs", "[]")
	if *f.requests[0].Sampling.Seed == *f.requests[1].Sampling.Seed {
		t.Error("both choices have one seed, and would be the same")
	}
	expect(t, call(h, textPath, `{"prompt":["a","b"],"n":2,"echo":true}`).Body.String(),
		"choices.#.text", `["aé!","aé!","bé!","bé!"]`, "usage.prompt_tokens", "2000")
	expect(t, call(h, textPath, `{"prompt":"abc","logprobs":0}`).Body.String(),
		"choices.0.logprobs.text_offset", "[3,4]", "choices.0.logprobs.token_logprobs", "[-1,0]")
	all := stream(t, f, textPath, `"n":2`)
	expect(t, "["+strings.Join(all[:len(all)-1], ",")+"]", "#.choices.0.index", "[0,0,0,1,1,1]", "#.warmkv.id", `["r1"]`)
}

func TestAnthropicReply(t *testing.T) {
	client := anthropic.NewClient(anthropicoption.WithBaseURL(listen(t, busyAnswer())), anthropicoption.WithAPIKey("k"))
	params := anthropic.MessageNewParams{
		MaxTokens: 9, Messages: []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock("hi"))},
		CacheControl: anthropic.CacheControlEphemeralParam{TTL: "1h"},
	}
	whole, err := client.Messages.New(t.Context(), params)
	if err != nil {
		t.Fatal(err)
	}
	var sum anthropic.Message
	s := client.Messages.NewStreaming(t.Context(), params)
	for s.Next() {
		if err := sum.Accumulate(s.Current()); err != nil {
			t.Fatal(err)
		}
	}
	if s.Err() != nil {
		t.Fatal(s.Err())
	}
	for _, reply := range []string{whole.RawJSON(), sum.RawJSON()} {
		expect(t, reply, "content.#.type", `["thinking","text","tool_use","tool_use"]`, "content.0.thinking", "Hmm.", "content.0.signature", "warmkv",
			"content.1.text", "Let me look.", "content.2.input", `{"z":1,"a":2}`, "content.3.input", "{}", "stop_reason", "tool_use",
			"usage.input_tokens", "40", "usage.cache_read_input_tokens", "700", "usage.cache_creation_input_tokens", "260",
			"usage.cache_creation.ephemeral_1h_input_tokens", "260", "usage.output_tokens", "9")
	}
	expect(t, whole.RawJSON(), "warmkv.id", "r1")
	expect(t, s.Current().RawJSON(), "type", "message_stop", "warmkv.id", "r1")
}

func TestAnthropicStopReasons(t *testing.T) {
	answer := func(f *fake) string {
		return call(New(f, Config{}), messagesPath, with(messagesPath, "")).Body.String()
	}
	expect(t, answer(&fake{stop: "END"}), "stop_reason", "stop_sequence", "stop_sequence", "END", "content", "[]")
	cut := &fake{finish: chat.Length, output: []chat.Event{{ToolCalls: []chat.ToolCallDelta{{ID: "c", Name: "f", Arguments: `{"a":`}}}}}
	expect(t, answer(cut), "stop_reason", "max_tokens", "content.0.input", "{}")
}

func TestTextInsideACallDoesNotSplitIt(t *testing.T) {
	f := &fake{output: []chat.Event{
		{ToolCalls: []chat.ToolCallDelta{{ID: "c", Name: "f", Arguments: `{"a":`}}}, {Text: "x", ToolCalls: []chat.ToolCallDelta{{Arguments: `1}`}}},
	}}
	all := stream(t, f, responsesPath, `"store":false`)
	expect(t, all[len(all)-1], "response.output.#", "2", "response.output.0.arguments", `{"a":1}`, "response.output.1.content.0.text", "x")
}

func TestResponsesReply(t *testing.T) {
	whole := call(New(busyAnswer(), Config{}), responsesPath, with(responsesPath, `"prompt_cache_options":{"ttl":"12h"}`)).Body.String()
	all := stream(t, busyAnswer(), responsesPath, `"prompt_cache_options":{"ttl":"12h"}`)
	last := all[len(all)-1]
	for _, reply := range []string{whole, gjson.Get(last, "response").Raw} {
		expect(t, reply, "status", "completed", "output.#.type", `["reasoning","message","function_call","function_call"]`,
			"output.0.content.0.text", "Hmm.", "output.1.content.0.text", "Let me look.", "output.2.arguments", `{"z":1,"a":2}`,
			"output.3.call_id", "c2", "prompt_cache_options.ttl", "12h", "usage.input_tokens", "1000",
			"usage.input_tokens_details", `{"cached_tokens":700,"cache_write_tokens":260}`, "usage.output_tokens_details.reasoning_tokens", "2")
	}
	expect(t, whole, "warmkv.id", "r1")
	expect(t, last, "warmkv.id", "r1")
	var types []string
	for i, e := range all {
		if gjson.Get(e, "sequence_number").Int() != int64(i) {
			t.Errorf("event %d is %s", i, e)
		}
		types = append(types, strings.TrimPrefix(gjson.Get(e, "type").Str, "response."))
	}
	prose := func(kind string) string {
		return "output_item.added content_part.added " + kind + ".delta " + kind + ".done content_part.done output_item.done "
	}
	const call = "output_item.added function_call_arguments.delta function_call_arguments.done output_item.done "
	want := "created in_progress " + prose("reasoning_text") + prose("output_text") + call + call + "completed"
	if got := strings.Join(slices.Compact(types), " "); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}

	all = stream(t, &fake{finish: chat.Length, output: []chat.Event{{Text: "a"}}}, responsesPath, `"store":false`)
	expect(t, all[len(all)-1], "type", "response.incomplete", "response.incomplete_details.reason", "max_output_tokens")
}

func TestNamespacedAndCustomToolsWorkBothWays(t *testing.T) {
	const tools = `"tools":[{"type":"web_search"},
		{"type":"custom","name":"patch","description":"Edits.","format":{"type":"grammar","syntax":"lark","definition":"start: /.+/"}},
		{"type":"namespace","name":"mcp__notes__","description":"Notes.","tools":[{"type":"function","name":"find","parameters":{}}]}]`
	calls := []chat.ToolCall{{ID: "c1", Name: "patch", Arguments: `{"input":"a\n\"b\""}`}, {ID: "c2", Name: "mcp__notes__find", Arguments: `{"q":1}`}}
	f := &fake{finish: chat.CalledTools}
	for i, c := range calls {
		f.output = append(f.output, chat.Event{ToolCalls: []chat.ToolCallDelta{{Index: i, ID: c.ID, Name: c.Name, Arguments: c.Arguments}}})
	}
	all := stream(t, f, responsesPath, tools)
	req := f.last()
	if len(req.Tools) != 2 || !strings.Contains(req.Tools[0].Description, "start: /.+/") || req.Tools[1].Name != calls[1].Name ||
		!slices.Equal(req.Ignored, []string{"tool web_search", "grammar of tool patch"}) {
		t.Errorf("tools %+v, ignored %q", req.Tools, req.Ignored)
	}
	output := gjson.Get(all[len(all)-1], "response.output").Raw
	expect(t, output, "0.type", "custom_tool_call", "0.input", "a\n\"b\"", "1.name", "find", "1.namespace", "mcp__notes__")

	next := translate(t, responsesPath, `{`+tools+`,"input":`+strings.TrimSuffix(output, "]")+`,{"type":"custom_tool_call_output","call_id":"c1","output":"ok"}]}`)
	if !slices.Equal(next.Messages[0].ToolCalls, calls) || next.Messages[1].ToolCallID != "c1" {
		t.Errorf("the calls came back as %+v", next.Messages)
	}
}

func TestRefusalsKeepTheirStatus(t *testing.T) {
	full := New(&fake{refusal: chat.Overflow(5000, 4096)}, Config{})
	busy := New(&fake{refusal: &chat.Error{Kind: chat.Busy, RetryAfter: 2500 * time.Millisecond}}, Config{})
	for path := range hello {
		if w := call(busy, path, with(path, `"stream":true`)); w.Code != 429 || w.Header().Get("Retry-After") != "3" {
			t.Errorf("%s with a full queue: %d %v", path, w.Code, w.Header())
		}
		w := call(full, path, with(path, `"stream":true`))
		if w.Code != 400 {
			t.Errorf("%s with a full context: %d", path, w.Code)
		}
		if path == messagesPath {
			expect(t, w.Body.String(), "type", "error", "error.message", "prompt is too long: 5000 tokens > 4096 maximum")
		} else {
			expect(t, w.Body.String(), "error.code", "context_length_exceeded")
		}
	}
}

func TestABrokenStreamEndsWithItsProtocolsError(t *testing.T) {
	for path, field := range map[string]string{
		chatPath: "error.message", textPath: "error.message", messagesPath: "error.message", responsesPath: "response.error.message",
	} {
		all := stream(t, &fake{output: []chat.Event{{Text: "a"}}, fault: chat.Errorf(chat.Unavailable, "engine gone")}, path, `"seed":1`)
		expect(t, all[len(all)-1], field, "engine gone")
	}
}
