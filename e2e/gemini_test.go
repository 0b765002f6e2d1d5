package e2e

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/openai/openai-go/v4"
	"github.com/tidwall/gjson"
	"google.golang.org/genai"

	"github.com/warmkv/warmkv/bench/child"
	"github.com/warmkv/warmkv/internal/chat"
)

const geminiModel = "gemini-2.5-pro"

func newGeminiClient(t *testing.T, s *child.Server, key string) *genai.Client {
	return succeeds(genai.NewClient(t.Context(), &genai.ClientConfig{
		APIKey: key, Backend: genai.BackendGeminiAPI, HTTPOptions: genai.HTTPOptions{BaseURL: s.URL},
	}))(t)
}

func newGeminiConfig() *genai.GenerateContentConfig {
	return &genai.GenerateContentConfig{
		SystemInstruction: genai.NewContentFromText(handbook, genai.RoleUser), MaxOutputTokens: 8,
		Temperature: new(float32(0)),
	}
}

func expectGeminiError(t *testing.T, err error, code int, status string) {
	t.Helper()
	if e, ok := errors.AsType[genai.APIError](err); !ok || e.Code != code || e.Status != status {
		t.Errorf("error %v, expected %d %s", err, code, status)
	}
}

func TestGeminiSDK(t *testing.T) {
	s := serve(t, "--ctx", "4096", "--slots", "2")
	t.Run("hit", func(t *testing.T) {
		models := newGeminiClient(t, s, t.Name()).Models
		byChat := succeeds(openAIClient(t, s).Chat.Completions.New(t.Context(), chatQuestion("The same?")))(t)
		var last *genai.GenerateContentResponse
		text := ""
		stream := models.GenerateContentStream(t.Context(), geminiModel, genai.Text("The same?"), newGeminiConfig())
		for chunk, err := range stream {
			last = succeeds(chunk, err)(t)
			text += chunk.Text()
		}
		if text != byChat.Choices[0].Message.Content || last.Candidates[0].FinishReason != genai.FinishReasonMaxTokens {
			t.Errorf("text %q, expected %q; last chunk %+v", text, byChat.Choices[0].Message.Content, last.Candidates[0])
		}
		reusedAllBut(t, 1, int64(last.UsageMetadata.CachedContentTokenCount), byChat.Usage.PromptTokens)
		count := succeeds(models.CountTokens(t.Context(), geminiModel, genai.Text(handbook), nil))(t).TotalTokens
		listed := succeeds(models.List(t.Context(), nil))(t).Items
		if count < 100 || len(listed) != 1 || listed[0].InputTokenLimit != 4096 {
			t.Errorf("counted %d tokens and listed %+v", count, listed)
		}
		_, err := models.GenerateContent(t.Context(), geminiModel, genai.Text(strings.Repeat(handbook, 20)), nil)
		expectGeminiError(t, err, 400, "INVALID_ARGUMENT")
	})
	schema := &genai.Schema{Type: genai.TypeObject, Required: []string{"page"}, Properties: map[string]*genai.Schema{
		"page": {Type: genai.TypeInteger, Minimum: new(1.0), Maximum: new(9.0)},
	}}
	t.Run("tools and thinking", func(t *testing.T) {
		config := newGeminiConfig()
		config.MaxOutputTokens, config.ThinkingConfig = 300, &genai.ThinkingConfig{ThinkingLevel: genai.ThinkingLevelLow}
		functions := []*genai.FunctionDeclaration{{Name: "lookup", Parameters: schema}}
		config.Tools = []*genai.Tool{{FunctionDeclarations: functions}}
		config.ToolConfig = &genai.ToolConfig{FunctionCallingConfig: &genai.FunctionCallingConfig{Mode: "ANY"}}
		session := succeeds(newGeminiClient(t, s, t.Name()).Chats.Create(t.Context(), geminiModel, config, nil))(t)
		first := succeeds(session.SendMessage(t.Context(), genai.Part{Text: "Where?"}))(t)
		calls, usage := first.FunctionCalls(), first.UsageMetadata
		if len(calls) == 0 || calls[0].Args["page"] == nil || usage.ThoughtsTokenCount == 0 {
			t.Fatalf("calls %+v, usage %+v", calls, usage)
		}
		result := genai.NewPartFromFunctionResponse("lookup", map[string]any{"output": "It is there."})
		second := succeeds(session.Send(t.Context(), result))(t)
		if reused := second.UsageMetadata.CachedContentTokenCount; reused < usage.PromptTokenCount {
			t.Errorf("turn two reused %d tokens of turn one's %d", reused, usage.PromptTokenCount)
		}
	})
	t.Run("schemas", func(t *testing.T) {
		models, config := newGeminiClient(t, s, t.Name()).Models, newGeminiConfig()
		config.MaxOutputTokens, config.ResponseMIMEType, config.ResponseSchema = 100, "application/json", schema
		text := succeeds(models.GenerateContent(t.Context(), geminiModel, genai.Text("Where?"), config))(t).Text()
		if gjson.Get(text, "page").Int() < 1 {
			t.Errorf("the JSON is %q", text)
		}
		values := []string{`a "b"`, `c\d`}
		config.ResponseMIMEType = "text/x.enum"
		config.ResponseSchema = &genai.Schema{Type: genai.TypeString, Enum: values}
		text = succeeds(models.GenerateContent(t.Context(), geminiModel, genai.Text("Which?"), config))(t).Text()
		if !slices.Contains(values, text) {
			t.Errorf("%q is not one of %q", text, values)
		}
	})
}

