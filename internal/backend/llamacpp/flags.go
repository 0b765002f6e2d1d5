package llamacpp

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/warmkv/warmkv/internal/backend/models"
)

// A flagRule rejects the llama-server flags that match one of its space-separated path.Match patterns.
type flagRule struct{ patterns, reason string }

// forbiddenFlags covers common/arg.cpp of llama.cpp 13749. A pattern covers a family, so that it also rejects
// members that later builds add. Every other flag is passed on and is part of the cache fingerprint.
var forbiddenFlags = []flagRule{
	{"-m --model -mu --model-url -hf -hfr --hf-repo -hff --hf-file -dr --docker-repo", "use warmkv's --model"},
	{"--models-* --no-models-* --service-sock", "warmkv loads the models; repeat its --model"},
	{"--fim-* --gpt-oss-* --vision-*-default --embd-*-default",
		"a preset replaces the model, the port and the context size; use warmkv's --model"},
	{"-mmu --mmproj-url", "the cache is keyed by the projector's content; download it and pass --mmproj FILE"},
	{"-np --parallel", "use warmkv's --slots"},
	{"-c --ctx-size --kv-unified-per-slot", "use warmkv's --ctx"},
	{"-kvu -no-kvu --kv-unified* --no-kv-unified*", "warmkv allocates the KV buffer; use its --slots and --ctx"},
	{"--host --port --reuse-port --api-key --api-key-file --api-prefix --ssl-* --cors-* --no-slots --connect*",
		"warmkv keeps the engine private; use its --listen and --api-keys"},
	{"--slot-save-path", "use warmkv's --cache-dir"},
	{
		"-cram --cache-ram --cache-idle-slots",
		"the engine's RAM cache does not isolate tenants; use warmkv's --ram-budget",
	},
	{"-cdisk --cache-disk*", "the engine's disk cache does not isolate tenants; use warmkv's --disk-budget"},
	{"--kv-offload-dir --log-prompts-dir", "it writes tenants' prompts or KV state to disk outside warmkv's cache"},
	{"--no-cache-prompt", "it disables prefix reuse; send cache_prompt: false in a request instead"},
	{"-ctxcp --ctx-checkpoints --swa-checkpoints",
		"the engine's checkpoints outlive a restore and would load another conversation's state"},
	{"--context-shift --cache-reuse", "shifted KV state gives different output from a cold run"},
	{"--spec-synth-*", "it accepts draft tokens without verifying them"},
	{"--no-jinja --no-chat-input-special", "the engine would see different tokens from those that warmkv caches"},
	{"--sleep-idle-seconds", "use warmkv's --idle-unload"},
	{"--media-path --media-allow-* --path --tools* -ag --agent --mcp-* --ui-mcp-* " +
		"--webui-mcp-* --allow-unauthenticated-*",
		"requests must not reach files, programs or other hosts"},
	{"--embedding --embeddings --rerank --reranking", "it disables completions"},
	{"-h --help --usage --version -cl --cache-list --completion-bash --list-devices",
		"the engine would print and exit; run llama-server with it directly"},
}

// CheckFlags returns an error that names the first flag in args, or the first setting in a system-wide
// config.ini, that warmkv cannot run llama-server with.
func CheckFlags(args []string) error {
	for _, arg := range args {
		if reason := findRejection(flagName(arg)); reason != "" {
			return fmt.Errorf("%s cannot be passed to llama-server: %s", flagName(arg), reason)
		}
	}
	return checkSystemConfig(listSystemConfigPaths(), args)
}

// findRejection returns the reason that the flag is forbidden, or "".
func findRejection(name string) string {
	for _, rule := range forbiddenFlags {
		if matchesFlag(rule.patterns, name) {
			return rule.reason
		}
	}
	return ""
}

func matchesFlag(patterns, name string) bool {
	return slices.ContainsFunc(strings.Fields(patterns), func(pattern string) bool {
		matched, err := path.Match(pattern, name)
		return matched && err == nil
	})
}

// flagName normalizes arg as the engine does, and strips any "=value".
func flagName(arg string) string {
	name, _, _ := strings.Cut(arg, "=")
	return strings.ReplaceAll(name, "_", "-")
}

// flags is a command line for llama-server.
type flags []string

func (f flags) has(names ...string) bool {
	return slices.ContainsFunc(f, func(arg string) bool { return slices.Contains(names, flagName(arg)) })
}

// value returns the argument after the last of the named flags, or "".
func (f flags) value(names ...string) string {
	for i := len(f) - 2; i >= 0; i-- {
		if slices.Contains(names, flagName(f[i])) {
			return f[i+1]
		}
	}
	return ""
}

// without drops the named flags, each with its one value.
func (f flags) without(names ...string) (rest flags) {
	for i := 0; i < len(f); i++ {
		if slices.Contains(names, flagName(f[i])) {
			i++
		} else {
			rest = append(rest, f[i])
		}
	}
	return rest
}

// tune prepends the host-specific flags to user, omitting those that user overrides. fullWindow adds --swa-full.
func tune(h host, fullWindow bool, user flags) (f flags) {
	// Without AVX2, flash attention takes over 100 ms for each token of a short batch, and a hit is a short batch.
	overridden := user.has("-fa", "--flash-attn", "-ctk", "--cache-type-k", "-ctv", "--cache-type-v")
	if h.lacksAVX2 && len(h.gpus) == 0 && !overridden {
		f = append(f, "-fa", "off", "-ctk", "f32", "-ctv", "f32")
	}
	if fullWindow && !user.has("--swa-full") {
		f = append(f, "--swa-full")
	}
	return append(f, user...)
}

// kvBytes is the memory that a token takes, given its count of K and V values.
func (f flags) kvBytes(elements int64) int64 {
	bytesPerPair := models.GetElementSize(f.value("-ctk", "--cache-type-k")) +
		models.GetElementSize(f.value("-ctv", "--cache-type-v"))
	return max(1, int64(float64(elements)*bytesPerPair/2))
}

// drafts reports whether a draft model keeps KV state of its own.
func (f flags) drafts() bool {
	return f.has("-md", "--model-draft", "--spec-draft-model", "-hfd", "-hfrd", "--hf-repo-draft", "--spec-draft-hf") ||
		strings.Contains(f.value("--spec-type"), "draft")
}
