package llamacpp

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/warmkv/warmkv/internal/backend/models"
	"github.com/warmkv/warmkv/internal/enginetest"
)

const gibibyte = 1 << 30

func TestFit(t *testing.T) {
	for name, c := range map[string]struct {
		capacity            int64
		requested, expected layout
	}{
		"four whole contexts":                 {600_000, layout{}, layout{4, 131072}},
		"one whole context":                   {140_000, layout{}, layout{1, 131072}},
		"a shorter context":                   {40_000, layout{}, layout{1, 39936}},
		"a shorter context leaves more slots": {140_000, layout{Context: 32768}, layout{4, 32768}},
		"more slots share the capacity":       {40_000, layout{Slots: 2}, layout{2, 19456}},
		"no capacity":                         {0, layout{}, layout{1, minContext}},
	} {
		if actual := fit(c.requested, 1<<20, c.capacity); actual != c.expected {
			t.Errorf("%s: got %v, expected %v", name, actual, c.expected)
		}
	}
}

func TestKVCapacity(t *testing.T) {
	findModel := func(shape string) *models.Model {
		m, err := models.Find(t.Context(), enginetest.Model(t, shape), models.Options{Dir: t.TempDir()})
		if err != nil {
			t.Fatal(err)
		}
		m.Bytes = 5 * gibibyte
		return m
	}
	getCapacity := func(h host, ramFree int64, m *models.Model, f ...string) int64 {
		capacity, err := kvCapacity(h, ramFree, m, f, 1)
		if err != nil {
			t.Fatal(err)
		}
		return capacity
	}
	const bytesPerToken, ramFree = 512, 6 * gibibyte
	m, card := findModel("tiny"), host{gpus: []string{"card"}, gpuFree: 8 * gibibyte}
	if actual := getCapacity(host{}, ramFree, m); actual != gibibyte/4/bytesPerToken {
		t.Errorf("without a GPU, capacity is %d tokens", actual)
	}
	if actual := getCapacity(host{}, ramFree, m, "-ctk", "f32", "-ctv", "f32"); actual != gibibyte/8/bytesPerToken {
		t.Errorf("with f32 state, capacity is %d tokens", actual)
	}
	discrete := getCapacity(card, ramFree, m)
	if discrete < maxContext || discrete*bytesPerToken+m.Bytes+gpuReserve > card.gpuFree {
		t.Errorf("on a discrete GPU, capacity is %d tokens", discrete)
	}
	if actual := getCapacity(card, ramFree, m, "-fa", "off"); actual >= discrete {
		t.Errorf("the attention matrix takes no memory: %d tokens, and %d with flash attention", actual, discrete)
	}
	card.sharedMemory = true
	if actual := getCapacity(card, ramFree, m); actual > discrete/2 {
		t.Errorf("on shared memory, capacity is %d tokens of %d", actual, discrete)
	}
	// Five of this model's six layers have a sliding window.
	m = findModel("tiny-swa")
	if windowed, full := getCapacity(
		host{},
		ramFree,
		m,
	), getCapacity(
		host{},
		ramFree,
		m,
		"--swa-full",
	); windowed < 5*full {
		t.Errorf("capacity is %d tokens, and %d with --swa-full", windowed, full)
	}
}

