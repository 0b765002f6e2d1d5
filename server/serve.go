package server

import (
	"context"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/warmkv/warmkv/internal/chat"
)

// abortTimeout is how long cancelled requests have to write their error before their connections are closed.
const abortTimeout = 5 * time.Second

// Serve serves handler until ctx is done, then lets running requests continue for drainTimeout.
// A request that outlasts it is cancelled, and ends with a 503 or with its protocol's error event.
func Serve(ctx context.Context, listener net.Listener, handler http.Handler, drainTimeout time.Duration) error {
	requestContext, cancelRequests := context.WithCancelCause(context.WithoutCancel(ctx))
	defer cancelRequests(nil)
	httpServer := &http.Server{
		Handler: handler, ReadHeaderTimeout: 30 * time.Second, IdleTimeout: 5 * time.Minute,
		BaseContext: func(net.Listener) context.Context { return requestContext },
	}
	failed := make(chan error, 1)
	go func() { failed <- httpServer.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}

	timer := time.AfterFunc(drainTimeout, func() {
		cancelRequests(chat.Errorf(chat.Unavailable, "the server is shutting down; send the request again"))
	})
	defer timer.Stop()
	shutdownContext, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTimeout+abortTimeout)
	defer cancel()
	err := httpServer.Shutdown(shutdownContext)
	if errors.Is(err, context.DeadlineExceeded) {
		return httpServer.Close()
	}
	return err
}
