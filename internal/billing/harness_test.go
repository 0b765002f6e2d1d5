package billing

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/kvstore"
)

// monday is off-peak at DeepSeek.
var monday = time.Date(2027, 1, 4, 12, 0, 0, 0, time.UTC)

func builtInPrices(t testing.TB) *Prices {
	t.Helper()
	p, err := Load(nil)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// text is n tokens that differ, at the start and the end, from those of any other name. A token is a byte here.
func text(name string, n int) string {
	tag := "<" + name + ">"
	return tag + strings.Repeat(".", n-2*len(tag)) + tag
}

func say(role chat.Role, name string, n int) chat.Message {
	return chat.Message{Role: role, Where: name, Parts: []chat.Part{{Text: text(name, n)}}}
}

func marked(m chat.Message, ttl time.Duration) chat.Message {
	m.Parts = append([]chat.Part(nil), m.Parts...)
	m.Parts[len(m.Parts)-1].Marker = &chat.Marker{TTL: ttl}
	return m
}

func request(messages ...chat.Message) *chat.Request { return &chat.Request{Messages: messages} }

// callOf renders a request with a template that adds no tokens. Like most, it puts the tools after the system prompt.
func callOf(r *chat.Request, start time.Time) Call {
	var b strings.Builder
	tools := r.Tools
	for _, m := range r.Messages {
		if !m.Role.Instructs() {
			for _, t := range tools {
				b.WriteString(t.Name + t.Description)
			}
			tools = nil
		}
		for _, p := range m.Parts {
			b.WriteString(p.Text)
		}
		for _, c := range m.ToolCalls {
			b.WriteString(c.Name + c.Arguments)
		}
	}
	if r.Raw != nil {
		b.WriteString(r.Raw.Text)
	}
	p := &chat.Prompt{
		Text:   b.String(),
		Tokens: make([]int32, b.Len()),
		Cuts:   []chat.Cut{{Byte: b.Len(), Token: b.Len()}},
	}
	for i := range p.Tokens {
		p.Tokens[i] = int32(p.Text[i])
	}
	chain := kvstore.NewChain(kvstore.Root(r.Tenant.Scope()), p.Tokens, kvstore.BlockTokens)
	return Call{Request: r, Prompt: p, Chain: chain, Start: start, FirstToken: start}
}

// A client sends requests to one ledger on a clock of its own.
type client struct {
	*testing.T
	*Ledger
	now    time.Time
	output int
	bill   chat.Bill // the last
}

func newClient(t *testing.T, price string) *client {
	t.Helper()
	l, err := NewLedger(builtInPrices(t), price)
	if err != nil {
		t.Fatal(err)
	}
	return &client{T: t, Ledger: l, now: monday}
}

func (c *client) wait(d time.Duration) { c.now = c.now.Add(d) }

// send returns the usage that the provider would report.
func (c *client) send(r *chat.Request) usage { return c.call(callOf(r, c.now)) }

func (c *client) call(call Call) usage {
	tab := c.Open(call)
	c.bill = tab.Close(c.output)
	return tab.simulations[c.cacheOf[tab.modelIndex]].usage
}

func (c *client) expect(r *chat.Request, want usage) {
	c.Helper()
	if got := c.send(r); got != want {
		c.Errorf("usage is %+v, want %+v", got, want)
	}
}

func (c *client) expectRead(r *chat.Request, want int64) {
	c.Helper()
	if got := c.send(r).read; got != want {
		c.Errorf("read %d tokens, want %d; advice: %s", got, want, c.bill.Advice)
	}
}

func (c *client) expectAdvice(want string) {
	c.Helper()
	if got := c.bill.Advice; !strings.Contains(got, want) || want == "" && got != "" {
		c.Errorf("advice is %q, want %q", got, want)
	}
}

func (c *client) total() Total { return c.Totals(chat.Viewer{Owner: true})[c.defaultIndex] }

func writes(tokens ...int64) (w [maxTTLs]int64) {
	copy(w[:], tokens)
	return w
}

// turns is a conversation of n messages of 100 tokens after a long first one.
func turns(n int) []chat.Message {
	messages := []chat.Message{say(chat.User, "m0", 2000)}
	for i := 1; i < n; i++ {
		messages = append(messages, say([]chat.Role{chat.User, chat.Assistant}[i%2], fmt.Sprint("m", i), 100))
	}
	return messages
}

func markLast(messages []chat.Message) *chat.Request {
	messages[len(messages)-1] = marked(messages[len(messages)-1], 0)
	return request(messages...)
}

func errorHas(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("error is %v, want one with %q", err, want)
	}
}
