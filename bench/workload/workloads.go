package workload

import (
	"fmt"
	"slices"
	"strings"

	"github.com/warmkv/warmkv/bench/client"
	"github.com/warmkv/warmkv/bench/prose"
)

// A Workload is a kind of traffic.
type Workload struct {
	Name  string
	About string
	// Cost is about how many times its size a peer has to prefill in a round. The default size follows from it.
	Cost float64
	// Slots is how many warmkv gets.
	Slots int
	// Peers are its default peers; nil means the usual ones.
	Peers []string
	// Extra workloads run only when named.
	Extra bool
	// Counted is set where the fewest tokens possible are worth tokenizing every prompt again.
	Counted bool
	// RAMFactor, if set, gives every peer a RAM budget of this many times the size's state.
	RAMFactor float64
	// NoDisk turns every peer's disk cache off.
	NoDisk bool
	Write  func(Params) Script
}

// Params are what a script is written from.
type Params struct {
	*prose.Writer
	Tokens   int       // the size: a document's length, or the longest prompt of a session
	Turns    int       // of each conversation or session
	Sessions []Session // for the traces workload
}

// The names that other packages act on.
const (
	Sweep  = "sweep"
	Traces = "traces"
)

// All lists the workloads in the order in which they run.
var All = []Workload{
	{Name: "hit", About: "new questions on a document that is in a slot", Cost: 1.2, Slots: 4, Write: hit},
	{Name: "chat", About: "one growing conversation", Cost: 2, Slots: 4, Counted: true, Write: conversation},
	{Name: "documents", About: "six documents in turn on four slots", Cost: 6.5, Slots: 4, Counted: true, Write: documents},
	{Name: "overlap", About: "back to a document after a prompt that shared 60% of it", Cost: 1.8, Slots: 4, Counted: true, Write: overlap},
	{Name: "system", About: "a new chat whose system prompt is known only from a displaced conversation", Cost: 2, Slots: 1, Counted: true, Write: system},
	{Name: "burst", About: "four requests at once on a cold prefix, then on the cached one", Cost: 3, Slots: 4, Counted: true, Write: burst},
	{Name: "branch", About: "three branches of one conversation, taken in turn", Cost: 3, Slots: 4, Counted: true, Write: branch},
	{Name: "agents", About: "six seeded agent sessions at once", Cost: 8, Slots: 4, Counted: true, Write: seededAgents},
	{Name: Traces, About: "the agent sessions of --trace at once, scaled to fit", Cost: 6, Slots: 4, Counted: true, Extra: true, Write: tracedAgents},
	{Name: "restart", About: "the first request after a restart", Cost: 2, Slots: 4, Counted: true, Write: restart},
	{Name: "kill", About: "the first request after kill -9", Cost: 2, Slots: 4, Extra: true, Write: writeKill},
	{Name: "toolloop", About: "the user's turn after a long tool loop, 10 s later", Cost: 3, Slots: 4, Extra: true, Write: writeToolLoop},
	{Name: "interruption", About: "a hit that arrives during another request's prefill", Cost: 1.3, Slots: 4, Extra: true, Write: writeInterruption},
	{
		Name: "conversations", About: "twelve conversations on one document, with RAM for three whole copies",
		Cost: 5, Slots: 4, RAMFactor: conversationCopies, Extra: true, Write: writeConversations,
	},
	{
		Name: "conversations-ram", About: "the same with no disk cache",
		Cost: 12, Slots: 4, RAMFactor: conversationCopies, NoDisk: true, Extra: true, Write: writeConversations,
	},
	{Name: "growth", About: "what one more turn of a conversation writes", Cost: 1.2, Slots: 4, Extra: true, Write: writeGrowth},
	{Name: "writethrough", About: "512 tokens generated while their prompt is being stored", Cost: 3, Slots: 4, Extra: true, Write: writeThrough},
	{Name: "decode", About: "256 tokens generated after a cached prefix", Cost: 1.5, Slots: 4, Extra: true, Write: decode},
	{Name: "return", About: "back to a document after another", Cost: 3, Slots: 1, Counted: true, Extra: true, Write: comeBack},
	{Name: "waiting", About: "four conversations, each with four requests waiting at once", Cost: 12, Slots: 4, Counted: true, Extra: true, Write: waiting},
	{Name: "writes", About: "six growing conversations on four slots, with and without the disk tier", Cost: 9, Slots: 4, Peers: []string{"warmkv", "warmkv-nodisk"}, Extra: true, Write: writes},
	{Name: "protocols", About: "a hit through each protocol, streamed and whole", Cost: 3, Slots: 4, Peers: overheadPeers, Extra: true, Write: protocols},
	{Name: "interfaces", About: "protocols, then a short prompt, 1 to 64 clients, the page open, 200 tools and 1,000 messages", Cost: 30, Slots: 4, Peers: overheadPeers, Extra: true, Write: interfaces},
	{Name: Sweep, About: "cold, then from a slot, RAM and disk, at each doubling of the prefix from 1K", Cost: 1.3, Slots: 1, Peers: []string{"warmkv"}, Write: tiers},
}

// conversationCopies is three times a conversation with its last turns, in lengths of its document.
const conversationCopies = 3 * 1.2

