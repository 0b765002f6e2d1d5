package llamacpp

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"gopkg.in/ini.v1"

	"github.com/warmkv/warmkv/internal/backend/install"
)

// engineEnvironment returns the environment for llama-server, in which neither a variable nor the user's
// config.ini changes its settings.
func engineEnvironment() []string { return install.FilterEnvironment(os.Environ()) }

// listSystemConfigPaths returns the files that llama-server reads whatever its environment is.
func listSystemConfigPaths() []string {
	root := "/etc"
	if runtime.GOOS == "windows" {
		root = os.Getenv("PROGRAMDATA")
	}
	return []string{filepath.Join(root, "llama.cpp", "config.ini"), filepath.Join(root, "llama", "config.ini")}
}

// inertSettings either do not affect KV state or output, or are always overridden by warmkv's command line.
const inertSettings = "version m model np parallel n-parallel c ctx-size host port cram cache-ram ctxcp " +
	"ctx-checkpoints jinja to timeout t tb threads* log-colors log-prefix log-timestamps models-* hf-token offline"

// checkSystemConfig rejects a setting that would reach the engine without passing the flag guard and the
// fingerprint. A setting that args repeats is accepted, because the command line takes precedence.
func checkSystemConfig(paths []string, args flags) error {
	for _, path := range paths {
		config, err := ini.LoadSources(ini.LoadOptions{Loose: true, KeyValueDelimiters: "="}, path)
		if err != nil {
			return fmt.Errorf("reading %s, which llama-server applies: %w", path, err)
		}
		for _, section := range config.Sections() {
			if !slices.Contains([]string{ini.DefaultSection, "default", "*"}, section.Name()) {
				continue // a preset for one model of llama-server's router
			}
			for _, key := range section.KeyStrings() {
				if problem := checkSetting(key, args); problem != "" {
					return fmt.Errorf("%s sets %q for every llama-server: %s, or move it to the config.ini "+
						"in your own configuration directory, which warmkv hides from the engine", path, key, problem)
				}
			}
		}
	}
	return nil
}

// checkSetting takes a key in any of its spellings: a flag without dashes, or an environment variable.
func checkSetting(key string, args flags) (problem string) {
	name := key
	if strings.HasPrefix(key, "LLAMA_") {
		name = flagName(strings.ToLower(strings.TrimPrefix(strings.TrimPrefix(key, "LLAMA_"), "ARG_")))
	}
	if matchesFlag(inertSettings, name) || args.has("-"+name, "--"+name, "--no-"+name) {
		return ""
	}
	if reason := findRejection("--"+name) + findRejection("-"+name); reason != "" {
		return reason + ". Remove it"
	}
	return "the cache's fingerprint would not cover it. Repeat it as a flag after --"
}
