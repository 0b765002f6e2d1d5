package client

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

// serving answers with the pieces, a pause apart.
func serving(t *testing.T, status int, kind string, pause time.Duration, pieces ...string) Endpoint {
	s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", kind)
		w.WriteHeader(status)
		for _, p := range pieces {
			_, _ = io.WriteString(w, p+"\n\n")
			w.(http.Flusher).Flush()
			time.Sleep(pause)
		}
	}))
	t.Cleanup(s.Close)
	return Endpoint{URL: s.URL}
}

func TestTheClockStopsAtTheFirstToken(t *testing.T) {
	const pause = 20 * time.Millisecond
	e := serving(t, 200, "text/event-stream", pause,
		`data: {"choices":[{"delta":{"role":"assistant","content":""},"finish_reason":null}]}`,
		`data: {"choices":[{"delta":{"content":null}}]}`,
		`data: {"choices":[{"delta":{"reasoning_content":"a"}}]}`,
		`data: {"choices":[],"usage":{"prompt_tokens":9,"completion_tokens":1,"prompt_tokens_details":{"cached_tokens":4}}}`,
		`data: [DONE]`)
	s, err := e.Send(t.Context(), Ask("", "?"))
	if err != nil || s.TTFT < 2*pause || s.Total <= s.TTFT || s.Prompt != 9 || *s.Reused != 4 {
		t.Errorf("got %+v, %v", s, err)
	}
}

func TestNoCountIsNotZero(t *testing.T) {
	e := serving(t, 200, "application/json", 0, `{"message":{"content":"a"},"done":true,"prompt_eval_count":9}`)
	if s, err := e.Send(t.Context(), Request{Protocol: Ollama}); err != nil || s.Prompt != 9 || s.Reused != nil {
		t.Errorf("got %+v, %v", s, err)
	}
}

func TestFailuresNameTheAddressAndCause(t *testing.T) {
	gone := httptest.NewServer(nil)
	gone.Close()
	for want, e := range map[string]Endpoint{
		"too long":        serving(t, 400, "application/json", 0, `{"error":{"message":"too long"}}`),
		"engine stopped":  serving(t, 200, "text/event-stream", 0, `data: {"error":{"message":"engine stopped"}}`),
		"was killed":      serving(t, 200, "text/event-stream", 0, `data: {"type":"error","message":"it was killed","error":{"message":"it was killed"}}`),
		"its first token": serving(t, 200, "text/event-stream", 0, `data: [DONE]`),
		"cannot reach":    {URL: gone.URL},
	} {
		if _, err := e.Send(t.Context(), Ask("", "?")); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), e.URL) {
			t.Errorf("got %v, want %q and the address", err, want)
		}
	}
}

func TestParse(t *testing.T) {
	for address, want := range map[string]string{"http://h:1/v1/": "http://h:1", "https://h/api": "https://h/api", "h:1": "", "": ""} {
		if e, err := Parse(address); e.URL != want || (err != nil) != (want == "") {
			t.Errorf("%q: got %q, %v", address, e.URL, err)
		}
	}
}
