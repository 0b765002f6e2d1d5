//go:build unix

package install

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/json/v2"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"
)

const (
	cpuArchive    = "llama-b1-bin-ubuntu-x64.tar.gz"
	vulkanArchive = "llama-b1-bin-ubuntu-vulkan-x64.tar.gz"
	cudaArchive   = "llama-b1-bin-ubuntu-cuda-12.8-x64.tar.gz"

	noGPUScript          = "#!/bin/sh\necho '  BLAS: MKL (0 MiB, 0 MiB free)'\n"
	missingLibraryScript = "#!/bin/sh\necho libvulkan.so.1: cannot open shared object file >&2; exit 127\n"
	listsGPUScript       = `#!/bin/sh
case $1 in --list-devices) echo '  CUDA0: A card (8192 MiB, 8000 MiB free)'; exit;; --version) echo version: 1; exit;; esac
`
	oldDriverScript = listsGPUScript + "echo CUDA error: unsupported toolchain; echo backtrace; exit 134\n"

	// The client installs the script "sample", which is beside it.
	condaScript = `#!/bin/sh
PATH=/usr/bin:/bin
mkdir -p "$4/bin" && echo "$@" > "$4/bin/arguments" && cp "$(dirname "$0")/sample" "$4/bin/llama-server"
`
)

// A fixture is a Linux machine with its own PATH, clock and mock of llama.cpp's releases.
type fixture struct {
	*testing.T
	directory, sharedDirectory string
	workingScript              string // reports a GPU, and decodes with the real engine
	builds                     []build
	now                        time.Time
	log                        strings.Builder

	api      string
	tag      string
	archives map[string][]byte
	status   int  // of every response, if not 0
	corrupt  bool // archives differ from their checksums
	requests []string
}

func newFixture(t *testing.T, builds ...build) *fixture {
	cache, err := os.UserCacheDir()
	if err != nil {
		t.Fatal(err)
	}
	f := &fixture{
		T: t, directory: t.TempDir(), sharedDirectory: filepath.Join(cache, "warmkv"), builds: builds,
		now: time.Unix(1e9, 0), tag: "b1",
	}
	options := Options{Directory: f.sharedDirectory, Source: CondaSource}
	engine, err := FindLlamaServer(t.Context(), os.Getenv("WARMKV_LLAMA_SERVER"), options)
	if err != nil {
		t.Fatal(err)
	}
	f.workingScript = listsGPUScript + fmt.Sprintf("exec '%s' \"$@\"\n", engine)
	server := httptest.NewServer(f)
	t.Cleanup(server.Close)
	f.api = server.URL
	f.setPath(nil)
	return f
}

func (f *fixture) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	name := r.URL.Path[1:]
	f.requests = append(f.requests, name)
	result := listing{Tag: f.tag}
	switch {
	case f.status != 0:
		w.WriteHeader(f.status)
		return
	case name == "latest":
		result = listing{"v1", []asset{{Name: "nightly-tag.txt", URL: f.api + "/pointer"}}}
	case name == "tags/"+f.tag:
		for name, data := range f.archives {
			digest := fmt.Sprintf("sha256:%x", sha256.Sum256(data))
			result.Assets = append(result.Assets, asset{name, f.api + "/" + name, int64(len(data)), digest})
		}
	case name == "pointer":
		fmt.Fprintln(w, f.tag)
		return
	default:
		data := bytes.Clone(f.archives[name])
		if f.corrupt {
			data[4]++ // gzip's timestamp: the archive still unpacks
		}
		w.Write(data)
		return
	}
	if err := json.MarshalWrite(w, result); err != nil {
		f.Error(err)
	}
}

// setPath makes PATH hold only these scripts.
func (f *fixture) setPath(scripts map[string]string) string {
	directory := f.TempDir()
	for name, text := range scripts {
		if err := os.WriteFile(filepath.Join(directory, name), []byte(text), 0o755); err != nil {
			f.Fatal(err)
		}
	}
	f.Setenv("PATH", directory)
	return directory
}

func (f *fixture) newManager() *manager {
	m, err := newManager("llama-server", f.directory, &f.log, func(context.Context) []method {
		return listLlamaMethods(machine{"linux", "amd64", f.builds}, AnySource, &release{api: f.api}, f.sharedDirectory)
	})
	if err != nil {
		f.Fatal(err)
	}
	m.now = func() time.Time { return f.now }
	return m
}

// expectStart checks the method of the installation that a server would start with, and returns its program.
func (f *fixture) expectStart(method string) string {
	f.Helper()
	m := f.newManager()
	program, err := m.findProgram(f.Context())
	if err != nil {
		f.Fatal(err)
	}
	installed, err := m.readInstallation()
	if err != nil || installed.Method != method || installed.Program != program {
		f.Fatalf("got %+v, %v; expected %s. Log:\n%s", installed, err, method, &f.log)
	}
	return program
}

