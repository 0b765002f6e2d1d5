package billing

import (
	"cmp"
	"slices"
)

// A cache is one provider's store. Models with the same rules and minimum behave alike, so they share one.
type cache struct {
	*rules
	minTokens int64
}

func (m *model) cache() cache { return cache{m.rules, m.MinTokens} }

// A cacheSimulation applies a provider's exact rules to one request. Planning changes
// nothing, so that advice can still see the cache as the request found it.
type cacheSimulation struct {
	cache
	*layout
	mem   *memory
	id    uint64 // keeps this cache's entries from the others'
	salts [len(sectionNames)]uint64

	usage  usage
	marks  []mark  // the breakpoints, in order
	hit    uint64  // the key of the entry read, or 0
	writes []write // the entries to store
}

type mark struct{ block, ttl int }

type write struct {
	key uint64
	ttl int
}

func (mem *memory) plan(c cache, l *layout) *cacheSimulation {
	v := &cacheSimulation{cache: c, layout: l, mem: mem, id: digest(c)}
	for i, name := range settingNames {
		if l.settings[i] == 0 {
			continue
		}
		if section, ok := c.Invalidates[name]; ok {
			for s := slices.Index(sectionNames[:], section); s < len(v.salts); s++ {
				v.salts[s] = mix(v.salts[s]+uint64(i), uint64(l.settings[i]))
			}
		}
	}
	switch c.Stores {
	case atMarkers:
		v.planMarkers()
	case atMessages:
		v.planMessages()
	case atIntervals:
		v.planIntervals()
	case atPrefixes:
		v.planPrefixes()
	}
	v.usage.plain += l.tokens - v.usage.input()
	return v
}

// commit makes the changes that the simulations planned for one request.
func (mem *memory) commit(l *layout, simulations []*cacheSimulation) {
	mem.recordChain(l.chain, l.start, mem.commitEntries(l, simulations))
}

// commitEntries is commit without the update of the history. It returns the salts for that.
func (mem *memory) commitEntries(l *layout, simulations []*cacheSimulation) (salts []uint64) {
	mem.entries.age()
	mem.sent.age()
	for _, v := range simulations {
		if salt := v.salts[inMessages]; !v.takesMarkers() && !slices.Contains(salts, salt) {
			salts = append(salts, salt)
		}
		if e, ok := mem.entries.get(v.hit); ok {
			e.expires = max(e.expires, l.start.UnixNano()+int64(e.ttl))
			mem.entries.put(v.hit, e)
		}
		for _, w := range v.writes {
			v.store(w)
		}
	}
	for _, b := range last(l.blocks, mem.sent.generation) {
		mem.sent.put(b.key, l.settings)
	}
	return salts
}

func (v *cacheSimulation) store(w write) {
	e := entry{visible: v.start.UnixNano(), ttl: v.TTLs[w.ttl]}
	if v.LateVisible {
		e.visible = v.answered.UnixNano()
	}
	e.expires = v.start.UnixNano() + int64(e.ttl)
	if old, ok := v.mem.entries.get(w.key); ok && !old.expired(v.start) {
		e.visible, e.expires = min(e.visible, old.visible), max(e.expires, old.expires)
	}
	v.mem.entries.put(w.key, e)
}

func (v *cacheSimulation) blockKey(i int) uint64 {
	b := &v.blocks[i]
	return mix(b.key, v.id^v.salts[b.section])
}

// try reads the entry at key, which ends at the given token, if it is live and the longest so far.
func (v *cacheSimulation) try(key uint64, end int64) bool {
	if end <= v.usage.read || end < v.minTokens {
		return false
	}
	e, ok := v.mem.entries.get(key)
	if ok = ok && e.readable(v.start); ok {
		v.hit, v.usage.read = key, end
	}
	return ok
}

func (v *cacheSimulation) tryBlock(i int) bool { return v.try(v.blockKey(i), v.blocks[i].end) }

// clientMarks lists the markers on blocks.
func (v *cacheSimulation) clientMarks() (marks []mark) {
	for i := range v.blocks {
		if m := v.blocks[i].marker; m != nil {
			marks = append(marks, mark{i, v.nearestTTL(cmp.Or(m.TTL, v.hints.TTL))})
		}
	}
	return marks
}

// withMark adds a breakpoint at the last block that is eligible, unless one is there.
func (v *cacheSimulation) withMark(marks []mark, ttl int, eligible func(*block) bool) []mark {
	for i := len(v.blocks) - 1; i >= 0; i-- {
		if eligible(&v.blocks[i]) {
			at, found := slices.BinarySearchFunc(marks, i, func(m mark, i int) int { return m.block - i })
			if found {
				return marks
			}
			return slices.Insert(slices.Clone(marks), at, mark{i, ttl})
		}
	}
	return marks
}

func last[T any](s []T, n int) []T { return s[max(0, len(s)-n):] }

