package wire

import (
	"bytes"
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/tmaxmax/go-sse"

	"github.com/warmkv/warmkv/internal/chat"
)

// KeepAliveEvery is the longest that a stream stays silent. Agents resend after a long silence.
const KeepAliveEvery = 10 * time.Second

// Framing is how a stream separates its events; its value is the content type.
type Framing string

// The framings.
const (
	SSE    Framing = "text/event-stream"
	NDJSON Framing = "application/x-ndjson"
)

// An Encoder writes one protocol's events to a Stream. Its methods are never called at once.
type Encoder interface {
	// Event translates one step of the answer. The first is always Accepted.
	Event(s *Stream, e chat.Event)
	// KeepAlive sends a real event that carries no output: some clients do not count SSE comments.
	KeepAlive(s *Stream)
	// Done ends one answer.
	Done(s *Stream, reply *chat.Reply)
	// Fail ends a stream that broke after its status was sent.
	Fail(s *Stream, e *chat.Error)
}

// A Stream is an answer on its way to the client.
type Stream struct {
	c       *gin.Context
	framing Framing

	mu      sync.Mutex // orders the keep-alive timer's writes with the answer's
	pending bytes.Buffer
	silence *time.Timer   // nil until the status is sent
	stalled time.Duration // spent waiting for the client to read
	closed  bool
	err     error // the first failed write
}

// Send queues v as one JSON event. The name is the SSE event type, or "".
func (s *Stream) Send(name string, v any) {
	data, err := Marshal(v)
	if err != nil {
		s.err = err
		return
	}
	s.SendText(name, string(data))
}

// SendText queues one event that is not JSON.
func (s *Stream) SendText(name, data string) {
	if s.framing == NDJSON {
		s.pending.WriteString(data + "\n")
		return
	}
	var m sse.Message
	if name != "" {
		m.Type = sse.Type(name)
	}
	m.AppendData(data)
	_, _ = m.WriteTo(&s.pending) // a buffer takes every write
}

// Serve streams the answers to reqs, one after another. The status goes out with the first Accepted:
// an error before that is returned, for the caller to give its own status, and a later one goes to enc.Fail.
func Serve(c *gin.Context, svc Service, framing Framing, enc Encoder, reqs ...*chat.Request) error {
	ctx, cancel := context.WithCancel(c.Request.Context())
	defer cancel()
	s := &Stream{c: c, framing: framing}
	defer s.close()
	keepAlive := func() {
		if s.write(func() { enc.KeepAlive(s) }) != nil {
			cancel()
		}
	}
	emit := func(e chat.Event) error {
		s.open(keepAlive)
		return s.write(func() { enc.Event(s, e) })
	}
	for i, req := range reqs {
		if i > 0 {
			req.Arrived = time.Now() // its TTFT must not include the answers before it
		}
		reply, err := svc.Complete(ctx, req, emit)
		if err != nil && s.silence == nil {
			return err
		}
		s.open(keepAlive)
		_ = s.write(func() { // a client that has gone cannot be told
			s.closed = err != nil || i == len(reqs)-1
			if err != nil {
				_ = c.Error(err)
				enc.Fail(s, AsError(resolveCancellation(ctx, err)))
			} else {
				enc.Done(s, reply)
			}
		})
		if err != nil {
			break
		}
	}
	return nil
}

// open sends the status, once.
func (s *Stream) open(keepAlive func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.silence != nil {
		return
	}
	s.c.Header("Content-Type", string(s.framing))
	s.c.Header("Cache-Control", "no-cache")
	s.c.Header("X-Accel-Buffering", "no")
	s.c.Status(http.StatusOK)
	s.c.Writer.Flush()
	s.silence = time.AfterFunc(KeepAliveEvery, keepAlive)
}

// write sends what encode queues, in one piece.
func (s *Stream) write(encode func()) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || s.err != nil {
		return s.err
	}
	if encode(); s.pending.Len() > 0 && s.err == nil {
		s.silence.Stop()
		start := time.Now()
		allowWrites(s.c, MaxStall-s.stalled)
		if _, s.err = s.pending.WriteTo(s.c.Writer); s.err == nil {
			s.c.Writer.Flush()
		}
		s.stalled += time.Since(start)
		s.silence.Reset(KeepAliveEvery)
	}
	return s.err
}

// close stops the timer from touching a request that has ended.
func (s *Stream) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	if s.silence != nil {
		s.silence.Stop()
	}
}
