package models

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/warmkv/warmkv/internal/backend/files"
)

// revalidationTimeout bounds the delay that an unreachable hub adds to the start of a cached model.
const revalidationTimeout = 10 * time.Second

var (
	repoName   = regexp.MustCompile(`^\w[\w.-]*/\w[\w.-]*$`)
	commitHash = regexp.MustCompile(`^[0-9a-f]{40}$`)
)

// A repo is a Hugging Face repository, and its directory in the cache that other programs share.
type repo struct {
	name, endpoint, token string
	cache, directory      string // the cache, and the repository's directory name within it
}

// A revision lists the files of one commit.
type revision struct {
	Commit string `json:"sha"`
	Files  []struct {
		Name string `json:"rfilename"`
	} `json:"siblings"`
}

func findOnHub(ctx context.Context, spec string, o Options) (*Model, error) {
	name, quant, _ := strings.Cut(spec, ":")
	r, err := openRepo(name)
	if err != nil {
		return nil, err
	}
	m := &Model{}
	m.Name = spec
	cached, listContext := *m, ctx
	isCached := r.useCached(&cached, quant)
	if isCached {
		var cancel context.CancelFunc
		listContext, cancel = context.WithTimeout(ctx, revalidationTimeout)
		defer cancel()
	}
	latest, err := r.list(listContext)
	if err != nil {
		if isCached && ctx.Err() == nil {
			return &cached, nil
		}
		return nil, explainRefusal(err)
	}
	return m, explainRefusal(r.fetch(ctx, m, latest, quant, o))
}

