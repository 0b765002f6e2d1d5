package server

import (
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/warmkv/warmkv/internal/chat"
)

func TestOwnerSecretIsStableAndPrivate(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "owner-secret")
	first, err := LoadOwnerSecret(path)
	if err != nil {
		t.Fatal(err)
	}
	if second, err := LoadOwnerSecret(path); err != nil || second != first {
		t.Errorf("second load: %q, %v; expected %q", second, err, first)
	}
	if err := os.WriteFile(path, []byte("short\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := LoadOwnerSecret(path); err == nil || !strings.Contains(err.Error(), "at least 16") {
		t.Errorf("short secret: %v", err)
	}
	if runtime.GOOS == "windows" {
		return
	}
	if err := os.Chmod(path, 0o644); err != nil {
		t.Fatal(err)
	}
	if _, err := LoadOwnerSecret(path); err == nil || !strings.Contains(err.Error(), "0644") {
		t.Errorf("world-readable secret: %v", err)
	}
}

func TestOwnerSecretIsNotAnAPIKey(t *testing.T) {
	h := New(new(fake), Config{APIKeys: []string{"key"}, OwnerSecret: "owner"})
	for _, path := range []string{chatPath, messagesPath, responsesPath, "/api/chat", "/warmkv/warm"} {
		if w := call(h, path, with(chatPath, ""), "x-api-key", "owner"); w.Code != http.StatusUnauthorized {
			t.Errorf("%s: status %d, expected 401", path, w.Code)
		}
	}
}

func TestServerWideFiguresAreTheOwners(t *testing.T) {
	h := New(new(fake), Config{APIKeys: []string{"key"}, OwnerSecret: "owner"})
	for key, expected := range map[string]int{"key": http.StatusForbidden, "owner": http.StatusOK} {
		if w := call(h, "/metrics", "", "Authorization", "Bearer "+key); w.Code != expected {
			t.Errorf("/metrics with %q: status %d, expected %d", key, w.Code, expected)
		}
	}
	expect(t, call(h, "/warmkv/status", "", "x-api-key", "key").Body.String(), "stats", "", "models.#", "1")
	expect(t, call(h, "/warmkv/status", "", "x-api-key", "owner").Body.String(), "stats.queued", "3")
}

func TestProxyCredentialsDoNotMergeTenants(t *testing.T) {
	for _, keys := range [][]string{nil, {"a", "b"}, {"a", "b", "proxy"}} {
		service := new(fake)
		h := New(service, Config{APIKeys: keys})
		getTenant := func(headers ...string) chat.Tenant {
			if w := call(h, chatPath, with(chatPath, ""), headers...); w.Code != http.StatusOK {
				t.Fatalf("keys %q, headers %q: status %d", keys, headers, w.Code)
			}
			return service.last().Tenant
		}
		for _, proxy := range []string{"Basic cHJveHk6cA==", "Bearer proxy"} {
			if getTenant(
				"Authorization",
				proxy,
				"x-api-key",
				"a",
			) == getTenant(
				"Authorization",
				proxy,
				"x-api-key",
				"b",
			) {
				t.Errorf("keys %q: %q merged two tenants", keys, proxy)
			}
		}
		if getTenant("Authorization", "Bearer a", "x-api-key", "proxy") ==
			getTenant("Authorization", "Bearer b", "x-api-key", "proxy") {
			t.Errorf("keys %q: a shared x-api-key merged two tenants", keys)
		}
		for _, authorization := range []string{"Basic cHJveHk6cA==", "Bearer a"} {
			if getTenant("Authorization", authorization, "x-api-key", "a") != getTenant("x-api-key", "a") {
				t.Errorf("keys %q: %q changed the tenant of key a", keys, authorization)
			}
		}
	}
}