var overheadPeers = []string{"warmkv", "llama-np1"}

// Find returns the named workload.
func Find(name string) (Workload, error) {
	var names []string
	for _, w := range All {
		if w.Name == name {
			return w, nil
		}
		names = append(names, w.Name)
	}
	return Workload{}, fmt.Errorf("no workload is named %q: choose from %s", name, strings.Join(names, ", "))
}

const questionTokens = 12

func (p Params) document() string { return p.Text(p.Tokens) }

func (p Params) ask(document string) client.Request {
	return client.Ask(document, p.Text(questionTokens))
}

func (p Params) askEach(documents ...string) (requests []client.Request) {
	for _, d := range documents {
		requests = append(requests, p.ask(d))
	}
	return requests
}

func (p Params) askAgain(document string, n int) []client.Request {
	return p.askEach(slices.Repeat([]string{document}, n)...)
}

func (p Params) documents(n, tokens int) (documents []string) {
	for range n {
		documents = append(documents, p.Text(tokens))
	}
	return documents
}

// reply continues a conversation. The answer is scripted, so that every peer gets the same prompts.
func (p Params) reply(r client.Request, tokens int) client.Request {
	r.Turns = append(slices.Clip(r.Turns),
		client.Message{Role: "assistant", Content: p.Text(tokens / 2)}, client.Message{Role: "user", Content: p.Text(tokens / 2)})
	return r
}

// grow continues the conversations in turn, for some rounds.
func (p Params) grow(conversations []client.Request, rounds, tokens int) (requests []client.Request) {
	conversations = slices.Clone(conversations)
	for range rounds {
		for i, c := range conversations {
			conversations[i] = p.reply(c, tokens)
		}
		requests = append(requests, conversations...)
	}
	return requests
}

func generate(tokens int, requests []client.Request) []client.Request {
	for i := range requests {
		requests[i].Output = tokens
	}
	return requests
}

func hit(p Params) Script {
	d := p.document()
	return Script{prepare(p.askAgain(d, 2)...), inTurn("new question", p.askAgain(d, 3*p.Turns)...)}
}

func conversation(p Params) Script {
	first := p.askEach(p.document())
	return Script{prepare(first...), inTurn("next turn", p.grow(first, p.Turns, p.Tokens/p.Turns)...)}
}

func documents(p Params) Script {
	six := p.documents(6, p.Tokens)
	return Script{prepare(p.askEach(six...)...), inTurn("seen before", p.askEach(slices.Repeat(six, 3)...)...)}
}

func overlap(p Params) Script {
	head := p.Text(p.Tokens*6/10) + "\n"
	d, other := head+p.Text(p.Tokens*4/10), head+p.Text(p.Tokens*4/10)
	return Script{prepare(p.askEach(d, other)...), inTurn("back", p.ask(d))}
}

// system makes the system prompt a fifth of the conversation that it is known from.
// On more than one slot, warmkv would keep that conversation and displace the short ones.
func system(p Params) Script {
	prompt := p.Text(p.Tokens / 5)
	long := p.reply(p.ask(prompt), p.Tokens*4/5)
	return Script{prepare(long), prepare(p.askEach(p.documents(4, 128)...)...), inTurn("new chat", p.ask(prompt))}
}

func burst(p Params) Script {
	d := p.document()
	return Script{atOnce("cold", generate(16, p.askAgain(d, 4))...), atOnce("cached", generate(16, p.askAgain(d, 4))...)}
}

func branch(p Params) Script {
	trunk := p.ask(p.document())
	return Script{prepare(trunk), inTurn("next turn", p.grow([]client.Request{trunk, trunk, trunk}, 4, p.Tokens/12)...)}
}

func restart(p Params) Script {
	d := p.document()
	return Script{prepare(p.ask(d)), restarted(inTurn("first request", p.ask(d)))}
}

func restarted(s Step) Step {
	s.Restart = true
	return s
}

func decode(p Params) Script {
	d := p.document()
	return Script{prepare(p.ask(d)), inTurn("one client", generate(256, p.askAgain(d, 2))...)}
}

func comeBack(p Params) Script {
	d := p.document()
	return Script{prepare(p.askEach(d, p.document())...), inTurn("back", p.ask(d))}
}

func waiting(p Params) Script {
	return Script{atOnce("sixteen at once", p.askEach(slices.Repeat(p.documents(4, p.Tokens), 4)...)...)}
}

// writes displaces a changed conversation at every turn, so there is always a snapshot to write.
func writes(p Params) Script {
	six := p.askEach(p.documents(6, p.Tokens)...)
	return Script{prepare(six...), inTurn("next turn", p.grow(six, p.Turns, 96)...)}
}

// The steps of the sweep.
const (
	Cold = "cold"
	Slot = "slot"
	RAM  = "ram"
	Disk = "disk"
)

func tiers(p Params) Script {
	d := p.document()
	return Script{
		inTurn(Cold, p.ask(d)),
		inTurn(Slot, p.askAgain(d, 3)...),
		prepare(p.ask(p.Text(128))),
		inTurn(RAM, p.ask(d)),
		restarted(inTurn(Disk, p.ask(d))),
	}
}