// tarball holds one file and a link to it, in a directory, as llama.cpp's archives do.
func tarball(name, text string) []byte {
	var out bytes.Buffer
	z := gzip.NewWriter(&out)
	w := tar.NewWriter(z)
	_ = w.WriteHeader(&tar.Header{Name: "top/", Typeflag: tar.TypeDir})
	_ = w.WriteHeader(&tar.Header{Name: "top/" + name + ".0", Typeflag: tar.TypeSymlink, Linkname: name})
	_ = w.WriteHeader(&tar.Header{Name: "top/" + name, Size: int64(len(text)), Mode: 0o755})
	_, _ = w.Write([]byte(text))
	w.Close()
	z.Close()
	return out.Bytes()
}

func TestExplicitProgramPrecedesPath(t *testing.T) {
	f := newFixture(t)
	bin := f.setPath(map[string]string{"llama-server": noGPUScript, "other": noGPUScript})
	for explicit, expected := range map[string]string{"": "llama-server", filepath.Join(bin, "other"): "other"} {
		if got, err := LlamaServer(t.Context(), explicit, f.directory, nil); got != filepath.Join(bin, expected) {
			t.Errorf("--llama-server %q gave %q, %v", explicit, got, err)
		}
	}
	_, err := LlamaServer(t.Context(), filepath.Join(bin, "absent"), f.directory, nil)
	if err == nil || !strings.Contains(err.Error(), "--llama-server") {
		t.Errorf("a wrong --llama-server gave %v", err)
	}
}

func TestReleasePrecedesConda(t *testing.T) {
	f := newFixture(t, cuda13, cuda12, cpu)
	f.setPath(map[string]string{"mamba": condaScript, "sample": noGPUScript})
	f.archives = map[string][]byte{
		cudaArchive:             tarball("llama-server", f.workingScript),
		"cudart-" + cudaArchive: tarball("libcudart.so", "runtime"),
	}
	program := f.expectStart("llama.cpp's cuda12 release")
	if text, err := os.ReadFile(filepath.Join(filepath.Dir(program), "libcudart.so.0")); string(text) != "runtime" {
		t.Errorf("the runtime is not beside the program: %v", err)
	}
	if entries, err := os.ReadDir(filepath.Join(f.directory, "engines")); len(entries) != 3 {
		t.Errorf("expected a directory, a manifest and a lock; got %v, %v", entries, err)
	}
	f.requests, f.now = nil, f.now.Add(2*retryInterval)
	if again := f.expectStart("llama.cpp's cuda12 release"); again != program || len(f.requests) > 0 {
		t.Errorf("the second start gave %q after requests %v", again, f.requests)
	}
}

func TestBuildThatCannotDecodeIsRejected(t *testing.T) {
	f := newFixture(t, cuda12, vulkan, cpu)
	f.archives = map[string][]byte{
		cudaArchive:   tarball("llama-server", oldDriverScript),
		vulkanArchive: tarball("llama-server", missingLibraryScript),
		cpuArchive:    tarball("llama-server", f.workingScript),
	}
	f.expectStart("llama.cpp's cpu release")
	for _, expected := range []string{"cannot decode a token: exit status 134: CUDA error", "libvulkan"} {
		if !strings.Contains(f.log.String(), expected) {
			t.Errorf("the log lacks %q:\n%s", expected, &f.log)
		}
	}
}

func TestFailedDownloadIsRetriedAfterADay(t *testing.T) {
	f := newFixture(t, cpu)
	f.status = http.StatusForbidden
	f.setPath(map[string]string{"mamba": condaScript, "sample": f.workingScript})
	f.archives = map[string][]byte{cpuArchive: tarball("llama-server", f.workingScript)}
	const conda = "conda-forge's llama.cpp>=9222[build=cpu*]"
	slower := f.expectStart(conda)
	for _, step := range []struct {
		elapsed      time.Duration
		requestCount int
	}{{time.Hour, 1}, {retryInterval, 2}, {time.Hour, 2}} {
		f.now = f.now.Add(step.elapsed)
		if f.expectStart(conda) != slower || len(f.requests) != step.requestCount {
			t.Fatalf("%+v: requests %v", step, f.requests)
		}
	}
	f.status, f.now = 0, f.now.Add(retryInterval)
	f.expectStart("llama.cpp's cpu release")
	if _, err := os.Stat(slower); err != nil {
		t.Errorf("the program of a running server was removed: %v", err)
	}
}

func TestUpdate(t *testing.T) {
	f := newFixture(t, cpu)
	f.setPath(map[string]string{"mamba": condaScript, "sample": f.workingScript})
	f.archives = map[string][]byte{cpuArchive: tarball("llama-server", f.workingScript)}
	// An installation without a manifest.
	first := filepath.Join(f.directory, "engines", "llama-server")
	if err := os.CopyFS(first, fstest.MapFS{
		"installed-from":   {Data: []byte("conda-forge's llama.cpp>=9222[build=cpu*]\n")},
		"bin/llama-server": {Data: []byte(f.workingScript), Mode: 0o755},
	}); err != nil {
		t.Fatal(err)
	}
	f.expectStart("conda-forge's llama.cpp>=9222[build=cpu*]")
	for _, step := range []struct {
		tag             string
		status          int
		changed, failed bool
	}{{"b1", 0, true, false}, {"b1", 0, false, false}, {"b2", 0, true, false}, {"b2", http.StatusForbidden, false, true}} {
		f.tag, f.status = step.tag, step.status
		installed, changed, err := f.newManager().update(t.Context())
		if changed != step.changed || (err != nil) != step.failed || installed.Tag != step.tag {
			t.Fatalf("%+v: got %+v, %t, %v", step, installed, changed, err)
		}
	}
	if _, err := os.Stat(first); err == nil {
		t.Error("two updates left the first installation")
	}
}

