// Package ollama drives a running Ollama as an engine.
//
// Ollama cannot save or restore state and has no tokenizer route. So prompts are
// rendered by Ollama and tokenized here with its vocabulary, and where Ollama
// does not count the tokens that it reused, they are inferred from its timings.
package ollama

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/ollama/ollama/api"
	"github.com/ollama/ollama/types/model"

	"github.com/warmkv/warmkv/internal/backend"
	"github.com/warmkv/warmkv/internal/chat"
)

// Options adjust a library.
type Options struct {
	Context int // num_ctx for every model; 0 picks one for each
	Log     *slog.Logger
}

type library struct {
	client *client
	opt    Options
	poll   time.Duration // how soon an engine checks that Ollama still has its model loaded

	mu       sync.Mutex
	listed   []chat.Model        // as last seen, so that a request costs no listing
	profiles map[string]*profile // by name
}

// NewLibrary offers the models of the Ollama at base. That Ollama may start later:
// until then, requests fail with an error that says so.
func NewLibrary(ctx context.Context, base *url.URL, opt Options) (backend.Library, error) {
	if base.Scheme != "http" && base.Scheme != "https" || base.Host == "" {
		return nil, fmt.Errorf("%q is not an address for Ollama; the usual one is http://127.0.0.1:11434", base.Redacted())
	}
	opt.Log = cmp.Or(opt.Log, slog.Default())
	l := &library{client: newClient(base), opt: opt, poll: time.Second, profiles: map[string]*profile{}}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	if _, err := l.Models(ctx); err != nil {
		opt.Log.Warn("cannot list Ollama's models yet", "error", err)
	}
	return l, nil
}

// Models leaves out cloud models: nothing of theirs is prefilled on this machine.
func (l *library) Models(ctx context.Context) ([]chat.Model, error) {
	list, err := l.client.List(ctx)
	if err != nil {
		return nil, l.client.explain(ctx, err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	var models []chat.Model
	for _, m := range list.Models {
		if m.RemoteHost == "" {
			models = append(models, describe(m, l.plannedContext(m)))
		}
	}
	l.listed = models
	return slices.Clone(models), nil
}

// plannedContext is the context that m's next load will have, or 0 if only a load can tell. It needs l.mu.
func (l *library) plannedContext(m api.ListModelResponse) int {
	if p := l.profiles[m.Name]; p != nil && p.model.Digest == m.Digest {
		return p.model.Context
	}
	return min(l.opt.Context, cmp.Or(m.Details.ContextLength, l.opt.Context))
}

func describe(m api.ListModelResponse, contextTokens int) chat.Model {
	parameters, _, _ := humanize.ParseSI(strings.NewReplacer("K", "k", "B", "G").Replace(m.Details.ParameterSize))
	return chat.Model{
		Name: m.Name, Digest: m.Digest, Bytes: m.Size, Modified: m.ModifiedAt,
		Architecture: m.Details.Family, Quantization: m.Details.QuantizationLevel,
		Parameters: int64(parameters), Context: contextTokens,
	}
}

// Resolve takes names as Ollama does: in any case, and with :latest understood.
func (l *library) Resolve(ctx context.Context, name string) (string, error) {
	l.mu.Lock()
	m, err := find(l.listed, name)
	l.mu.Unlock()
	if err != nil {
		m, err = l.lookUp(ctx, name)
	}
	return m.Name, err
}

func (l *library) lookUp(ctx context.Context, name string) (chat.Model, error) {
	models, err := l.Models(ctx)
	if err != nil {
		return chat.Model{}, err
	}
	return find(models, name)
}

func find(models []chat.Model, name string) (chat.Model, error) {
	wanted := model.ParseName(name)
	names := make([]string, len(models))
	for i, m := range models {
		if model.ParseName(m.Name).EqualFold(wanted) || name == "" && len(models) == 1 {
			return m, nil
		}
		names[i] = m.Name
	}
	err := chat.Errorf(chat.NotFound, "model %.80q not found among Ollama's local models; `ollama pull` it, or name one of them: %s",
		name, cmp.Or(strings.Join(names, ", "), "it has none"))
	err.Param = "model"
	return chat.Model{}, err
}

// Ready asks Ollama each time, since nothing watches it while no model is loaded.
func (l *library) Ready(ctx context.Context) error {
	brief, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	if _, err := l.client.Version(brief); err != nil {
		return l.client.explain(ctx, err)
	}
	return nil
}

// Fits is always true: Ollama makes room itself.
func (l *library) Fits(context.Context, string, []string) bool { return true }

// Load has Ollama load the model. Only the first load of a model measures it.
func (l *library) Load(ctx context.Context, name string) (backend.Engine, error) {
	m, err := l.lookUp(ctx, name)
	if err != nil {
		return nil, err
	}
	version, err := l.client.Version(ctx)
	if err != nil {
		return nil, l.client.explain(ctx, err)
	}
	m.EngineBuild = "ollama " + version

	l.mu.Lock()
	p := l.profiles[m.Name]
	l.mu.Unlock()
	if p != nil && p.model.Digest == m.Digest && p.model.EngineBuild == m.EngineBuild {
		p, err = l.reload(ctx, p)
	} else {
		p, err = l.measure(ctx, m)
	}
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	l.profiles[m.Name] = p
	l.mu.Unlock()
	return newEngine(l, p), nil
}
