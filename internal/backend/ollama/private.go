package ollama

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/ollama/ollama/api"
	"github.com/shirou/gopsutil/v4/process"
)

// A Private is an `ollama serve` of our own on loopback, for tests and benchmarks.
// It reads and writes nothing of the user's Ollama.
type Private struct {
	URL       *url.URL
	ModelsDir string

	program, home string
	client        *client
	cmd           *exec.Cmd
	exited        chan struct{}
}

// StartPrivate starts program and imports the GGUF file under name.
func StartPrivate(ctx context.Context, program, gguf, name string) (*Private, error) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	base := &url.URL{Scheme: "http", Host: free.Addr().String()}
	if err := free.Close(); err != nil {
		return nil, err
	}
	home, err := os.MkdirTemp("", "warmkv-ollama-")
	if err != nil {
		return nil, err
	}
	p := &Private{URL: base, ModelsDir: filepath.Join(home, "models"), program: program, home: home, client: newClient(base)}
	if err = p.start(ctx); err == nil {
		err = p.Import(ctx, gguf, name)
	}
	if err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

func (p *Private) start(ctx context.Context) error {
	log, err := os.Create(filepath.Join(p.home, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(p.program, "serve")
	cmd.Env = append(slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "OLLAMA_") }),
		"HOME="+p.home, "USERPROFILE="+p.home, "OLLAMA_HOST="+p.URL.Host, "OLLAMA_MODELS="+p.ModelsDir, "OLLAMA_NO_CLOUD=1")
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = diesWithUs()
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("starting Ollama: %w", err)
	}
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	p.cmd, p.exited = cmd, exited

	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	for p.client.Heartbeat(ctx) != nil {
		select {
		case <-ctx.Done():
			return fmt.Errorf("waiting for Ollama: %w", ctx.Err())
		case <-exited:
			said, _ := os.ReadFile(log.Name())
			return fmt.Errorf("ollama serve exited at once: %s", said[max(0, len(said)-1000):])
		case <-time.After(20 * time.Millisecond):
		}
	}
	return nil
}

// chatML stands in where Ollama recognises no template, since it would then drop roles and tools.
const chatML = `{{- if or .System .Tools }}<|im_start|>system
{{ .System }}{{ range .Tools }}
{{ json . }}{{ end }}<|im_end|>
{{ end }}
{{- range .Messages }}{{ if ne .Role "system" }}<|im_start|>{{ .Role }}
{{ .Content }}{{ if .ToolCalls }}<tool_call>{{ range .ToolCalls }}{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}{{ end }}</tool_call>{{ end }}<|im_end|>
{{ end }}{{ end }}<|im_start|>assistant
`

// Import adds a GGUF file under name.
func (p *Private) Import(ctx context.Context, gguf, name string) error {
	f, err := os.Open(gguf)
	if err != nil {
		return err
	}
	defer f.Close()
	sum := sha256.New()
	size, err := io.Copy(sum, f)
	if err != nil {
		return err
	}
	digest := fmt.Sprintf("sha256:%x", sum.Sum(nil))
	create := &api.CreateRequest{Model: name, Files: map[string]string{"model.gguf": digest}}
	quiet := func(api.ProgressResponse) error { return nil }

	var show *api.ShowResponse
	if err = p.client.CreateBlob(ctx, digest, io.NewSectionReader(f, 0, size)); err == nil {
		err = p.client.Create(ctx, create, quiet)
	}
	if err == nil {
		show, err = p.client.Show(ctx, &api.ShowRequest{Model: name})
	}
	if err == nil && show.Template == "{{ .Prompt }}" {
		create.Template = chatML
		err = p.client.Create(ctx, create, quiet)
	}
	if err != nil {
		return fmt.Errorf("importing %s into Ollama: %w", gguf, err)
	}
	return nil
}

// Stop ends Ollama and its runners at once. Restart brings it back.
func (p *Private) Stop() {
	if p.cmd == nil {
		return
	}
	// Errors here mean that a process has already gone.
	server := process.Process{Pid: int32(p.cmd.Process.Pid)}
	runners, _ := server.Children()
	_ = p.cmd.Process.Kill()
	for _, r := range runners {
		_ = r.Kill()
	}
	<-p.exited
	p.cmd = nil
	p.client.http.CloseIdleConnections()
}

// Restart stops Ollama and starts it again at the same address, with the same models.
func (p *Private) Restart(ctx context.Context) error {
	p.Stop()
	return p.start(ctx)
}

// Close stops Ollama and deletes its files.
func (p *Private) Close() error {
	p.Stop()
	return os.RemoveAll(p.home)
}