func TestWrongChecksumInstallsNothing(t *testing.T) {
	f := newFixture(t, cpu)
	f.archives, f.corrupt = map[string][]byte{cpuArchive: tarball("llama-server", f.workingScript)}, true
	_, err := f.newManager().findProgram(t.Context())
	if err == nil || !strings.Contains(err.Error(), "checksum") || strings.Contains(err.Error(), "\n") {
		t.Errorf("got %v, expected one line about the checksum", err)
	}
	if entries, err := os.ReadDir(filepath.Join(f.directory, "engines")); len(entries) != 1 {
		t.Errorf("expected only the lock; got %v, %v", entries, err)
	}
}

func TestFilterEnvironment(t *testing.T) {
	actual := FilterEnvironment(strings.Fields(
		"HOME=/h LLAMA_ARG_CACHE_DISK=/d LLAMA_ATTN_ROT_DISABLE=1 AIP_MODE=PREDICTION LLAMA_CACHE=/c GGML_X=1"))
	const expected = "HOME=/h LLAMA_CACHE=/c GGML_X=1 XDG_CONFIG_HOME=/dev/null XDG_CONFIG_DIRS=/h/.config:/etc/xdg"
	if strings.Join(actual, " ") != expected {
		t.Errorf("got %v", actual)
	}
}

func TestUnzip(t *testing.T) {
	var data bytes.Buffer
	z := zip.NewWriter(&data)
	_, _ = z.Create("bin/")
	w, _ := z.Create("../bin/llama-server.exe")
	_, _ = w.Write([]byte("program"))
	z.Close()
	archive, directory := filepath.Join(t.TempDir(), "a.zip"), t.TempDir()
	if err := os.WriteFile(archive, data.Bytes(), 0o644); err != nil {
		t.Fatal(err)
	}
	err := unpack(archive, directory)
	if text, _ := os.ReadFile(filepath.Join(directory, "llama-server.exe")); err != nil || string(text) != "program" {
		t.Fatalf("got %q, %v", text, err)
	}
}

func TestSelectAssets(t *testing.T) {
	var assets []asset
	for name := range strings.FieldsSeq(`cudart-llama-bin-win-cuda-12.4-x64.zip cudart-llama-bin-win-cuda-13.4-x64.zip
		llama-b1-bin-win-cuda-12.4-x64.zip llama-b1-bin-win-cuda-13.4-x64.zip llama-b1-bin-win-cpu-x64.zip
		llama-b1-bin-macos-arm64-kleidiai.tar.gz llama-b1-bin-macos-arm64.tar.gz llama-b1-bin-macos-x64.tar.gz
		llama-b1-bin-ubuntu-rocm-7.2-x64.tar.gz llama-b1-bin-ubuntu-vulkan-arm64.tar.gz llama-b1-bin-ubuntu-arm64.tar.gz`) {
		assets = append(assets, asset{Name: name})
	}
	for _, c := range []struct {
		os, arch string
		build    build
		expected []string
	}{
		{"windows", "amd64", cuda13, []string{"llama-b1-bin-win-cuda-13.4-x64.zip", "cudart-llama-bin-win-cuda-13.4-x64.zip"}},
		{"windows", "amd64", cpu, []string{"llama-b1-bin-win-cpu-x64.zip"}},
		{"darwin", "arm64", metal, []string{"llama-b1-bin-macos-arm64.tar.gz"}},
		{"linux", "arm64", cpu, []string{"llama-b1-bin-ubuntu-arm64.tar.gz"}},
		{"linux", "amd64", cpu, nil},
	} {
		var got []string
		for _, a := range selectAssets(assets, machine{os: c.os, arch: c.arch}, c.build) {
			got = append(got, a.Name)
		}
		if !slices.Equal(got, c.expected) {
			t.Errorf("%s/%s %s: got %v", c.os, c.arch, c.build, got)
		}
	}
}

func TestCUDABuilds(t *testing.T) {
	for report, expected := range map[string][]build{
		"":                                 nil,
		"No devices were found\n":          nil,
		"470.256.02, 6.1\n":                nil,
		"572.83, 8.9\r\n":                  {cuda12},
		"580.65.06, 9.0\n":                 {cuda13, cuda12},
		"580.65.06, 8.6\n580.65.06, 6.1\n": {cuda12},
	} {
		if got := selectCUDABuilds(report); !slices.Equal(got, expected) {
			t.Errorf("%q: got %v, expected %v", report, got, expected)
		}
	}
}
