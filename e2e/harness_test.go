// Package e2e tests the real binary on the real engine.
package e2e

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/warmkv/warmkv/bench/child"
	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/internal/enginetest"
)

// binary is the warmkv program, built once for all tests.
var binary string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "warmkv-e2e-")
	if err != nil {
		panic(err)
	}
	binary = filepath.Join(dir, "warmkv.exe") // Windows needs the ending, and others ignore it
	code := 1
	out, err := exec.Command("make", "-C", "..", "connector").CombinedOutput()
	if err == nil {
		out, err = exec.Command("go", "build", "-ldflags=-s -w", "-o", binary, "../cmd/warmkv").CombinedOutput()
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "building warmkv: %v\n%s", err, out)
	} else {
		code = m.Run()
	}
	os.RemoveAll(dir)
	os.Exit(code)
}

// serve starts a server that stops with the test. What args leave out is filled in:
// a temporary --cache-dir and, without --ollama, synth:tiny on one engine thread.
func serve(t testing.TB, args ...string) *child.Server {
	t.Helper()
	own, engine := args, []string(nil)
	if i := slices.Index(args, "--"); i >= 0 {
		own, engine = args[:i], args[i+1:]
	}
	own = slices.Clone(own)
	has := func(flag string) bool {
		return slices.ContainsFunc(own, func(a string) bool { return a == flag || strings.HasPrefix(a, flag+"=") })
	}
	if !has("--cache-dir") {
		own = append(own, "--cache-dir", t.TempDir())
	}
	if !has("--ollama") {
		if !has("--model") {
			own = append(own, "--model", "synth:tiny")
		}
		if !has("--llama-server") {
			own = append(own, "--llama-server", enginetest.LlamaServer(t))
		}
		if !slices.Contains(engine, "-t") {
			engine = append([]string{"-t", "1"}, engine...)
		}
		own = slices.Concat(own, []string{"--"}, engine)
	}
	s, err := child.Start(t.Context(), child.Options{Binary: binary, Args: own})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = s.Stop() // some tests kill the server
		if t.Failed() {
			t.Logf("server log:\n%s", s.Log())
		}
	})
	return s
}

// selectTransfer returns the flag that makes a server move state in the given way.
func selectTransfer(transfer chat.Transfer) string {
	return fmt.Sprintf("--no-connector=%t", transfer != chat.ViaConnector)
}

// warmkv runs one command to its end.
func warmkv(t testing.TB, args ...string) (stdout, stderr string, err error) {
	t.Helper()
	var out, log bytes.Buffer
	cmd := exec.CommandContext(t.Context(), binary, args...)
	cmd.Stdout, cmd.Stderr = &out, &log
	err = cmd.Run()
	return out.String(), log.String(), err
}
