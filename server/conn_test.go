package server

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tmaxmax/go-sse"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/wire"
)

// pipes is a listener in memory, so that these tests run on synctest's clock.
type pipes chan net.Conn

func (p pipes) Accept() (net.Conn, error) {
	if conn, ok := <-p; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}
func (p pipes) Close() error   { close(p); return nil }
func (p pipes) Addr() net.Addr { return &net.TCPAddr{} }

// dial starts a server and sends it a request that claims a body of the given length.
func dial(t *testing.T, f *fake, path, body string, length int) net.Conn {
	client, conn := net.Pipe()
	listener := make(pipes, 1)
	listener <- conn
	s := &http.Server{Handler: New(f, Config{})}
	go func() { _ = s.Serve(listener) }()
	t.Cleanup(func() {
		client.Close()
		s.Close()
		time.Sleep(time.Second) // net/http lingers before it closes a connection
	})
	fmt.Fprintf(client, "POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s", path, length, body)
	return client
}

func dialStream(t *testing.T, f *fake, path string) net.Conn {
	body := with(path, `"stream":true`)
	return dial(t, f, path, body, len(body))
}

func response(t *testing.T, conn net.Conn) (status int, body io.Reader) {
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil) //nolint:bodyclose // dial closes the connection
	if err != nil {
		t.Fatal(err)
	}
	return resp.StatusCode, resp.Body
}

func TestALongPrefillIsNeverSilent(t *testing.T) {
	for path := range hello {
		synctest.Test(t, func(t *testing.T) {
			const queued = wire.MaxUpload + 65*time.Second
			start := time.Now()
			_, body := response(t, dialStream(t, &fake{queued: queued, output: []chat.Event{{Text: "word"}}}, path))
			last, answered := start, false
			for e, err := range sse.Read(body, nil) { // which skips comments, as some agents do
				if err != nil || time.Since(last) > wire.KeepAliveEvery {
					t.Fatalf("%s: %v after %v of silence", path, err, time.Since(last))
				}
				last, answered = time.Now(), answered || strings.Contains(e.Data, "word")
			}
			if !answered || time.Since(start) != queued {
				t.Errorf("%s: answered %v after %v", path, answered, time.Since(start))
			}
		})
	}
}

func TestHangingUpCancelsTheWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &fake{queued: time.Hour, ended: make(chan error, 1)}
		conn := dialStream(t, f, messagesPath)
		response(t, conn)
		start := time.Now()
		conn.Close()
		if err := <-f.ended; err == nil || time.Since(start) > 0 {
			t.Errorf("the work ended with %v after %v", err, time.Since(start))
		}
	})
}

func TestASlowReaderLosesItsSlot(t *testing.T) {
	for _, pause := range []time.Duration{time.Second, time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			f := &fake{output: slices.Repeat([]chat.Event{{Text: "a"}}, 1000), ended: make(chan error, 1)}
			conn := dialStream(t, f, chatPath)
			go func() {
				for buf := make([]byte, 4096); ; {
					_, _ = conn.Read(buf)
					select {
					case <-time.After(pause):
					case <-t.Context().Done():
						return
					}
				}
			}()
			start := time.Now()
			if err := <-f.ended; err == nil || time.Since(start) > wire.MaxStall {
				t.Errorf("with a read every %v, the work ended with %v after %v", pause, err, time.Since(start))
			}
		})
	}
}

func TestBodiesPastTheLimits(t *testing.T) {
	for length, want := range map[int]struct {
		status int
		after  time.Duration
	}{wire.MaxBodyBytes + 1: {413, 0}, 100: {400, wire.MaxUpload}} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			if status, _ := response(t, dial(t, new(fake), chatPath, "{", length)); status != want.status || time.Since(start) != want.after {
				t.Errorf("one byte of %d: %d after %v", length, status, time.Since(start))
			}
		})
	}
}
