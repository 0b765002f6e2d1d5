package explain

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/warmkv/warmkv/internal/chat"
)

var start = time.Date(2027, 1, 4, 9, 0, 0, 0, time.UTC)

// prose returns n bytes of words that depend on the seed alone.
func prose(seed uint64, n int) string {
	r := rand.New(rand.NewPCG(seed, 1))
	b := make([]byte, n)
	for i := range b {
		if b[i] = byte('a' + r.IntN(26)); i%5 == 3 && i < n-1 {
			b[i] = ' '
		}
	}
	return string(b)
}

var document = prose(1, 2000)

// talk makes a request of a system prompt and alternating turns.
func talk(system string, turns ...string) *chat.Request {
	req := &chat.Request{Messages: []chat.Message{{Role: chat.System, Where: "system", Parts: []chat.Part{{Text: system}}}}}
	for i, text := range turns {
		role := []chat.Role{chat.User, chat.Assistant}[i%2]
		req.Messages = append(req.Messages, chat.Message{Role: role, Where: fmt.Sprintf("messages[%d]", i), Parts: []chat.Part{{Text: text}}})
	}
	return req
}

func withTools(tools ...chat.Tool) *chat.Request {
	req := talk(document, "Go.")
	req.Tools = tools
	return req
}

func withCall(arguments string) *chat.Request {
	req := talk("Be brief.", "Go.", "", document)
	req.Messages[2].ToolCalls = []chat.ToolCall{{ID: "1", Name: "find", Arguments: arguments}}
	return req
}

func tool(name, schema string) chat.Tool {
	return chat.Tool{Name: name, Description: "Does " + name, Parameters: []byte(schema)}
}

func caseOf(req *chat.Request) Case {
	return Case{Scope: "a", Request: req, Prompt: Plain(req), Arrived: start, At: start, TTL: time.Hour}
}

func TestPatterns(t *testing.T) {
	read, write, list := tool("read", `{"a":1,"b":2}`), tool("write", `{}`), tool("list", `{}`)
	u1, a1, u2, a2 := prose(2, 300), prose(3, 300), prose(4, 300), prose(5, 300)
	head := func(s string) *chat.Request { return talk(s+"\n"+document, "Why?") }
	shown := func(image string) *chat.Request {
		req := talk("Hi.", document)
		req.Messages[1].Parts = slices.Insert(req.Messages[1].Parts, 0, chat.Part{Image: []byte(image)})
		return req
	}
	raw := func(s string) *chat.Request { return &chat.Request{Raw: &chat.Raw{Text: s}} }
	for _, tc := range []struct {
		name           string
		a, b           *chat.Request
		pattern, where string
		lost           int // at least; 0 is exactly none
	}{
		{"question", talk(document, "What is light?"), talk(document, "What is colour?"), "", "messages[0]", 0},
		{"numbered question", talk(document, "Question 1"), talk(document, "Question 2"), "", "messages[0]", 0},
		{"other conversation", talk(document, u1, a1, "x"), talk(document, u2, a2, "y"), "", "messages[0]", 0},
		{"ISO time", head("Now: 2027-01-04T09:00:01Z"), head("Now: 2027-01-04T09:00:07Z"), "timestamp", "system", 2000},
		{"clock", head("It is 9:59 AM"), head("It is 10:00 AM"), "timestamp", "system", 2000},
		{"weekday", head("Monday, 4 January"), head("Tuesday, 5 January"), "timestamp", "system", 2000},
		{"date", head("Today is January 4, 2027."), head("Today is January 5, 2027."), "timestamp", "system", 2000},
		{"Unix time", head("t=1799053200"), head("t=1799053207"), "timestamp", "system", 2000},
		{"UUID", head("7c9e6679-7425-40de-944b-e07fc1f90ae7"), head("f47ac10b-58cc-4372-a567-0e02b2c3d479"), "id", "system", 2000},
		{"billing header", head("cc_version=2.1; cch=a1b2c;"), head("cc_version=2.1; cch=9f3e0;"), "id", "system", 2000},
		{"counter", head("Request 9 of 100"), head("Request 10 of 100"), "counter", "system", 2000},
		{"greeting", head("Grüße an 北京"), head("Grüße an 北海"), "changed_prefix", "system", 2000},
		{"question first", talk("Hi.", "Who? "+document), talk("Hi.", "When? "+document), "changed_prefix", "messages[0]", 2000},
		{"tool order", withTools(list, read, write), withTools(list, write, read), "tool_order", "tools[1]", 2000},
		{"schema keys", withTools(list, write, read), withTools(list, write, tool("read", `{"b":2,"a":1}`)), "key_order", "tools[2]", 2000},
		{"tool added", withTools(list), withTools(list, read), "tools_changed", "tools[1]", 2000},
		{"argument keys", withCall(`{"a":1,"b":2}`), withCall(`{"b":2,"a":1}`), "key_order", "messages[1]", 2000},
		{"edited", talk(document, u1, a1, u2), talk(document, u1, "Gone.", u2, a2, "And?"), "history_edited", "messages[1]", 300},
		{"trimmed", talk(document, u1, a1, u2, a2, "x"), talk(document, u2, a2, "x", "y", "z"), "history_trimmed", "messages[0]", 600},
		{"summarized", talk(document, u1, a1, u2, a2, "x"), talk(document, "Summary.", a2, "x"), "history_trimmed", "messages[0]", 300},
		{"summary and reply", talk(document, u1, a1, "p", "q", u2, a2, "x"), talk(document, "Summary.", "OK.", u2, a2, "x"), "history_trimmed", "messages[0]", 600},
		{"CRLF on every line", talk(strings.Repeat("A rule.\r\n", 250), "Why?"), talk(strings.Repeat("A rule.\n", 250), "Why?"), "line_endings", "system", 1900},
		{"CRLF", head("Rules\r"), head("Rules"), "line_endings", "system", 2000},
		{"image", shown("cat"), shown("dog"), "image_changed", "messages[0]", 2000},
		{"raw", raw("12:00:01 " + document), raw("12:00:02 " + document), "timestamp", "prompt", 2000},
	} {
		t.Run(tc.name, func(t *testing.T) {
			common, m := Pair(caseOf(tc.a), caseOf(tc.b))
			if m.Cause != chat.Diverged || m.Token != common || m.Pattern != tc.pattern || m.Where != tc.where {
				t.Errorf("got %+v, want diverged at token %d, %q in %s", m, common, tc.pattern, tc.where)
			}
			if m.LostTokens < tc.lost || m.LostTokens > tc.lost*5/4 || (m.Fix == "") != (tc.lost == 0) {
				t.Errorf("lost %d tokens with fix %q, want about %d", m.LostTokens, m.Fix, tc.lost)
			}
			if m.Before == m.Now || !utf8.ValidString(m.Before+m.Now) {
				t.Errorf("excerpts %q and %q", m.Before, m.Now)
			}
		})
	}
}

