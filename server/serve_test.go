package server

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"
)

func TestShutdownEndsStreamsWithAnErrorEvent(t *testing.T) {
	for _, path := range []string{chatPath, messagesPath, responsesPath} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		ctx, shutDown := context.WithCancel(t.Context())
		stopped := make(chan error, 1)
		go func() { stopped <- Serve(ctx, listener, New(&fake{queued: time.Hour}, Config{}), time.Millisecond) }()
		url := "http://" + listener.Addr().String() + path
		response, err := http.Post(url, "application/json", strings.NewReader(with(path, `"stream":true`)))
		shutDown()
		if err != nil {
			t.Fatal(err)
		}
		stream, err := io.ReadAll(response.Body)
		response.Body.Close()
		if err != nil || !strings.Contains(string(stream), "the server is shutting down") {
			t.Errorf("%s: stream %q, error %v", path, stream, err)
		}
		if err := <-stopped; err != nil {
			t.Errorf("%s: Serve returned %v", path, err)
		}
	}
}
