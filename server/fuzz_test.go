package server

import (
	"encoding/json/jsontext"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/tmaxmax/go-sse"

	"github.com/warmkv/warmkv/internal/chat"
)

// seeds are valid bodies that between them use most fields, by path.
func seeds() map[string][]string {
	const shared = `"stream":true,"cache_salt":"s","logit_bias":[[1,false]],"samplers":["top_k"],"lora":[{"id":0}],"chat_template_kwargs":{"a":1},`
	return map[string][]string{
		chatPath: {oneConversation[chatPath], with(chatPath, shared+`"n":2,"seed":1,"stop":["a"],"logprobs":true,"top_logprobs":2,
			"tool_choice":{"type":"allowed_tools","allowed_tools":{"mode":"auto"}},"response_format":{"type":"json_schema","json_schema":{"schema":{}}}`)},
		textPath: {`{` + shared + `"prompt":[[1,2],"a"],"n":2,"logprobs":1}`, `{"prompt":"a","echo":true}`},
		messagesPath: {oneConversation[messagesPath], with(messagesPath, shared+`"cache_control":{"type":"ephemeral"},"output_config":{"format":{"schema":{}}},
			"system":[{"type":"document","source":{"type":"content","content":"a"},"cache_control":{"type":"ephemeral","ttl":"1h"}}]`)},
		responsesPath: {oneConversation[responsesPath], with(responsesPath, shared+`"metadata":{"a":"b"},"temperature":1,"prompt_cache_options":{"ttl":"12h"},
			"tools":[{"type":"namespace","name":"functions","tools":[{"type":"custom","name":"read"}]}],"tool_choice":{"type":"custom","name":"read"}`)},
	}
}

// FuzzBodies sends any body to every protocol.
func FuzzBodies(f *testing.F) {
	for _, path := range slices.Sorted(maps.Keys(hello)) {
		for _, body := range seeds()[path] {
			f.Add(body)
		}
	}
	check := newChecker()
	f.Fuzz(func(t *testing.T, body string) {
		for path := range hello {
			check(t, path, body)
		}
		check(t, "/warmkv/warm", body)
	})
}

// A fuzzer's random bytes seldom make valid JSON, so this puts each odd value in the place of each value in turn.
func TestOddValuesInEveryPlace(t *testing.T) {
	odd := []string{`null`, `""`, `"\ud800"`, "\"\xff\"", `true`, `0`, `-1`, `1e999`, `9223372036854775807`, `[]`, `[null]`, `[{}]`, `{}`, `{"a":1,"a":2}`}
	check := newChecker()
	for path, bodies := range seeds() {
		for _, body := range bodies {
			if check(t, path, body) != http.StatusOK {
				t.Errorf("%s refuses its seed %s", path, body)
			}
			for start := range len(body) {
				if start > 0 && !strings.Contains(":[,", body[start-1:start]) {
					continue
				}
				dec := jsontext.NewDecoder(strings.NewReader(body[start:]))
				if dec.SkipValue() != nil {
					continue
				}
				for _, value := range odd {
					check(t, path, body[:start]+value+body[start+int(dec.InputOffset()):])
				}
			}
		}
	}
}

// newChecker checks that a body is answered or refused in JSON, is never the server's fault, and gives the engine only JSON.
func newChecker() func(t *testing.T, path, body string) (status int) {
	service := busyAnswer()
	service.finish = chat.Length // the scripted answer then violates no constraint
	h := New(service, Config{})
	return func(t *testing.T, path, body string) int {
		service.requests = nil
		w := call(h, path, body)
		if w.Code >= http.StatusInternalServerError {
			t.Fatalf("%s %s: %d %s", path, body, w.Code, w.Body)
		}
		texts := []string{w.Body.String()}
		if w.Header().Get("Content-Type") == "text/event-stream" {
			if !strings.Contains(texts[0], `"warmkv":`) {
				t.Fatalf("%s %s: the stream ended without a receipt", path, body)
			}
			texts = nil
			for e, err := range sse.Read(w.Body, &sse.ReadConfig{MaxEventSize: w.Body.Len()}) {
				if err != nil {
					t.Fatalf("%s %s: %v", path, body, err)
				}
				texts = append(texts, strings.Replace(e.Data, "[DONE]", "0", 1))
			}
		}
		for _, req := range service.requests {
			texts = append(texts, forwarded(req)...)
		}
		for _, text := range texts {
			if !jsontext.Value(text).IsValid(jsontext.AllowDuplicateNames(true)) {
				t.Fatalf("%s %s: not JSON: %q", path, body, text)
			}
		}
		return w.Code
	}
}

// forwarded is the JSON that reaches the engine as it stands.
func forwarded(req *chat.Request) []string {
	values := []jsontext.Value{req.TemplateKwargs, req.Sampling.LogitBias, req.Sampling.Samplers}
	for _, tool := range req.Tools {
		values = append(values, tool.Parameters)
	}
	var texts []string
	for _, v := range values {
		if v != nil {
			texts = append(texts, string(v))
		}
	}
	return texts
}