func TestSettingsThatKeepCachesApart(t *testing.T) {
	for field, change := range map[string]func(*chat.Request){
		"cache_salt": func(r *chat.Request) { r.Tenant.Salt = "b" },
		"model":      func(r *chat.Request) { r.Model = "b" },
		"lora":       func(r *chat.Request) { r.Lora = []chat.LoraScale{{Scale: 1}} },
	} {
		a, b := talk(document), talk(document)
		a.Model, b.Model = "a", "a"
		change(b)
		if reused, m := Pair(caseOf(a), caseOf(b)); reused != 0 || m.Where != field {
			t.Errorf("%s: reused %d, %+v", field, reused, m)
		}
	}
}

func TestTemplateThatRendersPastTurnsAgain(t *testing.T) {
	a, b := caseOf(talk("Hi.", "One?", "Yes.", document)), caseOf(talk("Hi.", "One?", "Yes.", document, "Fine.", "Two?"))
	a.Prompt = Plain(talk("Hi.", "One?", "<think></think>Yes.", document))
	if _, m := Pair(a, b); m.Pattern != "template" || m.Where != "messages[1]" || m.LostTokens < 2000 {
		t.Errorf("got %+v", m)
	}
}

func TestCauses(t *testing.T) {
	first, next := talk(document, "Why?"), talk(document, "Why?", "Because.", "And?")
	tooled := talk("Be brief.", "Go.")
	tooled.Tools = []chat.Tool{tool("read", "{}")}
	n := len(Plain(first).Tokens)
	blocks := n / block * block
	for _, tc := range []struct {
		name   string
		req    *chat.Request
		change func(*Case)
		cause  chat.Cause
		token  int
		lost   int
		detail string
	}{
		{"unrelated", talk(prose(9, 900), "Hm?"), func(*Case) {}, chat.New, 0, 0, ""},
		{"another application's tools", tooled, func(*Case) {}, chat.New, 0, 0, ""},
		{"other tenant", next, func(c *Case) { c.Scope = "b" }, chat.New, 0, 0, ""},
		{"next turn", next, func(c *Case) { c.Reused = n + 5 }, chat.Extended, n + 5, 0, ""},
		{"first of a burst", next, func(c *Case) { c.Arrived = start.Add(-time.Second) }, chat.New, 0, 0, ""},
		{"after a restart", next, func(c *Case) { c.Scope, c.Reused = "b", blocks }, chat.Extended, blocks, 0, "no longer remembered"},
		{"expired", next, func(c *Case) { c.At = start.Add(65 * time.Minute) }, chat.Expired, 0, blocks, "5m0s past"},
		{"evicted", next, func(c *Case) { c.Reused = 128 }, chat.Evicted, 128, blocks - 128, ""},
		{"evicted by Ollama", next, func(c *Case) { c.Ollama = true }, chat.Evicted, 0, blocks, "Ollama had"},
		{"hybrid", talk(document, "How?"), func(c *Case) { c.Known, c.ExtendOnly = 1984, true }, chat.NotRewindable, 0, 1984, ""},
		{"engine", next, func(c *Case) { c.Expected = blocks }, chat.EngineMiss, 0, blocks, "expected"},
		{"damaged", next, func(c *Case) { c.Fault = "bad checksum" }, chat.EngineMiss, 0, blocks, "bad checksum"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			h := NewHistory(1 << 20)
			h.Explain(caseOf(first))
			c := caseOf(tc.req)
			tc.change(&c)
			m := h.Explain(c)
			if m.Cause != tc.cause || m.Token != tc.token || m.LostTokens != tc.lost || !strings.Contains(m.Detail, tc.detail) || m.Before != "" {
				t.Errorf("got %+v", m)
			}
		})
	}
	if _, m := Pair(caseOf(first), caseOf(first)); m != nil {
		t.Errorf("a repeat missed: %+v", m)
	}
}

