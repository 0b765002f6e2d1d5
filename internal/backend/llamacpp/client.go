package llamacpp

import (
	"bytes"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/warmkv/warmkv/internal/backend"
	"github.com/warmkv/warmkv/internal/chat"
)

// A client calls one llama-server, and kills it if it hangs.
type client struct {
	*Process
	http  *http.Client
	key   string
	log   *slog.Logger
	calls atomic.Int64 // in flight
}

// lenient keeps a broken character in the model's output from failing the answer.
var lenient = jsontext.AllowInvalidUTF8(true)

// failure is the engine's error object.
type failure struct {
	Code         int    `json:"code"`
	Type         string `json:"type"`
	Message      string `json:"message"`
	PromptTokens int    `json:"n_prompt_tokens"`
	Context      int    `json:"n_ctx"`
}

func (f *failure) err() *chat.Error {
	switch {
	case f.Type == "exceed_context_size_error":
		return chat.Overflow(f.PromptTokens, f.Context)
	case f.Code == http.StatusBadRequest:
		return chat.Errorf(chat.Invalid, "%s", f.Message)
	case strings.HasPrefix(f.Message, "Failed to parse input"): // the rest quotes the answer, which must stay out of the log
		return chat.Errorf(chat.Internal, "llama-server could not parse the model's answer in the format that was asked for")
	}
	return chat.Errorf(chat.Internal, "llama-server: %s", f.Message)
}

// call sends in, or a GET if it is nil, and decodes the reply into out.
func (c *client) call(ctx context.Context, path string, in, out any) error {
	return c.exchange(ctx, path, in, false, func(r io.Reader) error {
		body, err := io.ReadAll(r)
		if err != nil {
			return c.broken(ctx, err)
		}
		return json.Unmarshal(body, out, lenient)
	})
}

func (c *client) exchange(ctx context.Context, path string, in any, stream bool, read func(io.Reader) error) (err error) {
	c.calls.Add(1)
	defer c.calls.Add(-1)
	method, body := http.MethodGet, []byte(nil)
	if in != nil {
		method = http.MethodPost
		if body, err = json.Marshal(in, lenient, jsontext.AllowDuplicateNames(true)); err != nil {
			return err
		}
	}
	req, err := http.NewRequestWithContext(ctx, method, c.URL+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header = http.Header{"Authorization": {"Bearer " + c.key}, "Content-Type": {"application/json"}}
	req.Close = stream // the engine hangs up after a stream without saying that it will
	resp, err := c.http.Do(req)
	if err != nil {
		return c.broken(ctx, err)
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusOK {
		return read(resp.Body)
	}
	reply := struct {
		Error failure `json:"error"`
	}{failure{Code: resp.StatusCode, Message: resp.Status}}
	_ = json.UnmarshalRead(resp.Body, &reply, lenient) // the status stands in for a body that is not JSON
	return reply.Error.err()
}

// broken explains a failed connection. A dying process closes its sockets just before it ends.
func (c *client) broken(ctx context.Context, err error) error {
	if op := new(net.OpError); errors.As(err, &op) && op.Op == "dial" && ctx.Err() == nil {
		c.Close() // out of reach for good, as when its socket file was deleted
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-c.done:
		return fmt.Errorf("%w (%s)", backend.ErrEngineLost, c.cmd.ProcessState)
	case <-time.After(5 * time.Second):
		return fmt.Errorf("llama-server broke the connection: %w", err)
	}
}

// watch kills the engine if, while it has work, it stops answering path within limit three times running.
func (c *client) watch(path string, limit time.Duration) {
	probe := c.newClient(1)
	defer probe.CloseIdleConnections()
	for missed, tick := 0, time.Tick(limit/4); missed < 3; {
		select {
		case <-c.done:
			return
		case <-tick:
		}
		if missed++; c.calls.Load() == 0 || c.answers(context.Background(), probe, path, c.key, limit) {
			missed = 0
		}
	}
	c.Close()
}
