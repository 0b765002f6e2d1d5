// Package llamacpp runs llama-server as a child process and drives its slots.
package llamacpp

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// A Process is a running llama-server.
type Process struct {
	URL string

	cmd  *exec.Cmd
	dial func(ctx context.Context, network, addr string) (net.Conn, error)
	done chan struct{}

	mu        sync.Mutex
	complaint string // its first error line, or else its last line
}

// StartAlone runs llama-server with args on a free loopback port, as a peer to measure against.
func StartAlone(ctx context.Context, program string, args []string) (*Process, error) {
	return start(ctx, program, args, processOptions{})
}

type processOptions struct {
	socket      string // the path to listen on; "" selects a loopback port
	environment []string
	files       []*os.File // inherited from descriptor 3 on
}

// start runs the program and waits until it is ready.
func start(ctx context.Context, program string, args []string, options processOptions) (*Process, error) {
	socket := options.socket
	p := &Process{URL: "http://llama-server", done: make(chan struct{})}
	network, addr := "unix", socket
	if socket != "" {
		args = append(slices.Clone(args), "--host", socket)
	} else {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		l.Close()
		network, addr, p.URL = "tcp", l.Addr().String(), "http://"+l.Addr().String()
		args = append(slices.Clone(args), "--host", "127.0.0.1", "--port", strconv.Itoa(l.Addr().(*net.TCPAddr).Port))
	}
	p.dial = func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, addr)
	}
	p.cmd = command(context.WithoutCancel(ctx), program, args...)
	p.cmd.Env, p.cmd.ExtraFiles = append(p.cmd.Env, options.environment...), options.files
	log, err := p.cmd.StderrPipe()
	if err != nil {
		return nil, err
	}
	release, err := startTethered(p.cmd)
	if err != nil {
		return nil, fmt.Errorf("cannot run llama-server: %w; name a working one with --llama-server", err)
	}
	go func() {
		p.readLog(log)
		_ = p.cmd.Wait() // ProcessState tells how it ended
		release()
		if socket != "" {
			os.Remove(socket)
		}
		close(p.done)
	}()
	if err := p.await(ctx); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// command leaves out the variables that would change the engine's settings unseen.
func command(ctx context.Context, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = engineEnvironment()
	return cmd
}

// errStart marks an engine that ran and gave up.
var errStart = errors.New("llama-server did not start")

func (p *Process) await(ctx context.Context) error {
	client := p.newClient(1)
	defer client.CloseIdleConnections()
	for tick := time.Tick(10 * time.Millisecond); !p.answers(ctx, client, "/health", "", time.Second); {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-p.done:
			p.mu.Lock()
			defer p.mu.Unlock()
			return fmt.Errorf("%w (%s): %s", errStart, p.cmd.ProcessState, cmp.Or(p.complaint, p.cmd.Path+" gave no reason"))
		case <-tick:
		}
	}
	return nil
}

// newClient limits connections, since each holds one of the engine's HTTP threads.
func (p *Process) newClient(connections int) *http.Client {
	return &http.Client{Transport: &http.Transport{
		DialContext: p.dial, MaxConnsPerHost: connections, MaxIdleConnsPerHost: connections,
		IdleConnTimeout:    3 * time.Second, // the engine hangs up after 5
		DisableCompression: true, WriteBufferSize: 64 << 10, ReadBufferSize: 16 << 10,
	}}
}

func (p *Process) answers(ctx context.Context, client *http.Client, path, key string, limit time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, p.URL+path, nil)
	req.Header.Set("Authorization", "Bearer "+key)
	resp, err := client.Do(req)
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	return err == nil && resp.StatusCode == http.StatusOK
}

var (
	logPrefix = regexp.MustCompile(`^[\d.]+ [A-Z] +`)
	errorLine = regexp.MustCompile(`(?i)^[\d.]+ E |error|failed to|out of memory`)
)

// readLog keeps one line, for a failed start. Later lines may quote prompts, so none is passed on.
func (p *Process) readLog(r io.Reader) {
	found := false
	for lines := bufio.NewScanner(r); !found && lines.Scan(); {
		if line := strings.TrimSpace(lines.Text()); line != "" {
			found = errorLine.MatchString(line)
			p.mu.Lock()
			p.complaint = logPrefix.ReplaceAllString(line, "")
			p.mu.Unlock()
		}
	}
	_, _ = io.Copy(io.Discard, r)
}

// Handle returns the operating system's process.
func (p *Process) Handle() *os.Process { return p.cmd.Process }

// Terminate asks the process to save what it caches and end, and waits for it.
func (p *Process) Terminate() error {
	if err := p.cmd.Process.Signal(os.Interrupt); err != nil { // it has ended, or this is Windows
		return p.Close()
	}
	<-p.done
	return nil
}

// Close ends the process and waits for it. It has nothing to flush, so it is killed.
func (p *Process) Close() error {
	_ = p.cmd.Process.Kill() // it fails only if the process has ended
	<-p.done
	return nil
}
