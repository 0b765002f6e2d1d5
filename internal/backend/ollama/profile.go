package ollama

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ollama/ollama/api"
	"github.com/ollama/ollama/types/model"

	"github.com/warmkv/warmkv/internal/backend"
	"github.com/warmkv/warmkv/internal/backend/synth"
	"github.com/warmkv/warmkv/internal/chat"
)

const (
	roomyContext = 32 << 10 // an agent's system prompt and tools alone overflow Ollama's default of 4,096
	leastContext = 8 << 10
)

// A profile is what the first load learns of a model. It outlasts an engine.
type profile struct {
	model       chat.Model
	stops       []string // the model's own stop strings
	thinks      bool
	thinkLevels bool          // it takes low, medium and high
	mostContext int           // how far a client may raise the context; 0 if it is fixed
	wanted      *atomic.Int64 // the context for the next load, once a prompt has outgrown this one
	renderer    *renderer
	vocab       *vocabulary
	prefill     []backend.Work
	speed       *speed
}

func (l *library) measure(ctx context.Context, m chat.Model) (*profile, error) {
	show, err := l.client.Show(ctx, &api.ShowRequest{Model: m.Name, Verbose: true})
	if err != nil {
		return nil, l.client.explain(ctx, err)
	}
	info := metadata(show.ModelInfo)
	if !slices.Contains(show.Capabilities, model.CapabilityCompletion) {
		return nil, chat.Errorf(chat.Invalid, "the model %s does not generate text", m.Name)
	}
	m.Template, m.System = show.Template, show.System
	m.Parameters = int64(get[float64](info, "general.parameter_count"))
	m.Synthetic = get[bool](info, synth.Marker)
	m.Vision = slices.Contains(show.Capabilities, model.CapabilityVision)
	m.Loaded, m.Slots, m.Memory = true, 1, chat.Rewindable
	p := &profile{
		model:       m,
		stops:       stops(show.Parameters),
		thinks:      slices.Contains(show.Capabilities, model.CapabilityThinking),
		thinkLevels: show.Thinking != nil || strings.Contains(show.Template, ".ThinkLevel"),
		speed:       new(speed),
		wanted:      new(atomic.Int64),
	}
	p.renderer = newRenderer(show, p.thinks)
	trained := int(get[float64](info, get[string](info, "general.architecture")+".context_length"))
	if err := l.pickContext(ctx, p, trained); err != nil {
		return nil, err
	}
	if l.opt.Context == 0 {
		p.mostContext = trained
	}
	probes, err := l.calibrate(ctx, p)
	if err != nil {
		return nil, err
	}
	var exact bool
	if p.vocab, exact, err = newVocabulary(info, probes); err != nil {
		return nil, chat.Errorf(chat.Invalid, "cannot tokenize for the model %s: %v", m.Name, err)
	}
	if !exact {
		l.opt.Log.Warn("token counts for this model differ from Ollama's, so block counts are approximate", "model", m.Name)
	}
	l.opt.Log.Info("loaded in Ollama", "model", m.Name, "num_ctx", p.model.Context)
	return p, nil
}

// reload loads a model that was measured before, with a larger context if one is wanted.
func (l *library) reload(ctx context.Context, old *profile) (*profile, error) {
	p := *old // the lost engine may still be reading its own
	_, err := l.loadWith(ctx, &p, max(p.model.Context, int(p.wanted.Swap(0))))
	return &p, err
}

// stops reads the stop strings out of the parameter table that /api/show prints.
func stops(parameters string) (out []string) {
	for line := range strings.Lines(parameters) {
		if quoted, ok := strings.CutPrefix(line, "stop "); ok {
			if s, err := strconv.Unquote(strings.TrimSpace(quoted)); err == nil {
				out = append(out, s)
			}
		}
	}
	return out
}

// pickContext loads the model and settles its num_ctx: the one asked for; or else Ollama's
// own choice if that is roomy; or else the roomiest that keeps the model on the GPU.
func (l *library) pickContext(ctx context.Context, p *profile, trained int) error {
	own, err := l.client.running(ctx, p.model)
	if err == nil && (own == nil || l.opt.Context > 0) {
		own, err = l.loadWith(ctx, p, l.opt.Context)
	}
	if err != nil {
		return err
	}
	if l.opt.Context > 0 {
		return nil
	}
	roomy := roomyContext
	if trained > 0 {
		roomy = min(roomy, trained)
	}
	for size := roomy; size > own.ContextLength; size /= 2 {
		got, err := l.loadWith(ctx, p, size)
		if ctx.Err() != nil || errors.Is(err, backend.ErrEngineLost) && size <= leastContext {
			return err
		}
		if err == nil && (size <= leastContext || !spills(got) || spills(own)) {
			return nil
		}
	}
	_, err = l.loadWith(ctx, p, own.ContextLength)
	return err
}

// spills reports whether a model is split between the GPU and the CPU.
func spills(m *api.ProcessModelResponse) bool { return m.SizeVRAM > 0 && m.SizeVRAM < m.Size }

// loadWith loads the model and records the context that Ollama really gave it.
func (l *library) loadWith(ctx context.Context, p *profile, size int) (*api.ProcessModelResponse, error) {
	p.model.Context = size
	if _, err := l.client.stream(ctx, p.body(), nil); err != nil {
		return nil, err
	}
	got, err := l.client.running(ctx, p.model)
	if err != nil {
		return nil, err
	}
	if got == nil || got.ContextLength == 0 {
		return nil, chat.Errorf(chat.Unavailable, "Ollama does not report a context for %s after loading it; it may be short of memory, or too old", p.model.Name)
	}
	p.model.Context = got.ContextLength
	return got, nil
}

// A probe is a prompt and Ollama's count of its tokens.
type probe struct {
	text   string
	tokens int
}

// probeLine holds what tokenizers disagree on.
const probeLine = " It's 2048 km,  WE'LL say: naïveCamel(x_1)/1234567 日本語 \u00a0\u00a0x \u00a0y.\n\n"

// calibrate times cold prompts of growing length, until one is long enough to drown
// the fixed costs. Their token counts also show how Ollama tokenizes.
func (l *library) calibrate(ctx context.Context, p *profile) (probes []probe, err error) {
	const enough, mostTokens = 100 * time.Millisecond, 1500
	for lines := 1; ; lines *= 3 {
		b := p.body()
		b.Options.NumPredict = 1
		b.Raw, b.Prompt = true, rand.Text()[:6]+strings.Repeat(probeLine, lines) // a random start is in no cache
		text := b.Prompt
		if lines == 1 { // through the template, whose special tokens are part of the check; it also warms Ollama up
			b.Raw, b.Prompt, b.Messages = false, "", []message{{Role: chat.System, Content: text}, {Role: chat.User, Content: "a"}}
			if text, err = p.renderer.render(b, func() (string, error) { return l.client.render(ctx, b) }); err != nil {
				return nil, err
			}
		}
		last, err := l.client.stream(ctx, b, nil)
		if errors.Is(err, errTooLong) {
			return probes, nil
		} else if err != nil {
			return nil, err
		}
		probes = append(probes, probe{text, last.PromptEvalCount})
		if lines == 1 {
			continue
		}
		work := backend.Work{Computed: last.PromptEvalCount, Took: last.PromptEvalDuration}
		p.prefill = append(p.prefill, work)
		p.speed.add(work.Computed, work.Took)
		if work.Took >= enough || work.Computed == 0 || work.Computed >= min(mostTokens, p.model.Context/4) {
			return probes, nil
		}
	}
}
