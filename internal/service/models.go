package service

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warmkv/warmkv/internal/backend"
	"github.com/warmkv/warmkv/internal/chat"
)

// A model is a name in the library, and its runner if it is loaded.
type model struct {
	name      string
	task      chat.Task
	runner    *runner
	used      time.Time
	keepAlive time.Duration // negative is for ever
	idleTimer *time.Timer

	restarting   bool // its engine died, and comes back without waiting for a request
	failureCount int  // in a row
	retryAt      time.Time
	loadErr      error
}

// A modelSet loads, restarts and unloads engines.
type modelSet struct {
	options      Options
	newRunner    func(backend.Engine) *runner
	restartCount atomic.Int64

	ctx     context.Context // ends at close, which cuts short a model that is loading
	cancel  context.CancelFunc
	loading chan struct{} // a lock: one model is loaded or unloaded at a time

	mu     sync.Mutex // guards models and their fields
	models map[string]*model
}

var errClosing = chat.Errorf(chat.Unavailable, "the server is shutting down")

func newModelSet(options Options, newRunner func(backend.Engine) *runner) *modelSet {
	s := &modelSet{options: options, newRunner: newRunner, loading: make(chan struct{}, 1), models: map[string]*model{}}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

func (s *modelSet) withLock(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

// listRunners returns the runners of the chat models, which alone have a scheduler and cached state.
func (s *modelSet) listRunners() []*runner {
	return slices.DeleteFunc(s.listAllRunners(), func(r *runner) bool { return r.info.Task != chat.TaskChat })
}

func (s *modelSet) listAllRunners() (runners []*runner) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range s.models {
		if m.runner != nil {
			runners = append(runners, m.runner)
		}
	}
	return runners
}

// anyTask selects a model by its name alone.
const anyTask chat.Task = "any"

func (s *modelSet) resolve(ctx context.Context, name string, task chat.Task) (_ *model, err error) {
	library, hasTasks := s.options.Library.(backend.TaskLibrary)
	switch {
	case hasTasks && task != anyTask:
		name, err = library.ResolveTask(ctx, name, task)
	case task == anyTask || task == chat.TaskChat:
		name, err = s.options.Library.Resolve(ctx, name)
	default:
		err = chat.Errorf(chat.Invalid, "this route has no %s model under --ollama: serve one with --model", task)
	}
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.models[name] == nil {
		s.models[name] = &model{name: name}
		if hasTasks {
			s.models[name].task = library.GetTask(name)
		}
	}
	return s.models[name], nil
}

// acquire returns the runner of the named model, which stays loaded until release, and the time spent loading it.
func (s *modelSet) acquire(
	ctx context.Context, name string, task chat.Task,
) (r *runner, loadTime time.Duration, err error) {
	m, err := s.resolve(ctx, name, task)
	for err == nil {
		if s.ctx.Err() != nil {
			return nil, 0, errClosing
		}
		s.withLock(func() {
			if m.runner != nil && !m.runner.isLost() {
				r = m.runner
				r.users.Add(1)
				r.requestCount++
			}
		})
		if r != nil {
			return r, loadTime, nil
		}
		start := s.options.Now()
		err = s.runExclusively(ctx, func() error { return s.load(m) })
		loadTime += s.options.Now().Sub(start)
	}
	return nil, 0, err
}

func (s *modelSet) release(r *runner, keepAlive *time.Duration) {
	s.withLock(func() {
		r.requestCount--
		s.markUsed(r, keepAlive)
	})
	r.users.Done()
}

// markUsed restarts the time after which r is unloaded. The caller holds the mutex.
func (s *modelSet) markUsed(r *runner, keepAlive *time.Duration) {
	m := r.model
	m.used, m.keepAlive = s.options.Now(), cmp.Or(s.options.IdleUnload, -1)
	if keepAlive != nil {
		m.keepAlive = *keepAlive
	}
	if m.idleTimer != nil {
		m.idleTimer.Stop()
	}
	if m.keepAlive < 0 {
		return
	}
	used := m.used
	m.idleTimer = time.AfterFunc(m.keepAlive, func() {
		s.runInBackground(m, func() error {
			return s.unload(m, forMemory, func(current *runner) bool {
				return current == r && r.requestCount == 0 && m.used.Equal(used)
			})
		})
	})
}

func (s *modelSet) countRequests(r *runner) (count int) {
	s.withLock(func() { count = r.requestCount })
	return count
}

func (s *modelSet) recordSuccess(r *runner) { s.withLock(func() { r.model.failureCount = 0 }) }

// runExclusively runs f, which loads or unloads, when no other does. If ctx ends, f goes on for whoever asks next.
func (s *modelSet) runExclusively(ctx context.Context, f func() error) error {
	select {
	case s.loading <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	done := make(chan error, 1)
	go func() {
		defer func() { <-s.loading }()
		done <- f()
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *modelSet) runInBackground(m *model, f func() error) {
	if err := s.runExclusively(s.ctx, f); err != nil && s.ctx.Err() == nil {
		s.options.Log.Warn("the engine failed", "model", m.name, "error", err)
	}
}

// load starts m's engine, after unloading others to make room.
func (s *modelSet) load(m *model) error {
	if err := s.unload(m, forRestart, (*runner).isLost); err != nil || m.runner != nil || s.ctx.Err() != nil {
		return err
	}
	if wait := m.retryAt.Sub(s.options.Now()); wait > 0 && m.loadErr != nil {
		return m.loadErr
	} else if wait > 0 {
		time.Sleep(wait)
	}
	// One RAG query uses a model of each task, so only chat models unload each other.
	for m.task == chat.TaskChat {
		loaded, oldest := s.listLoaded()
		if oldest == nil || s.options.Library.Fits(s.ctx, m.name, loaded) {
			break
		}
		if err := s.unload(oldest, forMemory, isAny); err != nil {
			return err
		}
	}
	engine, err := s.options.Library.Load(s.ctx, m.name)
	var r *runner
	if err == nil {
		r = s.newRunner(engine)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	m.loadErr = asUnavailable(err)
	if err != nil {
		if m.restarting {
			s.scheduleRestart(m)
		}
		return m.loadErr
	}
	r.model, m.runner, m.restarting = m, r, false
	s.markUsed(r, nil)
	go func() {
		select {
		case <-r.ctx.Done():
		case <-engine.Lost():
			s.runInBackground(m, func() error { return s.unload(m, forRestart, (*runner).isLost) })
		}
	}()
	return nil
}

func isAny(*runner) bool { return true }

// scheduleRestart lets a first restart follow at once, and doubles the delay for each that fails after it.
func (s *modelSet) scheduleRestart(m *model) {
	m.restarting = true
	m.failureCount++
	var delay time.Duration
	if m.failureCount > 1 {
		delay = 50 * time.Millisecond << min(m.failureCount, 8)
	}
	m.retryAt = s.options.Now().Add(delay)
	time.AfterFunc(delay, func() {
		s.runInBackground(m, func() error {
			if !m.restarting {
				return nil
			}
			return s.load(m)
		})
	})
}

// listLoaded returns the names of the loaded chat models, and the one to unload first.
func (s *modelSet) listLoaded() (names []string, oldest *model) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range s.models {
		if m.runner == nil || m.task != chat.TaskChat {
			continue
		}
		names = append(names, m.name)
		if oldest == nil || m.runner.requestCount == 0 && (oldest.runner.requestCount > 0 || m.used.Before(oldest.used)) {
			oldest = m
		}
	}
	return names, oldest
}

// unload closes m's runner if it satisfies predicate, which runs under the mutex.
func (s *modelSet) unload(m *model, reason unloadReason, predicate func(*runner) bool) error {
	var r *runner
	s.withLock(func() {
		if m.runner != nil && predicate(m.runner) {
			r, m.runner = m.runner, nil
		}
	})
	if r == nil {
		return nil
	}
	_, hasSlots := r.engine.(backend.Slots)
	if (hasSlots || m.task != chat.TaskChat) && r.isLost() { // the engine is warmkv's own child process
		s.options.Log.Warn("the engine stopped, and will be restarted", "model", m.name)
		s.restartCount.Add(1)
		s.withLock(func() { s.scheduleRestart(m) })
	}
	return r.close(reason)
}

func (s *modelSet) close() (err error) {
	s.cancel()
	s.loading <- struct{}{}
	defer func() { <-s.loading }()
	for _, r := range s.listAllRunners() {
		err = errors.Join(err, s.unload(r.model, forShutdown, isAny))
	}
	return err
}

// Load loads request.Model and applies request.KeepAlive; zero saves its state and unloads it.
func (s *Service) Load(ctx context.Context, request *chat.Request) error {
	if request.KeepAlive == nil || *request.KeepAlive != 0 {
		return s.inspectAny(ctx, request, func(*runner) error { return nil })
	}
	m, err := s.models.resolve(ctx, request.Model, anyTask)
	if err != nil {
		return err
	}
	return s.models.runExclusively(ctx, func() error { return s.models.unload(m, forMemory, isAny) })
}

// Ready is nil while requests can be served.
func (s *Service) Ready() (err error) {
	if s.models.ctx.Err() != nil {
		return errClosing
	}
	s.models.withLock(func() {
		for _, m := range s.models.models {
			if m.restarting {
				err = cmp.Or(err, m.loadErr)
			}
		}
	})
	return cmp.Or(err, s.options.Library.Ready(s.models.ctx))
}

// Models lists the served models.
func (s *Service) Models(ctx context.Context) ([]chat.Model, error) {
	list, err := s.options.Library.Models(ctx)
	s.models.withLock(func() {
		for i := range list {
			m := s.models.models[list[i].Name]
			if m == nil || m.runner == nil {
				continue
			}
			list[i] = m.runner.info.Model
			list[i].Loaded = true
			if m.keepAlive >= 0 {
				list[i].UnloadsAt = m.used.Add(m.keepAlive)
			}
		}
	})
	return list, err
}

// Model finds the model that a request's name stands for.
func (s *Service) Model(ctx context.Context, name string) (chat.Model, error) {
	name, err := s.options.Library.Resolve(ctx, name)
	if err != nil {
		return chat.Model{}, err
	}
	list, err := s.Models(ctx)
	for _, m := range list {
		if m.Name == name {
			return m, nil
		}
	}
	return chat.Model{}, cmp.Or[error](err, chat.Errorf(chat.NotFound, "model %q not found", name))
}
