package install

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/warmkv/warmkv/internal/backend/files"
)

const releasesAPI = "https://api.github.com/repos/ggml-org/llama.cpp/releases"

// listTimeout bounds the delay on a network that drops packets to GitHub.
const listTimeout = 15 * time.Second

// A release is llama.cpp's latest stable one on GitHub. It is listed at most once, even if that fails.
type release struct {
	api      string
	progress io.Writer

	once    sync.Once
	listing listing
	listErr error
}

type listing struct {
	Tag    string  `json:"tag_name"`
	Assets []asset `json:"assets"`
}

type asset struct {
	Name   string `json:"name"`
	URL    string `json:"browser_download_url"`
	Size   int64  `json:"size"`
	Digest string `json:"digest"`
}

func (r *release) getTag(ctx context.Context) (string, error) {
	r.once.Do(func() { r.listing, r.listErr = r.fetchListing(ctx) })
	return r.listing.Tag, r.listErr
}

func (r *release) install(ctx context.Context, m machine, b build, directory string) error {
	if _, err := r.getTag(ctx); err != nil {
		return err
	}
	assets := selectAssets(r.listing.Assets, m, b)
	if len(assets) == 0 {
		return fmt.Errorf("%w: there is no archive for %s/%s", errUnusable, m.os, m.arch)
	}
	if err := os.MkdirAll(directory, 0o755); err != nil {
		return err
	}
	for _, a := range assets {
		// Outside the directory, so that a later attempt can resume an interrupted download.
		archive := filepath.Join(filepath.Dir(directory), a.Name)
		remote := files.Remote{Name: a.Name, URL: a.URL, Size: a.Size, SHA256: strings.TrimPrefix(a.Digest, "sha256:")}
		if err := files.Download(ctx, remote, archive, r.progress); err != nil {
			return err
		}
		if err := errors.Join(unpack(archive, directory), os.Remove(archive)); err != nil {
			return fmt.Errorf("unpacking %s: %w", a.Name, err)
		}
	}
	return nil
}

// fetchListing follows nightly-tag.txt, in which a stable release names the build that has its binaries.
func (r *release) fetchListing(ctx context.Context) (listing, error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	var stable, nightly listing
	if err := files.GetJSON(ctx, r.api+"/latest", "", &stable); err != nil {
		return listing{}, err
	}
	i := slices.IndexFunc(stable.Assets, func(a asset) bool { return a.Name == "nightly-tag.txt" })
	if i < 0 {
		return stable, nil
	}
	tag, err := files.Get(ctx, stable.Assets[i].URL, "")
	if err != nil {
		return listing{}, err
	}
	err = files.GetJSON(ctx, r.api+"/tags/"+url.PathEscape(strings.TrimSpace(string(tag))), "", &nightly)
	return nightly, err
}

// selectAssets returns the archives of one build: the programs and, for CUDA, the runtime libraries.
func selectAssets(assets []asset, m machine, b build) []asset {
	system := map[string]string{"linux": "ubuntu", "darwin": "macos", "windows": "win"}[m.os]
	kind := map[build]string{cuda13: `-cuda-13[.\d]*`, cuda12: `-cuda-12[.\d]*`, vulkan: "-vulkan", cpu: "(?:-cpu)?"}[b]
	arch := strings.Replace(m.arch, "amd64", "x64", 1)
	programs := regexp.MustCompile(`^llama-\w+(-bin-` + system + kind + `-` + arch + `\.(?:tar\.gz|zip))$`)

	for _, a := range assets {
		match := programs.FindStringSubmatch(a.Name)
		if match == nil {
			continue
		}
		selected := []asset{a}
		for _, libraries := range assets {
			if libraries.Name == "cudart-"+a.Name || libraries.Name == "cudart-llama"+match[1] {
				selected = append(selected, libraries)
			}
		}
		return selected
	}
	return nil
}
