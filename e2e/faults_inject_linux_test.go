package e2e

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/tmaxmax/go-sse"
	"golang.org/x/sys/unix"

	"github.com/warmkv/warmkv/bench/child"
	"github.com/warmkv/warmkv/internal/enginetest"
)

// An engineProcess is a llama-server that a test's own server started.
type engineProcess struct {
	pid       int
	snapshots string // the directory of its slot files
}

func enginesOf(s *child.Server) (engines []engineProcess) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", s.Cmd.Process.Pid))
	for _, list := range lists {
		pids, _ := os.ReadFile(list)
		for field := range strings.FieldsSeq(string(pids)) {
			line, _ := os.ReadFile("/proc/" + field + "/cmdline")
			args := strings.Split(string(line), "\x00")
			if i := slices.Index(args, "--slot-save-path"); i >= 0 {
				pid, _ := strconv.Atoi(field)
				engines = append(engines, engineProcess{pid, filepath.Clean(args[i+1])})
			}
		}
	}
	return engines
}

func engineOf(t testing.TB, s *child.Server) engineProcess {
	t.Helper()
	engines := enginesOf(s)
	if len(engines) != 1 {
		t.Fatalf("the server has %d engines", len(engines))
	}
	return engines[0]
}

func (e engineProcess) signal(sig syscall.Signal) { _ = syscall.Kill(e.pid, sig) }

// state is the letter that ps shows, or "" once the process is gone.
func (e engineProcess) state() string {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", e.pid))
	_, rest, _ := strings.Cut(string(stat), ") ")
	return rest[:min(1, len(rest))]
}

func (e engineProcess) ended() bool { return e.state() == "" || e.state() == "Z" }

// How the engine has a snapshot open, as the mode of its link in /proc shows.
const (
	saving    fs.FileMode = 0o200
	restoring fs.FileMode = 0o400
)

func (e engineProcess) is(doing fs.FileMode) bool {
	dir := fmt.Sprintf("/proc/%d/fd/", e.pid)
	links, _ := os.ReadDir(dir)
	return slices.ContainsFunc(links, func(link fs.DirEntry) bool {
		if target, _ := os.Readlink(dir + link.Name()); !strings.HasPrefix(target, e.snapshots) {
			return false
		}
		info, err := link.Info()
		return err == nil && info.Mode()&doing != 0
	})
}

// freezeWhile stops the engine at a moment when it has a snapshot open. It reports false if ctx ends first.
func (e engineProcess) freezeWhile(ctx context.Context, doing fs.FileMode) bool {
	for ctx.Err() == nil {
		if !e.is(doing) {
			_ = unix.Nanosleep(&unix.Timespec{Nsec: 50_000}, nil) // time.Sleep takes a millisecond, as long as a small save
			continue
		}
		for e.signal(syscall.SIGSTOP); e.state() != "T" && ctx.Err() == nil; {
		}
		if e.is(doing) {
			return true
		}
		e.signal(syscall.SIGCONT)
	}
	return false
}

// limitFiles makes a process's writes fail past a size, as on a full volume, until lift is called.
func limitFiles(pid int, size uint64) (lift func(), err error) {
	var was unix.Rlimit
	if err := unix.Prlimit(pid, unix.RLIMIT_FSIZE, nil, &was); err != nil {
		return nil, err
	}
	return func() { _ = unix.Prlimit(pid, unix.RLIMIT_FSIZE, &was, nil) }, // the process may have ended
		unix.Prlimit(pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: size, Max: was.Max}, nil)
}

// limitableEngine is a llama-server whose writes fail under limitFiles. The plain one is ended by a signal.
func limitableEngine(t testing.TB) string {
	path := filepath.Join(t.TempDir(), "llama-server")
	script := fmt.Sprintf("#!/bin/sh\ntrap '' XFSZ\nexec '%s' \"$@\"\n", enginetest.LlamaServer(t))
	if err := os.WriteFile(path, []byte(script), 0o700); err != nil {
		t.Fatal(err)
	}
	return path
}

// emptyFolder deletes a folder's files, as a cleaner of temporary files would.
func emptyFolder(dir string) {
	for _, path := range filesUnder(dir) {
		os.Remove(path)
	}
}

// stopClean stops a server, and checks that it leaves no process and no temporary file.
func stopClean(t testing.TB, s *child.Server, dir string) {
	t.Helper()
	engines := enginesOf(s)
	mustStop(t, s)
	for _, e := range engines {
		if !e.ended() {
			t.Errorf("engine %d outlives its server", e.pid)
		}
		if _, err := os.Stat(e.snapshots); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("the RAM tier's folder is left, with %v", filesUnder(e.snapshots))
		}
	}
	for _, path := range filesUnder(dir) {
		if rel, _ := filepath.Rel(dir, path); strings.HasPrefix(rel, "ram/") || strings.HasPrefix(rel, "disk/tmp/") {
			t.Errorf("%s is left", path)
		}
	}
}

// A streamEvent is what the fault tests need of a chat stream's event.
type streamEvent struct {
	Choices []struct {
		Delta struct {
			Content string `json:"content"`
		} `json:"delta"`
		Finish string `json:"finish_reason"`
	} `json:"choices"`
	Error struct {
		Message string `json:"message"`
	} `json:"error"`
}

func (e streamEvent) decoding() bool { return len(e.Choices) > 0 && e.Choices[0].Delta.Content != "" }
func (e streamEvent) finished() bool { return len(e.Choices) > 0 && e.Choices[0].Finish != "" }

// streamUntil reads a streamed answer, and hangs up once f returns true. It reports whether f did.
func streamUntil(ctx context.Context, url, key string, body greedyBody, f func(streamEvent) bool) (bool, error) {
	body.Stream = true
	text, _ := json.Marshal(body)
	req, _ := http.NewRequestWithContext(ctx, http.MethodPost, url+"/v1/chat/completions", bytes.NewReader(text))
	if key != "" {
		req.Header.Set("Authorization", "Bearer "+key)
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return false, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return false, errors.New(resp.Status)
	}
	for raw, err := range sse.Read(resp.Body, nil) {
		if err != nil {
			return false, err
		}
		var event streamEvent
		if json.Unmarshal([]byte(raw.Data), &event) == nil && f(event) {
			return true, nil
		}
	}
	return false, nil
}
