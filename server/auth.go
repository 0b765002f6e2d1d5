package server

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/gemini"
	"github.com/warmkv/warmkv/server/wire"
)

// ReadKeys reads a file of API keys, one a line. Blank lines and lines that start with # are skipped.
func ReadKeys(path string) ([]string, error) {
	saved, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("reading API keys: %w", err)
	}
	text, err := wire.Text(saved)
	if err != nil {
		return nil, fmt.Errorf("reading API keys from %s: %w", path, err)
	}
	var keys []string
	for i, line := range strings.Split(string(text), "\n") {
		key := strings.TrimSpace(line)
		if key == "" || key[0] == '#' {
			continue
		}
		if !isValidKey(key) {
			return nil, fmt.Errorf("%s, line %d: expected one key of printable ASCII without spaces", path, i+1)
		}
		keys = append(keys, key)
	}
	if len(keys) == 0 { // an empty list would let everyone in
		return nil, fmt.Errorf("%s holds no API keys: write one on each line", path)
	}
	return keys, nil
}

func isValidKey(key string) bool {
	return !strings.ContainsFunc(key, func(r rune) bool { return r <= ' ' || r > '~' })
}

// authenticate assigns each request its tenant. An empty keys accepts every key; an empty ownerSecret admits no owner.
// Keys are compared as digests, so that timing reveals nothing about them.
func authenticate(keys []string, ownerSecret string) gin.HandlerFunc {
	known := make(map[string]bool, len(keys))
	for _, key := range keys {
		known[chat.KeyDigest(key)] = true
	}
	ownerDigest := chat.KeyDigest(ownerSecret)
	isOwner := func(key string) bool { return chat.KeyDigest(key) == ownerDigest }
	isUnknown := func(key string) bool { return len(known) > 0 && !known[chat.KeyDigest(key)] }
	return func(c *gin.Context) {
		arrived := time.Now()
		sent := readCredentials(c.Request)
		accepted := slices.DeleteFunc(slices.Clone(sent), isUnknown)
		switch {
		case ownerSecret != "" && slices.ContainsFunc(sent, isOwner):
			wire.Admit(c, chat.Viewer{Key: ownerDigest, Owner: true}, arrived)
			wire.SetSecret(c, chat.DeriveSecret(ownerSecret))
		case len(known) == 0 || len(accepted) > 0:
			// Either of two keys may be a proxy's, shared by all its clients, so the pair is the tenant.
			key := strings.Join(accepted, "\n")
			wire.Admit(c, chat.Viewer{Key: chat.KeyDigest(key)}, arrived)
			wire.SetSecret(c, chat.DeriveSecret(key))
		case len(sent) == 0:
			fail(c, chat.Errorf(chat.Unauthorized, "no API key: send `Authorization: Bearer KEY` or `x-api-key: KEY`"))
		default:
			fail(c, chat.Errorf(chat.Unauthorized, "unknown API key: it is not in the server's --api-keys file"))
		}
	}
}

// readCredentials returns the request's distinct keys. An Authorization header with a scheme other than Bearer
// usually belongs to a proxy, so it is a key only when there is no other.
func readCredentials(r *http.Request) []string {
	authorization := r.Header.Get("Authorization")
	apiKey := cmp.Or(r.Header.Get("X-Api-Key"), r.Header.Get("X-Goog-Api-Key"))
	if apiKey == "" && gemini.Recognizes(r) {
		apiKey = r.URL.Query().Get("key")
	}
	scheme, token, _ := strings.Cut(authorization, " ")
	if strings.EqualFold(scheme, "Bearer") {
		authorization = strings.TrimSpace(token)
	} else if apiKey != "" {
		authorization = ""
	}
	return slices.Compact(
		slices.DeleteFunc([]string{authorization, apiKey}, func(key string) bool { return key == "" }),
	)
}

// seesServerFigures reports whether the caller may read counters that cover all tenants.
// The difference between two readings reveals the size and cost of another tenant's request.
func (cfg *Config) seesServerFigures(c *gin.Context) bool {
	return len(cfg.APIKeys) == 0 || wire.Viewer(c).Owner
}

func (cfg *Config) requireServerFigures(c *gin.Context) {
	if !cfg.seesServerFigures(c) {
		fail(c, chat.Errorf(chat.Forbidden, "%s covers all tenants: send the owner's secret as the key", c.FullPath()))
	}
}
