package billing

import (
	"hash/maphash"
	"time"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/kvstore"
)

// A layout is a request as providers see it. Those that store at markers see
// blocks of content; the others see a chain of equal runs of tokens.
type layout struct {
	tokens     int64
	blocks     []block
	chain      kvstore.Chain
	linkTokens int64 // per hash of the chain
	unrounded  bool  // reads are not rounded to the provider's interval
	raw        bool  // one text with no messages, which may grow at its end

	hints    chat.CacheHints
	settings settings
	start    time.Time
	answered time.Time // the first token
}

// A block is a tool, a part of a message or a tool call.
type block struct {
	key      uint64 // of its content and all before it
	end      int64  // in tokens
	section  int
	position int // for the look-back: a run of tool calls or of tool results is one position
	marker   *chat.Marker
	markable bool
	turnEnd  bool // the end of a user message, of a run of tool results or of the instructions
	reply    bool // written by the model
	where    string
}

// The sections of a prompt, in the order in which providers hash them.
const (
	inTools = iota
	inSystem
	inMessages
)

var sectionNames = [...]string{"tools", "system", "messages"}

// settings are digests of the fields outside the prompt that can invalidate a cache. Unset ones are 0.
type settings [len(settingNames)]uint32

var settingNames = [...]string{
	"model",
	"cache_key",
	"tool_choice",
	"parallel_tool_calls",
	"format",
	"reasoning",
	"images",
}

// The seed is random, so no client can craft content that collides with another's.
var seed = maphash.MakeSeed()

func digest[T comparable](v T) uint64 { return maphash.Comparable(seed, v) }

func mix(a, b uint64) uint64 { return digest([2]uint64{a, b}) }

func digestIfSet[T comparable](v T) uint32 {
	if v == *new(T) {
		return 0
	}
	return digestOf(&v)
}

func digestOf[T comparable](v *T) uint32 {
	if v == nil {
		return 0
	}
	return uint32(digest(*v)) | 1
}

func settingsOf(r *chat.Request) settings {
	choice := r.ToolChoice
	if choice.Mode == "auto" {
		choice.Mode = ""
	}
	var format uint32
	if r.Format != nil {
		format = digestIfSet("json" + string(r.Format.Schema))
	}
	reasoning := [...]uint32{
		digestOf(r.Reasoning.Enabled),
		digestIfSet(r.Reasoning.Effort),
		digestOf(r.Reasoning.Budget),
	}
	return settings{
		digestIfSet(r.Model), digestIfSet(r.Cache.Key), digestIfSet(choice), digestOf(r.ParallelToolCalls),
		format, digestIfSet(reasoning), digestIfSet(r.HasImages()),
	}
}

func newLayout(c Call) *layout {
	r := c.Request
	l := &layout{
		tokens: int64(len(c.Prompt.Tokens)), chain: c.Chain, linkTokens: kvstore.BlockTokens, raw: r.Raw != nil,
		hints: r.Cache, settings: settingsOf(r), start: c.Start, answered: c.FirstToken,
	}
	if l.answered.Before(l.start) {
		l.answered = l.start
	}
	root := digest(r.Tenant.Scope())
	if l.raw {
		for _, t := range c.Prompt.Tokens[len(c.Chain)*kvstore.BlockTokens:] {
			root = mix(root, uint64(t))
		}
		if len(c.Chain) > 0 {
			root = mix(root, digest(c.Chain[len(c.Chain)-1]))
		}
		root = mix(root, maphash.String(seed, r.Raw.Text)) // estimated tokens have no ids
		l.blocks = []block{
			{key: root, end: l.tokens, section: inMessages, markable: true, turnEnd: true, where: "the prompt"},
		}
		return l
	}
	b := builder{prompt: c.Prompt, spans: c.Prompt.Locate(r.Messages), key: root}
	b.blocks = make([]block, 0, len(r.Tools)+len(b.spans))
	b.addAll(r)
	l.blocks = b.blocks
	return l
}