// planMarkers looks back a fixed number of positions from each breakpoint.
func (v *cacheSimulation) planMarkers() {
	marks := v.clientMarks()
	if top := v.hints.Marker; top != nil {
		marks = v.withMark(marks, v.nearestTTL(top.TTL), func(b *block) bool { return b.markable })
	}
	v.marks = last(marks, v.MaxMarkers)
	for _, m := range v.marks {
		for i := m.block; i >= 0 && v.blocks[m.block].position-v.blocks[i].position < v.LookBack; i-- {
			if v.tryBlock(i) {
				break
			}
		}
	}
	v.writeMarks()
}

// planMessages looks at markers and, in implicit mode, at the ends of recent turns.
func (v *cacheSimulation) planMessages() {
	marks := v.clientMarks()
	for i, m := range marks {
		if i < 2 || i >= len(marks)-v.ReadMarkers {
			v.tryBlock(m.block)
		}
	}
	if !v.hints.Explicit {
		marks = v.withMark(marks, v.nearestTTL(v.hints.TTL), func(b *block) bool { return b.turnEnd })
		turns := 0
		for i := len(v.blocks) - 1; i >= 0; i-- {
			if b := &v.blocks[i]; b.turnEnd {
				if turns <= v.LookBack || b.section == inSystem {
					v.tryBlock(i)
				}
				turns++
			}
		}
	}
	v.marks = last(marks, v.MaxMarkers)
	v.writeMarks()
}

// writeMarks stores an entry at each breakpoint. A token past the hit pays for the longest TTL that covers it.
func (v *cacheSimulation) writeMarks() {
	ttl := 0
	for i, m := range slices.Backward(v.marks) {
		end := v.blocks[m.block].end
		if end < v.minTokens {
			break
		}
		from := v.usage.read
		if i > 0 && v.blocks[v.marks[i-1].block].end >= v.minTokens {
			from = max(from, v.blocks[v.marks[i-1].block].end)
		}
		ttl = max(ttl, m.ttl)
		v.usage.written[ttl] += max(0, end-from)
		v.writes = append(v.writes, write{v.blockKey(m.block), m.ttl})
	}
}

// sharedLinks counts the chain's hashes that earlier requests with the same settings sent.
func (v *cacheSimulation) sharedLinks() int {
	ttl := cmp.Or(v.Retention[v.hints.Retention], v.TTLs[0])
	return v.mem.countLiveWithSalt(v.chain, v.start, ttl, v.salts[inMessages])
}

// planIntervals reads the shared prefix, rounded down to the provider's interval.
func (v *cacheSimulation) planIntervals() { v.usage = v.readIntervals(v.sharedLinks()) }

func (v *cacheSimulation) readIntervals(sharedLinks int) usage {
	rounded := func(links int) int64 {
		n := int64(links) * v.linkTokens
		if v.Interval > 0 && !v.unrounded {
			n -= n % v.Interval
		}
		return min(n, v.tokens)
	}
	return ideal(v.tokens, rounded(len(v.chain)), rounded(sharedLinks), v.minTokens, 0)
}

// planPrefixes reads only whole entries: an earlier prompt with its answer, or a prefix that two prompts shared.
func (v *cacheSimulation) planPrefixes() {
	linkKey := func(n int) uint64 { return mix(keyOf(v.chain[n-1]), v.id^v.salts[inMessages]) }
	for i := range slices.Backward(v.blocks) {
		if v.tryBlock(i) {
			end := i
			for end+1 < len(v.blocks) && v.blocks[end+1].reply {
				end++
			}
			e, _ := v.mem.entries.get(v.hit)
			v.usage.read = min(v.blocks[end].end, v.usage.read+e.output)
			break
		}
	}
	shared := v.sharedLinks()
	for n := shared; int64(n)*v.linkTokens > v.usage.read; n-- {
		v.try(linkKey(n), int64(n)*v.linkTokens)
	}
	if len(v.blocks) == 0 || v.tokens < v.minTokens {
		return
	}
	v.usage.written[0] = max(0, v.blocks[len(v.blocks)-1].end-v.usage.read)
	v.writes = append(v.writes, write{key: v.blockKey(len(v.blocks) - 1)})
	if shared > 0 {
		v.writes = append(v.writes, write{key: linkKey(shared)})
	}
	if v.raw && len(v.chain) > 0 {
		v.writes = append(v.writes, write{key: linkKey(len(v.chain))})
	}
}

// noteOutput lengthens the entry at the end of the prompt by the answer, where the provider stores that too.
func (v *cacheSimulation) noteOutput(tokens int64) {
	if v.Stores != atPrefixes || len(v.writes) == 0 {
		return
	}
	if e, ok := v.mem.entries.get(v.writes[0].key); ok {
		e.output = tokens
		v.mem.entries.put(v.writes[0].key, e)
	}
}
