package service

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/warmkv/warmkv/internal/backend"
	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/internal/normalize"
	"github.com/warmkv/warmkv/internal/scheduler"
	"github.com/warmkv/warmkv/tokenizer"
)

// A runner is one loaded engine, with all that serves it. Only a chat model's has the fields from tokenizer
// to prefetcher.
type runner struct {
	engine     backend.Engine
	info       backend.Info
	tokenizer  *tokenizer.Tokenizer
	normalizer *normalize.Normalizer
	scheduler  *scheduler.Scheduler
	hasDisk    bool
	prefetcher *prefetcher
	predictor  predictor

	ctx    context.Context // of background work; it ends when the runner is to be unloaded
	cancel context.CancelFunc
	users  sync.WaitGroup // requests and background work

	model        *model // the modelSet's mutex guards this and requestCount
	requestCount int
}

func (s *Service) newRunner(engine backend.Engine) *runner {
	info, options := engine.Info(), s.options
	if info.Task != chat.TaskChat {
		r := &runner{engine: engine, info: info}
		r.ctx, r.cancel = context.WithCancel(context.Background())
		options.Log.Info("model loaded", "model", info.Name, "task", info.Task.String(), "synthetic", info.Synthetic,
			"context", info.Context, "engine", info.EngineBuild, "gpus", info.Devices)
		return r
	}
	r := &runner{
		engine: engine, info: info, hasDisk: options.DiskBudget > 0,
		tokenizer: tokenizer.New(engine.Tokenize, tokenizerBytes), normalizer: normalize.New(info.Model, engine.Render),
		scheduler: scheduler.New(scheduler.Options{
			Engine: engine, Store: s.store, TTL: options.TTL, Counters: &s.counters, Now: options.Now, Log: options.Log,
		}),
	}
	r.prefetcher = &prefetcher{wake: make(chan struct{}, 1)}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	attributes := []any{
		"model", info.Name, "synthetic", info.Synthetic, "slots", info.Slots, "context", info.Context, "memory", info.Memory,
		"kv_per_token", humanize.IBytes(uint64(info.KVBytes)), "engine", info.EngineBuild, "gpus", info.Devices,
	}
	if info.Transfer != "" {
		attributes = append(attributes, "state_transfer", info.Transfer)
	}
	if info.TransferReason != "" {
		attributes = append(attributes, "no_connector", info.TransferReason)
	}
	options.Log.Info("model loaded", attributes...)
	if info.Transfer == chat.ViaConnector || info.Transfer == chat.ViaSlotFiles {
		r.users.Go(func() { s.migrate(r) })
		r.users.Go(func() { s.runPrefetches(r) })
	}
	return r
}

// forgetText drops the conversations that covers selects by their last use.
func (r *runner) forgetText(covers func(used time.Time) bool) {
	r.prefetcher.forget(covers)
	r.predictor.forget(covers)
}

func (r *runner) isLost() bool {
	select {
	case <-r.engine.Lost():
		return true
	default:
		return false
	}
}

// An unloadReason decides what is done besides stopping the engine.
type unloadReason int

const (
	forRestart  unloadReason = iota
	forMemory                // an engine that is not warmkv's own is told to free its memory too
	forShutdown              // the slots are saved only if there is a disk tier
)

// close waits for the runner's requests, saves its slots and stops its engine.
func (r *runner) close(reason unloadReason) error {
	r.cancel()
	r.users.Wait()
	if r.scheduler != nil {
		r.scheduler.Close(reason != forShutdown || r.hasDisk)
	}
	var err error
	if unloader, ok := r.engine.(interface{ Unload(context.Context) error }); ok && reason == forMemory && !r.isLost() {
		err = unloader.Unload(context.Background())
	}
	return errors.Join(err, r.engine.Close())
}
