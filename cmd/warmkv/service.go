package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/warmkv/warmkv/internal/backend"
	"github.com/warmkv/warmkv/internal/backend/llamacpp"
	"github.com/warmkv/warmkv/internal/backend/ollama"
	"github.com/warmkv/warmkv/internal/billing"
	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/internal/connector/embedded"
	"github.com/warmkv/warmkv/internal/record"
	"github.com/warmkv/warmkv/internal/service"
	"github.com/warmkv/warmkv/internal/workdir"
	"github.com/warmkv/warmkv/kvstore/ram"
)

// serviceFlags describe the engine and the cache, apart from HTTP.
type serviceFlags struct {
	models, engineFlags   []string
	ollama, llamaServer   string
	slots, maxLoaded      int
	context               tokenCount
	engineTimeout         time.Duration
	cacheDir, ramDir      string
	ramBudget, diskBudget byteSize
	ttl, idleUnload       time.Duration
	price, prices, record string
	noConnector           bool
	noPrefetch            bool
}

func newServiceFlags() *serviceFlags {
	return &serviceFlags{
		engineTimeout: 15 * time.Second, cacheDir: defaultCacheDir(), ramBudget: automatic, diskBudget: 50 << 30,
		ttl: 24 * time.Hour,
	}
}

// addEngine adds the flags that decide what is loaded and what it may hold.
func (f *serviceFlags) addEngine(set *pflag.FlagSet) {
	set.StringArrayVar(&f.models, "model", nil, "a GGUF path, hf:owner/repo[:quant], ollama:name or synth:shape; may be repeated")
	set.StringVar(&f.llamaServer, "llama-server", "", "the llama-server program (default: the one on PATH, else installed)")
	set.IntVar(&f.slots, "slots", 0, "requests that can be answered at once (default: what memory allows, up to 4)")
	set.Var(&f.context, "ctx", "tokens for each request, answer included (default: what memory allows, up to 128K)")
	set.BoolVar(&f.noConnector, "no-connector", false, "move state through llama-server's slot files, and preload nothing into it")
	set.Var(&f.ramBudget, "ram-budget", "size of the RAM tier, such as 8GiB; auto follows free memory, 0 turns it off")
	set.Var(&f.diskBudget, "disk-budget", "size of the disk tier; 0 turns it off")
}

func (f *serviceFlags) addServing(set *pflag.FlagSet) {
	set.StringVar(&f.ollama, "ollama", "", "drive the Ollama at this URL, in place of llama-server")
	set.StringVar(&f.cacheDir, "cache-dir", f.cacheDir, "where prompt state is stored")
	set.StringVar(&f.ramDir, "ram-dir", "", "where the engine's socket and slot files are kept (default: /dev/shm if it has room, else --cache-dir)")
	set.DurationVar(&f.ttl, "ttl", f.ttl, "how long a prefix is kept after its last use; 0 is for ever")
	set.DurationVar(&f.idleUnload, "idle-unload", 0, "save and unload a model that has been idle this long")
	set.BoolVar(&f.noPrefetch, "no-prefetch", false, "do not prefill a conversation's next turn while the server is idle")
	set.IntVar(&f.maxLoaded, "max-loaded", 0, "models loaded at once (default: what memory allows)")
	set.DurationVar(&f.engineTimeout, "engine-timeout", f.engineTimeout, "restart an engine that is frozen this long")
	set.StringVar(&f.price, "price", f.price,
		"bill every request at this hosted model (default: the one that it names, else "+billing.DefaultPrice+")")
	set.StringVar(&f.prices, "prices", "", "a file that adds or overrides prices")
	set.StringVar(&f.record, "record", "", "append each request's block hashes and time to this file, for replay")
}

func (f *serviceFlags) check() error {
	switch {
	case f.ollama == "" && len(f.models) == 0:
		return errors.New("name a model with --model (synth:135m needs no download), or a running Ollama with --ollama URL")
	case f.ollama != "" && (len(f.models) > 0 || len(f.engineFlags) > 0 || f.slots > 1):
		return errors.New("--ollama serves all of Ollama's models as Ollama runs them; it takes no --model, --slots or flags after --")
	case f.slots < 0 || f.slots > 256:
		return errors.New("--slots must be from 1 to 256")
	case f.context != 0 && (f.context < 256 || f.context > 1<<24):
		return errors.New("--ctx must be from 256 to 16M tokens")
	case f.ttl < 0 || f.idleUnload < 0 || f.maxLoaded < 0:
		return errors.New("--ttl, --idle-unload and --max-loaded must not be negative")
	case f.engineTimeout < 100*time.Millisecond:
		return errors.New("--engine-timeout must be at least 100ms")
	case f.diskBudget == automatic:
		return errors.New("--disk-budget needs a size, such as 50GiB")
	}
	return llamacpp.CheckFlags(f.engineFlags)
}

