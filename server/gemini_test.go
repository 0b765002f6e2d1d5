package server

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/warmkv/warmkv/internal/chat"
)

const (
	generatePath     = "/v1beta/models/hf:a/b:generateContent"
	cachesPath       = "/v1beta/cachedContents"
	interactionsPath = "/v1beta/interactions"
	geminiQuestion   = `"contents":[{"parts":[{"text":"hi"}]}]`
)

func TestGeminiTranslation(t *testing.T) {
	const body = `{"system_instruction":{"parts":{"text":"Be brief."}},"safetySettings":[{}],"contents":[
		{"parts":[{"text":"hi"},{"inline_data":{"mime_type":"text/plain","data":"Pz8_"}}]},
		{"role":"model","parts":[{"text":"Hm.","thought":true}]},{"role":"model","parts":[{"text":"Let "}]},
		{"role":"model","parts":[{"text":"me."},
			{"functionCall":{"name":"f","args":{"b": 1}},"thoughtSignature":"skip_thought_signature_validator"}]},
		{"role":"user","parts":[{"functionResponse":{"name":"f","response":{"ok":true}}}]}],
		"tools":[{"googleSearch":{}},{"functionDeclarations":[{"name":"g"},{"name":"f","parameters":{"type":"OBJECT",
			"properties":{"type":{"type":"ARRAY","min_items":"1","items":{"type":"INTEGER","enum":["1"]}},
			"b":{"type":"STRING","nullable":true}},"propertyOrdering":["b"]}}]}],
		"toolConfig":{"functionCallingConfig":{"mode":"ANY","allowedFunctionNames":["f"]}},
		"generationConfig":{"topK":40.0,"max_output_tokens":5,"thinkingConfig":{"thinkingBudget":0}}}`
	served := translate(t, generatePath, body)
	saved, err := ParseRequest([]byte(body))
	if err != nil || served.Model != "hf:a/b" {
		t.Fatalf("model %q, error %v", served.Model, err)
	}
	const schema = `{"type":"object","properties":{"b":{"anyOf":[{"type":"string"},{"type":"null"}]},` +
		`"type":{"type":"array","minItems":1,"items":{"type":"integer","enum":[1]}}}}`
	for _, req := range []*chat.Request{served, saved} {
		expectConversation(t, req,
			"system:|Be brief.", "user:|hi\n???", `assistant:Hm.|Let me.|f{"b":1}`, `tool:|{"ok":true}`)
		callable := req.ListCallableTools()
		if len(callable) != 1 || string(callable[0].Parameters) != schema || req.ToolChoice.Mode != "required" {
			t.Errorf("callable tools: %+v", callable)
		}
		if *req.Sampling.TopK != 40 || *req.MaxTokens != 5 || *req.Reasoning.Enabled || req.Protocol != chat.Gemini ||
			!slices.Equal(req.Ignored, []string{"tool googleSearch", "safetySettings"}) {
			t.Errorf("request: %+v", req)
		}
	}
}

func TestGeminiRefusals(t *testing.T) {
	_, h := newStoringFake(&fake{})
	for fields, expected := range map[string]string{
		`"contents":[]`: "contents: send at least one",
		`"contents":[{"role":"system","parts":[]}]`:                   "contents[0].role",
		`"contents":[{"parts":[{"fileData":{"fileUri":"files/a"}}]}]`: "never fetched",
		`"generationConfig":{"responseModalities":["AUDIO"]}`:         "responseModalities",
		`"generationConfig":{"responseSchema":{"type":"STRING"}}`:     "responseMimeType",
		`"generationConfig":{"responseMimeType":"text/x.enum"}`:       "needs a schema with an enum",
		`"generationConfig":{"candidateCount":1000}`:                  "candidateCount",
		`"toolConfig":{"functionCallingConfig":{"mode":"ANY"}}`:       "no tool to call",
	} {
		reply := sendAs(t, h, "", "POST", generatePath, "{"+geminiQuestion+","+fields+"}", 400)
		expect(t, reply, "error.code", "400", "error.status", "INVALID_ARGUMENT")
		if !strings.Contains(reply, expected) {
			t.Errorf("%s: expected %q in %s", fields, expected, reply)
		}
	}
	expect(t, sendAs(t, h, "", "GET", "/v1beta/files", "", 404), "error.status", "NOT_FOUND")
	keyed := New(&fake{}, Config{APIKeys: []string{"k"}})
	expect(t, sendAs(t, keyed, "", "GET", "/v1beta/models?key=k", "", 200), "models.0.name", "models/hf:a/b")
	expect(t, sendAs(t, keyed, "k", "GET", "/v1/models", "", 200), "models.#", "1", "data", "")
	expect(t, sendAs(t, keyed, "x", "GET", "/v1beta/models", "", 401), "error.status", "UNAUTHENTICATED")
}

