package models

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// A hub stands in for Hugging Face, with the one repository o/r.
type hub struct {
	*httptest.Server
	home, commit, token string
	files               map[string][]byte
	downloads           []string
	gated               bool
	failures            []int // status codes of the next responses
}

func newHub(t *testing.T, files map[string][]byte) *hub {
	h := &hub{home: t.TempDir(), commit: strings.Repeat("a", 40), files: files}
	mux := http.NewServeMux()
	mux.HandleFunc("/api/models/o/r/revision/main", func(w http.ResponseWriter, _ *http.Request) {
		var list []string
		for name := range h.files {
			list = append(list, fmt.Sprintf(`{"rfilename": %q}`, name))
		}
		fmt.Fprintf(w, `{"sha": %q, "siblings": [%s]}`, h.commit, strings.Join(list, ","))
	})
	tree := func(w http.ResponseWriter, r *http.Request) {
		var list []string
		for name, data := range h.files {
			if path.Dir(name) == path.Clean(r.PathValue("folder")) {
				oid := sum(data)
				if h.gated {
					oid = strings.Repeat("*", 64)
				}
				list = append(list, fmt.Sprintf(`{"path": %q, "lfs": {"oid": %q, "size": %d}}`, name, oid, len(data)))
			}
		}
		// Each page has one entry. The cursor's length is the index of the page.
		slices.Sort(list)
		cursor := r.URL.Query().Get("cursor")
		if len(cursor)+1 < len(list) {
			w.Header().Set("Link", fmt.Sprintf(`<%s%s?cursor=%sx>; rel="next"`, h.URL, r.URL.Path, cursor))
		}
		fmt.Fprintf(w, "[%s]", list[len(cursor)])
	}
	mux.HandleFunc("/api/models/o/r/tree/{commit}", tree)
	mux.HandleFunc("/api/models/o/r/tree/{commit}/{folder}", tree)
	mux.HandleFunc("/o/r/resolve/{commit}/{name...}", func(w http.ResponseWriter, r *http.Request) {
		h.downloads = append(h.downloads, r.PathValue("name"))
		w.Write(h.files[r.PathValue("name")])
	})
	h.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if len(h.failures) > 0 {
			w.Header().Set("Retry-After", "0")
			w.WriteHeader(h.failures[0])
			h.failures = h.failures[1:]
			return
		}
		if h.token != "" && r.Header.Get("Authorization") != "Bearer "+h.token {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		mux.ServeHTTP(w, r)
	}))
	t.Cleanup(h.Close)
	t.Setenv("HF_ENDPOINT", h.URL+"/")
	t.Setenv("HF_HOME", h.home)
	for _, name := range []string{"HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN", "HF_TOKEN_PATH"} {
		t.Setenv(name, "")
	}
	return h
}

func (h *hub) cached(elem ...string) string {
	return filepath.Join(h.home, "hub", "models--o--r", filepath.Join(elem...))
}

func TestHubUsesTheSharedCache(t *testing.T) {
	model := weights("4")
	h := newHub(t, map[string][]byte{"m #1-Q4_K_M.gguf": model, "m-Q8_0.gguf": weights("8"), "README.md": nil})
	m := find(t, "hf:o/r")
	if m.Name != "o/r" || m.Path != h.cached("snapshots", h.commit, "m #1-Q4_K_M.gguf") || m.Digest != sum(model) {
		t.Errorf("got %+v", m)
	}
	if target, _ := os.Readlink(m.Path); target != filepath.Join("..", "..", "blobs", sum(model)) {
		t.Errorf("the snapshot links to %q", target)
	}

	h.commit = strings.Repeat("b", 40)
	find(t, "hf:o/r")
	if ref, _ := os.ReadFile(h.cached("refs", "main")); string(ref) != h.commit || len(h.downloads) != 1 {
		t.Errorf("after a commit that left the model alone: main is %q, downloads %v", ref, h.downloads)
	}

	write(t, h.cached("blobs", sum(model)), weights("X"))
	t.Setenv("HF_HUB_OFFLINE", "1")
	expectError(t, "hf:o/r", sum(model)+" is corrupt")
	t.Setenv("HF_HUB_OFFLINE", "")
	if find(t, "hf:o/r").Digest != sum(model) {
		t.Error("a corrupt blob was not downloaded again")
	}
	os.Remove(h.cached("blobs", sum(model)))
	if find(t, "hf:o/r").Digest != sum(model) {
		t.Error("a deleted blob did not come back")
	}
}

