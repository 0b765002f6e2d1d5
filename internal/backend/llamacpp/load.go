package llamacpp

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/warmkv/warmkv/internal/backend"
	"github.com/warmkv/warmkv/internal/backend/models"
	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/internal/connector"
)

// A setup is how one model is to run on this machine.
type setup struct {
	model     *models.Model
	host      host
	flags     flags
	requested layout

	transfer  chat.Transfer
	directory string // for slot files
}

func (l *library) newSetup(ctx context.Context, m *models.Model) setup {
	s := setup{model: m, host: l.survey(ctx), requested: layout{l.Slots, cmp.Or(l.Context, m.NumCtx)}}
	s.flags, s.directory = tune(s.host, false, l.Flags), l.Directories[0]
	return s
}

// Load starts the engine with the best way of moving state that passes its probe.
func (l *library) Load(ctx context.Context, name string) (backend.Engine, error) {
	if l.GetTask(name) != chat.TaskChat {
		return l.loadEncoder(ctx, l.model(name))
	}
	base := l.newSetup(ctx, l.model(name))
	reasons := map[chat.Transfer]string{}
	if base.flags.drafts() { // a restore would abort the engine
		reasons[chat.ViaConnector] = "stored state would leave out the draft model's"
		reasons[chat.ViaSlotFiles] = reasons[chat.ViaConnector]
	} else if l.Connector == nil {
		reasons[chat.ViaConnector] = l.NoConnector
	}
	for _, s := range l.listCandidates(base, reasons) {
		e, reason, err := l.tryLoad(ctx, s)
		if errors.Is(err, errStart) {
			return nil, fmt.Errorf("%s: %w; %s", name, err, l.adviseOnFailedStart(s.model))
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		if reason != "" {
			reasons[s.transfer] = reason
			continue
		}
		e.info.TransferReason = reasons[chat.ViaConnector]
		if s.transfer == chat.NoTransfer {
			e.info.NoRestores = reasons[chat.ViaSlotFiles]
			l.Log.Warn("restores are off: prefixes stay only in the slots", "model", name, "reason", e.info.NoRestores)
		}
		l.recordLoaded(e.info.Model)
		return e, nil
	}
	return nil, fmt.Errorf("%s: %s", name, reasons[chat.NoTransfer])
}

// listCandidates returns the setups to try, best first, less the ways that have a reason against them.
func (l *library) listCandidates(base setup, reasons map[chat.Transfer]string) (candidates []setup) {
	add := func(transfer chat.Transfer, directory string) {
		s := base
		s.transfer, s.directory = transfer, directory
		// A slot file of a sliding-window model is reused only with the full window.
		s.flags = tune(s.host, transfer == chat.ViaSlotFiles && s.model.SlidingWindow > 0, l.Flags)
		if reasons[transfer] == "" {
			candidates = append(candidates, s)
		}
	}
	add(chat.ViaConnector, base.directory)
	for _, directory := range l.Directories {
		add(chat.ViaSlotFiles, directory)
	}
	add(chat.NoTransfer, base.directory)
	return candidates
}

func (l *library) adviseOnFailedStart(m *models.Model) string {
	isFromOllama := func(spec string) bool { return strings.HasPrefix(spec, "ollama:") && l.model(spec) == m }
	if slices.ContainsFunc(l.Options.Models, isFromOllama) {
		return "Ollama stores some models in a form that only it can load; serve those with --ollama URL"
	}
	return "check the model file and the flags after --, or lower --ctx and --slots"
}

// tryLoad starts and probes one candidate. It returns a reason in place of an engine if the next should be tried.
func (l *library) tryLoad(ctx context.Context, s setup) (e *controlledEngine, reason string, err error) {
	settings, err := l.digestSettings(s)
	if err != nil {
		return nil, "", err
	}
	mismatchMemo := l.memo("mismatch", settings, connector.Version)
	if l.readCachedJSON(mismatchMemo, &reason) {
		return nil, reason, nil
	}
	e, err = l.launch(ctx, s)
	if err != nil {
		return nil, "", err
	}
	err = l.probe(ctx, e, s, settings)
	if err == nil {
		return e, "", nil
	}
	if closeErr := e.Close(); closeErr != nil || ctx.Err() != nil {
		return nil, "", cmp.Or(closeErr, ctx.Err())
	}
	if !errors.Is(err, errMismatch) {
		return nil, "the probe could not finish: " + err.Error(), nil
	}
	l.writeCachedJSON(mismatchMemo, err.Error())
	return nil, err.Error(), nil
}

// selectLayout returns the slots, the context of each, and the tokens that the KV buffer holds in all.
func (l *library) selectLayout(s setup) (selected layout, cells int, err error) {
	capacity, err := kvCapacity(s.host, l.FreeMemory(), s.model, s.flags, l.Slots)
	selected = fit(s.requested, cmp.Or(s.model.Context, minContext), capacity)
	const contextUnit = 256 // the engine's
	selected.Context = (selected.Context + contextUnit - 1) / contextUnit * contextUnit
	cells = int(selected.tokens())
	if s.transfer == chat.ViaConnector {
		// Slots share the buffer, so more of them cost no cells. libllama has 256 sequences, and one is the scratch.
		selected.Slots = min(cmp.Or(l.Slots, maxSlots), 255)
	}
	return selected, cells, err
}

func (l *library) buildArguments(s setup, slots, cells int) flags {
	args := flags{
		"-m", s.model.Path, "--cache-ram", "0", "--slot-save-path", s.directory, "--timeout", "86400", "--jinja",
		"--no-prefill-assistant", // each request says itself whether to continue a final assistant message
	}
	if s.transfer == chat.ViaConnector {
		// One more sequence and its cells are the connector's scratch. A nonzero --cache-reuse stops the engine from
		// copying prefixes between slots, and each request sets n_cache_reuse to 0, so nothing is shifted.
		slots, cells = slots+1, cells+backend.SegmentTokens
		args = append(args, "--kv-unified", "--cache-reuse", "256")
	}
	if s.transfer != chat.NoTransfer {
		// The engine's own checkpoints outlive a restore, and would load another conversation's state.
		args = append(args, "--ctx-checkpoints", "0")
	}
	args = append(args, "-np", strconv.Itoa(slots), "-c", strconv.Itoa(cells))
	if s.model.Projector != "" && !s.flags.has("--no-mmproj", "-mm", "--mmproj") {
		args = append(args, "--mmproj", s.model.Projector)
	}
	if len(s.model.Adapters) > 0 {
		args = append(args, "--lora", strings.Join(s.model.Adapters, ","))
	}
	return args
}

// startClient starts an engine that only this process can call, and watches its health.
func (l *library) startClient(
	ctx context.Context, args flags, slotCount int, configure func(*processOptions),
) (*client, error) {
	if err := os.MkdirAll(l.Directories[0], 0o700); err != nil {
		return nil, err
	}
	// Beside a connection for each slot, some render and tokenize; the two watches have their own.
	connections := slotCount + 8
	key := rand.Text()
	options := processOptions{environment: []string{"LLAMA_API_KEY=" + key}}
	// A socket file in the private directory is out of other users' reach, but its path must be short.
	socket := filepath.Join(l.Directories[0], rand.Text()[:8]+".sock")
	if runtime.GOOS != "windows" && len(socket) <= 100 {
		options.socket = socket
	}
	configure(&options)
	args = slices.Concat(flags{"--threads-http", strconv.Itoa(connections + 4)}, args)
	process, err := start(ctx, l.Program, args, options)
	if err != nil {
		return nil, err
	}
	c := &client{Process: process, http: process.newClient(connections), key: key, log: l.Log}
	go c.watch("/health", l.HealthCheckTimeout/3) // a frozen process
	go c.watch("/slots", l.HealthCheckTimeout*20) // a stuck main loop, which otherwise answers between batches
	return c, nil
}

func (l *library) launch(ctx context.Context, s setup) (*controlledEngine, error) {
	selected, cells, err := l.selectLayout(s)
	if err != nil {
		return nil, err
	}
	args := slices.Concat(l.buildArguments(s, selected.Slots, cells), s.flags)
	err = errors.Join(checkSystemConfig(listSystemConfigPaths(), args), os.MkdirAll(s.directory, 0o700))
	if err != nil {
		return nil, err
	}
	configure := func(*processOptions) {}
	var channel *connectorChannel
	if s.transfer == chat.ViaConnector {
		channel, err = openConnectorChannel(l.Connector, l.Arena)
		if err != nil {
			return nil, err
		}
		configure = channel.configure
	}
	c, err := l.startClient(ctx, args, selected.Slots, configure)
	if err != nil {
		if channel != nil {
			err = errors.Join(err, channel.close())
		}
		return nil, err
	}
	e := &controlledEngine{engine: &engine{client: c, sampling: s.model.Sampling}}
	if s.model.MaxTokens > 0 {
		e.maxTokens, e.info.MaxTokens = &s.model.MaxTokens, &s.model.MaxTokens
	}
	e.info.Model = s.model.Model
	e.info.Slots, e.info.Context, e.info.Transfer = selected.Slots, selected.Context, s.transfer
	e.info.EngineFlags, e.info.Devices = s.flags, s.host.gpus
	switch s.transfer {
	case chat.ViaConnector:
		e.info.Cells = cells
		e.transfer = &connectorTransfer{engine: e.engine, channel: channel, scratch: selected.Slots}
		go func() {
			if err := channel.forwardSlabEvents(c.done); err != nil {
				l.Log.Warn("the connector's channel failed", "error", err)
			}
		}()
	case chat.ViaSlotFiles:
		e.transfer = &slotFileTransfer{engine: e.engine, directory: s.directory}
	}
	return e, nil
}

// describe fills in what the running engine says of itself and the model.
func (e *engine) describe(ctx context.Context) error {
	var props struct {
		Settings struct {
			Context int `json:"n_ctx"`
		} `json:"default_generation_settings"`
		Build      string `json:"build_info"`
		Modalities struct {
			Vision bool `json:"vision"`
		} `json:"modalities"`
	}
	var adapters []struct{}
	plain, err := e.Tokenize(ctx, []string{"a"}, false)
	err = cmp.Or(err, e.call(ctx, "/props", nil, &props), e.call(ctx, "/lora-adapters", nil, &adapters))
	if err != nil {
		return err
	}
	if len(plain[0]) == 0 {
		return errors.New("the model has no vocabulary")
	}
	e.plainToken, e.adapters = plain[0][len(plain[0])-1], len(adapters)
	e.info.Context, e.info.Vision = min(e.info.Context, props.Settings.Context), props.Modalities.Vision
	e.info.EngineBuild = "llama.cpp " + props.Build
	return nil
}

// probe completes e's Info from a probe, or from the cached result of one.
func (l *library) probe(ctx context.Context, e *controlledEngine, s setup, settings string) (err error) {
	if err := e.describe(ctx); err != nil {
		return err
	}
	transfer, usesConnector := e.transfer.(*connectorTransfer)
	if usesConnector {
		if err := transfer.initialize(ctx); err != nil {
			return err
		}
	}
	info := &e.info
	streamCount := 1
	if s.transfer == chat.ViaSlotFiles { // a slot file loads only into as many KV streams as it came from
		streamCount = info.Slots
	}
	info.Fingerprint = computeDigest(settings, info.EngineBuild, info.Vision, streamCount)

	// What a probe can try depends on the layout, though the state does not.
	memo := l.memo("probe", info.Fingerprint, info.Slots > 1, min(info.Cells, maxFillerCells), connector.Version)
	var result probeResult
	if !l.readCachedJSON(memo, &result) {
		p := &prober{engine: e.engine, transfer: e.transfer, arena: l.Arena, now: l.Now}
		result, err = p.run(ctx, s.model.SlidingWindow)
		if err != nil {
			return err
		}
		l.writeCachedJSON(memo, result)
	}
	if usesConnector {
		transfer.segmentSize = result.SegmentSize
	}
	info.Memory, info.TransferProfile = result.Memory, result.TransferProfile
	info.KVBytes = cmp.Or(result.SegmentSize.BytesPerToken, s.flags.kvBytes(s.model.KVElements))
	info.Prefill = []backend.Work{{
		Reused: headTokens, Computed: result.PrefillTokens, Took: time.Duration(result.PrefillSeconds * float64(time.Second)),
	}}
	return nil
}

// digestSettings covers every flag but those known to be harmless, and the content of each file that one names.
func (l *library) digestSettings(s setup) (string, error) {
	settings := s.flags.without("-t", "--threads", "-tb", "--threads-batch", "--threads-http")
	var digests []string
	for _, arg := range slices.Concat(settings, s.model.Adapters, []string{s.model.Projector, l.Program}) {
		for path := range strings.SplitSeq(arg, ",") {
			if i := strings.LastIndexByte(path, ':'); i > 1 && !isFile(path) {
				path = path[:i] // FILE:SCALE
			}
			if isFile(path) {
				digest, err := models.Digest(l.Home, path)
				if err != nil {
					return "", err
				}
				digests = append(digests, digest)
			}
		}
	}
	return computeDigest(s.model.Digest, s.host.gpus, string(s.transfer), []string(settings), digests), nil
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}
