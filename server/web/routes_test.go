package web_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/warmkv/warmkv/server"
)

func TestRoutes(t *testing.T) {
	handler := server.New(newBusyService(3), server.Config{OwnerSecret: ownerSecret})
	for _, tc := range []struct {
		method, path, key, body string
		status                  int
		expected                string
	}{
		{"GET", "setup", "", "", 401, "give an API key"},
		{"GET", "live", "", "", 401, "give an API key"},
		{"GET", "tree", "", "", 401, "give an API key"},
		{"GET", "branch?id=root", "", "", 401, "give an API key"},
		{"POST", "inspect", "", "{}", 401, "give an API key"},
		{"POST", "complete", "", "{}", 401, "give an API key"},
		{"POST", "lessons/prefill", "", "{}", 401, "give an API key"},
		{"GET", "live", "bob", "", 200, `"receipts":[]`},
		{"GET", "live", "bob", "", 200, `"ttl_seconds":3600}`}, // no stats follow
		{"GET", "live", ownerSecret, "", 200, `"stats":{`},
		{"GET", "tree", "bob", "", 200, `"branches":[]`},
		{"GET", "tree?tenant=" + getTenantLabel("alice"), "bob", "", 200, `[],"hidden_count":0,"tenants":[]`},
		{"GET", "tree", ownerSecret, "", 200, `"hidden_count":800`},
		{"GET", "branch?id=root", "bob", "", 404, "no longer in the tree"},
		{"GET", "branch?id=root", "alice", "", 200, `"child_count":999`},
		{"GET", "branch?id=998", "alice", "", 200, `"ancestors":[{"id":"root"`},
		{"POST", "inspect", "bob", `{"system":`, 400, "not valid JSON"},
		{"POST", "complete", "bob", `{"salt":"` + strings.Repeat("x", 5000) + `"}`, 400, "longer than the limit"},
		{"POST", "lessons/none", "bob", "{}", 404, "no lesson"},
		{"POST", "lessons/lifetime", "bob", "{}", 503, "warmkv learn"},
	} {
		request := httptest.NewRequest(tc.method, "http://localhost/warmkv/page/"+tc.path, strings.NewReader(tc.body))
		request.Header.Set("Authorization", "Bearer "+tc.key)
		response := httptest.NewRecorder()
		handler.ServeHTTP(response, request)
		if response.Code != tc.status || !strings.Contains(response.Body.String(), tc.expected) {
			t.Errorf("%s as %q: %d %.300s, expected %d and %s",
				tc.path, tc.key, response.Code, response.Body, tc.status, tc.expected)
		}
	}
}

func TestPageHasPolicyAndLicense(t *testing.T) {
	response := httptest.NewRecorder()
	server.New(&fakeService{}, server.Config{}).
		ServeHTTP(response, httptest.NewRequest(http.MethodGet, "http://localhost/", nil))
	page := response.Body.String()
	if strings.Contains(page, "unsafe-") || !strings.Contains(page, "default-src &#39;none&#39;") {
		t.Errorf("the page's policy is not strict: %d %.600s", response.Code, page)
	}
	if !strings.Contains(page, "Permission is hereby granted") {
		t.Error("the page lacks uPlot's licence")
	}
}
