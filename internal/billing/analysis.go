package billing

import (
	"slices"
	"sort"
	"time"
)

// analysisScale sizes the memory of each prompt variant of a LogAnalysis.
const analysisScale = 2

// AnalysisBlocks is how many of the latest blocks a LogAnalysis is sure to remember.
const AnalysisBlocks = analysisScale * historyBlocks

// A LogAnalysis bills a log of requests at every model, under every combination of fixes. Fixes interact: a marker
// saves nothing behind a timestamp. Its memory is bounded. It is not safe for concurrent use.
type LogAnalysis struct {
	modelSelector
	today time.Time

	caches       []cache // distinct, followed by their copies that sell only the longest TTL
	cacheIndexes []int   // by model
	longIndexes  []int   // by distinct cache: its copy, or itself if it has none
	memories     [variantCount]*memory
	histories    [variantCount]deferredHistory // over those of memories

	all, own []fixUsageSums // by model: for all requests, and for those that are billed at it
	evidence evidence

	unknownCount int64
	usages       [][fixSetCount]usage // scratch, by distinct cache
}

// fixUsageSums sum one model's usage under each fixSet.
type fixUsageSums struct {
	requestCount int64
	usageSums    [fixSetCount]usageSum
}

func (f *fixUsageSums) add(c *tokenRates, usages *[fixSetCount]usage) {
	f.requestCount++
	for i := range usages {
		f.usageSums[i].add(c, usages[i])
	}
}

// A LogEntry is one request of a log.
type LogEntry struct {
	*PreparedRequest
	Location     string
	Time         time.Time
	IsDated      bool // Time is a real date; otherwise today's off-peak prices apply
	OutputTokens int64
}

// NewLogAnalysis returns an empty LogAnalysis. priceName is as for NewLedger.
func NewLogAnalysis(prices *Prices, priceName string, today time.Time) (*LogAnalysis, error) {
	selector, err := newModelSelector(prices, priceName)
	if err != nil {
		return nil, err
	}
	a := &LogAnalysis{modelSelector: selector, today: today, evidence: newEvidence(len(selector.models))}
	a.all, a.own = make([]fixUsageSums, len(a.models)), make([]fixUsageSums, len(a.models))
	a.caches, a.cacheIndexes = a.listCaches()
	a.usages = make([][fixSetCount]usage, len(a.caches))
	for i, c := range slices.Clone(a.caches) {
		if c.takesMarkers() && len(c.TTLs) > 1 {
			longRules := *c.rules
			longRules.TTLs = c.TTLs[len(c.TTLs)-1:]
			i = len(a.caches)
			a.caches = append(a.caches, cache{&longRules, c.minTokens})
		}
		a.longIndexes = append(a.longIndexes, i)
	}
	for i := range a.memories {
		a.memories[i] = newMemory(analysisScale)
		a.histories[i] = deferredHistory{&a.memories[i].history, newRecent[suffix](4 * AnalysisBlocks)}
	}
	return a, nil
}

// Add bills one request. Requests come in order of time.
func (a *LogAnalysis) Add(e LogEntry) {
	ownIndex, isKnown := a.selectModel(e.model)
	if !isKnown {
		a.unknownCount++
	}
	at := moment{Time: e.Time}
	if !e.IsDated {
		at = moment{Time: a.today, dayOnly: true}
	}
	ownModel, ownCache := a.models[ownIndex], a.cacheIndexes[ownIndex]
	var ownAdvice advice
	for rewrites := range variantCount {
		l := e.layouts[rewrites]
		l.start, l.answered = e.Time, e.Time
		a.histories[rewrites].restore(l.chain)
		simulations := a.planVariant(rewrites, l)
		if rewrites == allRewrites {
			ownAdvice = simulations[ownCache].advise(ownModel)
		}
		a.histories[rewrites].record(l.chain, l.start, a.memories[rewrites].commitEntries(l, simulations))
		for _, v := range simulations {
			v.noteOutput(e.OutputTokens)
		}
	}
	for i := range a.usages {
		for fixes := range fixSetCount {
			a.usages[i][fixes].output = e.OutputTokens
		}
	}
	for i, m := range a.models {
		a.all[i].add(m.getRates(at, e.CountTokens()), &a.usages[a.cacheIndexes[i]])
	}
	ownRates := ownModel.getRates(at, e.CountTokens())
	a.own[ownIndex].add(ownRates, &a.usages[ownCache])
	a.evidence.observe(e, ownIndex, ownModel, ownRates, &a.usages[ownCache], ownAdvice)
}