// upstream is --ollama's address, which may lack its scheme as OLLAMA_HOST may.
func (f *serviceFlags) upstream() (*url.URL, error) {
	switch {
	case f.ollama == "":
		return nil, nil
	case strings.Contains(f.ollama, "://"):
		return url.Parse(f.ollama)
	}
	return url.Parse("http://" + f.ollama)
}

// run opens the cache, loads the first model, calls use, and then saves and stops it all.
func (f *serviceFlags) run(ctx context.Context, prices *billing.Prices, log *slog.Logger, use func(*service.Service) error) (err error) {
	options := service.Options{TTL: f.ttl, IdleUnload: f.idleUnload, Directory: diskDir(f.cacheDir), Now: time.Now, Log: log}
	options.Ledger, err = billing.NewLedger(prices, f.price)
	if err != nil {
		return err
	}
	if f.record != "" {
		options.Record, err = record.Open(f.record)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, options.Record.Close()) }()
	}
	options.Arena, err = ram.NewArena()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, options.Arena.Close()) }()

	upstream, err := f.upstream()
	if err != nil {
		return fmt.Errorf("--ollama: %w", err)
	}
	if upstream != nil {
		f.ramBudget, f.diskBudget = 0, 0 // Ollama has no state to give
		options.Library, err = ollama.NewLibrary(ctx, upstream, ollama.Options{Context: int(f.context), Log: log})
	} else {
		directories, openErr := workdir.Open(cmp.Or(f.ramDir, workdir.FindTmpfs()), f.cacheDir)
		if openErr != nil {
			return fmt.Errorf("%w; choose another --cache-dir or --ram-dir", openErr)
		}
		defer func() { err = errors.Join(err, directories.Close()) }()
		options.Library, err = f.openLibrary(ctx, directories.Paths, options.Arena, log)
	}
	if err != nil {
		return err
	}
	stopTotals, err := persistTotals(options.Ledger, f.cacheDir, time.Tick(totalsSaveInterval), log)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stopTotals()) }()
	options.NoPrefetch = f.noPrefetch
	options.RAMBudget, options.DiskBudget = f.ramBudget.computeBudget, int64(f.diskBudget)
	s, err := service.New(options)
	if err != nil {
		return fmt.Errorf("open the disk cache: %w; choose another --cache-dir", err)
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	if upstream == nil {
		if err := s.Load(ctx, &chat.Request{}); err != nil {
			return err
		}
	}
	return use(s)
}

func (f *serviceFlags) openLibrary(ctx context.Context, directories []string, arena *ram.Arena, log *slog.Logger) (backend.Library, error) {
	options := llamacpp.Options{
		Models: f.models, Program: f.llamaServer, Flags: f.engineFlags, Slots: f.slots, Context: int(f.context),
		MaxLoaded: f.maxLoaded, Home: homeDir(), Directories: directories, Arena: arena, HealthCheckTimeout: f.engineTimeout,
		FreeMemory: freeMemory, Now: time.Now, Progress: os.Stderr, Log: log,
	}
	library, err := embedded.ReadLibrary()
	switch {
	case f.noConnector:
		options.NoConnector = "--no-connector is set"
	case err != nil:
		options.NoConnector = err.Error()
	default:
		options.Connector = library
	}
	return llamacpp.NewLibrary(ctx, options)
}

// briefly is run for a command that only asks the model something: it leaves the user's cache alone.
func (f *serviceFlags) briefly(ctx context.Context, use func(*service.Service) error) (err error) {
	if err := f.check(); err != nil {
		return err
	}
	prices, err := readPrices(f.prices)
	if err != nil {
		return err
	}
	if f.cacheDir, err = os.MkdirTemp("", "warmkv-"); err != nil {
		return err
	}
	defer os.RemoveAll(f.cacheDir)
	return f.run(ctx, prices, slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})), use)
}

// withService loads one model for the length of use.
func withService(ctx context.Context, modelSpec string, use func(*service.Service) error) error {
	f := newServiceFlags()
	f.models, f.llamaServer, f.slots, f.context = []string{modelSpec}, os.Getenv("WARMKV_LLAMA_SERVER"), 1, 4096
	return f.briefly(ctx, use)
}
