package server

import (
	"context"
	"encoding/base64"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/internal/records"
)

// A plain fake stores nothing.
func (f *fake) PutRecord(chat.Record) error                   { return nil }
func (f *fake) GetRecord(chat.RecordKey) (chat.Record, error) { return chat.Record{}, chat.ErrNoRecord }

// A storingFake is a fake with a real record store.
type storingFake struct {
	*fake
	store      *records.Store
	putErr     error
	extensions []time.Duration // billed storage times
}

func newStoringFake(f *fake) (*storingFake, http.Handler) {
	s := &storingFake{fake: f, store: records.New(records.Options{Budget: 1 << 20, Now: time.Now})}
	return s, New(s, Config{})
}

func (s *storingFake) PutRecord(record chat.Record) error {
	if s.putErr != nil {
		return s.putErr
	}
	if record.Expires.IsZero() {
		record.Expires = time.Now().Add(time.Hour)
	}
	return s.store.Put(record)
}
func (s *storingFake) GetRecord(key chat.RecordKey) (chat.Record, error) { return s.store.Get(key) }
func (s *storingFake) DeleteRecord(key chat.RecordKey) error             { return s.store.Delete(key) }
func (s *storingFake) VisitRecords(secret chat.Secret, kind chat.RecordKind, visit func(chat.Record) error) error {
	return s.store.Visit(secret, kind, visit)
}

func (s *storingFake) PinPrefix(context.Context, *chat.Request, chat.Pin) (*chat.PinnedPrefix, error) {
	return &chat.PinnedPrefix{TokenCount: 700, PinnedTokens: 700, Receipt: &chat.Receipt{Model: "m"}}, nil
}

func (s *storingFake) ExtendPin(req *chat.Request, _ chat.Pin, _ int) error {
	s.extensions = append(s.extensions, req.Cache.Stored.Storage.Round(time.Minute))
	return nil
}

// sendAs returns the body of a reply that has the expected status.
func sendAs(t *testing.T, h http.Handler, key, method, path, body string, expectedStatus int) string {
	t.Helper()
	req := httptest.NewRequest(method, "http://localhost:8640"+path, strings.NewReader(body))
	req.Header.Set("X-Goog-Api-Key", key)
	w := httptest.NewRecorder()
	h.ServeHTTP(w, req)
	if w.Code != expectedStatus {
		t.Fatalf("%s %s %s: status %d, expected %d: %s", method, path, body, w.Code, expectedStatus, w.Body)
	}
	return w.Body.String()
}

func expectConversation(t *testing.T, req *chat.Request, expected ...string) {
	t.Helper()
	var lines []string
	for _, m := range req.Messages {
		line := string(m.Role) + ":" + m.Reasoning + "|" + m.Text()
		for _, call := range m.ToolCalls {
			line += "|" + call.Name + call.Arguments
		}
		lines = append(lines, line)
	}
	if actual := strings.Join(lines, "\n"); actual != strings.Join(expected, "\n") {
		t.Errorf("the conversation is\n%s\nexpected\n%s", actual, strings.Join(expected, "\n"))
	}
}

const busyTurn = `assistant:Hmm.|Let me look.|read{"z":1,"a":2}|list{}`

func TestStoredResponses(t *testing.T) {
	f, h := newStoringFake(busyAnswer())
	const stored = responsesPath + "/resp_r1"
	sendAs(t, h, "a", "POST", responsesPath, `{"input":"hi","store":false}`, 200)
	sendAs(t, h, "a", "GET", stored, "", 404)

	sendAs(t, h, "a", "POST", responsesPath, `{"input":"hi","instructions":"Old.","stream":true}`, 200)
	expect(t, sendAs(t, h, "a", "GET", stored, "", 200), "store", "true", "output.1.content.0.text", "Let me look.")
	const next = `{"previous_response_id":"resp_r1","instructions":"New.",
		"input":[{"type":"function_call_output","call_id":"c1","output":"done"}]}`
	sendAs(t, h, "b", "GET", stored, "", 404)
	sendAs(t, h, "b", "DELETE", stored, "", 404)
	expect(t, sendAs(t, h, "b", "POST", responsesPath, next, 400), "error.param", "previous_response_id")
	expect(t, sendAs(t, h, "a", "POST", responsesPath, next, 200), "previous_response_id", "resp_r1")
	expectConversation(t, f.last(), "system:|New.", "user:|hi", busyTurn, "tool:|done")

	const referring = `{"input":[{"role":"user","content":"x"},{"type":"item_reference","id":"msg_r1_1"}]}`
	sendAs(t, h, "b", "POST", responsesPath, referring, 404)
	sendAs(t, h, "a", "POST", responsesPath, referring, 200)
	expectConversation(t, f.last(), "user:|x", "assistant:|Let me look.")

	expect(t, sendAs(t, h, "a", "DELETE", stored, "", 200), "deleted", "true")
	sendAs(t, h, "a", "GET", stored, "", 404)

	f.putErr = chat.Errorf(chat.Busy, "full")
	reply := sendAs(t, h, "a", "POST", responsesPath, `{"input":"hi"}`, 200)
	expect(t, reply, "store", "false", "warmkv.ignored.0", "store: full")
}

func TestInputFile(t *testing.T) {
	makeBody := func(content string) string {
		return `{"input":[{"role":"user","content":[{"type":"input_file","filename":"a.txt",
			"file_data":"data:text/plain;base64,` + base64.StdEncoding.EncodeToString([]byte(content)) + `"}]}]}`
	}
	expectConversation(t, translate(t, responsesPath, makeBody("héllo")), "user:|File a.txt:\nhéllo")
	for _, content := range []string{"%PDF-1.7", "a\x00b", "\x89PNG"} {
		reply := sendAs(t, New(&fake{}, Config{}), "", "POST", responsesPath, makeBody(content), 400)
		if !strings.Contains(reply, "only text files") {
			t.Errorf("%q: %s", content, reply)
		}
	}
}
