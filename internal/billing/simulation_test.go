package billing

import (
	"fmt"
	"testing"
	"time"

	"github.com/warmkv/warmkv/internal/chat"
)

var system = say(chat.System, "system", 4096)

func ask(name string) chat.Message { return say(chat.User, name, 100) }

func TestAnthropicCachesNothingWithoutAMarker(t *testing.T) {
	c := newClient(t, "claude-opus-5-5")
	c.send(request(system, ask("a")))
	c.expect(request(system, ask("b")), usage{plain: 4196})
	c.expectAdvice("no cache marker")
	expected := chat.Bill{
		Price: "claude-opus-5-5", Uncached: 0.016784, Billed: 0.0012832, AsSent: 0.016784,
		Advice: c.bill.Advice, AdviceCode: codeNoMarker, AdviceUSD: 0.0155648,
	}
	if c.bill != expected {
		t.Errorf("the bill is %+v, expected %+v", c.bill, expected)
	}
}

func TestAnthropicMixedTTLs(t *testing.T) {
	c := newClient(t, "claude-opus-5")
	r := request(marked(system, time.Hour), marked(ask("a"), 0), say(chat.Assistant, "b", 50))
	c.expect(r, usage{plain: 50, written: writes(100, 4096)})
	c.wait(4 * time.Minute)
	c.expect(r, usage{plain: 50, read: 4196})
	c.wait(4 * time.Minute)
	c.expect(r, usage{plain: 50, read: 4196})
	c.expectAdvice("")
	c.wait(30 * time.Minute)
	c.expect(r, usage{plain: 50, read: 4096, written: writes(100)})
}

func TestAnthropicTopLevelMarkerFollowsTheConversation(t *testing.T) {
	c := newClient(t, "claude-opus-5")
	for n := 1; n < 30; n += 2 {
		r := request(turns(n)...)
		r.Cache.Marker = &chat.Marker{}
		want := usage{read: int64(1700 + 100*n), written: writes(200)}
		if n == 1 {
			want = usage{written: writes(2000)}
		}
		c.expect(r, want)
		c.expectAdvice("")
		c.wait(4 * time.Minute)
	}
}

func TestARunOfToolCallsIsOnePosition(t *testing.T) {
	c := newClient(t, "claude-opus-5")
	c.send(markLast(turns(1)))
	messages := append(turns(1), chat.Message{Role: chat.Assistant})
	for i := range 30 {
		messages[1].ToolCalls = append(
			messages[1].ToolCalls,
			chat.ToolCall{Name: "f", Arguments: text(fmt.Sprint("call", i), 49)},
		)
		messages = append(messages, say(chat.ToolResult, fmt.Sprint("result", i), 50))
	}
	c.expect(markLast(messages), usage{read: 2000, written: writes(3000)})
}

func TestAnthropicInvalidatesInOrder(t *testing.T) {
	base := func() *chat.Request {
		r := request(marked(system, 0), marked(say(chat.User, "user", 1000), 0))
		r.Tools = []chat.Tool{{Name: "f", Description: text("tool", 999), Marker: &chat.Marker{}}}
		return r
	}
	for name, v := range map[string]struct {
		change func(*chat.Request)
		read   int64
		advice string
	}{
		"nothing":     {func(r *chat.Request) { r.ToolChoice.Mode, r.Cache.Key = "auto", "k" }, 6096, ""},
		"tool_choice": {func(r *chat.Request) { r.ToolChoice.Mode = "none" }, 5096, "A change of tool_choice"},
		"reasoning":   {func(r *chat.Request) { r.Reasoning.Effort = "high" }, 5096, "A change of reasoning"},
		"images":      {func(r *chat.Request) { r.Messages[1].Parts = append(r.Messages[1].Parts, chat.Part{Image: []byte{1}}) }, 5096, "A change of images"},
		"system":      {func(r *chat.Request) { r.Messages[0] = marked(say(chat.System, "other", 4096), 0) }, 1000, ""},
		"tools":       {func(r *chat.Request) { r.Tools[0].Name = "g" }, 0, "tools come first"},
		"model":       {func(r *chat.Request) { r.Model = "other" }, 0, "A change of model"},
		"tenant":      {func(r *chat.Request) { r.Tenant.Salt = "other" }, 0, ""},
	} {
		t.Run(name, func(t *testing.T) {
			c := newClient(t, "claude-opus-5")
			c.send(base())
			r := base()
			v.change(r)
			c.expectRead(r, v.read)
			c.expectAdvice(v.advice)
		})
	}
}

func TestAnEntryIsVisibleOnceItsAnswerBegins(t *testing.T) {
	c := newClient(t, "claude-opus-5")
	first := callOf(markLast(turns(1)), c.now)
	first.FirstToken = c.now.Add(10 * time.Second)
	unfinished := c.Open(first)
	c.wait(9 * time.Second)
	early := callOf(markLast(turns(1)), c.now)
	early.FirstToken = c.now.Add(10 * time.Second)
	if u := c.call(early); u != (usage{written: writes(2000)}) {
		t.Errorf("a request that was already running has usage %+v", u)
	}
	c.expectAdvice("had not begun to answer")
	c.wait(time.Second)
	c.expectRead(markLast(turns(1)), 2000)
	if bill := unfinished.Close(1000); bill.AsSent != 0.0125+0.025 {
		t.Errorf("the writer's bill is %+v", bill)
	}
}

