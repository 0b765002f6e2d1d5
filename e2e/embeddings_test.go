package e2e

import (
	"encoding/base64"
	byteorder "encoding/binary"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

func computeDotProduct(a, b gjson.Result) (sum float64) {
	others := b.Array()
	for i, value := range a.Array() {
		sum += value.Float() * others[i].Float()
	}
	return sum
}

// expectSameVector checks that both vectors have unit length and one direction.
func expectSameVector(t *testing.T, a, b gjson.Result) {
	t.Helper()
	for _, product := range []float64{computeDotProduct(a, a), computeDotProduct(a, b), computeDotProduct(b, b)} {
		if math.Abs(product-1) > 1e-3 {
			t.Errorf("a dot product is %v, expected 1", product)
		}
	}
}

func TestEmbeddingAndRerankingBesideChat(t *testing.T) {
	s := serve(t, "--model", "synth:embed", "--model", "synth:rerank", "--model", "synth:tiny",
		"--max-loaded", "1", "--ctx", "1024", "--slots", "1")
	longText := strings.Repeat("the file ", 600)

	t.Run("OpenAI", func(t *testing.T) {
		c := jsonClient{t, s, t.Name()}
		fillers := strings.Repeat(`"open the file",`, 9) // more than one batch
		list := c.send(200, "/v1/embeddings", `{"model":"text-embedding-3-small","input":[`+fillers+`"hello world"]}`)
		c.expectFields(list.Result,
			"model", "synth:embed", "data.#", "10", "data.9.index", "9", "data.9.embedding.#", "128")
		vector := list.Get("data.9.embedding")
		similar := c.send(200, "/v1/embeddings", `{"input":"hello big world"}`).Get("data.0.embedding")
		if computeDotProduct(similar, vector) <= computeDotProduct(similar, list.Get("data.0.embedding")) {
			t.Error("the text with words in common is not the nearest")
		}
		expectSameVector(t, vector, c.send(200, "/v1/embeddings", `{"input":[[15339,1917]]}`).Get("data.0.embedding"))
		expectSameVector(t, vector, c.send(200, "/embedding", `{"content":"hello world"}`).Get("0.embedding.0"))
		expectSameVector(t, vector, c.send(200, "/api/embed", `{"input":"hello world"}`).Get("embeddings.0"))

		encoded := c.send(200, "/v1/embeddings", `{"input":"hello world","encoding_format":"base64"}`)
		packed := succeeds(base64.StdEncoding.DecodeString(encoded.Get("data.0.embedding").Str))(t)
		first := float64(math.Float32frombits(byteorder.LittleEndian.Uint32(packed)))
		if len(packed) != 4*128 || math.Abs(first-vector.Get("0").Float()) > 1e-4 {
			t.Errorf("base64 has %d bytes and starts with %v, expected %v", len(packed), first, vector.Get("0"))
		}
		short := c.send(200, "/v1/embeddings", `{"input":"a","dimensions":32,"user":"u"}`)
		c.expectFields(short.Result, "data.0.embedding.#", "32", "warmkv.ignored.0", "user")
		expectSameVector(t, short.Get("data.0.embedding"), short.Get("data.0.embedding"))

		for body, field := range map[string]string{
			`{}`: "input", `{"input":["a",""]}`: "input[1]", `{"input":[[999999]]}`: "input[0]",
			`{"input":"a","dimensions":129}`: "dimensions", `{"input":"a","input_type":"query"}`: "input_type",
			`{"input":"a","encoding_format":"int8"}`: "encoding_format",
		} {
			c.expectFields(c.send(400, "/v1/embeddings", body).Result, "error.param", field)
		}
		c.expectFields(c.send(400, "/v1/embeddings", fmt.Sprintf(`{"input":["a",%q]}`, longText)).Result,
			"error.param", "input[1]", "error.code", "context_length_exceeded")
	})

	t.Run("Ollama", func(t *testing.T) {
		c := jsonClient{t, s, t.Name()}
		truncated := c.send(200, "/api/embed",
			fmt.Sprintf(`{"input":[%q],"options":{"top_k":1,"seed":null}}`, longText))
		c.expectFields(truncated.Result,
			"prompt_eval_count", "512", "warmkv.truncated", "[0]", "warmkv.ignored", `["options.top_k"]`)
		refusal := c.send(400, "/api/embed", fmt.Sprintf(`{"input":%q,"truncate":false}`, longText)).Get("error").Str
		if !strings.HasPrefix(refusal, "the input length exceeds the context length") {
			t.Errorf("the error is %q", refusal)
		}
		c.expectFields(c.send(200, "/api/embed", `{"model":"m"}`).Result, "model", "m", "embeddings", "[]")
		c.expectFields(c.send(200, "/api/embeddings", `{"prompt":"a"}`).Result, "embedding.#", "128")
		c.expectFields(c.send(200, "/api/show", `{"model":"synth:embed"}`).Result, "capabilities", `["embedding"]`)
	})

	t.Run("rerank", func(t *testing.T) {
		c := jsonClient{t, s, t.Name()}
		ranking := c.send(200, "/v1/rerank", `{"query":"a file","return_documents":true,"top_n":9,
			"documents":["0","1","2","3","4","5","6","7",{"text":"8"},"9"]}`)
		c.expectFields(ranking.Result, "model", "synth:rerank", "results.#", "9")
		previousScore := math.Inf(1)
		for _, result := range ranking.Get("results").Array() {
			text, score := result.Get("document.text"), result.Get("relevance_score").Float()
			alone := c.send(200, "/rerank", `{"query":"a file","documents":[`+text.Raw+`]}`).
				Get("results.0.relevance_score")
			if score >= previousScore || text.Str != result.Get("index").Raw || math.Abs(score-alone.Float()) > 1e-4 {
				t.Errorf("the result %s follows the score %v, and scores %v alone", result.Raw, previousScore, alone)
			}
			previousScore = score
		}
		fields := fmt.Sprintf(`"query":"q","documents":["a",%q]`, longText)
		c.expectFields(c.send(400, "/v1/rerank", "{"+fields+"}").Result, "error.param", "documents[1]")
		for _, option := range []string{`"truncate":true`, `"max_tokens_per_doc":100`} {
			c.expectFields(c.send(200, "/v1/rerank", "{"+fields+","+option+"}").Result, "warmkv.truncated", "[1]")
		}
		c.expectFields(c.send(400, "/v1/rerank", `{"query":"q","documents":[{"title":"a"}]}`).Result,
			"error.param", "documents[0]")
	})

	t.Run("chat takes any name and stays loaded", func(t *testing.T) {
		c := jsonClient{t, s, t.Name()}
		for _, name := range []string{"gpt-5", "synth:embed"} {
			c.send(200, "/v1/embeddings", `{"input":"a"}`)
			reply := c.send(200, "/v1/completions", `{"prompt":"Hi","max_tokens":1,"model":"`+name+`"}`)
			c.expectFields(reply.Result, "model", "synth:tiny", "warmkv.phases_ms.load", "")
		}
		c.expectFields(c.send(200, "/warmkv/status", "").Result,
			"models.0.name", "synth:tiny", "models.1.task", "embedding", "models.1.loaded", "true")
	})
}

func TestServerWithOnlyEmbeddingModels(t *testing.T) {
	c := jsonClient{t, serve(t, "--model", "synth:embed-causal", "--model", "synth:embed"), "key"}
	embed := func(text string) jsonResponse {
		return c.send(200, "/api/embed", fmt.Sprintf(`{"model":"synth:embed-causal","input":%q}`, text))
	}
	first := embed("open the file")
	c.expectFields(embed(strings.Repeat("open the file ", 300)).Result, "prompt_eval_count", "511")
	expectSameVector(t, first.Get("embeddings.0"), embed("open the file").Get("embeddings.0"))

	c.expectFields(c.send(404, "/v1/embeddings", `{"model":"other","input":"a"}`).Result, "error.param", "model")
	c.expectFields(c.send(400, "/v1/rerank", `{"query":"a","documents":["b"]}`).Result,
		"error.message", "this server has no reranking model: add one with --model")
	c.expectFields(c.send(400, "/v1/completions", `{"prompt":"a"}`).Result,
		"error.message", "this server has no chat model: add one with --model")
}
