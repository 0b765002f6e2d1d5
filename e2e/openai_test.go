package e2e

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/openai/openai-go/v4"
	"github.com/openai/openai-go/v4/option"
	"github.com/openai/openai-go/v4/shared"
	"github.com/tidwall/gjson"

	"github.com/warmkv/warmkv/bench/child"
)

// handbook is a system prompt of many blocks. Each test has a key of its own, so it is cold for each.
var handbook = strings.Repeat("Answer from the handbook, and name the page. ", 50)

// lookupSchema is the parameters of the tool that the SDK tests offer.
var lookupSchema = map[string]any{
	"type": "object", "required": []string{"page"}, "additionalProperties": false,
	"properties": map[string]any{"page": map[string]any{"type": "integer", "minimum": 1, "maximum": 9}},
}

// TestSDKs drives one server with the providers' own clients.
func TestSDKs(t *testing.T) {
	s := serve(t, "--ctx", "4096", "--slots", "2")
	for _, c := range []struct {
		name string
		run  func(*testing.T, *child.Server)
	}{
		{"chat hits", chatHits}, {"chat tools", chatTools}, {"chat options", chatOptions}, {"text completions", textCompletions},
		{"bad input keeps the cache", badInputKeepsTheCache}, {"hanging up", hangingUpStopsTheEngine},
		{"messages hit", messagesHit}, {"messages tools", messagesTools}, {"messages refusals", messagesRefusals},
		{"responses hit", responsesHit}, {"responses tools", responsesTools}, {"across protocols", onePrefixInEveryProtocol},
	} {
		t.Run(c.name, func(t *testing.T) { c.run(t, s) })
	}
}

func openAIClient(t *testing.T, s *child.Server) *openai.Client {
	return new(openai.NewClient(option.WithBaseURL(s.URL+"/v1"), option.WithUnsafeAllowHTTP(),
		option.WithAPIKey(t.Name()), option.WithMaxRetries(0)))
}

func chatQuestion(question string) openai.ChatCompletionNewParams {
	return openai.ChatCompletionNewParams{
		Model: "any", MaxTokens: openai.Int(8), Temperature: openai.Float(0),
		Messages: []openai.ChatCompletionMessageParamUnion{openai.SystemMessage(handbook), openai.UserMessage(question)},
	}
}

// succeeds is for a call with a result and an error: succeeds(f())(t).
func succeeds[T any](v T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return v
	}
}

// streamChat gives a streamed reply's sum and its receipt.
func streamChat(t *testing.T, client *openai.Client, params openai.ChatCompletionNewParams) (openai.ChatCompletion, gjson.Result) {
	t.Helper()
	params.StreamOptions.IncludeUsage = openai.Bool(true)
	var sum openai.ChatCompletionAccumulator
	stream := client.Chat.Completions.NewStreaming(t.Context(), params)
	for stream.Next() {
		sum.AddChunk(stream.Current())
	}
	if stream.Err() != nil {
		t.Fatal(stream.Err())
	}
	return sum.ChatCompletion, gjson.Get(stream.Current().RawJSON(), "warmkv")
}

// reusedAllBut checks that a prompt was reused up to its last few tokens.
func reusedAllBut(t *testing.T, few, reused, prompt int64) {
	t.Helper()
	if reused < prompt-few || reused >= prompt || prompt < 4*few {
		t.Errorf("reused %d of %d tokens, want all but at most %d", reused, prompt, few)
	}
}

func chatHits(t *testing.T, s *child.Server) {
	client := openAIClient(t, s)
	cold := succeeds(client.Chat.Completions.New(t.Context(), chatQuestion("First?")))(t)
	if cold.Usage.PromptTokensDetails.CachedTokens != 0 || cold.Choices[0].FinishReason != "length" || cold.Usage.CompletionTokens != 8 {
		t.Errorf("cold: %s", cold.RawJSON())
	}
	again, _ := streamChat(t, client, chatQuestion("First?"))
	if text := cold.Choices[0].Message.Content; text == "" || again.Choices[0].Message.Content != text {
		t.Errorf("whole and cold it said %q, streamed and warm %q", text, again.Choices[0].Message.Content)
	}

	warm, receipt := streamChat(t, client, chatQuestion("Second?"))
	cached := warm.Usage.PromptTokensDetails.CachedTokens
	reusedAllBut(t, 64, cached, warm.Usage.PromptTokens)
	if receipt.Get("reused_tokens").Int() != cached || receipt.Get("ttft_ms").Float() <= 0 || receipt.Get("bill.billed_usd").Float() <= 0 {
		t.Errorf("%d cached tokens, and the receipt %s", cached, receipt)
	}
	fetch := func(opts ...option.RequestOption) error {
		return client.Get(t.Context(), "../warmkv/receipts/"+receipt.Get("id").Str, nil, new([]byte), opts...)
	}
	if own, other := fetch(), fetch(option.WithAPIKey("stranger")); own != nil || other == nil {
		t.Errorf("the receipt for its tenant: %v; for another: %v", own, other)
	}

	for name, apart := range map[string]option.RequestOption{"key": option.WithAPIKey("stranger"), "salt": option.WithJSONSet("cache_salt", "x")} {
		reply := succeeds(client.Chat.Completions.New(t.Context(), chatQuestion("Second?"), apart))(t)
		if n := reply.Usage.PromptTokensDetails.CachedTokens; n != 0 {
			t.Errorf("another %s reused %d tokens", name, n)
		}
	}
	if models := succeeds(client.Models.List(t.Context()))(t); gjson.Get(models.Data[0].RawJSON(), "context_length").Int() != 4096 {
		t.Errorf("models: %s", models.RawJSON())
	}
}

