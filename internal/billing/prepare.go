package billing

import (
	"encoding/json/jsontext"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/kvstore"
)

// A fixSet is a combination of fixes. The first two rewrite the prompt, and the others change how it is cached.
type fixSet uint8

const (
	fixToolOrder fixSet = 1 << iota
	fixVariableValues
	fixMarkers
	fixTTL

	fixSetCount  = fixTTL << 1
	allRewrites  = fixToolOrder | fixVariableValues
	variantCount = allRewrites + 1
)

// A Renderer returns a request's prompt, and the chain of its tokens with the tenant in the root.
type Renderer func(*chat.Request) (*chat.Prompt, kvstore.Chain, error)

// A Preparer does the part of a LogAnalysis that does not depend on earlier requests. It is safe for concurrent use.
type Preparer struct {
	render           Renderer
	canonicalSchemas *lru.Cache[uint64, jsontext.Value]
}

// NewPreparer returns a Preparer that calls render up to four times for each request.
func NewPreparer(render Renderer) (*Preparer, error) {
	const maxSchemas = 1024
	schemas, err := lru.New[uint64, jsontext.Value](maxSchemas)
	return &Preparer{render, schemas}, err
}

// A PreparedRequest is the hashes of a request, as sent and after each combination of rewrites.
type PreparedRequest struct {
	model   string
	layouts [variantCount]*layout // by fixSet; a rewrite without effect shares the pointer
	tools   toolSet
	values  []variableValue
}

// CountTokens returns the length of the prompt as sent.
func (p *PreparedRequest) CountTokens() int64 { return p.layouts[0].tokens }

// Prepare renders and hashes r.
func (p *Preparer) Prepare(r *chat.Request) (*PreparedRequest, error) {
	prepared := &PreparedRequest{model: r.Model}
	sent := *r
	sent.Tenant.Salt += "\x00" + r.Model // no provider shares a cache between models

	var variants [variantCount]*chat.Request
	variants[0] = &sent
	variants[fixToolOrder], prepared.tools = sortTools(&sent, p.canonicalSchemas)
	variants[fixVariableValues], prepared.values = maskValues(&sent)
	variants[allRewrites] = variants[fixToolOrder]
	if len(prepared.values) > 0 {
		variants[allRewrites], _ = sortTools(variants[fixVariableValues], p.canonicalSchemas)
	}

	layouts := map[*chat.Request]*layout{}
	for i, variant := range variants {
		if layouts[variant] == nil {
			prompt, chain, err := p.render(variant)
			if err != nil {
				return nil, err
			}
			layouts[variant] = newLayout(Call{Request: variant, Prompt: prompt, Chain: chain})
			layouts[variant].resize(layouts[&sent].tokens)
		}
		prepared.layouts[i] = layouts[variant]
	}
	return prepared, nil
}

// resize sets the token count, so that a rewrite saves only by caching. What it removed counts as a suffix.
func (l *layout) resize(tokens int64) {
	l.tokens = tokens
	l.chain = l.chain[:min(int64(len(l.chain)), tokens/l.linkTokens)]
	for i := range l.blocks {
		l.blocks[i].end = min(l.blocks[i].end, tokens)
	}
}
