package e2e

import (
	"errors"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/tidwall/gjson"

	"github.com/warmkv/warmkv/bench/child"
)

func anthropicClient(t *testing.T, s *child.Server) *anthropic.Client {
	// The SDK has no field for the temperature, and the tests need greedy sampling.
	return new(anthropic.NewClient(option.WithBaseURL(s.URL), option.WithAPIKey(t.Name()), option.WithMaxRetries(0),
		option.WithJSONSet("temperature", 0)))
}

// messagesQuestion starts its system prompt as Claude Code does, with a stamp that is new each time.
func messagesQuestion(question string) anthropic.MessageNewParams {
	return anthropic.MessageNewParams{
		Model: "any", MaxTokens: 8,
		System: []anthropic.TextBlockParam{
			{Text: "x-anthropic-billing-header: cc_version=2.1.0; cch=" + question[:3] + ";"},
			{Text: handbook, CacheControl: anthropic.NewCacheControlEphemeralParam()},
		},
		Messages: []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock(question))},
	}
}

func streamMessage(t *testing.T, client *anthropic.Client, params anthropic.MessageNewParams) anthropic.Message {
	t.Helper()
	var sum anthropic.Message
	stream := client.Messages.NewStreaming(t.Context(), params)
	for stream.Next() {
		if err := sum.Accumulate(stream.Current()); err != nil {
			t.Fatal(err)
		}
	}
	if stream.Err() != nil || !gjson.Get(stream.Current().RawJSON(), "warmkv.id").Exists() {
		t.Fatalf("the stream ended with %v, after %s", stream.Err(), stream.Current().RawJSON())
	}
	return sum
}

func wholeInput(u anthropic.Usage) int64 {
	return u.InputTokens + u.CacheReadInputTokens + u.CacheCreationInputTokens
}

func messagesHit(t *testing.T, s *child.Server) {
	client := anthropicClient(t, s)
	params := messagesQuestion("Warm up.")
	params.MaxTokens = 0
	warming := succeeds(client.Messages.New(t.Context(), params))(t)
	if u := warming.Usage; len(warming.Content) != 0 || warming.StopReason != "max_tokens" || u.OutputTokens != 0 ||
		u.CacheReadInputTokens != 0 || u.CacheCreationInputTokens == 0 || u.CacheCreation.Ephemeral5mInputTokens != u.CacheCreationInputTokens {
		t.Errorf("pre-warming gave %s", warming.RawJSON())
	}

	params = messagesQuestion("Second?")
	hit := streamMessage(t, client, params)
	reusedAllBut(t, 96, hit.Usage.CacheReadInputTokens, wholeInput(hit.Usage))
	count := succeeds(client.Messages.CountTokens(t.Context(), anthropic.MessageCountTokensParams{
		Model: "any", Messages: params.Messages, System: anthropic.MessageCountTokensParamsSystemUnion{OfTextBlockArray: params.System},
	}))(t)
	if count.InputTokens != wholeInput(hit.Usage) || hit.Usage.InputTokens < 0 {
		t.Errorf("counted %d tokens, but the usage is %s", count.InputTokens, hit.Usage.RawJSON())
	}

	stop := strings.Fields(hit.Content[0].Text)[3]
	want, _, _ := strings.Cut(hit.Content[0].Text, stop)
	params.StopSequences = []string{stop}
	if cut := succeeds(client.Messages.New(t.Context(), params))(t); cut.Content[0].Text != want || cut.StopReason == "max_tokens" {
		t.Errorf("with the stop %q: %s", stop, cut.RawJSON())
	}
}

func messagesTools(t *testing.T, s *child.Server) {
	client := anthropicClient(t, s)
	params := messagesQuestion("Where?")
	params.MaxTokens = 300
	params.Tools = []anthropic.ToolUnionParam{
		anthropic.ToolUnionParamOfTool(anthropic.ToolInputSchemaParam{Properties: lookupSchema["properties"], Required: []string{"page"}}, "lookup"),
	}
	params.ToolChoice = anthropic.ToolChoiceParamOfTool("lookup")
	first := streamMessage(t, client, params)
	call := first.Content[len(first.Content)-1]
	if first.StopReason != "tool_use" || call.Name != "lookup" || gjson.GetBytes(call.Input, "page").Int() < 1 {
		t.Fatalf("no call in %s", first.RawJSON())
	}

	// An agent's reminder, which many templates refuse, must leave the turns before it as they were.
	reminder := anthropic.MessageParam{
		OfSystem: &anthropic.SystemMessageParam{Content: []anthropic.TextBlockParam{{Text: "Mind the time."}}},
	}
	params.Messages = append(params.Messages, first.ToParam(), anthropic.NewUserMessage(anthropic.NewToolResultBlock(call.ID, "It is there.", false)), reminder)
	params.ToolChoice, params.MaxTokens = anthropic.ToolChoiceUnionParam{}, 1
	second := succeeds(client.Messages.New(t.Context(), params))(t)
	if n := second.Usage.CacheReadInputTokens; n < wholeInput(first.Usage) {
		t.Errorf("turn two reused %d tokens of turn one's %d", n, wholeInput(first.Usage))
	}
}

func messagesRefusals(t *testing.T, s *child.Server) {
	_, err := anthropicClient(t, s).Messages.New(t.Context(), messagesQuestion(strings.Repeat(handbook, 12)))
	refusal, ok := errors.AsType[*anthropic.Error](err)
	if !ok || refusal.StatusCode != http.StatusBadRequest || !regexp.MustCompile(`prompt is too long: \d+ tokens > 4096 maximum`).MatchString(refusal.RawJSON()) {
		t.Errorf("a prompt past the context gave %v", err)
	}
}
