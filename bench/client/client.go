// Package client sends chat requests and times them as a user's program would see them.
package client

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/tmaxmax/go-sse"

	"github.com/warmkv/warmkv/internal/chat"
)

// An Endpoint is a server and how to address it.
type Endpoint struct {
	URL    string // without /v1
	Key    string
	Model  string
	Only   Protocol // if set, every request goes in this protocol
	NumCtx int      // sent to Ollama, which would otherwise cut long prompts
	// HangsUp is for llama-server, which closes the connection after a stream without saying that it will.
	HangsUp bool
}

// A Sample is one timed request.
type Sample struct {
	TTFT    time.Duration // for a whole reply, the time to its end
	Total   time.Duration
	Prompt  int
	Reused  *int // nil where the server does not say
	Output  int
	Engine  time.Duration // llama-server's own prefill time
	Receipt *chat.Receipt
}

// ServerTime is the time to the first token by the server's clock, or 0 if it gives none.
func (s Sample) ServerTime() time.Duration {
	if s.Receipt != nil {
		return time.Duration(s.Receipt.TTFT * float64(time.Millisecond))
	}
	return s.Engine
}

// Connections are kept for every concurrent client, so that no timing includes a handshake.
var web = &http.Client{Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, MaxIdleConnsPerHost: 128}}

const maxEventBytes = 16 << 20

// Parse makes an Endpoint from an address as users write it, with or without /v1.
func Parse(address string) (Endpoint, error) {
	u, err := url.Parse(address)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return Endpoint{}, fmt.Errorf("%q is not an address such as http://127.0.0.1:8000", address)
	}
	return Endpoint{URL: strings.TrimSuffix(strings.TrimRight(address, "/"), "/v1")}, nil
}

// Send times one request. The clock starts once the body is encoded.
func (e Endpoint) Send(ctx context.Context, req Request) (Sample, error) {
	if e.Only != "" {
		req.Protocol = e.Only
	}
	path, value := e.encode(req)
	body, err := json.Marshal(value)
	if err != nil {
		return Sample{}, err
	}
	start := time.Now()
	resp, err := e.do(ctx, path, body)
	if err != nil {
		return Sample{}, err
	}
	defer resp.Body.Close()

	var s Sample
	err = readEvents(resp, func(data []byte) error {
		now := time.Since(start)
		var ev event
		if err := json.Unmarshal(data, &ev); err != nil {
			return err
		}
		if s.TTFT == 0 && (req.Whole || ev.generated()) {
			s.TTFT = now
		}
		if ev.Progress != nil && req.Progress != nil {
			req.Progress(*ev.Progress)
		}
		s.Total = now
		return ev.addTo(&s)
	})
	if err == nil && s.TTFT == 0 {
		err = errors.New("the reply ended before its first token")
	}
	if err != nil {
		return Sample{}, fmt.Errorf("%s%s: %w", e.URL, path, err)
	}
	return s, nil
}

// readEvents calls f with each JSON value of an event stream, of JSON lines or of a whole reply.
func readEvents(resp *http.Response, f func([]byte) error) error {
	switch kind := resp.Header.Get("Content-Type"); {
	case strings.Contains(kind, "event-stream"):
		for ev, err := range sse.Read(resp.Body, &sse.ReadConfig{MaxEventSize: maxEventBytes}) {
			if err == nil && ev.Data != "" && ev.Data != "[DONE]" {
				err = f([]byte(ev.Data))
			}
			if err != nil {
				return err
			}
		}
		return nil
	case strings.Contains(kind, "ndjson"):
		lines := bufio.NewScanner(resp.Body)
		for lines.Buffer(nil, maxEventBytes); lines.Scan(); {
			if err := f(lines.Bytes()); err != nil {
				return err
			}
		}
		return lines.Err()
	default:
		body, err := io.ReadAll(io.LimitReader(resp.Body, maxEventBytes))
		if err != nil {
			return err
		}
		return f(body)
	}
}

// Call posts in as JSON, or gets path if in is nil, and decodes the reply into out unless that is nil.
func (e Endpoint) Call(ctx context.Context, path string, in, out any) (err error) {
	var body []byte
	if in != nil {
		if body, err = json.Marshal(in); err != nil {
			return err
		}
	}
	resp, err := e.do(ctx, path, body)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if out == nil {
		_, err = io.Copy(io.Discard, resp.Body)
	} else {
		err = json.UnmarshalRead(resp.Body, out)
	}
	if err != nil {
		return fmt.Errorf("%s%s: %w", e.URL, path, err)
	}
	return nil
}

func (e Endpoint) do(ctx context.Context, path string, body []byte) (*http.Response, error) {
	method := http.MethodPost
	if body == nil {
		method = http.MethodGet
	}
	req, err := http.NewRequestWithContext(ctx, method, e.URL+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	req.Close = e.HangsUp
	req.Header["Idempotency-Key"] = nil // not sent; lets net/http dial again if another server does the same
	if e.Key != "" {
		req.Header.Set("Authorization", "Bearer "+e.Key)
	}
	resp, err := web.Do(req)
	if err != nil {
		return nil, fmt.Errorf("cannot reach %s: %w", e.URL, errors.Unwrap(err))
	}
	if resp.StatusCode != http.StatusOK {
		defer resp.Body.Close()
		said, _ := io.ReadAll(io.LimitReader(resp.Body, 400)) // the status is the error; this only adds to it
		return nil, fmt.Errorf("%s%s answered %s: %s", e.URL, path, resp.Status, strings.Join(strings.Fields(string(said)), " "))
	}
	return resp, nil
}
