package lesson_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/web/lesson"
	"github.com/warmkv/warmkv/server/wire"
)

// A simulatedService has a token for each byte, caches whole prompts by salt, and reports one millisecond for each
// computed token. A hit that isDelayed waits behind another client's request.
type simulatedService struct {
	wire.Service
	cached      map[string]bool
	hitCount    int
	activeCount int
	isDelayed   func(hitIndex int) bool
}

func (s *simulatedService) CountTokens(_ context.Context, request *chat.Request) (int, error) {
	return len(request.Messages[0].Text()), nil
}

func (s *simulatedService) Model(context.Context, string) (chat.Model, error) {
	return chat.Model{Context: 32768}, nil
}

func (s *simulatedService) RunningRequests(chat.Viewer) []chat.RunningRequest {
	return make([]chat.RunningRequest, s.activeCount)
}

func (s *simulatedService) Complete(
	_ context.Context, r *chat.Request, emit func(chat.Event) error,
) (*chat.Reply, error) {
	prompt := r.Messages[0].Text()
	key, millis := r.Tenant.Salt+prompt, float64(len(prompt))
	receipt := &chat.Receipt{PromptTokens: len(prompt), OutputTokens: *r.MaxTokens, Decode: 60, TTFT: millis}
	receipt.Phases.Prefill = millis
	s.activeCount = 1
	if s.cached[key] {
		receipt.ReusedTokens, receipt.TTFT = len(prompt), 5
		if s.isDelayed(s.hitCount) {
			receipt.TTFT, s.activeCount = millis, 2
		}
		s.hitCount++
	}
	s.cached[key] = true
	err := emit(chat.Event{Prefilled: &chat.Usage{}})
	s.activeCount = 0
	return &chat.Reply{Receipt: receipt}, err
}

func runLesson(t *testing.T, id string, isDelayed func(int) bool, emit func(lesson.Event) error) error {
	index := slices.IndexFunc(lesson.All, func(l lesson.Lesson) bool { return l.ID == id })
	return lesson.All[index].Run(t.Context(), lesson.Config{
		Service:         &simulatedService{cached: map[string]bool{}, isDelayed: isDelayed},
		MinCachedTokens: 4096, Now: time.Now, Emit: emit,
	})
}

func TestTimedLessonsTolerateAnotherClient(t *testing.T) {
	const idleAnswer = 1
	for _, tc := range []struct {
		name                    string
		isDelayed               func(hitIndex int) bool
		disturbed, inconclusive bool
	}{
		{"idle", func(int) bool { return false }, false, false},
		{"two of three hits delayed", func(i int) bool { return i%3 != 2 }, true, false},
		{"every hit delayed", func(int) bool { return true }, true, true},
	} {
		for _, id := range []string{"prefill", "timing"} {
			var outcome *lesson.Outcome
			err := runLesson(t, id, tc.isDelayed, func(event lesson.Event) error {
				outcome = event.Outcome
				if event.Step != nil && (event.Step.Receipt.PromptTokens < 4096 || event.Step.RunCount < 3) {
					t.Errorf("%s: %q has %d tokens and %d runs, expected at least 4096 and 3",
						id, event.Step.Label, event.Step.Receipt.PromptTokens, event.Step.RunCount)
				}
				return nil
			})
			if err != nil {
				t.Fatal(err)
			}
			if (outcome.Disturbance != "") != tc.disturbed || outcome.Inconclusive != tc.inconclusive ||
				(outcome.Answer == idleAnswer) == tc.inconclusive {
				t.Errorf("%s, %s: unexpected outcome %+v", id, tc.name, outcome)
			}
		}
	}
}

func TestLessonStopsAtEmitError(t *testing.T) {
	errDisconnected := errors.New("disconnected")
	for _, l := range lesson.All {
		callsAfterError := -1
		err := runLesson(t, l.ID, func(int) bool { return false }, func(event lesson.Event) error {
			if event.Section == "" && callsAfterError < 0 {
				return nil
			}
			callsAfterError++
			return errDisconnected
		})
		if !errors.Is(err, errDisconnected) || callsAfterError != 0 {
			t.Errorf("%s: error %v after %d more events, expected %v after 0",
				l.ID, err, callsAfterError, errDisconnected)
		}
	}
}

func TestLessonTextHasNoMarkdown(t *testing.T) {
	for _, l := range lesson.All {
		text := fmt.Sprint(l.Intro, l.Question, l.Choices, l.Takeaway)
		if strings.Contains(text, "`") {
			t.Errorf("the page would show the backticks in %s", text)
		}
	}
}