func TestHubPartsAndProjectorAlsoOffline(t *testing.T) {
	h := newHub(t, map[string][]byte{
		"Q6_K/m-Q6_K-00001-of-00002.gguf": weights("1"),
		"Q6_K/m-Q6_K-00002-of-00002.gguf": ggufFile("split.no", 1),
		"mmproj-F16.gguf":                 projector,
		"m-Q8_0.gguf":                     weights("8"),
	})
	t.Setenv("HF_HUB_OFFLINE", "1")
	expectError(t, "hf:o/r:q6_k", "HF_HUB_OFFLINE")
	t.Setenv("HF_HUB_OFFLINE", "")

	online := find(t, "hf:o/r:q6_k")
	if filepath.Base(online.Projector) != "mmproj-F16.gguf" || len(h.downloads) != 3 {
		t.Errorf("projector %q, downloads %v", online.Projector, h.downloads)
	}
	h.Close()
	if offline := find(t, "hf:o/r:q6_k"); offline.Path != online.Path || offline.Projector != online.Projector {
		t.Errorf("offline gave %+v", offline)
	}
	expectError(t, "hf:o/r:Q8_0", h.URL)
}

func TestHubToken(t *testing.T) {
	h := newHub(t, map[string][]byte{"m-Q8_0.gguf": weights("8"), "m-F16.gguf": weights("16")})
	h.token = "made-up"
	expectError(t, "hf:o/r", "HF_TOKEN")

	write(t, filepath.Join(h.home, "token"), []byte("made-up\r\n"))
	find(t, "hf:o/r:Q8_0")
	h.token = "newer"
	t.Setenv("HF_TOKEN", "newer")
	find(t, "hf:o/r:F16")
	expectError(t, "hf:o/absent", "check the name")
	expectError(t, "hf:o/r:Q2_K", "m-Q8_0.gguf")
}

func TestHubGatedRepositoryAsksForToken(t *testing.T) {
	newHub(t, map[string][]byte{"m-Q8_0.gguf": weights("8")}).gated = true
	expectError(t, "hf:o/r", "is gated: accept its terms")
}

func TestHubRetriesRateLimitsAndServerErrors(t *testing.T) {
	h := newHub(t, map[string][]byte{"m-Q8_0.gguf": weights("8")})
	h.failures = slices.Repeat([]int{http.StatusTooManyRequests}, 5)
	expectError(t, "hf:o/r", "429 Too Many Requests")
	h.failures = []int{http.StatusTooManyRequests, http.StatusServiceUnavailable}
	if m := find(t, "hf:o/r"); m.Digest != sum(weights("8")) {
		t.Errorf("digest after two retries is %s", m.Digest)
	}
}

func TestHubNamesStayInTheCache(t *testing.T) {
	newHub(t, map[string][]byte{"../../m.gguf": weights("out"), "model.safetensors": nil})
	expectError(t, "hf:o/r", "no GGUF model")
}

func TestChooseFiles(t *testing.T) {
	names := strings.Fields(
		`m-BF16.gguf m-UD-Q6_K.gguf m-Q6_K_L.gguf m-Q6_K.gguf m.f16.gguf m-Q8_0.gguf imatrix.gguf mtp-Q4_K_M.gguf
		mmproj-BF16.gguf mmproj-F16.gguf other/mmproj.gguf`,
	)
	for quant, expected := range map[string]string{
		"": "m-Q8_0.gguf", "F16": "m.f16.gguf", "q6_k": "m-Q6_K.gguf", "UD-Q6_K": "m-UD-Q6_K.gguf", "m-Q6_K_L.gguf": "m-Q6_K_L.gguf",
	} {
		if c, err := chooseFiles(
			names,
			quant,
		); !slices.Equal(c.parts, []string{expected}) ||
			c.projector != "mmproj-F16.gguf" {
			t.Errorf("%q: got %+v, %v", quant, c, err)
		}
	}
}