// planVariant sets a.usages for the four fixSets that share these rewrites.
func (a *LogAnalysis) planVariant(rewrites fixSet, l *layout) []*cacheSimulation {
	mem := a.memories[rewrites]
	simulations := make([]*cacheSimulation, len(a.caches))
	for i, c := range a.caches {
		simulations[i] = mem.plan(c, l)
	}
	reuse := reuseFinder{mem: mem, layout: l, stableBlocks: l.blocks[:mem.sentBlocks(l)]}
	for i := range a.usages {
		v, usages := simulations[i], &a.usages[i]
		usages[rewrites], usages[rewrites|fixMarkers] = v.usage, reuse.getBestUsage(v, 0)
		usages[rewrites|fixTTL], usages[rewrites|fixMarkers|fixTTL] = v.usage, usages[rewrites|fixMarkers]
		if a.longIndexes[i] != i {
			longest, u := len(v.TTLs)-1, simulations[a.longIndexes[i]].usage
			u.written[0], u.written[longest] = 0, u.written[0]
			usages[rewrites|fixTTL], usages[rewrites|fixMarkers|fixTTL] = u, reuse.getBestUsage(v, longest)
		}
	}
	return simulations
}

// A reuseFinder finds how much of one request repeats earlier ones, once for each TTL.
type reuseFinder struct {
	mem          *memory
	layout       *layout
	stableBlocks []block
	found        []reuse
}

type reuse struct {
	ttl                    lifetime
	liveLinks              int
	liveTokens, paidTokens int64 // paidTokens were read before, so their write has been paid for
}

func (f *reuseFinder) find(ttl lifetime) reuse {
	for _, r := range f.found {
		if r.ttl == ttl {
			return r
		}
	}
	l := f.layout
	r := reuse{ttl: ttl, liveLinks: f.mem.countLive(l.chain, l.start, ttl)}
	r.liveTokens = f.extendToBlockEnd(r.liveLinks)
	r.paidTokens = f.extendToBlockEnd(f.mem.countRereads(l.chain[:r.liveLinks], l.start, ttl))
	f.found = append(f.found, r)
	return r
}

// extendToBlockEnd converts links to tokens, including a repeated block that ends within the next link.
func (f *reuseFinder) extendToBlockEnd(links int) int64 {
	tokens := int64(links) * f.layout.linkTokens
	count := sort.Search(
		len(f.stableBlocks),
		func(i int) bool { return f.stableBlocks[i].end >= tokens+f.layout.linkTokens },
	)
	if links == 0 || count == 0 {
		return tokens
	}
	return max(tokens, f.stableBlocks[count-1].end)
}

// getBestUsage returns the usage with constant settings, and with markers on exactly the prefixes that are read later.
// A write is known to pay only at its first read, so that request is charged for it: its plain count may be negative.
func (f *reuseFinder) getBestUsage(v *cacheSimulation, ttlIndex int) usage {
	r := f.find(v.TTLs[ttlIndex])
	switch {
	case v.Stores == atIntervals:
		return v.readIntervals(r.liveLinks)
	case v.Stores == atPrefixes:
		return v.usage
	case r.liveTokens < v.minTokens:
		return usage{plain: v.tokens}
	case r.paidTokens < v.minTokens:
		r.paidTokens = 0
	}
	u := usage{read: r.liveTokens}
	u.written[ttlIndex] = r.liveTokens - r.paidTokens
	u.plain = v.tokens - u.input()
	return u
}

// HasEvicted reports whether the log outgrew the memory, so that long TTLs may have lost hits.
func (a *LogAnalysis) HasEvicted() bool {
	for i, m := range a.memories {
		if m.hasEvicted || m.entries.hasEvicted || a.histories[i].suffixes.hasEvicted {
			return true
		}
	}
	return false
}

// CountUnknownModels returns how many requests were billed at DefaultPrice because their model has no price.
func (a *LogAnalysis) CountUnknownModels() int64 { return a.unknownCount }
