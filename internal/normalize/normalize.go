// Package normalize rewrites a conversation into a form that the model's chat template accepts.
// It learns what the template accepts by rendering probe conversations, never from the model's name.
//
// Every rewrite keeps these invariants:
//   - It applies only if the template refuses the original form, or drops content from it.
//   - It loses no text.
//   - Appending messages leaves the earlier ones' rewritten form as a prefix, so that the next turn is a cache hit.
package normalize

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/warmkv/warmkv/internal/chat"
)

// A Normalizer normalizes requests for one loaded model. It is safe for concurrent use.
type Normalizer struct {
	model  chat.Model
	render func(context.Context, *chat.Request) (string, error)

	results sync.Map      // *probe to bool
	probing chan struct{} // a semaphore, so that concurrent requests run each probe once
}

// New returns a Normalizer that probes the model's template through render.
func New(model chat.Model, render func(context.Context, *chat.Request) (string, error)) *Normalizer {
	return &Normalizer{model: model, render: render, probing: make(chan struct{}, 1)}
}

// Normalize returns a copy of req that the template accepts. It does not modify req.
// A probe runs the first time that a request has the form that it tests.
func (n *Normalizer) Normalize(ctx context.Context, req *chat.Request) (*chat.Request, error) {
	normalized := *req
	normalized.Ignored = slices.Clone(req.Ignored)
	if req.Raw != nil {
		return &normalized, nil
	}
	normalized.Messages = slices.Clone(req.Messages)
	r := &rewriter{normalizer: n, ctx: ctx, req: &normalized}
	for _, step := range []func(){
		r.replaceImages, r.selectEffort, r.normalizeTools, r.repairSchemas,
		r.normalizeToolTurns, r.normalizeSystemMessages, r.normalizeRoleOrder,
	} {
		step()
		if r.err != nil {
			return nil, r.err
		}
	}
	return &normalized, nil
}

// SupportsTools reports whether the model can be given tools: its template renders their definitions or their calls.
func (n *Normalizer) SupportsTools(ctx context.Context) (bool, error) {
	r := &rewriter{normalizer: n, ctx: ctx}
	supported := r.supportsTools()
	return supported && r.err == nil, r.err
}

// A rewriter normalizes one request. Its steps replace the slices in req.Messages and never write into them,
// since the original request shares them.
type rewriter struct {
	normalizer *Normalizer
	ctx        context.Context
	req        *chat.Request
	err        error // the first failure; it ends the normalization after the current step
}

// accepts reports whether the template passes p. After a failure the result is meaningless.
func (r *rewriter) accepts(p *probe) bool {
	if r.err != nil {
		return true
	}
	var passed bool
	passed, r.err = r.normalizer.getResult(r.ctx, p)
	return passed
}

// ignore adds name to the receipt's list of what had no effect.
func (r *rewriter) ignore(name string) {
	if !slices.Contains(r.req.Ignored, name) {
		r.req.Ignored = append(r.req.Ignored, name)
	}
}

// getResult runs p unless its result is cached. Only the template's own verdict is cached.
func (n *Normalizer) getResult(ctx context.Context, p *probe) (bool, error) {
	if passed, ok := n.results.Load(p); ok {
		return passed.(bool), nil
	}
	select {
	case n.probing <- struct{}{}:
		defer func() { <-n.probing }()
	case <-ctx.Done():
		return false, ctx.Err()
	}
	if passed, ok := n.results.Load(p); ok {
		return passed.(bool), nil
	}
	passed := true
	for _, c := range p.cases {
		req := c.request
		req.Model = n.model.Name
		prompt, err := n.render(ctx, &req)
		if refusal, ok := errors.AsType[*chat.Error](err); err != nil && (!ok || refusal.Kind != chat.Invalid) {
			return false, err
		}
		if err != nil || !containsInOrder(prompt, c.markers) {
			passed = false
			break
		}
	}
	n.results.Store(p, passed)
	return passed, nil
}

func containsInOrder(text string, markers []string) bool {
	for _, marker := range markers {
		_, rest, found := strings.Cut(text, marker)
		if !found {
			return false
		}
		text = rest
	}
	return true
}
