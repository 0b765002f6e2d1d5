// Package demo shows one document cold and warm, on a real engine.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"time"

	"github.com/warmkv/warmkv/bench/client"
	"github.com/warmkv/warmkv/bench/peer"
	"github.com/warmkv/warmkv/bench/prose"
	"github.com/warmkv/warmkv/bench/report"
	"github.com/warmkv/warmkv/internal/chat"
)

// Options say which document to use. With neither Document nor Tokens, it is sized to take coldTime.
type Options struct {
	Document string
	Tokens   int
	Out      io.Writer
	Log      io.Writer // gets the progress bar
}

const (
	coldTime     = 13 * time.Second
	smallContext = 8192
)

var errNeedsRoom = errors.New("the document needs a larger context")

// A step is one timed question.
type step struct {
	label   string
	before  func(context.Context) error
	request client.Request
}

// Run starts a server with an empty cache, and prints each step as it ends.
func Run(ctx context.Context, lab *peer.Lab, opt Options) error {
	fmt.Fprintln(opt.Log, "Starting the engine and measuring its prefill speed...")
	// A large context can take half a minute to allocate, so it is used only where the document needs it.
	err := run(ctx, lab, opt, smallContext)
	if errors.Is(err, errNeedsRoom) {
		err = run(ctx, lab, opt, 0)
	}
	return err
}

// run takes the largest context that fits the machine if contextTokens is 0.
func run(ctx context.Context, lab *peer.Lab, opt Options, contextTokens int) (err error) {
	// With one slot, any other document displaces ours.
	s, err := lab.Start(ctx, lab.Main(), peer.Shape{Slots: 1, Context: contextTokens})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Stop()) }()

	trial := coldTime / 3
	if opt.Document != "" || opt.Tokens > 0 {
		trial = 0
	}
	seed := rand.Uint64()
	profile, err := s.Measure(ctx, seed, trial)
	if err != nil {
		return err
	}
	text, room := prose.New(seed, profile.TokensPerWord), profile.Longest()
	if contextTokens > 0 {
		room = math.MaxInt32
	}
	if opt.Tokens > room {
		return fmt.Errorf("--tokens %d does not fit the context of %d tokens: the most is %d", opt.Tokens, profile.Model.Context, room)
	}
	tokens := opt.Tokens
	if opt.Document == "" && tokens == 0 {
		tokens = profile.TokensFor(coldTime, room)
	}
	if tokens <= profile.Longest() {
		if opt.Document == "" {
			opt.Document = text.Text(tokens)
		}
		if tokens, err = s.Count(ctx, client.Ask(opt.Document, "?")); err != nil {
			return err
		}
	}
	if contextTokens > 0 && tokens > profile.Longest() {
		return errNeedsRoom
	}

	steps := storedSteps(s, opt.Document, text)
	if lab.Main() == peer.WarmkvOllama {
		steps = ollamaSteps(opt.Document)
	}
	v := newView(opt.Out)
	v.head(profile.Model, tokens)
	for _, st := range steps {
		sample, err := st.run(ctx, s, tokens, opt.Log)
		if err != nil {
			return err
		}
		v.row(st.label, sample)
	}
	v.foot(lab.Main() == peer.WarmkvOllama)
	return nil
}

func storedSteps(s *peer.Server, document string, text *prose.Writer) []step {
	displace := func(ctx context.Context) error {
		for range 2 {
			if _, err := s.Send(ctx, client.Ask(text.Text(128), "Why?")); err != nil {
				return err
			}
		}
		return nil
	}
	first, last := timestamped(document)
	return append(opening(document),
		step{"Back after other documents", displace, client.Ask(document, "How does it end?")},
		first, last,
		step{"After a restart", s.Restart, client.Ask(document, "Where is it set?")})
}

// ollamaSteps takes the hits first, since Ollama keeps only the latest prompt.
func ollamaSteps(document string) []step {
	first, last := timestamped(document)
	last.label = "A timestamp at the end"
	return append(opening(document), last, first)
}

func opening(document string) []step {
	return []step{
		{label: "Cold", request: client.Ask(document, "What is it about?")},
		{label: "A new question", request: client.Ask(document, "Name the people.")},
	}
}

func timestamped(document string) (first, last step) {
	const question = "Is it new?"
	now := time.Now().Format(time.TimeOnly) + "\n"
	return step{label: "A timestamp on the first line", request: client.Ask(now+document, question)},
		step{label: "The timestamp moved to the end", request: client.Ask(document, now+question)}
}

func (st step) run(ctx context.Context, s *peer.Server, tokens int, log io.Writer) (client.Sample, error) {
	bar := peer.Bar(log, int64(tokens), fmt.Sprintf("%s: %s tokens", st.label, report.Count(tokens)))
	defer bar.Clear() //nolint:errcheck // only tidies the terminal
	if st.before != nil {
		if err := st.before(ctx); err != nil {
			return client.Sample{}, err
		}
	}
	st.request.Progress = func(p chat.Progress) { _ = bar.Set(min(p.Done, tokens-1)) }
	sample, err := s.Send(ctx, st.request)
	if err == nil && sample.Receipt == nil {
		err = errors.New("the reply had no receipt")
	}
	return sample, err
}