// openRepo reads the environment as Hugging Face's own client does.
func openRepo(name string) (*repo, error) {
	if !repoName.MatchString(name) {
		return nil, errors.New("write hf:owner/repo or hf:owner/repo:quant")
	}
	home := os.Getenv("HF_HOME")
	if home == "" {
		user, err := os.UserHomeDir()
		if err != nil {
			return nil, fmt.Errorf("%w; set HF_HOME", err)
		}
		home = filepath.Join(cmp.Or(os.Getenv("XDG_CACHE_HOME"), filepath.Join(user, ".cache")), "huggingface")
	}
	// The file exists only after a login.
	saved, _ := os.ReadFile(cmp.Or(os.Getenv("HF_TOKEN_PATH"), filepath.Join(home, "token")))
	cache, err := filepath.Abs(cmp.Or(os.Getenv("HF_HUB_CACHE"), filepath.Join(home, "hub")))
	return &repo{
		name:      name,
		endpoint:  strings.TrimRight(cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co"), "/"),
		token:     strings.TrimSpace(cmp.Or(os.Getenv("HF_TOKEN"), string(saved))),
		cache:     cache,
		directory: "models--" + strings.Replace(name, "/", "--", 1),
	}, err
}

func (r *repo) path(elem ...string) string {
	return filepath.Join(r.cache, r.directory, filepath.Join(elem...))
}

func (r *repo) list(ctx context.Context) (*revision, error) {
	if slices.Contains([]string{"1", "on", "yes", "true"}, strings.ToLower(os.Getenv("HF_HUB_OFFLINE"))) {
		return nil, errors.New("it has not been downloaded, and HF_HUB_OFFLINE is set")
	}
	var latest revision
	if err := files.GetJSON(ctx, r.endpoint+"/api/models/"+r.name+"/revision/main", r.token, &latest); err != nil {
		return nil, err
	}
	if !commitHash.MatchString(latest.Commit) {
		return nil, fmt.Errorf("%s named no commit", r.endpoint)
	}
	return &latest, nil
}

// explainRefusal speaks of both causes, since the hub answers alike for a private repository and a missing one.
func explainRefusal(err error) error {
	status, ok := errors.AsType[*files.StatusError](err)
	if ok && slices.Contains([]int{http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound}, status.Code) {
		return fmt.Errorf("%w; check the name, and for a gated or private model accept its terms and set HF_TOKEN", err)
	}
	return err
}

func (r *repo) fetch(ctx context.Context, m *Model, latest *revision, quant string, o Options) error {
	var names []string
	for _, f := range latest.Files {
		if filepath.IsLocal(f.Name) {
			names = append(names, f.Name)
		}
	}
	choice, err := chooseFiles(names, quant)
	if err != nil {
		return err
	}
	for _, name := range choice.all() {
		if err := r.fetchFile(ctx, latest.Commit, name, o); err != nil {
			return err
		}
	}
	choice.locate(m, r.path("snapshots", latest.Commit))

	// Other programs find the snapshot by this. warmkv does not need it, so a read-only cache may go without.
	_ = os.MkdirAll(r.path("refs"), 0o755)
	_ = os.WriteFile(r.path("refs", "main"), []byte(latest.Commit), 0o644)
	return nil
}

// remote asks the hub for a file's size and checksum.
func (r *repo) remote(ctx context.Context, commit, name string) (files.Remote, error) {
	address := func(elem ...string) string {
		return r.endpoint + (&url.URL{Path: "/" + path.Join(elem...)}).EscapedPath()
	}
	treeURL := address("api/models", r.name, "tree", commit, path.Dir(name))
	for entry, err := range files.ListPages[treeEntry](ctx, treeURL, r.token) {
		switch {
		case err != nil:
			return files.Remote{}, err
		case entry.Path != name:
		case entry.LFS.Size > 0 && !files.IsSHA256(entry.LFS.SHA256):
			// The hub lists a gated repository to anyone, but withholds its checksums.
			return files.Remote{}, fmt.Errorf("%s is gated: accept its terms at %s, and set HF_TOKEN to a token "+
				"of the account that accepted them", r.name, address(r.name))
		case files.IsSHA256(entry.LFS.SHA256):
			return files.Remote{
				Name: name, URL: address(r.name, "resolve", commit, name), Token: r.token,
				Size: entry.LFS.Size, SHA256: entry.LFS.SHA256,
			}, nil
		}
	}
	return files.Remote{}, fmt.Errorf("%s has no published checksum", name)
}

// A treeEntry is one file of a directory listing.
type treeEntry struct {
	Path string `json:"path"`
	LFS  struct {
		SHA256 string `json:"oid"`
		Size   int64  `json:"size"`
	} `json:"lfs"`
}

// fetchFile keeps the bytes under their hash, so that a new commit downloads only what changed.
func (r *repo) fetchFile(ctx context.Context, commit, name string, o Options) error {
	link := r.path("snapshots", commit, name)
	if _, err := os.Stat(link); err == nil {
		if err := quarantineIfCorrupt(ctx, link, o); !errors.Is(err, ErrCorrupt) {
			return err
		}
	}
	remote, err := r.remote(ctx, commit, name)
	if err != nil {
		return err
	}
	blob := r.path("blobs", remote.SHA256)
	return files.Once(ctx, link, filepath.Join(r.cache, ".locks", r.directory, remote.SHA256+".lock"), func() error {
		if _, err := os.Stat(blob); errors.Is(err, fs.ErrNotExist) {
			if err := files.Download(ctx, remote, blob, o.Progress); err != nil {
				return err
			}
			cacheDigest(o.Dir, blob, remote.SHA256)
		}
		target, err := filepath.Rel(filepath.Dir(link), blob)
		if err != nil {
			return err
		}
		os.Remove(link) // one whose blob was deleted
		if os.Symlink(target, link) != nil {
			return os.Link(blob, link) // Windows grants symbolic links to few users
		}
		return nil
	})
}

// quarantineIfCorrupt renames the blob behind link if its content differs from its name, so that it is downloaded
// again. It then returns ErrCorrupt.
func quarantineIfCorrupt(ctx context.Context, link string, o Options) error {
	expected := getBlobDigest(link)
	if !files.IsSHA256(expected) {
		return nil
	}
	actual, err := digest(ctx, link, o)
	if err != nil || actual == expected {
		return err
	}
	blob, err := filepath.EvalSymlinks(link)
	if err != nil {
		return err
	}
	if o.Progress != nil {
		fmt.Fprintf(o.Progress, "%s does not match its checksum: renaming it to *.corrupt\n", blob)
	}
	return cmp.Or(os.Rename(blob, blob+".corrupt"), ErrCorrupt)
}

// useCached takes the model from the newest snapshot that has all of it.
func (r *repo) useCached(m *Model, quant string) (found bool) {
	var newest time.Time
	snapshots, _ := os.ReadDir(r.path("snapshots")) // whatever cannot be read is not cached
	for _, entry := range snapshots {
		snapshot := r.path("snapshots", entry.Name())
		var names []string
		_ = fs.WalkDir(os.DirFS(snapshot), ".", func(name string, _ fs.DirEntry, _ error) error {
			if _, err := os.Stat(filepath.Join(snapshot, name)); err == nil {
				names = append(names, name)
			}
			return nil
		})
		choice, err := chooseFiles(names, quant)
		if info, statErr := entry.Info(); err == nil && statErr == nil && info.ModTime().After(newest) {
			choice.locate(m, snapshot)
			newest, found = info.ModTime(), true
		}
	}
	return found
}
