package explain

import (
	"encoding/json/jsontext"
	"hash/maphash"
	"slices"

	"github.com/warmkv/warmkv/internal/chat"
)

// An outline is a request's structure without its content: enough to tell what moved and what changed.
type outline struct {
	tools, messages []part
}

// A part is one tool or message.
type part struct {
	exact      uint64 // hash as sent
	meaning    uint64 // hash with its JSON in canonical form
	images     uint64 // hash of a message's images, which the other two leave out
	start, end int    // a message's text in the prompt; both are the previous message's end if it has none
}

var seed = maphash.MakeSeed()

// outlineOf outlines a request. Parts that like has in the same place are not canonicalized again.
func outlineOf(req *chat.Request, prompt *chat.Prompt, like outline) outline {
	o := outline{tools: make([]part, len(req.Tools)), messages: make([]part, len(req.Messages))}
	for i, t := range req.Tools {
		o.tools[i] = hashPart(like.tools, i, []string{t.Name, t.Description}, t.Parameters)
	}
	for i, m := range req.Messages {
		texts := []string{string(m.Role), m.Name, m.Reasoning, m.ToolCallID}
		var images uint64
		for _, p := range m.Parts {
			if texts = append(texts, p.Text); p.Image != nil {
				images = mix(images, maphash.Bytes(seed, p.Image))
			}
		}
		var values []jsontext.Value
		for _, call := range m.ToolCalls {
			texts = append(texts, call.ID, call.Name)
			values = append(values, bytesOf(call.Arguments))
		}
		o.messages[i] = hashPart(like.messages, i, texts, values...)
		o.messages[i].images = images
	}

	for _, s := range prompt.Locate(req.Messages) {
		if m := &o.messages[s.Message]; s.Start < s.End {
			if m.end == 0 {
				m.start = s.Start
			}
			m.end = s.End
		}
	}
	for i := 1; i < len(o.messages); i++ {
		if m := &o.messages[i]; m.end == 0 {
			m.start, m.end = o.messages[i-1].end, o.messages[i-1].end
		}
	}
	return o
}

func mix(sum, next uint64) uint64 { return maphash.Comparable(seed, [2]uint64{sum, next}) }

func hashPart(like []part, i int, texts []string, values ...jsontext.Value) part {
	var p part
	for _, text := range texts {
		p.exact = mix(p.exact, maphash.String(seed, text))
	}
	p.meaning = p.exact
	for _, v := range values {
		p.exact = mix(p.exact, maphash.Bytes(seed, v))
	}
	if i < len(like) && like[i].exact == p.exact {
		p.meaning = like[i].meaning
		return p
	}
	for _, v := range values {
		v = v.Clone()
		_ = v.Canonicalize() // what is not JSON stays as it is
		p.meaning = mix(p.meaning, maphash.Bytes(seed, v))
	}
	return p
}

// firstChange is the first index at which the lists differ, or the shorter one's length.
func firstChange(before, now []part) int {
	i := 0
	for i < min(len(before), len(now)) && before[i].exact == now[i].exact && before[i].images == now[i].images {
		i++
	}
	return i
}

func indexOf(parts []part, p part) int {
	return slices.IndexFunc(parts, func(q part) bool { return q.meaning == p.meaning })
}

// sameSet reports whether the lists hold the same parts, in any order.
func sameSet(a, b []part) bool {
	sorted := func(parts []part) []uint64 {
		sums := make([]uint64, len(parts))
		for i, p := range parts {
			sums[i] = p.meaning
		}
		slices.Sort(sums)
		return sums
	}
	return slices.Equal(sorted(a), sorted(b))
}
