package web

import (
	"context"
	"slices"

	"github.com/gin-gonic/gin"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/web/lesson"
	"github.com/warmkv/warmkv/server/wire"
)

// A Lab starts a server with the given `warmkv serve` flags and an empty cache, calls use, and stops the server.
type Lab func(ctx context.Context, flags []string, use func(Remote) error) error

// lessonOptions is the request body of a lesson.
type lessonOptions struct {
	Model string `json:"model"`
	// InLab tells a server that a Lab started to run the lesson itself.
	InLab bool `json:"in_lab"`
}

func (h *handlers) runLesson(c *gin.Context, options lessonOptions, events *eventWriter) error {
	id, ctx := c.Param("id"), c.Request.Context()
	index := slices.IndexFunc(lesson.All, func(l lesson.Lesson) bool { return l.ID == id })
	if index < 0 {
		return chat.Errorf(chat.NotFound, "there is no lesson %q", wire.Clip(id))
	}
	selected := lesson.All[index]
	needsLab := selected.LabFlags != nil && !options.InLab
	if needsLab && h.Lab == nil {
		return chat.Errorf(chat.Unavailable, "this lesson needs a server of its own: run `warmkv learn`")
	}
	sheet, err := h.findRateSheet(h.Prices.RateSheets(h.Now()))
	if err != nil {
		return err
	}

	emit := func(event lesson.Event) error { return events.writeEvent(event) }
	err = emit(lesson.Event{Status: "Waiting for another lesson to end"})
	if err != nil {
		return err
	}
	select {
	case h.lessonSemaphore <- struct{}{}:
		defer func() { <-h.lessonSemaphore }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if !needsLab {
		return selected.Run(ctx, lesson.Config{
			Service: h.service, Model: options.Model, Key: wire.Viewer(c).Key,
			MinCachedTokens: int(sheet.MinTokens), Now: h.Now, Emit: emit,
		})
	}
	err = emit(lesson.Event{Status: "Starting a small server for this lesson"})
	if err != nil {
		return err
	}
	return h.Lab(ctx, selected.LabFlags, func(lab Remote) error {
		return lab.runLesson(ctx, id, lessonOptions{InLab: true}, emit)
	})
}
