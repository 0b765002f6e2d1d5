// Package child runs `warmkv serve` as a child process, so that what is timed is what users run.
package child

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"
)

// Options say what to start.
type Options struct {
	Binary string    // the warmkv program; empty means the running one
	Args   []string  // for serve
	Env    []string  // added to this process's, whose WARMKV_ variables are left out
	Log    io.Writer // gets the server's log; may be nil
}

// A Server is a running `warmkv serve`.
type Server struct {
	URL         string
	OwnerSecret string
	Cmd         *exec.Cmd

	log  *tail
	done chan struct{}
	err  error // from Wait; set before done closes
}

// stopGrace is how long a server may take to save its state before it is killed.
const stopGrace = 2 * time.Minute

// Start runs the server on a free loopback port and waits until it is ready. ctx bounds only the wait.
func Start(ctx context.Context, opt Options) (*Server, error) {
	if opt.Binary == "" {
		var err error
		if opt.Binary, err = os.Executable(); err != nil {
			return nil, err
		}
	}
	s := &Server{log: &tail{copyTo: opt.Log}, done: make(chan struct{})}
	s.Cmd = exec.Command(opt.Binary, append([]string{"serve", "--listen", "127.0.0.1:0"}, opt.Args...)...)
	s.Cmd.Env = append(slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "WARMKV_") }), opt.Env...)
	s.Cmd.Env = append(s.Cmd.Env, "WARMKV_PRINT_OWNER_LINK=true")
	s.Cmd.SysProcAttr = ownGroup()
	s.Cmd.WaitDelay = time.Second
	stdout, w := io.Pipe()
	s.Cmd.Stdout, s.Cmd.Stderr = w, s.log
	if err := s.Cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		s.err = s.Cmd.Wait()
		w.Close()
		close(s.done)
	}()
	ready := make(chan struct{})
	go func() {
		defer io.Copy(io.Discard, stdout) //nolint:errcheck // only keeps the server from blocking
		for lines := bufio.NewScanner(stdout); lines.Scan(); {
			if page, ok := strings.CutPrefix(lines.Text(), "Page: "); ok {
				s.URL, s.OwnerSecret, _ = strings.Cut(page, "/#owner=")
				close(ready)
				return
			}
		}
	}()
	select {
	case <-ready:
		return s, nil
	case <-s.done:
		return nil, fmt.Errorf("the server did not start: %s", s.log.lastLine())
	case <-ctx.Done():
		_ = s.Stop()
		return nil, ctx.Err()
	}
}

// Stop lets the server save its state and waits for it to end. It may be called again.
func (s *Server) Stop() error {
	select {
	case <-s.done:
	default:
		_ = interrupt(s.Cmd.Process) // it fails only if the process has just ended
		timer := time.AfterFunc(stopGrace, func() { _ = s.Cmd.Process.Kill() })
		defer timer.Stop()
		<-s.done
	}
	if s.err != nil {
		return fmt.Errorf("the server ended with %w: %s", s.err, s.log.lastLine())
	}
	return nil
}

// Done is closed once the process has ended. Use it in place of Cmd.Wait.
func (s *Server) Done() <-chan struct{} { return s.done }

// Log returns the end of the server's log.
func (s *Server) Log() string { return s.log.String() }

// A tail keeps the last bytes written to it.
type tail struct {
	copyTo io.Writer
	mu     sync.Mutex
	text   []byte
}

func (t *tail) Write(p []byte) (int, error) {
	const keep = 64 << 10
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text[max(0, len(t.text)-keep):], p...)
	if t.copyTo != nil {
		return t.copyTo.Write(p)
	}
	return len(p), nil
}

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(t.text)
}

func (t *tail) lastLine() string {
	text := strings.TrimSpace(t.String())
	return strings.TrimPrefix(text[strings.LastIndexAny(text, "\r\n")+1:], "warmkv: ")
}
