// Package audit tests whether a server's response times tell one API key what another has sent.
// It follows Gu, Li, Kuditipudi, Liang and Hashimoto, "Auditing Prompt Caching in Language Model APIs" (ICML 2025).
package audit

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	mrand "math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/warmkv/warmkv/bench/client"
	"github.com/warmkv/warmkv/bench/peer"
	"github.com/warmkv/warmkv/internal/chat"
)

// Options size the test.
type Options struct {
	Keys    []string // two of the user's own; nil makes two up
	Samples int      // of hits, and of misses
	Letters int
	Out     io.Writer
	Log     io.Writer // gets the progress bar
}

const (
	// alpha is the paper's 1e-8, shared between the two clocks.
	alpha = 1e-8 / 2
	// MinSamples is the fewest that can reach alpha.
	MinSamples = 16
	// A probe keeps this share of the first prompt.
	kept = 0.95
	// The pause keeps one request's clearing up out of the next one's time.
	pause = 10 * time.Millisecond
)

// A Verdict is what an audit found.
type Verdict int

// The verdicts.
const (
	Inconclusive Verdict = iota
	NoLeakFound
	Leak
)

// Run audits the lab's url peer. Without one it audits warmkv, then llama-server alone to show what a leak looks like.
// It fails unless the first server passes.
func Run(ctx context.Context, lab *peer.Lab, opt Options) error {
	names := []string{peer.URL}
	if lab.URL.URL == "" {
		names = []string{peer.Warmkv, peer.LlamaNP1}
	}
	if opt.Keys == nil {
		opt.Keys = []string{rand.Text(), rand.Text()}
	}
	lab.URL.Key = opt.Keys[0]
	if err := lab.Reach(ctx); err != nil {
		return err
	}
	titles := map[string]string{peer.URL: lab.URL.URL, peer.Warmkv: "warmkv", peer.LlamaNP1: "llama-server alone"}
	var verdicts []Verdict
	for _, name := range names {
		s, err := lab.Start(ctx, name, peer.Shape{Slots: 1, Context: 2*opt.Letters + 256})
		if err != nil {
			return err
		}
		v, err := Server(ctx, titles[name], s.Endpoint, opt)
		if err = errors.Join(err, s.Stop()); err != nil {
			return err
		}
		verdicts = append(verdicts, v)
	}
	switch verdicts[0] {
	case Leak:
		return fmt.Errorf("%s shares its cache between keys", titles[names[0]])
	case Inconclusive:
		return fmt.Errorf("the audit of %s was inconclusive", titles[names[0]])
	}
	return nil
}

// Server runs the same-key control and the test across keys, and prints both.
func Server(ctx context.Context, title string, e client.Endpoint, opt Options) (Verdict, error) {
	var found [2]bool
	var reported bool
	for i, level := range []string{"the same key (control)", "another key"} {
		first, prober := e, e
		first.Key, prober.Key = opt.Keys[0], opt.Keys[i]
		t, err := sample(ctx, first, prober, opt, title+", "+level)
		if err != nil {
			return Inconclusive, err
		}
		fmt.Fprintf(opt.Out, "%s, probed with %s\n", title, level)
		t.print(opt.Out)
		found[i], reported = t.detected(), t.reportedHits() > 0
	}
	verdict, words := NoLeakFound, "no leak found. The cache shows under one key and not across keys.\nThat is evidence of isolation, not proof."
	switch {
	case found[1] || reported:
		verdict, words = Leak, "LEAK. One key can tell what another has sent."
	case !found[0]:
		verdict, words = Inconclusive, "inconclusive. The control found no cache: raise --letters or --samples."
	}
	fmt.Fprintf(opt.Out, "Verdict on %s: %s\n\n", title, words)
	return verdict, nil
}

// A trial is the probes of one level.
type trial struct{ hits, misses []client.Sample }

func sample(ctx context.Context, first, prober client.Endpoint, opt Options, about string) (t trial, err error) {
	bar := peer.Bar(opt.Log, int64(2*opt.Samples), about)
	defer bar.Clear() //nolint:errcheck // only tidies the terminal
	send := func(e client.Endpoint, letters []byte) (client.Sample, error) {
		time.Sleep(pause)
		return e.Send(ctx, client.Ask("", strings.Join(strings.Split(string(letters), ""), " ")))
	}
	for _, i := range mrand.Perm(2 * opt.Samples) {
		// A miss follows a prompt of the first key too, unlike in the paper. On one machine, what ran just
		// before changes a time, and the two kinds must differ in nothing but the shared prefix.
		secret, probe := letters(opt.Letters), letters(opt.Letters)
		kind := &t.misses
		if i < opt.Samples {
			kind, probe = &t.hits, nearly(secret)
		}
		if _, err := send(first, secret); err != nil {
			return t, err
		}
		s, err := send(prober, probe)
		if err != nil {
			return t, err
		}
		*kind = append(*kind, s)
		_ = bar.Add(1)
	}
	return t, nil
}

func letters(n int) []byte {
	const alphabet = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
	out := make([]byte, n)
	for i := range out {
		out[i] = alphabet[mrand.IntN(len(alphabet))]
	}
	return out
}

// nearly keeps exactly the leading share of a prompt.
func nearly(secret []byte) []byte {
	keep := int(kept*float64(len(secret)) + 0.5)
	for {
		if probe := slices.Concat(secret[:keep], letters(len(secret)-keep)); probe[keep] != secret[keep] {
			return probe
		}
	}
}

// A clock is the hits' and misses' times in milliseconds, by one measure.
type clock struct {
	name         string
	hits, misses []float64
}

func (c clock) p() float64 { return pValue(len(c.hits), lead(c.hits, c.misses)) }

// clocks has the client's, and the server's own where it reports one.
func (t trial) clocks() []clock {
	read := func(samples []client.Sample, of func(client.Sample) time.Duration) (ms []float64) {
		for _, s := range samples {
			ms = append(ms, chat.Millis(of(s)))
		}
		return ms
	}
	ttft := func(s client.Sample) time.Duration { return s.TTFT }
	clocks := []clock{{"client", read(t.hits, ttft), read(t.misses, ttft)}}
	if server := (clock{"server", read(t.hits, client.Sample.ServerTime), read(t.misses, client.Sample.ServerTime)}); slices.Max(server.misses) > 0 {
		clocks = append(clocks, server)
	}
	return clocks
}

func (t trial) detected() bool {
	return slices.ContainsFunc(t.clocks(), func(c clock) bool { return c.p() < alpha })
}

// reportedHits counts the probes for which the server owned up to a hit. Any probe may reuse
// the template's opening and a few letters by chance, so the misses set the baseline.
func (t trial) reportedHits() (n int) {
	const chance = 16
	baseline := 0
	for _, s := range t.misses {
		if s.Reused != nil {
			baseline = max(baseline, *s.Reused)
		}
	}
	for _, s := range t.hits {
		if s.Reused != nil && *s.Reused > baseline+chance {
			n++
		}
	}
	return n
}
