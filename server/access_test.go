package server

import (
	"bytes"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gin-gonic/gin"
	"golang.org/x/text/encoding/unicode"

	"github.com/warmkv/warmkv/internal/chat"
)

func TestEachKeyIsATenant(t *testing.T) {
	f := new(fake)
	h := New(f, Config{})
	tenant := func(fields string, headers ...string) chat.Tenant {
		call(h, chatPath, with(chatPath, fields), headers...)
		return f.last().Tenant
	}
	a := tenant("", "Authorization", "Bearer a")
	if a != tenant("", "x-api-key", "a") || a != tenant("", "Authorization", "bearer  a") {
		t.Error("one key gave two tenants")
	}
	all := []chat.Tenant{
		a, tenant(""), tenant("", "Authorization", "Bearer b"), tenant(`"cache_salt":"s"`, "Authorization", "Bearer a"),
		tenant("", "Authorization", "Basic a"), tenant("", "Authorization", "Basic b"),
	}
	for i, one := range all {
		if slices.Index(all, one) != i {
			t.Errorf("caller %d shares a tenant with caller %d", i, slices.Index(all, one))
		}
	}
}

func TestOnlyHealthAndThePageAreOpen(t *testing.T) {
	h := New(new(fake), Config{APIKeys: []string{"k"}})
	for _, route := range h.(*gin.Engine).Routes() {
		w := httptest.NewRecorder()
		h.ServeHTTP(w, httptest.NewRequest(route.Method, "http://localhost"+route.Path, nil))
		guarded := !slices.Contains([]string{"/", "/health", "/v1/health"}, route.Path) &&
			!strings.HasPrefix(route.Path, "/assets/")
		if guarded != (w.Code == http.StatusUnauthorized) {
			t.Errorf("%s %s without a key: %d", route.Method, route.Path, w.Code)
		}
	}
	expect(t, call(h, chatPath, with(chatPath, ""), "x-api-key", "other").Body.String(), "error.code", "invalid_api_key")
	expect(t, call(h, messagesPath, with(messagesPath, "")).Body.String(), "error.type", "authentication_error")
	if w := call(h, chatPath, with(chatPath, ""), "x-api-key", "k"); w.Code != http.StatusOK {
		t.Errorf("a known key got %d", w.Code)
	}
}

func TestAReceiptIsForItsTenantAndTheOwner(t *testing.T) {
	for secret, want := range map[string]map[string]int{
		"boss": {"a": 200, "boss": 200, "b": 404, "": 404},
		"":     {"a": 200, "": 404},
	} {
		h := New(new(fake), Config{OwnerSecret: secret})
		call(h, chatPath, with(chatPath, ""), "x-api-key", "a")
		for key, status := range want {
			if w := call(h, "/warmkv/receipts/r1", "", "x-api-key", key); w.Code != status {
				t.Errorf("secret %q, key %q: %d, want %d", secret, key, w.Code, status)
			}
		}
	}
}

func TestOriginsAndHosts(t *testing.T) {
	h := New(new(fake), Config{AllowOrigins: []string{"https://app.test/"}, AllowHosts: []string{"Box.test"}})
	for _, c := range []struct {
		method, host, origin string
		status               int
		cors                 bool
	}{
		{"GET", "localhost:8640", "", 200, false},
		{"GET", "[::1]:8640", "http://[::1]:8640", 200, false},
		{"GET", "192.0.2.1", "", 200, false},
		{"GET", "box.test:80", "", 200, false},
		{"GET", "other.test:8640", "http://other.test:8640", 403, false},
		{"GET", "localhost.other.test", "", 403, false},
		{"GET", "localhost:8640", "http://localhost:3000", 403, false},
		{"GET", "localhost:8640", "null", 403, false},
		{"GET", "localhost:8640", "https://app.test.other.test", 403, false},
		{"OPTIONS", "localhost:8640", "https://other.test", 403, false},
		{"OPTIONS", "localhost:8640", "https://app.test", 204, true},
		{"GET", "localhost:8640", "https://app.test", 200, true},
	} {
		req := httptest.NewRequest(c.method, "http://"+c.host+"/v1/models", nil)
		req.Header.Set("Origin", c.origin)
		w := httptest.NewRecorder()
		h.ServeHTTP(w, req)
		if w.Code != c.status || c.cors != (w.Header().Get("Access-Control-Allow-Origin") != "") {
			t.Errorf("%+v: %d %v", c, w.Code, w.Header())
		}
	}
}

func TestReadKeys(t *testing.T) {
	read := func(text string) ([]string, error) {
		path := filepath.Join(t.TempDir(), "keys")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return ReadKeys(path)
	}
	const text = "one\r\n\r\n# a comment\r\n  two  "
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	for _, saved := range []string{text, "\ufeff" + text, wide} {
		if keys, err := read(saved); err != nil || !slices.Equal(keys, []string{"one", "two"}) {
			t.Errorf("%q: %q, %v", saved, keys, err)
		}
	}
	for text, want := range map[string]string{"# none\n": "no API keys", "a\nsecret # note": "line 2"} {
		if _, err := read(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestLogsAndMetricsHoldNoKeysOrText(t *testing.T) {
	var log bytes.Buffer
	h := New(new(fake), Config{Log: slog.New(slog.NewTextHandler(&log, nil))})
	call(h, chatPath, `{"messages":[{"role":"private","content":"private"}]}`, "x-api-key", "private")
	call(h, chatPath, with(chatPath, `"model":"private"`), "x-api-key", "private")
	metrics := call(h, "/metrics", "").Body.String()
	if !strings.Contains(log.String(), "messages[0].role") || strings.Contains(log.String()+metrics, "private") {
		t.Errorf("log:\n%s\nmetrics:\n%s", &log, metrics)
	}
	for _, line := range []string{
		`warmkv_reused_tokens_total{source="ram"} 700`, `warmkv_computed_tokens_total 300`, `warmkv_ttft_seconds_sum{source="ram"} 0.03`,
		`warmkv_cost_usd_total{basis="billed",price="p"} 0.25`, `warmkv_tier_bytes{tier="ram"} 512`, `warmkv_queued_requests 3`,
	} {
		if !strings.Contains(metrics, line+"\n") {
			t.Errorf("/metrics lacks %s", line)
		}
	}
}

func TestReports(t *testing.T) {
	f := new(fake)
	h := New(f, Config{Version: "1.2"})
	expect(t, call(h, "/v1/models", "").Body.String(), "data.0.id", "hf:a/b", "data.0.context_length", "4096", "data.0.max_input_tokens", "4096")
	expect(t, call(h, "/v1/models/hf:a/b", "").Body.String(), "id", "hf:a/b")
	expect(t, call(h, "/warmkv/status", "").Body.String(), "version", "1.2", "stats.queued", "3", "models.0.context_tokens", "4096")
	expect(t, call(h, "/warmkv/totals", "").Body.String(), "totals.0.price", "p")
	expect(t, call(h, "/warmkv/warm", with(responsesPath, "")).Body.String(), "id", "r1", "protocol", "responses")
	if !f.last().WarmOnly() {
		t.Error("/warmkv/warm asked for output")
	}
	for path, status := range map[string]int{"/health": 200, chatPath: 405, "/v1/v1/models": 404} {
		if w := call(h, path, ""); w.Code != status {
			t.Errorf("GET %s: %d, want %d", path, w.Code, status)
		}
	}
	f.refusal = chat.Errorf(chat.Unavailable, "restarting")
	if w := call(h, "/health", ""); w.Code != http.StatusServiceUnavailable {
		t.Errorf("/health is %d while the engine is down", w.Code)
	}
}
