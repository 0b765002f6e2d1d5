package ollama

import (
	"bytes"
	"context"
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/ollama/ollama/api"

	"github.com/warmkv/warmkv/internal/backend"
	"github.com/warmkv/warmkv/internal/chat"
)

// A client is Ollama's own, plus streams. Ollama's takes a stream that was cut
// for a finished one, and allocates 8 MB for each.
type client struct {
	*api.Client
	base    *url.URL
	http    *http.Client
	weights sync.Map // manifest digest to path
}

func newClient(base *url.URL) *client {
	h := &http.Client{Transport: http.DefaultTransport.(*http.Transport).Clone()}
	return &client{Client: api.NewClient(base, h), base: base, http: h}
}

// A chunk is one line of an answer from /api/chat or /api/generate.
type chunk struct {
	api.ChatResponse
	Response string `json:"response"`
	Error    string `json:"error"`
	Status   int    `json:"status"`
}

// stream posts b and calls each, which may be nil, with every line. It returns the last one.
func (c *client) stream(ctx context.Context, b *body, each func(*chunk) error) (*chunk, error) {
	data, err := json.Marshal(b, jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))
	if err != nil {
		return nil, chat.Errorf(chat.Invalid, "the request cannot be sent to Ollama: %v", err)
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, c.base.JoinPath(b.route()).String(), bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := c.http.Do(req)
	if err != nil {
		return nil, c.explain(ctx, err)
	}
	defer resp.Body.Close()

	for lines := jsonv1.NewDecoder(resp.Body); ; {
		line := new(chunk)
		err := lines.Decode(line)
		switch {
		case line.Error != "" || resp.StatusCode != http.StatusOK:
			return nil, c.explain(ctx, api.StatusError{StatusCode: max(line.Status, resp.StatusCode), ErrorMessage: line.Error})
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case err != nil:
			return nil, lost(chat.Unavailable, "Ollama at %s stopped before its answer was complete (%v); send the request again once it is back", c.base.Redacted(), err)
		}
		if each != nil {
			if err := each(line); err != nil {
				return nil, err
			}
		}
		if line.Done || line.DebugInfo != nil {
			_, _ = io.Copy(io.Discard, resp.Body) // so that the connection is used again
			return line, nil
		}
	}
}

// errTooLong is Ollama's refusal of a prompt, which gives no numbers.
var errTooLong = chat.Errorf(chat.ContextFull, "the prompt does not fit the context that Ollama was loaded with")

// explain turns a failed call into an error for the client.
func (c *client) explain(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	var status api.StatusError
	if !errors.As(err, &status) {
		return lost(chat.Unavailable, "Ollama does not answer at %s (%v); start it with `ollama serve`", c.base.Redacted(), cause(err))
	}
	text := status.ErrorMessage
	if text == "" {
		text = fmt.Sprintf("HTTP status %d from %s", status.StatusCode, c.base.Redacted())
	}
	switch {
	case containsAny(text, "exceeds the context length", "exceeds the available context", "longer than the context length"):
		return errTooLong
	case status.StatusCode == http.StatusNotFound:
		return lost(chat.NotFound, "Ollama: %s", text)
	case status.StatusCode == http.StatusServiceUnavailable, status.StatusCode == http.StatusTooManyRequests:
		return chat.Errorf(chat.Busy, "Ollama: %s", text)
	case status.StatusCode >= 400 && status.StatusCode < 500, containsAny(text, "invalid format", "invalid JSON schema"):
		return chat.Errorf(chat.Invalid, "Ollama: %s", text)
	case containsAny(text, "unexpectedly stopped", "encountered while running the model", "has terminated", "no longer running", "connection refused"):
		return lost(chat.Unavailable, "Ollama's runner stopped: %s", text)
	}
	return chat.Errorf(chat.Unavailable, "Ollama: %s", text)
}

// cause drops the method and address that net/http puts in front of an error.
func cause(err error) error {
	if u, ok := errors.AsType[*url.Error](err); ok {
		return u.Err
	}
	return err
}

func containsAny(s string, parts ...string) bool {
	for _, p := range parts {
		if strings.Contains(s, p) {
			return true
		}
	}
	return false
}

// A lostError is both a *chat.Error and backend.ErrEngineLost.
type lostError struct{ told *chat.Error }

func lost(kind chat.ErrorKind, format string, args ...any) error {
	return lostError{chat.Errorf(kind, format, args...)}
}

func (e lostError) Error() string   { return e.told.Message }
func (e lostError) Unwrap() []error { return []error{e.told, backend.ErrEngineLost} }

// running finds the runner that serves m, or returns nil. Models that differ only in
// their template, system prompt or parameters share one, under the name of the first.
func (c *client) running(ctx context.Context, m chat.Model) (*api.ProcessModelResponse, error) {
	ps, err := c.ListRunning(ctx)
	if err != nil {
		return nil, c.explain(ctx, err)
	}
	if i := slices.IndexFunc(ps.Models, func(r api.ProcessModelResponse) bool { return r.Name == m.Name }); i >= 0 {
		return &ps.Models[i], nil
	}
	for i, r := range ps.Models {
		if theirs := c.weightsOf(ctx, r.Name, r.Digest); theirs == "" || theirs == c.weightsOf(ctx, m.Name, m.Digest) {
			return &ps.Models[i], nil // one whose name was deleted may be ours
		}
	}
	return nil, nil
}

// weightsOf gives the path of a model's weights, or "" if Ollama does not tell.
func (c *client) weightsOf(ctx context.Context, name, digest string) string {
	if path, ok := c.weights.Load(digest); ok {
		return path.(string)
	}
	show, err := c.Show(ctx, &api.ShowRequest{Model: name})
	if err != nil {
		return ""
	}
	path := directive(show.Modelfile, "FROM")
	c.weights.Store(digest, path)
	return path
}
