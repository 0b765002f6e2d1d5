package explain

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/warmkv/warmkv/internal/chat"
)

// A parting is two prompts, and the first byte at which they differ.
type parting struct {
	req         *chat.Request
	before, now []byte
	was, is     outline
	offset      int
	costly      bool // a block or more of the same text follows in both
}

// A finding is what was recognised at a parting. Without a fix, it is no one's fault.
type finding struct{ where, pattern, detail, fix string }

func newParting(c Case, shape outline, earlier match) parting {
	p := parting{req: c.Request, before: earlier.text.join(), now: bytesOf(c.Prompt.Text), was: earlier.outline, is: shape}
	p.offset = commonPrefix(p.before, p.now)
	return p
}

// diverge explains a prompt that leaves its nearest earlier one before either ends.
func diverge(c Case, shape outline, nearest match) *chat.Miss {
	p := newParting(c, shape, nearest)
	if p.offset == len(p.before) && 0 < p.offset && p.offset < len(p.now) {
		return &chat.Miss{Cause: chat.Extended, Token: c.Reused, Detail: "The prompt continues an earlier one, whose last token merged with the new text."}
	}

	lost := 0
	for _, r := range sharedRuns(p.before[p.offset:], p.now[p.offset:]) {
		lost += c.Prompt.TokenAt(p.offset+r.end) - c.Prompt.TokenAt(p.offset+r.start)
	}
	if p.lineEndings() { // no run is longer than a line until they are converted
		toLF := func(text []byte) []byte { return bytes.ReplaceAll(text[p.offset:], []byte("\r\n"), []byte("\n")) }
		shared := commonPrefix(toLF(p.before), toLF(p.now))
		lost = max(lost, c.Prompt.TokenAt(p.offset+shared)-c.Prompt.TokenAt(p.offset))
	}
	lost = min(lost, nearest.tokens.length-nearest.common, len(c.Prompt.Tokens)-c.Reused)
	p.costly = lost >= block

	f := p.recognise()
	if c.Reused < block && (f.fix == "" && p.sharesOnlyTemplate() || f.pattern == toolsChanged && p.unrelated()) {
		return &chat.Miss{Cause: chat.New, Token: c.Reused, Detail: "No earlier prompt begins like this one."}
	}
	if f.fix == "" || c.expired(nearest.at) {
		lost = 0
	}
	before := ""
	if !c.expired(nearest.at) { // an expired prompt is not quoted
		before = excerpt(p.before, p.offset, p.was.messages)
	}
	return &chat.Miss{
		Cause: chat.Diverged, Token: nearest.common, Where: f.where,
		Before: before, Now: excerpt(p.now, p.offset, p.is.messages),
		Pattern: f.pattern, Detail: f.detail, Fix: f.fix, LostTokens: lost,
	}
}

// sharesOnlyTemplate reports whether the prompts part before any of the client's own text.
func (p parting) sharesOnlyTemplate() bool {
	if len(p.is.messages) == 0 {
		return p.offset == 0 && len(p.now) > 0
	}
	return len(p.is.tools) == 0 && p.offset <= p.is.messages[0].start
}

// unrelated reports whether the requests have no tool, message or long text in common, like those of two applications.
func (p parting) unrelated() bool {
	sums := map[uint64]bool{}
	for _, q := range slices.Concat(p.was.tools, p.was.messages) {
		sums[q.meaning] = true
	}
	return !p.costly && !slices.ContainsFunc(slices.Concat(p.is.tools, p.is.messages), func(q part) bool { return sums[q.meaning] })
}

func (p parting) recognise() finding {
	if p.lineEndings() {
		return finding{placeOf(p.req, p.is, p.offset), "line_endings", "One prompt ends its lines with CRLF, and the other with LF.", "Convert line endings before sending."}
	}
	if len(p.is.messages) == 0 || len(p.was.messages) == 0 {
		if p.costly && p.hasReorderedChunks() {
			return newChunkOrderFinding(placeOf(p.req, p.is, p.offset))
		}
		return p.inText(placeOf(p.req, p.is, p.offset), true)
	}
	i := firstChange(p.was.messages, p.is.messages)
	// The first changed message is to blame only if the prompts agree up to it.
	reached := i == 0 || p.offset >= p.is.messages[i-1].end
	t := firstChange(p.was.tools, p.is.tools)
	switch {
	case t < max(len(p.was.tools), len(p.is.tools)) && (!reached || p.amongTools(i)):
		return p.inTools(t)
	case !reached || i == len(p.was.messages) || p.beforeText(i):
		return p.inTemplate(i)
	case i == len(p.is.messages):
		return finding{where: messagePlace(p.req, i-1), detail: "The conversation goes back to an earlier turn."}
	}
	return p.inMessage(i)
}

// amongTools reports whether the parting lies where templates put tools: before the
// conversation, and outside the text of message i, the first that changed.
func (p parting) amongTools(i int) bool {
	if i >= min(len(p.is.messages), len(p.was.messages)) {
		return true
	}
	if m := p.is.messages[i]; p.offset >= m.start && p.offset <= m.end && m.start < m.end {
		return false
	}
	first := slices.IndexFunc(p.req.Messages, func(m chat.Message) bool { return !m.Role.Instructs() })
	return first < 0 || p.offset < p.is.messages[first].start
}

