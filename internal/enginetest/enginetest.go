// Package enginetest gives tests real engines and models. It installs what is missing, and never skips.
package enginetest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"testing"

	"github.com/warmkv/warmkv/internal/backend/install"
	"github.com/warmkv/warmkv/internal/backend/models"
	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/kvstore/ram"
)

// home is looked up before any test can change the environment, so that all tests share one installation.
var home, homeErr = os.UserCacheDir()

// Home returns the directory of installed engines, models and probe results.
func Home(t testing.TB) string {
	t.Helper()
	if homeErr != nil {
		t.Fatal(homeErr)
	}
	return filepath.Join(home, "warmkv")
}

// LlamaServer returns the path of llama-server. WARMKV_LLAMA_SERVER chooses another build to test with.
func LlamaServer(t testing.TB) string {
	t.Helper()
	options := install.Options{Directory: Home(t), Source: install.CondaSource} // CI cannot reach GitHub
	program, err := install.FindLlamaServer(t.Context(), os.Getenv("WARMKV_LLAMA_SERVER"), options)
	if err != nil {
		t.Fatal(err)
	}
	return program
}

// Ollama returns the path of the ollama program.
func Ollama(t testing.TB) string {
	t.Helper()
	program, err := install.Ollama(t.Context(), Home(t), nil)
	if err != nil {
		t.Fatal(err)
	}
	return program
}

// Model returns the path of a synthetic model's GGUF file.
func Model(t testing.TB, shape string) string {
	t.Helper()
	m, err := models.Find(t.Context(), "synth:"+shape, models.Options{Dir: Home(t)})
	if err != nil {
		t.Fatal(err)
	}
	return m.Path
}

var buildConnector = sync.OnceValues(func() (library []byte, err error) {
	directory, err := os.MkdirTemp("", "warmkv-connector-")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(directory)) }()
	path := filepath.Join(directory, "connector.so")
	build := exec.Command("go", "build", "-buildmode=c-shared", "-trimpath", "-ldflags=-s -w", "-o", path,
		"github.com/warmkv/warmkv/cmd/connector")
	if output, err := build.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("build the connector: %w\n%s", err, output)
	}
	return os.ReadFile(path)
})

// Connector returns the connector library, built from the current source.
func Connector(t testing.TB) []byte {
	t.Helper()
	library, err := buildConnector()
	if err != nil {
		t.Fatal(err)
	}
	return library
}

// ForEachTransfer runs test for each way of moving state that this platform has.
func ForEachTransfer(t *testing.T, test func(*testing.T, chat.Transfer)) {
	for _, transfer := range []chat.Transfer{chat.ViaConnector, chat.ViaSlotFiles} {
		if transfer != chat.ViaConnector || runtime.GOOS == "linux" {
			t.Run(string(transfer), func(t *testing.T) { test(t, transfer) })
		}
	}
}

// NewArena returns a RAM tier that is closed with the test.
func NewArena(t testing.TB) *ram.Arena {
	t.Helper()
	arena, err := ram.NewArena()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := arena.Close(); err != nil {
			t.Error(err)
		}
	})
	return arena
}
