package e2e

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/warmkv/warmkv/bench/child"
)

// A jsonClient calls a server's routes with one API key.
type jsonClient struct {
	t      *testing.T
	server *child.Server
	key    string
}

type jsonResponse struct {
	gjson.Result
	header http.Header
	body   string
}

// send posts body, or sends a GET if it is empty, and fails unless the response has expectedStatus.
func (c jsonClient) send(expectedStatus int, path, body string) jsonResponse {
	c.t.Helper()
	method := http.MethodPost
	if body == "" {
		method = http.MethodGet
	}
	url := c.server.URL + path
	request := succeeds(http.NewRequestWithContext(c.t.Context(), method, url, strings.NewReader(body)))(c.t)
	request.Header.Set("Authorization", "Bearer "+c.key)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		c.t.Fatal(err)
	}
	defer response.Body.Close()
	text := string(succeeds(io.ReadAll(response.Body))(c.t))
	if response.StatusCode != expectedStatus {
		c.t.Fatalf("%s: status %d, expected %d: %.500s", path, response.StatusCode, expectedStatus, text)
	}
	return jsonResponse{gjson.Parse(text), response.Header, text}
}

// expectFields takes gjson paths and their expected values in turn.
func (c jsonClient) expectFields(result gjson.Result, pathsAndValues ...string) {
	c.t.Helper()
	for i := 0; i < len(pathsAndValues); i += 2 {
		path, expected := pathsAndValues[i], pathsAndValues[i+1]
		if actual := result.Get(path).String(); actual != expected {
			c.t.Errorf("%s is %q, expected %q, in %.500s", path, actual, expected, result.Raw)
		}
	}
}

func TestLlamaServerRoutesAndReceipts(t *testing.T) {
	s := serve(t, "--ctx", "2048", "--slots", "1")
	messages := fmt.Sprintf(`"max_tokens":4,"messages":[{"role":"user","content":%q}]`, handbook)

	t.Run("template, tokens and timings", func(t *testing.T) {
		c := jsonClient{t, s, t.Name()}
		prompt := c.send(200, "/apply-template", "{"+messages+"}").Get("prompt")
		tokens := c.send(200, "/tokenize", `{"add_special":true,"content":`+prompt.Raw+`}`).Get("tokens")
		c.expectFields(c.send(200, "/detokenize", `{"tokens":`+tokens.Raw+`}`).Result, "content", prompt.Str)
		count := tokens.Get("#").String()
		c.expectFields(c.send(200, "/chat/completions", "{"+messages+"}").Result,
			"usage.prompt_tokens", count, "timings.prompt_n", count, "timings.cache_n", "0", "timings.predicted_n", "4")

		hit := c.send(200, "/completion", `{"n_predict":3,"prompt":`+prompt.Raw+`}`)
		c.expectFields(hit.Result, "content", hit.Get("choices.0.text").Str, "stop", "true", "stop_type", "limit",
			"tokens_evaluated", count, "tokens_predicted", "3")
		if hit.Get("timings.cache_n").Int() < 256 || hit.Get("content").Str == "" {
			t.Errorf("expected a hit with content: %s", hit.body)
		}
		stream := c.send(200, "/completion", `{"n_predict":3,"stream":true,"prompt":"Hi"}`).body
		events := strings.Split(strings.TrimSpace(stream), "\n\n")
		c.expectFields(gjson.Parse(events[0][len("data: "):]), "stop", "false")
		c.expectFields(gjson.Parse(events[len(events)-1][len("data: "):]), "stop", "true", "timings.predicted_n", "3")

		c.expectFields(c.send(200, "/tokenize", `{"content":"🦊","with_pieces":true}`).Result,
			"tokens.0.piece.0", "240")
		c.expectFields(c.send(200, "/detokenize", `{"tokens":[]}`).Result, "content", "")
		c.expectFields(c.send(400, "/detokenize", `{"tokens":[99999]}`).Result, "error.param", "tokens")
		c.expectFields(c.send(400, "/tokenize", `{"prompt":"a"}`).Result, "error.param", "prompt")
		c.expectFields(c.send(400, "/completion", `{"prompt":["a","b"]}`).Result, "error.param", "prompt")
		c.expectFields(c.send(200, "/props", "").Result, "default_generation_settings.n_ctx", "2048")
		c.expectFields(c.send(200, "/models", "").Result, "data.0.id", "synth:tiny")
	})

	t.Run("receipts", func(t *testing.T) {
		c, other := jsonClient{t, s, t.Name()}, jsonClient{t, s, "another key"}
		var ids []string
		for path, fields := range map[string]string{
			"/v1/chat/completions": messages, "/v1/messages": messages,
			"/v1/completions": `"prompt":"Hi","max_tokens":2`,
			"/v1/responses":   `"input":"Hi"`, "/api/chat": messages,
		} {
			whole := c.send(200, path, `{"stream":false,`+fields+`}`)
			id := whole.Get("warmkv.id").Str
			if whole.header.Get("Warmkv-Receipt-Id") != id ||
				!strings.Contains(whole.header.Get("Server-Timing"), "prefill;") {
				t.Errorf("%s: receipt %q has the headers %v", path, id, whole.header)
			}
			if responseID := whole.Get("id").Str; responseID != "" {
				c.expectFields(c.send(200, "/warmkv/receipts/"+responseID, "").Result, "id", id)
				other.send(404, "/warmkv/receipts/"+responseID, "")
			}
			stream := c.send(200, path, `{"stream":true,`+fields+`}`)
			streamID := stream.header.Get("X-Request-Id")
			c.expectFields(c.send(200, "/warmkv/receipts/"+streamID, "").Result, "id", streamID)
			ids = append(ids, id, streamID)
		}
		c.expectFields(c.send(200, "/warmkv/receipts?limit=2", "").Result,
			"data.#", "2", "data.0.id", ids[9], "last_id", ids[8], "has_more", "true")
		c.expectFields(c.send(200, "/warmkv/receipts?order=asc&after="+ids[7], "").Result,
			"data.#", "2", "data.0.id", ids[8], "has_more", "false")
		c.expectFields(c.send(400, "/warmkv/receipts?limit=0", "").Result, "error.param", "limit")
		other.expectFields(other.send(200, "/warmkv/receipts", "").Result, "data", "[]")
		other.send(404, "/warmkv/receipts?after="+ids[0], "")
	})
}