// A builder lists a request's blocks and places them in the prompt's tokens.
type builder struct {
	prompt *chat.Prompt
	spans  []chat.Span // of the parts still to come
	blocks []block
	key    uint64
	run    chat.Role // Assistant after a tool call, ToolResult after a result, else ""

	// The sizes in bytes of the last blocks, whose place is not known yet.
	unplaced []int
}

func (b *builder) addAll(r *chat.Request) {
	for _, t := range r.Tools {
		content := mix(digest([2]string{t.Name, t.Description}), maphash.Bytes(seed, t.Parameters))
		b.add(block{section: inTools, marker: t.Marker, markable: true, where: "the tool " + t.Name}, content, "",
			len(t.Name)+len(t.Description)+len(t.Parameters))
	}
	section := inSystem
	for i, m := range r.Messages {
		if !m.Role.Instructs() {
			section = inMessages
		}
		// Templates put the tools before or after the instructions, so the two share out their tokens by size.
		b.addMessage(m, section, section == inSystem && len(r.Tools) > 0)
		var next chat.Role
		if i+1 < len(r.Messages) {
			next = r.Messages[i+1].Role
		}
		if len(b.blocks) > 0 &&
			(m.Role == chat.User || m.Role == chat.ToolResult && next != m.Role ||
				section == inSystem && !next.Instructs()) {
			b.blocks[len(b.blocks)-1].turnEnd = true
		}
	}
	b.place(len(b.prompt.Tokens))
}

func (b *builder) addMessage(m chat.Message, section int, bySize bool) {
	b.key = mix(b.key, digest([...]string{string(m.Role), m.Name, m.ToolCallID, m.Reasoning}))
	base := block{section: section, reply: m.Role == chat.Assistant, where: m.Where}
	if base.where == "" {
		base.where = "the " + string(m.Role) + " message"
	}
	if m.Reasoning != "" {
		b.add(base, 0, "", len(m.Reasoning))
	}
	var run chat.Role
	if m.Role == chat.ToolResult {
		run = m.Role
	}
	for _, p := range m.Parts {
		span := b.spans[0]
		b.spans = b.spans[1:]
		located := !bySize && span.End > span.Start
		if located {
			b.place(b.prompt.TokenAt(span.Start))
		}
		part := base
		part.marker, part.markable = p.Marker, p.Text != "" || p.Image != nil || run != ""
		b.add(part, mix(maphash.String(seed, p.Text), maphash.Bytes(seed, p.Image)), run, len(p.Text))
		if located {
			b.place(b.prompt.TokenAt(span.End))
		}
	}
	for _, c := range m.ToolCalls {
		call := base
		call.marker, call.markable = c.Marker, true
		b.add(call, digest([...]string{c.ID, c.Name, c.Arguments}), chat.Assistant, len(c.Name)+len(c.Arguments))
	}
}

func (b *builder) add(next block, content uint64, run chat.Role, bytes int) {
	b.key = mix(b.key, content)
	next.key = b.key
	if n := len(b.blocks); n > 0 {
		if next.position = b.blocks[n-1].position; run == "" || run != b.run {
			next.position++
		}
	}
	b.run = run
	b.blocks = append(b.blocks, next)
	b.unplaced = append(b.unplaced, max(bytes, 1))
}

// place spreads the unplaced blocks by size, so that the last ends at the given token.
func (b *builder) place(end int) {
	first := len(b.blocks) - len(b.unplaced)
	var from, all, sum int64
	if first > 0 {
		from = b.blocks[first-1].end
	}
	for _, size := range b.unplaced {
		all += int64(size)
	}
	for i, size := range b.unplaced {
		sum += int64(size)
		b.blocks[first+i].end = from + max(0, int64(end)-from)*sum/all
	}
	b.unplaced = b.unplaced[:0]
}