func chatTools(t *testing.T, s *child.Server) {
	client := openAIClient(t, s)
	params := chatQuestion("Where?")
	params.MaxTokens = openai.Int(300)
	params.Tools = []openai.ChatCompletionToolUnionParam{
		openai.ChatCompletionFunctionTool(shared.FunctionDefinitionParam{Name: "other", Parameters: lookupSchema}),
		openai.ChatCompletionFunctionTool(shared.FunctionDefinitionParam{Name: "lookup", Parameters: lookupSchema}),
	}
	params.ToolChoice = openai.ToolChoiceOptionFunctionToolChoice(openai.ChatCompletionNamedToolChoiceFunctionParam{Name: "lookup"})
	first, _ := streamChat(t, client, params)
	choice := first.Choices[0]
	if choice.FinishReason != "tool_calls" || len(choice.Message.ToolCalls) == 0 {
		t.Fatalf("no call: %+v", choice)
	}
	call := choice.Message.ToolCalls[0]
	if call.ID == "" || call.Function.Name != "lookup" || gjson.Get(call.Function.Arguments, "page").Int() < 1 {
		t.Errorf("the call is %+v", call)
	}

	params.Messages = append(params.Messages, choice.Message.ToParam(), openai.ToolMessage("It is there.", call.ID))
	params.ToolChoice, params.MaxTokens = openai.ChatCompletionToolChoiceOptionUnionParam{}, openai.Int(1)
	second := succeeds(client.Chat.Completions.New(t.Context(), params))(t)
	if n := second.Usage.PromptTokensDetails.CachedTokens; n < first.Usage.PromptTokens {
		t.Errorf("turn two reused %d tokens of turn one's %d", n, first.Usage.PromptTokens)
	}
}

func chatOptions(t *testing.T, s *child.Server) {
	client := openAIClient(t, s)
	ask := func(opts ...option.RequestOption) *openai.ChatCompletion {
		t.Helper()
		return succeeds(client.Chat.Completions.New(t.Context(), chatQuestion("How?"), opts...))(t)
	}
	set := option.WithJSONSet

	plain := ask(set("logprobs", true), set("top_logprobs", 3)).Choices[0]
	if l := plain.Logprobs.Content; len(l) != 8 || len(l[0].TopLogprobs) != 3 || l[0].Logprob >= 0 || l[0].Token != l[0].TopLogprobs[0].Token {
		t.Fatalf("logprobs: %s", plain.Logprobs.RawJSON())
	}
	stop := plain.Logprobs.Content[3].Token
	want, _, _ := strings.Cut(plain.Message.Content, stop)
	if got := ask(set("stop", stop)).Choices[0]; got.Message.Content != want || got.FinishReason != "stop" {
		t.Errorf("%q with the stop %q became %s", plain.Message.Content, stop, got.RawJSON())
	}
	object := ask(set("max_tokens", 200), set("response_format.type", "json_schema"), set("response_format.json_schema.schema", lookupSchema))
	if text := object.Choices[0].Message.Content; !gjson.Valid(text) || gjson.Get(text, "page").Int() < 1 {
		t.Errorf("with a schema it said %q", text)
	}
	if text := ask(set("response_format.type", "json_object")).Choices[0].Message.Content; !strings.HasPrefix(strings.TrimSpace(text), "{") {
		t.Errorf("asked for JSON, it said %q", text)
	}
	if thought := ask(set("reasoning_effort", "low")); gjson.Get(thought.RawJSON(), "choices.0.message.reasoning_content").Str == "" {
		t.Errorf("no reasoning in %s", thought.RawJSON())
	}
	if two := ask(set("n", 2), set("temperature", 2), set("seed", 1)).Choices; len(two) != 2 || two[0].Message.Content == two[1].Message.Content {
		t.Errorf("two choices: %+v", two)
	}
}

