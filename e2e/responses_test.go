package e2e

import (
	"testing"

	"github.com/openai/openai-go/v4"
	"github.com/openai/openai-go/v4/option"
	"github.com/openai/openai-go/v4/responses"
	"github.com/tidwall/gjson"

	"github.com/warmkv/warmkv/bench/child"
)

func responsesQuestion(question string) responses.ResponseNewParams {
	return responses.ResponseNewParams{
		Model: "any", MaxOutputTokens: openai.Int(8), Temperature: openai.Float(0), Instructions: openai.String(handbook),
		Input: responses.ResponseNewParamsInputUnion{OfInputItemList: responses.ResponseInputParam{
			responses.ResponseInputItemParamOfMessage(question, "user"),
		}},
	}
}

// streamResponse gives a streamed response as its last event has it, after checking that against the deltas.
func streamResponse(t *testing.T, client *openai.Client, params responses.ResponseNewParams, opts ...option.RequestOption) responses.Response {
	t.Helper()
	stream, text := client.Responses.NewStreaming(t.Context(), params, opts...), ""
	for stream.Next() {
		if e := stream.Current(); e.Type == "response.output_text.delta" {
			text += e.Delta
		}
	}
	last := stream.Current()
	if stream.Err() != nil || last.Response.OutputText() != text || !gjson.Get(last.RawJSON(), "warmkv.id").Exists() {
		t.Fatalf("the stream said %q and ended with %v, after %s", text, stream.Err(), last.RawJSON())
	}
	return last.Response
}

func responsesHit(t *testing.T, s *child.Server) {
	client := openAIClient(t, s)
	warming := succeeds(client.Responses.New(t.Context(), responsesQuestion("Warm up."), option.WithJSONSet("prompt_cache_options.prewarm", true)))(t)
	if d := warming.Usage.InputTokensDetails; len(warming.Output) != 0 || warming.Status != "completed" || d.CachedTokens != 0 || d.CacheWriteTokens == 0 {
		t.Errorf("pre-warming gave %s", warming.RawJSON())
	}
	hit := streamResponse(t, client, responsesQuestion("Second?"))
	reusedAllBut(t, 96, hit.Usage.InputTokensDetails.CachedTokens, hit.Usage.InputTokens)

	params := responsesQuestion("Why?")
	params.Reasoning.Effort, params.MaxOutputTokens = "low", openai.Int(200)
	thought := streamResponse(t, client, params)
	if thought.Status != "completed" || thought.Output[0].Type != "reasoning" || thought.Usage.OutputTokensDetails.ReasoningTokens == 0 {
		t.Errorf("with reasoning: %s", thought.RawJSON())
	}
}

func responsesTools(t *testing.T, s *child.Server) {
	client := openAIClient(t, s)
	tools := option.WithJSONSet("tools", []map[string]any{
		{"type": "web_search"}, {"type": "custom", "name": "note"},
		{"type": "namespace", "name": "book", "tools": []map[string]any{{"type": "function", "name": "lookup", "parameters": lookupSchema}}},
	})
	params := responsesQuestion("Where?")
	params.MaxOutputTokens = openai.Int(300)
	first := streamResponse(t, client, params, tools, option.WithJSONSet("tool_choice", map[string]string{"type": "function", "namespace": "book", "name": "lookup"}))
	call := first.Output[len(first.Output)-1].AsFunctionCall()
	if call.Namespace != "book" || call.Name != "lookup" || gjson.Get(call.Arguments, "page").Int() < 1 {
		t.Fatalf("no call in %s", first.RawJSON())
	}

	input := []any{params.Input.OfInputItemList[0]}
	for _, item := range first.Output {
		input = append(input, gjson.Parse(item.RawJSON()).Value())
	}
	input = append(input, map[string]string{"type": "function_call_output", "call_id": call.CallID, "output": "It is there."})
	second := succeeds(client.Responses.New(t.Context(), params, tools, option.WithJSONSet("input", input),
		option.WithJSONSet("tool_choice", map[string]string{"type": "custom", "name": "note"})))(t)
	if n := second.Usage.InputTokensDetails.CachedTokens; n < first.Usage.InputTokens {
		t.Errorf("turn two reused %d tokens of turn one's %d", n, first.Usage.InputTokens)
	}
	if second.Output[len(second.Output)-1].Type != "custom_tool_call" || gjson.Get(second.RawJSON(), "warmkv.ignored.0").Str != "tool web_search" {
		t.Errorf("turn two: %s", second.RawJSON())
	}
}

func onePrefixInEveryProtocol(t *testing.T, s *child.Server) {
	client := openAIClient(t, s)
	byChat := succeeds(client.Chat.Completions.New(t.Context(), chatQuestion("The same?")))(t)
	byMessages := streamMessage(t, anthropicClient(t, s), messagesQuestion("The same?"))
	byResponses := streamResponse(t, client, responsesQuestion("The same?"))

	prompt, text := byChat.Usage.PromptTokens, byChat.Choices[0].Message.Content
	if wholeInput(byMessages.Usage) != prompt || byResponses.Usage.InputTokens != prompt {
		t.Errorf("the prompts have %d, %d and %d tokens", prompt, wholeInput(byMessages.Usage), byResponses.Usage.InputTokens)
	}
	if byMessages.Content[0].Text != text || byResponses.OutputText() != text {
		t.Errorf("the answers are %q, %q and %q", text, byMessages.Content[0].Text, byResponses.OutputText())
	}
	reusedAllBut(t, 1, byMessages.Usage.CacheReadInputTokens, prompt)
	reusedAllBut(t, 1, byResponses.Usage.InputTokensDetails.CachedTokens, prompt)
}
