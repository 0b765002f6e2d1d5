package llamacpp

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/warmkv/warmkv/internal/backend"
	"github.com/warmkv/warmkv/internal/backend/install"
	"github.com/warmkv/warmkv/internal/backend/models"
	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/kvstore/ram"
)

// Options say what to serve, and where.
type Options struct {
	Models    []string // specs
	Program   string   // "" finds or installs llama-server
	Flags     []string // for llama-server
	Slots     int      // 0 fits the memory
	Context   int      // tokens in each slot; 0 fits the memory
	MaxLoaded int      // models at once; 0 leaves it to the memory
	Home      string   // for downloads and cached probe results
	// Directories are private to this process. The first holds the engine's socket, and its slot files if they fit.
	Directories []string
	// Connector is the library to preload. If it is nil, NoConnector says why.
	Connector   []byte
	NoConnector string
	Arena       *ram.Arena
	// HealthCheckTimeout is how long a frozen engine is waited for.
	HealthCheckTimeout time.Duration
	FreeMemory         func() int64
	Now                func() time.Time
	Progress           io.Writer
	Log                *slog.Logger
}

type library struct {
	Options
	models []*models.Model

	mu    sync.Mutex
	known map[string]chat.Model // by name, as last loaded
}

// NewLibrary finds the engine and the models, downloading what is missing. It loads none.
func NewLibrary(ctx context.Context, opt Options) (_ backend.Library, err error) {
	if err := CheckFlags(opt.Flags); err != nil {
		return nil, err
	}
	l := &library{Options: opt, known: map[string]chat.Model{}}
	for _, spec := range opt.Models {
		m, err := models.Find(ctx, spec, models.Options{Dir: opt.Home, Progress: opt.Progress})
		if err != nil {
			return nil, err
		}
		if l.model(m.Name) != nil {
			return nil, chat.Errorf(chat.Invalid, "two models are named %q; requests could not tell them apart", m.Name)
		}
		l.models = append(l.models, m)
	}
	// Clients take the first listed model for chat.
	slices.SortStableFunc(l.models, func(a, b *models.Model) int { return cmp.Compare(a.Task, b.Task) })
	l.Program, err = install.LlamaServer(ctx, opt.Program, opt.Home, opt.Progress)
	return l, err
}

// model takes names as Ollama does: in any case, and with :latest understood.
func (l *library) model(name string) *models.Model {
	plain := func(s string) string { return strings.TrimSuffix(strings.TrimPrefix(s, "ollama:"), ":latest") }
	for _, m := range l.models {
		if strings.EqualFold(plain(m.Name), plain(name)) {
			return m
		}
	}
	return nil
}

func (l *library) Models(context.Context) ([]chat.Model, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	list := make([]chat.Model, len(l.models))
	for i, m := range l.models {
		var ok bool
		if list[i], ok = l.known[m.Name]; !ok {
			list[i] = m.Model
			list[i].Context = cmp.Or(l.Context, m.NumCtx, min(m.Context, maxContext))
			if m.Task != chat.TaskChat {
				list[i].Context = l.selectEncoderContext(m)
			}
		}
	}
	return list, nil
}

// recordLoaded keeps what a load has shown of a model, for Models.
func (l *library) recordLoaded(m chat.Model) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.known[m.Name] = m
}

// Resolve accepts the name of a model of any task. Other names resolve as for the first model's task.
func (l *library) Resolve(ctx context.Context, name string) (string, error) {
	if m := l.model(name); m != nil {
		return m.Name, nil
	}
	return l.ResolveTask(ctx, name, l.models[0].Task)
}

// ResolveTask maps every name to a task's only model.
func (l *library) ResolveTask(_ context.Context, name string, task chat.Task) (string, error) {
	var names []string
	for _, m := range l.models {
		if m.Task == task {
			names = append(names, m.Name)
		}
	}
	var err *chat.Error
	named := l.model(name)
	switch {
	case len(names) == 0:
		err = chat.Errorf(chat.Invalid, "this server has no %s model: add one with --model", task)
	case len(names) == 1 || name == "":
		return names[0], nil
	case named == nil:
		err = chat.Errorf(chat.NotFound, "model %q not found; this server has %s", name, strings.Join(names, ", "))
	case named.Task != task:
		err = chat.Errorf(chat.Invalid, "model %q is for %s; for %s this server has %s",
			name, named.Task, task, strings.Join(names, ", "))
	default:
		return named.Name, nil
	}
	err.Param = "model"
	return "", err
}

func (l *library) GetTask(name string) chat.Task { return l.model(name).Task }

// Ready is always nil: each engine starts when it is needed.
func (l *library) Ready(context.Context) error { return nil }

// Fits asks whether the model would get its full context in the memory that is free.
func (l *library) Fits(ctx context.Context, name string, loaded []string) bool {
	if len(loaded) == 0 {
		return true
	}
	if l.MaxLoaded > 0 && len(loaded) >= l.MaxLoaded {
		return false
	}
	s := l.newSetup(ctx, l.model(name))
	// Weights that spill from the GPU do not count as fitting.
	neededBytes := s.model.Bytes + fit(s.requested, s.model.Context, maxContext).tokens()*s.flags.kvBytes(s.model.KVElements)
	if len(s.host.gpus) > 0 {
		return neededBytes+gpuReserve <= s.host.gpuFree
	}
	return neededBytes <= l.FreeMemory()/2
}
