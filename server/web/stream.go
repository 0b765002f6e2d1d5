package web

import (
	"sync"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/warmkv/warmkv/server/wire"
)

// heartbeatInterval is well below READ_TIMEOUT_MS in api.js, so that the page can tell slow work from a stall.
const heartbeatInterval = time.Second

// An eventWriter writes NDJSON lines to a response. It is safe for concurrent use.
type eventWriter struct {
	mu       sync.Mutex // guards response
	response gin.ResponseWriter
}

func (w *eventWriter) writeEvent(event any) error {
	line, err := wire.Marshal(event)
	if err != nil {
		return err
	}
	return w.writeLine(line)
}

func (w *eventWriter) writeLine(line []byte) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.response.Header().Set("Content-Type", string(wire.NDJSON))
	_, err := w.response.Write(append(line, '\n'))
	w.response.Flush()
	return err
}

// sendHeartbeats writes an empty line every heartbeatInterval, until stop is closed or a write fails.
func (w *eventWriter) sendHeartbeats(stop <-chan struct{}) {
	ticker := time.NewTicker(heartbeatInterval)
	defer ticker.Stop()
	for {
		select {
		case <-stop:
			return
		case <-ticker.C:
		}
		if w.writeLine(nil) != nil {
			return // the handler sees the broken connection through its context and its next write
		}
	}
}

// handleStream adapts a function that takes a decoded request body and writes events. An error before the first
// line sets the HTTP status, and a later one is the last line.
func handleStream[T any](produce func(*gin.Context, T, *eventWriter) error) gin.HandlerFunc {
	return func(c *gin.Context) {
		var body T
		err := wire.Bind(c, &body)
		events := &eventWriter{response: c.Writer}
		if err == nil {
			err = runWithHeartbeats(events, func() error { return produce(c, body, events) })
		}
		switch {
		case err == nil:
		case !c.Writer.Written():
			writeError(c, err)
		default:
			c.Errors = append(c.Errors, &gin.Error{Err: err}) // for the server's log
			writeErr := events.writeEvent(newErrorBody(err))
			if writeErr != nil {
				c.Errors = append(c.Errors, &gin.Error{Err: writeErr})
			}
		}
	}
}

func runWithHeartbeats(events *eventWriter, run func() error) error {
	var heartbeats sync.WaitGroup
	stop := make(chan struct{})
	heartbeats.Go(func() { events.sendHeartbeats(stop) })
	defer heartbeats.Wait()
	defer close(stop)
	return run()
}
