package explain

import (
	"crypto/sha256"
	"encoding/json/jsontext"
	"fmt"
	"slices"
	"strings"

	"github.com/warmkv/warmkv/internal/chat"
)

// Plain lays a request out without a model, in the order that providers use: tools, then
// messages. Each character stands for a token.
func Plain(req *chat.Request) *chat.Prompt {
	if req.Raw != nil && req.Raw.Tokens != nil {
		return &chat.Prompt{Tokens: req.Raw.Tokens}
	}
	p := &chat.Prompt{}
	var text strings.Builder
	add := func(pieces ...string) {
		for _, piece := range pieces {
			if piece != "" {
				text.WriteString(piece)
				p.Tokens = append(p.Tokens, []rune(piece)...)
				p.Cuts = append(p.Cuts, chat.Cut{Byte: text.Len(), Token: len(p.Tokens)})
			}
		}
	}
	if req.Raw != nil {
		add(req.Raw.Text)
	}
	for _, t := range req.Tools {
		add("[tool] ", t.Name, ": ", t.Description, " ", compact(t.Parameters), "\n")
	}
	for _, m := range req.Messages {
		add("["+string(m.Role)+"] ", m.Name, m.ToolCallID, m.Reasoning)
		for _, part := range m.Parts {
			if add(part.Text); part.Image != nil {
				add(fmt.Sprintf("[image %x]", sha256.Sum256(part.Image)))
			}
			add("\n")
		}
		for _, call := range m.ToolCalls {
			add("[call] ", call.ID, " ", call.Name, " ", compact(jsontext.Value(call.Arguments)), "\n")
		}
	}
	p.Text = text.String()
	return p
}

// compact drops the spacing of JSON, which templates do not keep, and keeps its key order, which they do.
func compact(v jsontext.Value) string {
	v = v.Clone()
	_ = v.Compact() // what is not JSON stays as it is
	return string(v)
}

// CharactersPerToken is the usual estimate for English.
const CharactersPerToken = 4

// Rough turns a Plain prompt into one with about as many tokens as a model would find, for pricing.
func Rough(plain *chat.Prompt) *chat.Prompt {
	p := &chat.Prompt{Text: plain.Text}
	for group := range slices.Chunk(plain.Tokens, CharactersPerToken) {
		var token int32
		for _, c := range group {
			token = token*251 + c
		}
		p.Tokens = append(p.Tokens, token)
	}
	for _, c := range plain.Cuts {
		p.Cuts = append(p.Cuts, chat.Cut{Byte: c.Byte, Token: (c.Token + CharactersPerToken - 1) / CharactersPerToken})
	}
	return p
}