func TestExplicitCacheAndStoredResponseSurviveRestart(t *testing.T) {
	for _, c := range []struct {
		model    string
		transfer chat.Transfer
	}{{"synth:tiny", chat.ViaConnector}, {"synth:tiny", chat.ViaSlotFiles}, {"synth:tiny-hybrid", chat.ViaConnector}} {
		t.Run(c.model[len("synth:"):]+" "+string(c.transfer), func(t *testing.T) {
			directory, ctx := t.TempDir(), t.Context()
			start := func(flags ...string) *child.Server {
				return serve(t, append(flags, "--model", c.model, selectTransfer(c.transfer), "--cache-dir", directory,
					"--ctx", "4096", "--slots", "1")...)
			}
			s := start()
			client := newGeminiClient(t, s, "owner")
			cache := succeeds(client.Caches.Create(ctx, geminiModel, &genai.CreateCachedContentConfig{
				Contents: genai.Text(handbook + handbook), TTL: time.Hour,
			}))(t)
			succeeds(0, s.Stop())(t)

			s = start("--ttl", "1ms") // all that is not pinned has expired
			client = newGeminiClient(t, s, "owner")
			config := &genai.GenerateContentConfig{CachedContent: cache.Name, MaxOutputTokens: 4}
			reply := succeeds(client.Models.GenerateContent(ctx, geminiModel, genai.Text("Why?"), config))(t)
			usage := reply.UsageMetadata
			if size := cache.UsageMetadata.TotalTokenCount; size < 500 || usage.CachedContentTokenCount != size {
				t.Errorf("reused %d tokens of a cache of %d", usage.CachedContentTokenCount, size)
			}
			extension := &genai.UpdateCachedContentConfig{TTL: 3 * time.Hour}
			updated := succeeds(client.Caches.Update(ctx, cache.Name, extension))(t)
			listed := succeeds(client.Caches.List(ctx, nil))(t).Items
			expires := updated.ExpireTime
			if len(listed) != 1 || !listed[0].ExpireTime.Equal(expires) || time.Until(expires) < 2*time.Hour {
				t.Errorf("updated to %+v, and listed %+v", updated, listed)
			}
			_, err := newGeminiClient(t, s, "other").Caches.Get(ctx, cache.Name, nil)
			expectGeminiError(t, err, 403, "PERMISSION_DENIED")
			if c.model == "synth:tiny" && c.transfer == chat.ViaConnector {
				succeeds(0, s.Stop())(t)
				checkStoredResponseAndClear(t, start, directory, cache.Name)
			}
		})
	}
}

func checkStoredResponseAndClear(t *testing.T, start func(...string) *child.Server, directory, cache string) {
	s := start()
	first := succeeds(openAIClient(t, s).Responses.New(t.Context(), responsesQuestion("First?")))(t)
	succeeds(0, s.Stop())(t)
	s = start()
	responses, params := openAIClient(t, s).Responses, responsesQuestion("Second?")
	params.PreviousResponseID = openai.String(first.ID)
	usage := succeeds(responses.New(t.Context(), params))(t).Usage
	if usage.InputTokens <= first.Usage.TotalTokens || usage.InputTokensDetails.CachedTokens < first.Usage.InputTokens {
		t.Errorf("turn two has the usage %s, after %s", usage.RawJSON(), first.Usage.RawJSON())
	}
	if _, stderr, err := warmkv(t, "cache", "clear", "--cache-dir", directory); err != nil {
		t.Fatal(err, stderr)
	}
	_, err := responses.New(t.Context(), params)
	if e, ok := errors.AsType[*openai.Error](err); !ok || e.Param != "previous_response_id" {
		t.Errorf("after cache clear, previous_response_id gave %v", err)
	}
	_, err = newGeminiClient(t, s, "owner").Caches.Get(t.Context(), cache, nil)
	expectGeminiError(t, err, 403, "PERMISSION_DENIED")
}

func TestExplicitCacheBudget(t *testing.T) {
	caches := newGeminiClient(t, serve(t, "--ctx", "4096", "--slots", "1", "--disk-budget", "64KiB"), "owner").Caches
	_, err := caches.Create(t.Context(), geminiModel, &genai.CreateCachedContentConfig{Contents: genai.Text(handbook)})
	expectGeminiError(t, err, 429, "RESOURCE_EXHAUSTED")
}