func textCompletions(t *testing.T, s *child.Server) {
	client := openAIClient(t, s)
	params := openai.CompletionNewParams{MaxTokens: openai.Int(4), Temperature: openai.Float(0), Logprobs: openai.Int(2)}
	params.Prompt.OfString = openai.String(handbook)
	//nolint:staticcheck // the SDK deprecates the Completions route, which clients still use
	cold := succeeds(client.Completions.New(t.Context(), params))(t).Choices[0]
	if strings.Join(cold.Logprobs.Tokens, "") != cold.Text || len(cold.Logprobs.Tokens) != 4 {
		t.Errorf("cold: %s", cold.RawJSON())
	}
	params.StreamOptions.IncludeUsage = openai.Bool(true)
	//nolint:staticcheck // the SDK deprecates the Completions route, which clients still use
	stream, text := client.Completions.NewStreaming(t.Context(), params), ""
	for stream.Next() {
		for _, c := range stream.Current().Choices {
			text += c.Text
		}
	}
	if stream.Err() != nil || text != cold.Text {
		t.Fatalf("%v: whole it said %q, streamed %q", stream.Err(), cold.Text, text)
	}
	reusedAllBut(t, 64, stream.Current().Usage.PromptTokensDetails.CachedTokens, stream.Current().Usage.PromptTokens)
}

// serverStat reads one of the server's counters.
func serverStat(t *testing.T, client *openai.Client, name string) int64 {
	t.Helper()
	var status []byte
	if err := client.Get(t.Context(), "../warmkv/status", nil, &status); err != nil {
		t.Fatal(err)
	}
	return gjson.GetBytes(status, "stats."+name).Int()
}

func badInputKeepsTheCache(t *testing.T, s *child.Server) {
	client := openAIClient(t, s)
	succeeds(client.Chat.Completions.New(t.Context(), chatQuestion("Before?")))(t)
	const hi = `{"max_tokens":2,"messages":[{"role":"user","content":"hi"}],`
	for _, c := range []struct{ path, body, want string }{
		{"chat/completions", `{"messages":[`, "not valid JSON"},
		{"chat/completions", hi + `"seed":"x"}`, "seed"},
		{"chat/completions", hi + `"stream":true,"messages":[{"role":"user","content":"` + strings.Repeat(handbook, 12) + `"}]}`, "context_length_exceeded"},
		{"chat/completions", hi + `"mirostat":3}`, "mirostat"},
		{"chat/completions", hi + `"json_schema":{"type":"nothing"}}`, "schema"},
		{"chat/completions", hi + `"messages":[{"role":"user","content":[{"type":"image_url","image_url":"data:image/png;base64,UE5H"}]}]}`, "image"},
		{"completions", `{"prompt":[1,2000000000]}`, "token"},
	} {
		resp := succeeds(http.Post(s.URL+"/v1/"+c.path, "application/json", strings.NewReader(c.body)))(t) //nolint:bodyclose // closed below
		body := succeeds(io.ReadAll(resp.Body))(t)
		resp.Body.Close()
		if resp.StatusCode != http.StatusBadRequest || !strings.Contains(strings.ToLower(gjson.GetBytes(body, "error").Raw), strings.ToLower(c.want)) {
			t.Errorf("%.120s: %d %s, want a 400 with %q", c.body, resp.StatusCode, body, c.want)
		}
	}
	after := succeeds(client.Chat.Completions.New(t.Context(), chatQuestion("After?")))(t)
	reusedAllBut(t, 64, after.Usage.PromptTokensDetails.CachedTokens, after.Usage.PromptTokens)
	if n := serverStat(t, client, "engine_restarts"); n != 0 {
		t.Errorf("the engine restarted %d times", n)
	}
}

func hangingUpStopsTheEngine(t *testing.T, s *child.Server) {
	client := openAIClient(t, s)
	ctx, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	stream := client.Chat.Completions.NewStreaming(ctx, chatQuestion("For ever?"), option.WithJSONSet("ignore_eos", true), option.WithJSONDel("max_tokens"))
	for stream.Next() {
		if stream.Current().Choices[0].Delta.Content != "" {
			hangUp()
		}
	}
	if !errors.Is(stream.Err(), context.Canceled) {
		t.Fatalf("the stream ended with %v", stream.Err())
	}
	for serverStat(t, client, "running") > 0 {
		time.Sleep(10 * time.Millisecond)
	}
	// Had it gone on, it would have filled the context and been counted as answered.
	var totals []byte
	if err := client.Get(t.Context(), "../warmkv/totals", nil, &totals); err != nil || gjson.GetBytes(totals, "totals.0.requests").Int() != 0 {
		t.Errorf("%v: %.200s", err, totals)
	}
	next := succeeds(client.Chat.Completions.New(t.Context(), chatQuestion("Still there?")))(t)
	reusedAllBut(t, 96, next.Usage.PromptTokensDetails.CachedTokens, next.Usage.PromptTokens)
}