func TestGeminiReplies(t *testing.T) {
	f, h := newStoringFake(busyAnswer())
	reply := sendAs(t, h, "", "POST", generatePath, "{"+geminiQuestion+`,"generationConfig":{"candidateCount":2}}`, 200)
	expect(t, reply, "candidates.1.index", "1", "candidates.0.finishReason", "STOP", "usageMetadata",
		`{"promptTokenCount":1000,"cachedContentTokenCount":700,"candidatesTokenCount":14,"thoughtsTokenCount":4,`+
			`"totalTokenCount":1018}`)
	// The reply has no thought part, so only the signature can bring the reasoning back.
	turn := gjson.Get(reply, "candidates.0.content").Raw
	sendAs(t, h, "", "POST", generatePath, `{"contents":[`+turn+`]}`, 200)
	expectConversation(t, f.last(), busyTurn)

	const streamPath = "/v1beta/models/m:streamGenerateContent"
	const thinking = "{" + geminiQuestion + `,"generationConfig":{"thinkingConfig":{"includeThoughts":true}}}`
	expect(t, sendAs(t, h, "", "POST", streamPath, thinking, 200), "0.candidates.0.content.parts.0.thought", "true")
	var turns []string
	for _, event := range events(t, strings.NewReader(sendAs(t, h, "", "POST", streamPath+"?alt=sse", thinking, 200))) {
		turns = append(turns, gjson.Get(event, "candidates.0.content").Raw)
	}
	sendAs(t, h, "", "POST", generatePath, `{"contents":[`+strings.Join(turns, ",")+`]}`, 200)
	expectConversation(t, f.last(), busyTurn)

	f.fault = chat.Errorf(chat.Unavailable, "lost")
	stream := sendAs(t, h, "", "POST", streamPath+"?alt=sse", thinking, 200)
	if !strings.HasSuffix(stream, `data: {"error":{"code":503,"message":"lost","status":"UNAVAILABLE"}}`+"\n\n") {
		t.Errorf("the stream does not end with the error: %s", stream)
	}
}

func TestGeminiCaches(t *testing.T) {
	f, h := newStoringFake(&fake{})
	const create = `{"model":"models/m","systemInstruction":{"parts":[{"text":"Rules."}]},` + geminiQuestion
	for _, expiry := range []string{`"ttl":"-1s"`, `"ttl":"soon"`, `"expireTime":"2001-01-01T00:00:00Z"`} {
		sendAs(t, h, "a", "POST", cachesPath, create+","+expiry+"}", 400)
	}
	name := gjson.Get(sendAs(t, h, "a", "POST", cachesPath, create+"}", 200), "name").Str
	sendAs(t, h, "a", "POST", cachesPath, create+"}", 200)
	token := gjson.Get(sendAs(t, h, "a", "GET", cachesPath+"?pageSize=1", "", 200), "nextPageToken").Str
	expect(t, sendAs(t, h, "a", "GET", cachesPath+"?pageToken="+token, "", 200),
		"cachedContents.#", "1", "nextPageToken", "")
	expect(t, sendAs(t, h, "b", "GET", cachesPath, "", 200), "cachedContents.#", "0")

	const path = "/v1beta/models/m:generateContent"
	use := `{"cachedContent":"` + name + `","contents":[{"parts":[{"text":"Why?"}]}]`
	sendAs(t, h, "a", "POST", path, use+"}", 200)
	expectConversation(t, f.last(), "system:|Rules.", "user:|hi", "user:|Why?")
	sendAs(t, h, "a", "POST", path, use+`,"systemInstruction":{}}`, 400)
	sendAs(t, h, "a", "POST", generatePath, use+"}", 400) // another model
	expect(t, sendAs(t, h, "b", "POST", path, use+"}", 403), "error.status", "PERMISSION_DENIED")

	for _, ttl := range []string{"7200s", "60s", "10800s"} {
		sendAs(t, h, "a", "PATCH", "/v1beta/"+name, `{"ttl":"`+ttl+`"}`, 200)
	}
	if expected := []time.Duration{time.Hour, 0, time.Hour}; !slices.Equal(f.extensions, expected) {
		t.Errorf("billed extensions of %v, expected %v", f.extensions, expected)
	}
	sendAs(t, h, "b", "DELETE", "/v1beta/"+name, "", 403)
	sendAs(t, h, "a", "DELETE", "/v1beta/"+name, "", 200)
	sendAs(t, h, "a", "GET", "/v1beta/"+name, "", 403)
}

func TestGeminiInteractions(t *testing.T) {
	f, h := newStoringFake(busyAnswer())
	reply := sendAs(t, h, "a", "POST", interactionsPath,
		`{"input":{"type":"text","text":"hi"},"system_instruction":"Old."}`, 200)
	expect(t, reply, "status", "requires_action", "usage.total_cached_tokens", "700", "steps.2.arguments.z", "1")

	const result = `{"type":"function_result","call_id":"c1","result":{"ok":1}}`
	const next = `{"previous_interaction_id":"int_r1","store":false,"input":[` + result + `]}`
	expect(t, sendAs(t, h, "b", "POST", interactionsPath, next, 404), "error.code", "not_found")
	sendAs(t, h, "a", "POST", interactionsPath, next, 200)
	expectConversation(t, f.last(), "user:|hi", busyTurn, `tool:|{"ok":1}`)

	steps := strings.Trim(gjson.Get(reply, "steps").Raw, "[]")
	whole := `{"store":false,"input":[{"type":"user_input","content":"hi"},` + steps + "," + result + "]}"
	sendAs(t, h, "a", "POST", interactionsPath, whole, 200)
	expectConversation(t, f.last(), "user:|hi", busyTurn, `tool:|{"ok":1}`)

	expect(t, sendAs(t, h, "a", "GET", interactionsPath+"/int_r1", "", 200), "steps.#", "4")
	sendAs(t, h, "a", "DELETE", interactionsPath+"/int_r1", "", 200)
	sendAs(t, h, "a", "GET", interactionsPath+"/int_r1", "", 404)
}