// beforeText reports whether the parting is a date that the template itself puts ahead of the first message.
func (p parting) beforeText(i int) bool {
	return i == 0 && p.offset < min(p.is.messages[0].start, p.was.messages[0].start) && p.volatile() == timestamp
}

func (p parting) inTools(i int) finding {
	was, is := p.was.tools, p.is.tools
	f := finding{where: fmt.Sprintf("tools[%d]", i)}
	switch {
	case i < min(len(was), len(is)) && was[i].meaning == is[i].meaning:
		f.pattern, f.detail, f.fix = "key_order", "The tool's schema is the same, but its JSON keys come in another order.", fixKeyOrder
	case sameSet(was, is):
		f.pattern, f.detail = "tool_order", "The tools are the same, but they come in another order."
		f.fix = "Send the tools in a fixed order, for example sorted by name."
	case len(was) == len(is) && p.volatile() != nil:
		return p.volatile().at(f.where)
	default:
		f.pattern, f.detail = toolsChanged, "A tool was added, removed or reworded, and all that follows it was computed again."
		f.fix = "Send the same tools with every request, and narrow the choice with tool_choice."
	}
	return f
}

const (
	toolsChanged = "tools_changed"
	fixKeyOrder  = "Serialize JSON with a fixed key order and spacing."
)

// inTemplate explains a parting in text that the client did not change. Message i is the first that it did.
func (p parting) inTemplate(i int) finding {
	f := finding{where: placeOf(p.req, p.is, p.offset), pattern: "template"}
	switch {
	case p.volatile() == timestamp:
		f.pattern, f.detail = timestamp.pattern, "The chat template writes the date or time into the prompt."
		f.fix = "Pin the date through chat_template_kwargs, or use a template without it."
	case i == len(p.was.messages) && i < len(p.is.messages):
		f.detail = "The earlier messages are unchanged, but the chat template renders them differently now that more follow."
		f.fix = "Use a template that keeps past turns as they were. Thinking templates often drop past reasoning, and some have an option to keep it."
	default:
		f.detail = "The messages up to here are unchanged, but the chat template renders them differently."
		f.fix = "Keep reasoning settings and template options the same between requests, and send system messages only at the start."
	}
	return f
}

func (p parting) inMessage(i int) finding {
	was, is := p.was.messages, p.is.messages
	f := finding{where: messagePlace(p.req, i)}
	last, instructs := i == len(is)-1, p.req.Messages[i].Role.Instructs()
	underway := i > 0 && !p.req.Messages[i-1].Role.Instructs()
	goesOn := !last && i+1 < len(was) && was[i+1].meaning == is[i+1].meaning
	switch {
	case was[i].exact == is[i].exact:
		if f.detail = "An image differs."; p.costly {
			f.pattern, f.fix = "image_changed", "Put an image that changes after the text that does not."
		}
	case was[i].meaning == is[i].meaning:
		f.pattern, f.detail, f.fix = "key_order", "A tool call's arguments are the same, but their JSON keys or spacing differ.", fixKeyOrder
	case p.costly && p.hasReorderedChunks():
		return newChunkOrderFinding(f.where)
	case p.trimmedAt(i) && !last && !instructs:
		f.pattern, f.detail = "history_trimmed", "Earlier turns were dropped or summarized, so every later turn moved."
		f.fix = "Trim seldom and by a lot, not by one turn each time."
	case !last && !instructs && (underway || goesOn):
		if v := p.volatile(); v != nil && v != counter {
			return v.at(f.where)
		}
		f.pattern, f.detail = "history_edited", "An earlier turn was changed, so all that follows it was computed again."
		f.fix = "Send past turns back exactly as they were, and put changes in a new message."
	default:
		return p.inText(f.where, !instructs)
	}
	return f
}

// trimmedAt reports whether a later message moved up to i, or to just after a summary and its acknowledgement.
func (p parting) trimmedAt(i int) bool {
	was, is := p.was.messages, p.is.messages
	for k := i; k < min(i+3, len(is), len(was)) && was[k].meaning != is[k].meaning; k++ {
		if indexOf(was[k+1:], is[k]) >= 0 {
			return true
		}
	}
	return false
}

// lineEndings reports whether one prompt has CRLF where the other has LF.
func (p parting) lineEndings() bool {
	crlf := func(a, b []byte) bool {
		return bytes.HasPrefix(a[p.offset:], []byte("\r\n")) && bytes.HasPrefix(b[p.offset:], []byte("\n"))
	}
	return crlf(p.before, p.now) || crlf(p.now, p.before)
}

// inText explains a change of wording. In a question, it matters only if much shared text follows.
func (p parting) inText(where string, question bool) finding {
	v := p.volatile()
	switch {
	case question && !p.costly:
		return finding{where: where, detail: "The prompt shares a prefix with an earlier one, and the text from here on is new."}
	case v != nil:
		return v.at(where)
	case !p.costly:
		return finding{where: where, detail: "The instructions differ from here on."}
	}
	return finding{
		where: where, pattern: "changed_prefix",
		detail: "Text changed ahead of text that did not, and only a prefix can be reused.",
		fix:    "Put what stays the same first, and what changes last.",
	}
}
