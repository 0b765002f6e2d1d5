package web

import (
	"cmp"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/gin-gonic/gin"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/web/lesson"
	"github.com/warmkv/warmkv/server/wire"
)

const playgroundOutputTokens = 32

// A draft is the playground's prompt.
type draft struct {
	Model  string `json:"model"`
	System string `json:"system"`
	User   string `json:"user"`
	Salt   string `json:"salt"`
}

func (d draft) toRequest(c *gin.Context) (*chat.Request, error) {
	request := lesson.NewRequest(d.Model, d.System, d.User)
	request.Tenant.Salt = d.Salt
	request.MaxTokens = new(playgroundOutputTokens)
	request.Sampling.Temperature = new(0.0)
	wire.Stamp(c, request)
	return request, wire.Check(request)
}

// inspectDraft writes one event with the draft's tokens and blocks. It streams because it may have to load the model.
func (h *handlers) inspectDraft(c *gin.Context, d draft, events *eventWriter) error {
	request, err := d.toRequest(c)
	if err != nil {
		return err
	}
	inspection, err := h.service.Inspect(c.Request.Context(), request)
	if err != nil {
		return err
	}
	for i, piece := range inspection.Pieces {
		inspection.Pieces[i] = escapeInvalidUTF8(piece)
	}
	return events.writeEvent(inspection)
}

// A completionEvent is one line of a playground request. At most one field is set.
type completionEvent struct {
	Progress *chat.Progress `json:"progress,omitzero"`
	Text     string         `json:"text,omitzero"`
	Receipt  *chat.Receipt  `json:"receipt,omitzero"`
}

func (h *handlers) completeDraft(c *gin.Context, d draft, events *eventWriter) error {
	request, err := d.toRequest(c)
	if err != nil {
		return err
	}
	reply, err := h.service.Complete(c.Request.Context(), request, func(event chat.Event) error {
		return events.writeEvent(completionEvent{Progress: event.Progress, Text: cmp.Or(event.Text, event.Reasoning)})
	})
	if err != nil {
		return err
	}
	return events.writeEvent(completionEvent{Receipt: reply.Receipt})
}

// escapeInvalidUTF8 writes each byte of a partial character as <0xC3>, since JSON cannot carry it.
func escapeInvalidUTF8(piece string) string {
	var escaped strings.Builder
	for piece != "" {
		character, size := utf8.DecodeRuneInString(piece)
		if character == utf8.RuneError && size == 1 {
			fmt.Fprintf(&escaped, "<0x%02X>", piece[0])
		} else {
			escaped.WriteRune(character)
		}
		piece = piece[size:]
	}
	return escaped.String()
}
