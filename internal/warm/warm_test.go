package warm

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

// sent warms text on a fake server, and returns the bodies that arrived, concatenated.
func sent(t *testing.T, name, text string, opt Options) (body string, err error) {
	t.Helper()
	srv := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		b, _ := io.ReadAll(r.Body)
		body += string(b)
		if r.URL.Path != "/warmkv/warm" || r.Header.Get("Authorization") != "Bearer key" {
			w.WriteHeader(http.StatusUnauthorized)
			fmt.Fprint(w, `{"error":{"message":"wrong key"}}`)
			return
		}
		fmt.Fprint(w, `{"id":"r"}`)
	}))
	defer srv.Close()
	opt.Server = srv.URL + "/v1/"
	err = File(t.Context(), name, strings.NewReader(text), opt, func(Result) error { return nil })
	return body, err
}

func TestSavedDocumentsReadAlike(t *testing.T) {
	const expected = `{"messages":[{"role":"user","content":[{"type":"text","text":"café\nmenu","cache_control":{"type":"ephemeral"}}]}]}`
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("café\r\nmenu\r\n")
	for _, text := range []string{"café\nmenu", "café\nmenu\n", "\ufeffcafé\r\nmenu\r\n", utf16} {
		if got, err := sent(t, "a.txt", text, Options{APIKey: "key", Form: User}); err != nil || got != expected {
			t.Errorf("%q was sent as %s, %v", text, got, err)
		}
	}
}

func TestFormIsGuessed(t *testing.T) {
	const request = `{"model":"a","cache_salt":"s","tools":[{"z":1.0,"a":2}],"input":"hi"}`
	for text, expected := range map[string]string{
		request:           strings.Replace(request, `"a"`, `"b"`, 1),
		`{"rows":[1,2]}`:  `"role":"system"`,
		`[{"prompt":""}]`: `"role":"system"`,
		"prose":           `"role":"system"`,
	} {
		if got, err := sent(
			t,
			"a.json",
			text,
			Options{APIKey: "key", Form: Auto, Model: "b"},
		); err != nil ||
			!strings.Contains(got, expected) {
			t.Errorf("%s was sent as %s, %v", text, got, err)
		}
	}
}

func TestRequestsAreFoundInAnyWrapping(t *testing.T) {
	const first, second = `{"messages":[1]}`, `{"model":"m","input":"2"}`
	for text, expected := range map[string]string{
		first + "\r\n\r\n" + second:                                     first + second,
		"[" + first + ",\n" + second + "]":                              first + second,
		"// saved today\n" + first:                                      first,
		"```json\n" + first + "\n```\n":                                 first,
		`{"custom_id":"a","url":"/v1/responses","body":` + second + "}": second,
	} {
		if actual, err := sent(t, "-", text, Options{APIKey: "key", Form: Auto}); err != nil || actual != expected {
			t.Errorf("%q was sent as %s, %v", text, actual, err)
		}
	}
	for _, document := range []string{"# Title\nSome prose.", "[Draft] Some prose.", "2027 was a year.", "{name} is a"} {
		actual, err := sent(t, "a.md", document, Options{APIKey: "key", Form: Auto})
		if err != nil || !strings.Contains(actual, `"role":"system"`) {
			t.Errorf("%q was sent as %s, %v", document, actual, err)
		}
	}
}

func TestErrorsNameTheCause(t *testing.T) {
	for text, expected := range map[string]string{
		" \n":                                  "empty",
		"%PDF-1.7\xe2\xe3":                     "not text",
		`{"messages":[`:                        "line 1: the JSON ends early",
		"{\"messages\":[]}\n{\"rows\":1}":      "line 2: expected a request body",
		"{\"messages\":[]}\n{\"messages\":[]}": "line 1: wrong key",
		"```json\n{'messages': []}\n```":       "line 2: not valid JSON",
		"# Title\n```\n{\"messages\":[]}\n```\nSome prose.": "pass --as system",
		"prose": "wrong key",
	} {
		if _, err := sent(
			t,
			"a.json",
			text,
			Options{Form: Auto},
		); err == nil ||
			!strings.Contains(err.Error(), expected) {
			t.Errorf("%q: %v, expected %q", text, err, expected)
		}
	}
}