func TestParseStartupLog(t *testing.T) {
	const (
		discrete = `  - Vulkan0 : Intel(R) UHD Graphics (16000 MiB, 15000 MiB free)
ggml_vulkan: 0 = Intel(R) UHD Graphics (Mesa) | uma: 1 | fp16: 1
load: skipping device Vulkan1 (RTX 3060) with id 0000:01:00.0 - already using device CUDA0 (RTX 3060) with the same id
load: using device CUDA0 (RTX 3060) (0000:01:00.0) - 11000 MiB free
`
		integrated = `ggml_vulkan: 0 = Intel(R) UHD Graphics (Mesa) | uma: 1 | fp16: 1
load: using device Vulkan0 (Intel(R) UHD Graphics) (unknown id) - 15000 MiB free
`
		metal      = "load: using device MTL0 (Apple M3) (unknown id) - 10922 MiB free\n"
		secondCard = "load: using device CUDA1 (RTX 4090) (0000:02:00.0) - 23000 MiB free\n"
	)
	for _, c := range []struct {
		log, user, gpus string
		freeMiB         int64
	}{
		{discrete, "", "RTX 3060", 11000},
		{discrete + secondCard, "", "RTX 3060,RTX 4090", 34000},
		{discrete, "-ngl 0", "", 0},
		{integrated, "", "Intel(R) UHD Graphics", 4096},
		{metal, "", "Apple M3", 4096},
	} {
		h := parseStartupLog(c.log, strings.Fields(c.user), 4*gibibyte)
		if strings.Join(h.gpus, ",") != c.gpus || h.gpuFree != c.freeMiB<<20 {
			t.Errorf("expected %q with %d MiB, got %+v", c.gpus, c.freeMiB, h)
		}
	}
}

func TestStartupLogIgnoresUserConfiguration(t *testing.T) {
	program, directory := enginetest.LlamaServer(t), t.TempDir()
	writeConfig(t, filepath.Join(directory, "llama", "config.ini"), "[*]\ndevice = absent\n")
	t.Setenv("XDG_CONFIG_HOME", directory)
	t.Setenv("LLAMA_ARG_DEVICE", "absent")
	log, err := readStartupLog(t.Context(), program, nil)
	if err != nil || !strings.Contains(log, "system_info") {
		t.Errorf("error %v, log:\n%s", err, log)
	}
	if _, err := readStartupLog(t.Context(), program, flags{"--device", "absent"}); err == nil {
		t.Error("--device did not reach the engine")
	}
}

func TestUserFlagsOverrideTuning(t *testing.T) {
	actual := tune(host{lacksAVX2: true}, true, flags{"-fa", "on"})
	if !slices.Equal(actual, flags{"--swa-full", "-fa", "on"}) {
		t.Errorf("got %v", actual)
	}
}

func TestCheckFlags(t *testing.T) {
	for flag := range strings.FieldsSeq(`-np --cache_ram --host=0.0.0.0 --context-shift -cdisk --cache-disk-max-size
		-no-kvu --kv-unified-preempt --kv-unified-per-slot --connect --agent --mcp-servers-json --fim-qwen-7b-spec
		--spec-synth-len --kv-offload-dir --no-chat-input-special --gpt-oss-20b-default`) {
		err := CheckFlags([]string{"-t", "2", flag})
		if err == nil || !strings.HasPrefix(err.Error(), flagName(flag)+" ") {
			t.Errorf("%s: got %v", flag, err)
		}
	}
	allowed := strings.Fields("-ctk q8_0 -ngl 99 --spec-default --no-kv-offload --model-draft d.gguf --no-agent")
	if err := CheckFlags(allowed); err != nil {
		t.Error(err)
	}
}

func writeConfig(t *testing.T, path, text string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
}

func TestCheckSystemConfig(t *testing.T) {
	path := filepath.Join(t.TempDir(), "config.ini")
	for _, c := range []struct{ config, args, expected string }{
		{"version = 1\r\n[*]\r\nport = 9000 ; comment\r\nthreads = 4\r\n[some/model:Q4]\r\ncache-disk = /x\r\n", "", ""},
		{"[*]\ncache-disk = /x\n", "", `sets "cache-disk" for every llama-server: the engine's disk cache`},
		{"LLAMA_ARG_CACHE_DISK = /x\n", "", "disk cache"},
		{"[default]\nrope-freq-base = 5\n", "", "Repeat it as a flag"},
		{"[default]\nrope-freq-base = 5\n", "--rope-freq-base 5", ""},
	} {
		writeConfig(t, path, c.config)
		err := checkSystemConfig([]string{path + ".absent", path}, strings.Fields(c.args))
		if (err == nil) != (c.expected == "") || err != nil && !strings.Contains(err.Error(), c.expected) {
			t.Errorf("%q: got %v, expected %q", c.config, err, c.expected)
		}
	}
}
