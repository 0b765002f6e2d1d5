package normalize

import (
	"fmt"
	"slices"

	"github.com/warmkv/warmkv/internal/chat"
)

// efforts are the providers' reasoning efforts, in ascending order.
var efforts = []string{"minimal", "low", "medium", "high", "xhigh", "max"}

// effortProbes is parallel to efforts.
var effortProbes = buildEffortProbes()

func buildEffortProbes() []*probe {
	probes := make([]*probe, len(efforts))
	for i, effort := range efforts {
		probes[i] = newProbe("user")
		probes[i].cases[0].request.Reasoning.Effort = effort
	}
	return probes
}

// selectEffort replaces a reasoning effort that the template refuses by the nearest that it accepts.
func (r *rewriter) selectEffort() {
	requested := slices.Index(efforts, r.req.Reasoning.Effort)
	if requested < 0 || r.accepts(effortProbes[requested]) {
		return
	}
	r.req.Reasoning.Effort = ""
	for distance := 1; distance < len(efforts); distance++ {
		for _, i := range []int{requested + distance, requested - distance} {
			if i >= 0 && i < len(efforts) && r.accepts(effortProbes[i]) {
				r.req.Reasoning.Effort = efforts[i]
				r.ignore(fmt.Sprintf("reasoning effort %s (used %s)", efforts[requested], efforts[i]))
				return
			}
		}
	}
	r.ignore("reasoning effort " + efforts[requested])
}

func (r *rewriter) supportsTools() bool {
	return r.accepts(toolDefinitions) || r.accepts(toolsInRequest) && r.accepts(toolCalls)
}

// normalizeTools refuses tools that the model cannot be given. A template that renders calls
// but not definitions expects the definitions in the system prompt.
func (r *rewriter) normalizeTools() {
	req := r.req
	if len(req.Tools) == 0 { // a template explains the format of a call only beside its list of tools
		req.Tools, req.LoadedTools = req.LoadedTools, nil
	}
	switch {
	case len(req.Tools) == 0 || r.accepts(toolDefinitions):
	case r.supportsTools():
		definitions := newTextMessage(chat.System, chat.DescribeTools(req.Tools))
		definitions.Where = "tools"
		req.Messages = slices.Insert(req.Messages, 0, definitions)
	case r.err != nil:
	case req.ToolChoice.Mode == "none":
		req.Tools, req.LoadedTools, req.ToolChoice = nil, nil, chat.ToolChoice{}
		r.ignore("tools")
	default:
		r.err = &chat.Error{Kind: chat.Invalid, Param: "tools", Message: fmt.Sprintf(
			"tools: %s does not support tools, since its chat template renders none. Send no tools, or serve a model "+
				"or a template that has them (-- --chat-template-file FILE)", r.normalizer.model.Name)}
	}
}

const imageNote = "[An image was omitted: this model reads only text.]"

// replaceImages puts a note in place of each image that a text-only model cannot read. It refuses an image
// in the user's latest message, since the question is about it; a client can retract only that message.
func (r *rewriter) replaceImages() {
	model, messages := r.normalizer.model, r.req.Messages
	if model.Vision {
		return
	}
	latest := len(messages) - 1
	for latest > 0 && messages[latest].Role.Instructs() {
		latest--
	}
	for i, m := range messages {
		if !slices.ContainsFunc(m.Parts, isImage) {
			continue
		}
		if i == latest && m.Role == chat.User {
			r.err = &chat.Error{Kind: chat.Invalid, Param: m.Where, Message: fmt.Sprintf(
				"%s: %s cannot read images: it has no vision projector", m.Where, model.Name)}
			return
		}
		messages[i].Parts = slices.Clone(m.Parts)
		for j, part := range m.Parts {
			if isImage(part) {
				messages[i].Parts[j] = chat.Part{Text: imageNote, Marker: part.Marker}
			}
		}
		r.ignore("image")
	}
}

func isImage(part chat.Part) bool { return part.Image != nil }
