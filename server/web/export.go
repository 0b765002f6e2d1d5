package web

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/warmkv/warmkv/server/web/lesson"
)

// A recording replaces the server in an exported file.
type recording struct {
	Time    time.Time                 `json:"time"`
	Machine string                    `json:"machine"`
	Setup   pricing                   `json:"setup"`
	Lessons map[string][]lesson.Event `json:"lessons"`
}

// ExportOptions describe an export.
type ExportOptions struct {
	Time     time.Time           // the date shown with the recorded runs
	Machine  string              // the hardware shown with them
	OnLesson func(lesson.Lesson) // called as each lesson starts
}

// Export runs every lesson on server, and writes a page with the lessons and the calculator that needs no server.
func Export(ctx context.Context, w io.Writer, server Remote, options ExportOptions) error {
	prices, err := server.fetchPricing(ctx)
	if err != nil {
		return err
	}
	eventsByLesson := map[string][]lesson.Event{}
	for _, l := range lesson.All {
		options.OnLesson(l)
		err = server.runLesson(ctx, l.ID, lessonOptions{}, func(event lesson.Event) error {
			if event.Status == "" {
				eventsByLesson[l.ID] = append(eventsByLesson[l.ID], event)
			}
			return nil
		})
		if err != nil {
			return fmt.Errorf("lesson %q: %w", l.Title, err)
		}
	}
	return renderPage(w, &recording{
		Time: options.Time, Machine: options.Machine, Setup: prices, Lessons: eventsByLesson,
	})
}
