package synth_test

import (
	"cmp"
	"encoding/json/v2"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/ollama/ollama/api"
	"github.com/openai/openai-go/v4"
	"github.com/openai/openai-go/v4/option"

	"github.com/warmkv/warmkv/internal/backend/llamacpp"
	"github.com/warmkv/warmkv/internal/backend/models"
	"github.com/warmkv/warmkv/internal/backend/ollama"
	"github.com/warmkv/warmkv/internal/backend/synth"
	"github.com/warmkv/warmkv/internal/enginetest"
)

var tinyShapes = []string{"tiny", "tiny-hybrid", "tiny-swa"}

const schema = `{"type": "object", "required": ["city", "days"], "properties": {
	"city": {"type": "string"}, "days": {"type": "array", "minItems": 1, "items": {"type": "integer"}}}}`

type engine struct {
	*testing.T
	client openai.Client
}

func (e engine) post(path string, body []byte, reply any) {
	e.Helper()
	var text []byte
	if err := e.client.Post(e.Context(), path, body, &text); err != nil {
		e.Fatal(err)
	}
	if err := json.Unmarshal(text, reply); err != nil {
		e.Fatal(err)
	}
}

type answer struct {
	Finish  string `json:"finish_reason"`
	Message struct {
		Content   string `json:"content"`
		Reasoning string `json:"reasoning_content"`
		Calls     []struct {
			Function struct {
				Arguments string `json:"arguments"`
			} `json:"function"`
		} `json:"tool_calls"`
	} `json:"message"`
}

func (e engine) chat(fields string) answer {
	var reply struct {
		Choices []answer `json:"choices"`
	}
	e.post("v1/chat/completions", []byte(`{"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 200, "seed": 1, `+fields+`}`), &reply)
	return reply.Choices[0]
}

func (e engine) tokenize(text string) []int {
	var reply struct {
		Tokens []int `json:"tokens"`
	}
	body, _ := json.Marshal(map[string]string{"content": text})
	e.post("tokenize", body, &reply)
	return reply.Tokens
}

func (e engine) logprobs(prompt []int) map[int]float64 {
	var reply struct {
		Steps []struct {
			Top []struct {
				ID      int     `json:"id"`
				Logprob float64 `json:"logprob"`
			} `json:"top_logprobs"`
		} `json:"completion_probabilities"`
	}
	tokens, _ := json.Marshal(prompt)
	e.post("completion", []byte(`{"n_predict": 1, "n_probs": 20, "cache_prompt": false, "prompt": `+string(tokens)+`}`), &reply)
	top := map[int]float64{}
	for _, t := range reply.Steps[0].Top {
		top[t.ID] = t.Logprob
	}
	return top
}

func (e engine) wantSchema(text string) {
	e.Helper()
	var v struct {
		City string `json:"city"`
		Days []int  `json:"days"`
	}
	if err := json.Unmarshal([]byte(text), &v); err != nil || v.City == "" || len(v.Days) == 0 {
		e.Errorf("%q does not fit the schema: %v", text, err)
	}
}

func TestOnLlamaServer(t *testing.T) {
	for _, shape := range tinyShapes {
		t.Run(shape, func(t *testing.T) {
			p, err := llamacpp.StartAlone(t.Context(), enginetest.LlamaServer(t), []string{"-m", enginetest.Model(t, shape), "-c", "2048", "-np", "1", "-t", "1"})
			if err != nil {
				t.Fatal(err)
			}
			defer p.Close()
			e := engine{t, openai.NewClient(option.WithBaseURL(p.URL), option.WithUnsafeAllowHTTP(),
				option.WithAPIKey("none"))}

			plain := e.chat(`"temperature": 1.5`)
			if text := plain.Message.Content; plain.Finish != "stop" || len(strings.Fields(text)) != synth.ReplyTokens || len(e.tokenize(text)) != synth.ReplyTokens {
				t.Errorf("a plain reply: %+v", plain)
			}
			if a := e.chat(`"chat_template_kwargs": {"reasoning_effort": "low"}`); a.Message.Reasoning == "" || a.Message.Content == "" {
				t.Errorf("with thinking: %+v", a)
			}
			e.wantSchema(e.chat(`"response_format": {"type": "json_schema", "json_schema": {"schema": ` + schema + `}}`).Message.Content)
			call := e.chat(`"tool_choice": "required", "tools": [{"type": "function", "function": {"name": "weather", "parameters": ` + schema + `}}]`)
			if call.Finish != "tool_calls" || len(call.Message.Calls) != 1 {
				t.Fatalf("a required call: %+v", call)
			}
			e.wantSchema(call.Message.Calls[0].Function.Arguments)

			const prose = "The server keeps what it has already read, so that the next question about the same document is answered at once."
			if perToken := float64(len(prose)) / float64(len(e.tokenize(prose))); perToken < 3.5 {
				t.Errorf("English takes %.1f bytes a token", perToken)
			}

			// The tests of the cache rest on this: one wrong block, far back, shows in the log-probabilities.
			random := rand.New(rand.NewPCG(1, 1))
			prompt := make([]int, 1024)
			for i := range prompt {
				prompt[i] = 300 + random.IntN(10000)
			}
			before := e.logprobs(prompt)
			copy(prompt, slices.Repeat([]int{500}, 64))
			var moved float64
			for id, after := range e.logprobs(prompt) {
				moved = max(moved, math.Abs(after-cmp.Or(before[id], after)))
			}
			if moved < 0.2 {
				t.Errorf("a changed first block moved the log-probabilities by only %.3f", moved)
			}
		})
	}
}

func TestOnOllama(t *testing.T) {
	p, err := ollama.StartPrivate(t.Context(), enginetest.Ollama(t), enginetest.Model(t, "tiny"), "tiny")
	if err != nil {
		t.Fatal(err)
	}
	defer p.Close()
	t.Setenv("OLLAMA_MODELS", p.ModelsDir)
	client := api.NewClient(p.URL, http.DefaultClient)
	for _, shape := range tinyShapes {
		if err := p.Import(t.Context(), enginetest.Model(t, shape), shape); err != nil {
			t.Fatal(err)
		}
		var text string
		req := &api.ChatRequest{Model: shape, Messages: []api.Message{{Role: "user", Content: "Hi"}}, Options: map[string]any{"num_predict": 100, "num_thread": 1}}
		err := client.Chat(t.Context(), req, func(r api.ChatResponse) error {
			text += r.Message.Content
			return nil
		})
		if err != nil || len(strings.Fields(text)) != synth.ReplyTokens {
			t.Errorf("%s said %q: %v", shape, text, err)
		}
		if m, err := models.Find(t.Context(), "ollama:"+shape, models.Options{Dir: t.TempDir()}); err != nil || !m.Synthetic {
			t.Errorf("%s in Ollama's store: %+v, %v", shape, m, err)
		}
	}
}
