package client

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"strings"
	"time"

	"github.com/warmkv/warmkv/internal/chat"
)

// An event has what a timing needs from a streamed event or a whole reply of any protocol.
type event struct {
	Type    string `json:"type"`
	Choices []struct {
		Delta  delta  `json:"delta"`
		Text   string `json:"text"`
		Finish string `json:"finish_reason"`
	} `json:"choices"`
	Usage struct {
		Prompt  int `json:"prompt_tokens"`
		Output  int `json:"completion_tokens"`
		Details struct {
			Cached *int `json:"cached_tokens"`
		} `json:"prompt_tokens_details"`
	} `json:"usage"`
	Timings struct {
		PromptMS float64 `json:"prompt_ms"`
	} `json:"timings"`

	Message      message `json:"message"`
	Done         bool    `json:"done"`
	OllamaPrompt int     `json:"prompt_eval_count"`
	OllamaCached *int    `json:"prompt_eval_cached_count"`
	OllamaOutput int     `json:"eval_count"`

	Progress *chat.Progress `json:"prompt_progress"`
	Receipt  *chat.Receipt  `json:"warmkv"`
	Error    jsontext.Value `json:"error"`
}

type delta struct {
	Content          jsontext.Value `json:"content"`
	Reasoning        jsontext.Value `json:"reasoning"`
	ReasoningContent jsontext.Value `json:"reasoning_content"`
	Thinking         jsontext.Value `json:"thinking"`
	ToolCalls        jsontext.Value `json:"tool_calls"`
}

// A message is Ollama's delta. The Responses API gives an error's text the same name.
type message struct{ delta }

func (m *message) UnmarshalJSONFrom(d *jsontext.Decoder) error {
	if d.PeekKind() != '{' {
		return d.SkipValue()
	}
	return json.UnmarshalDecode(d, &m.delta)
}

func filled(values ...jsontext.Value) bool {
	for _, v := range values {
		if len(v) > len(`""`) && v.Kind() != 'n' {
			return true
		}
	}
	return false
}

func (d delta) filled() bool {
	return filled(d.Content, d.Reasoning, d.ReasoningContent, d.Thinking, d.ToolCalls)
}

// generated reports whether the model has produced a token. One that prints nothing shows only in the closing event.
func (ev *event) generated() bool {
	for _, c := range ev.Choices {
		if c.Delta.filled() || c.Text != "" || c.Finish != "" {
			return true
		}
	}
	return ev.Message.filled() || ev.Done || ev.Receipt != nil || strings.HasSuffix(ev.Type, "delta")
}

func (ev *event) addTo(s *Sample) error {
	switch {
	case filled(ev.Error):
		return fmt.Errorf("the server reported %s", ev.Error)
	case ev.Receipt != nil:
		r := ev.Receipt
		s.Prompt, s.Reused, s.Output, s.Receipt = r.PromptTokens, &r.ReusedTokens, r.OutputTokens, r
	case ev.Usage.Prompt > 0:
		s.Prompt, s.Reused, s.Output = ev.Usage.Prompt, ev.Usage.Details.Cached, ev.Usage.Output
	case ev.OllamaPrompt > 0:
		s.Prompt, s.Reused, s.Output = ev.OllamaPrompt, ev.OllamaCached, ev.OllamaOutput
	}
	s.Engine = max(s.Engine, time.Duration(ev.Timings.PromptMS*float64(time.Millisecond)))
	return nil
}