func TestAdvice(t *testing.T) {
	short := say(chat.System, "system", 300)
	stamped := func(stamp string) *chat.Request {
		m := system
		m.Parts = []chat.Part{{Text: system.Parts[0].Text + stamp}}
		return request(marked(m, 0), ask("a"))
	}
	long := func(name string) chat.Message { return say(chat.User, name, 1000) }
	for _, v := range []struct {
		price         string
		first, second *chat.Request
		gap           time.Duration
		want          string
	}{
		{"claude-opus-5", request(short), request(short), 0, "300 tokens, under the minimum of 512"},
		{"claude-opus-5", request(short), request(marked(short, 0), long("a")), 0, "Move the marker later"},
		{"claude-opus-5", request(system, marked(ask("a"), 0)), request(system, marked(ask("b"), 0)), 0, "Put cache_control on system,"},
		{"claude-opus-5", request(system, marked(say(chat.User, "a", 10), 0)), request(system, marked(say(chat.User, "b", 10), 0)), 0, "Put cache_control on system,"},
		{"claude-opus-5", stamped("10:01"), stamped("10:02"), 0, "changes inside system"},
		{"claude-opus-5", request(system, ask("a")), request(marked(system, 0), ask("b")), 0, "the next will hit"},
		{"claude-opus-5", request(marked(system, 0), long("a"), ask("b")), request(marked(system, 0), long("a"), ask("c")), 0, "Put cache_control on a,"},
		{"claude-opus-5", markLast(turns(1)), markLast(turns(1)), 6 * time.Minute, "Ask for a TTL of 1h"},
		{"claude-opus-5", markLast(turns(1)), markLast(turns(30)), 0, "within 20 positions"},
		{"gpt-4o", request(short, long("a")), request(short, long("b")), 0, "repeats has 256 tokens, under the minimum of 1,024"},
		{"claude-haiku-4-5", request(short), request(say(chat.User, "a", 200_001)), 0, "would refuse"},
		{"gpt-6-astra", request(system, ask("a")), request(system, ask("b")), 0, "Put prompt_cache_breakpoint on system,"},
		{"gpt-6-astra", request(system), &chat.Request{Messages: turns(1), Cache: chat.CacheHints{Explicit: true}}, 0, "explicit mode"},
		{"gpt-4o", request(system), &chat.Request{Messages: []chat.Message{system}, Cache: chat.CacheHints{Key: "k"}}, 0, "cache key"},
		{"deepseek-flash", request(system, ask("a")), request(system, ask("b")), 0, "two requests have shown it"},
		{"gemini-2.5-pro", request(system, ask("a")), request(system, ask("b")), 0, ""},
	} {
		t.Run(v.want, func(t *testing.T) {
			c := newClient(t, v.price)
			c.send(v.first)
			c.wait(v.gap)
			c.send(v.second)
			c.expectAdvice(v.want)
		})
	}
}

func TestOpenAIImplicitMode(t *testing.T) {
	c := newClient(t, "gpt-6-astra")
	c.expect(request(turns(1)...), usage{written: writes(2000)})
	c.expect(request(turns(41)...), usage{read: 2000, written: writes(4000)})
	c.expectRead(request(turns(83)...), 0) // 21 user messages later

	grown := turns(83)
	grown[82].Parts[0].Text += " and more"
	c.expectRead(request(grown...), 0)

	keyed := request(turns(1)...)
	keyed.Cache.Key = "k"
	c.expectRead(keyed, 0)
	c.wait(29 * time.Minute)
	c.expectRead(keyed, 2000)
	c.wait(31 * time.Minute)
	keyed.Cache.TTL = 12 * time.Hour
	c.expect(keyed, usage{written: writes(0, 2000)})
	c.wait(11 * time.Hour)
	c.expectRead(keyed, 2000)
}

func TestOpenAIWritesOnlyTheLatestBreakpoints(t *testing.T) {
	for explicit, written := range map[bool]int{true: 1, false: 2} {
		c := newClient(t, "gpt-6-astra")
		r := request(turns(7)...)
		for i := range 5 {
			r.Messages[i] = marked(r.Messages[i], 0)
		}
		r.Cache.Explicit = explicit
		c.send(r)
		c.expectRead(markLast(turns(written)), 0)
		c.expectRead(markLast(turns(written+1)), int64(2000+100*written))
	}
}

func TestEarlierOpenAIModelsRoundDown(t *testing.T) {
	prefix := say(chat.System, "system", 4070)
	for price, read := range map[string]int64{"gpt-4o": 3968, "gpt-5.5": 2048} {
		c := newClient(t, price)
		c.send(request(prefix, ask("a")))
		c.wait(10 * time.Minute)
		c.expectRead(request(prefix, ask("b")), read)
	}
	c := newClient(t, "gpt-4o")
	r := request(prefix)
	r.Cache.Retention = "in_memory"
	c.send(r)
	c.wait(10 * time.Minute)
	c.expectRead(r, 0)
}

func TestDeepSeekStoresWholePrefixes(t *testing.T) {
	c := newClient(t, "deepseek-flash")
	c.output = 80
	c.expectRead(request(system, ask("a")), 0)
	c.expectRead(request(system, ask("a"), say(chat.Assistant, "answer", 90), ask("b")), 4196+80)

	c = newClient(t, "deepseek-flash")
	c.expectRead(request(system, ask("a")), 0)
	c.expectRead(request(system, ask("b")), 0)
	c.expectRead(request(system, ask("c")), 4096)
	other := request(system, ask("c"))
	other.Cache.Key = "another user_id"
	c.expectRead(other, 0)

	c.expectRead(&chat.Request{Raw: &chat.Raw{Text: text("raw", 650)}}, 0)
	c.expectRead(&chat.Request{Raw: &chat.Raw{Text: text("raw", 650) + "more"}}, 640)
}