func TestPromptsOfTokensAlone(t *testing.T) {
	raw := func(tokens ...int32) Case {
		tokens = slices.Concat(make([]int32, 200), tokens)
		return Case{Request: &chat.Request{Raw: &chat.Raw{Tokens: tokens}}, Prompt: &chat.Prompt{Tokens: tokens, Cuts: []chat.Cut{{Token: len(tokens)}}}}
	}
	if _, m := Pair(raw(1, 2, 3), raw(4, 5, 6)); m.Cause != chat.Diverged || m.Token != 200 || m.Where != "prompt" {
		t.Errorf("got %+v", m)
	}
}

func TestSaltsShareNothing(t *testing.T) {
	salted := talk(document, "Why?")
	salted.Tenant.Salt = "b"
	if reused, m := Pair(caseOf(talk(document, "Why?")), caseOf(salted)); reused != 0 || m.Where != "cache_salt" {
		t.Errorf("reused %d: %+v", reused, m)
	}
}

func TestNearestIsNotTheLatest(t *testing.T) {
	h := NewHistory(1 << 20)
	h.Explain(caseOf(talk(document, "What is light?")))
	h.Explain(caseOf(talk(document[:500], "Other")))
	c := caseOf(talk(document, "What is colour?"))
	c.Reused = 1984
	if m := h.Explain(c); m.Before != "What is light?" || m.Now != "What is colour?" {
		t.Errorf("got %+v", m)
	}
}

func TestMemoryIsBoundedAndShared(t *testing.T) {
	h := NewHistory(1 << 20)
	long := prose(7, 50_000)
	for i := range 40 {
		h.Explain(caseOf(talk(long, fmt.Sprint("Question ", i))))
	}
	h.Explain(caseOf(talk(long, "Question 39", "Yes.", "More?")))
	if len(h.prompts) != 40 {
		t.Errorf("%d prompts are kept, want 40 on one copy of their document", len(h.prompts))
	}

	var wg sync.WaitGroup
	for i := range uint64(40) {
		wg.Go(func() { h.Explain(caseOf(talk(prose(i%9, 30_000*int(1+i%9)), "?"))) })
	}
	wg.Wait()
	if h.bytes > h.maxBytes {
		t.Errorf("%d bytes are held", h.bytes)
	}
	for len(h.prompts) > 0 {
		h.forget(0)
	}
	if h.bytes != 0 {
		t.Errorf("%d bytes are counted in an empty history", h.bytes)
	}
}

func TestAnyPairIsExplained(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	texts := []string{"", " ", "é", "è", "12:00", "12:01", document[:200]}
	random := func() Case {
		turns := make([]string, r.IntN(5))
		for i := range turns {
			turns[i] = texts[r.IntN(len(texts))]
		}
		req := talk(texts[r.IntN(len(texts))], turns...)
		req.Messages = req.Messages[r.IntN(2):]
		req.Tools = []chat.Tool{tool("a", "{}"), tool("b", "{")}[r.IntN(3):]
		return caseOf(req)
	}
	for range 5000 {
		b := random()
		common, m := Pair(random(), b)
		if m != nil && (m.Token != common || m.Where == "" || m.LostTokens < 0 || m.LostTokens > len(b.Prompt.Tokens)-common) {
			t.Fatalf("%q shares %d tokens: got %+v", b.Prompt.Text, common, m)
		}
	}
}

// BenchmarkExplain128K explains 128K-token prompts of four bytes a token against a full history.
func BenchmarkExplain128K(b *testing.B) {
	const size = 512 << 10
	long := prose(1, size)
	for name, request := range map[string]func(i int) *chat.Request{
		"question":  func(i int) *chat.Request { return talk(long, fmt.Sprint("Question ", i)) },
		"timestamp": func(i int) *chat.Request { return talk(start.Add(time.Duration(i)*time.Second).String()+long, "?") },
		"unrelated": func(i int) *chat.Request { return talk(prose(uint64(i+2), size), "?") },
	} {
		b.Run(name, func(b *testing.B) {
			h, cases := NewHistory(24<<20), make([]Case, 64)
			for i := range cases {
				cases[i] = caseOf(request(i))
				cases[i].Prompt = Rough(cases[i].Prompt)
				h.Explain(cases[i])
			}
			for i := 0; b.Loop(); i++ {
				c := cases[i%len(cases)]
				c.Prompt.Tokens[len(c.Prompt.Tokens)-2] = int32(i) // never an exact repeat
				h.Explain(c)
			}
		})
	}
}
