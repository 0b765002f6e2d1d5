package install

import (
	"cmp"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// FilterEnvironment returns environ without the variables that change llama-server's settings, and with a
// configuration directory that contains no config.ini. The engine's settings then come from its command line.
func FilterEnvironment(environ []string) []string {
	values := map[string]string{}
	var filtered []string
	for _, entry := range environ {
		name, value, _ := strings.Cut(entry, "=")
		if runtime.GOOS == "windows" {
			name = strings.ToUpper(name)
		}
		values[name] = value
		if !changesSettings(name) {
			filtered = append(filtered, entry)
		}
	}
	// Of duplicate variables, os/exec uses the last.
	if runtime.GOOS == "windows" {
		// GPU drivers keep compiled kernels under APPDATA, so it must remain writable.
		return append(filtered, "APPDATA="+filepath.Join(values["APPDATA"], "warmkv"))
	}
	// The Vulkan loader searches XDG_CONFIG_DIRS too, so it still finds the user's drivers. llama-server does not.
	userDirectory := cmp.Or(values["XDG_CONFIG_HOME"], filepath.Join(values["HOME"], ".config"))
	return append(filtered, "XDG_CONFIG_HOME="+os.DevNull,
		"XDG_CONFIG_DIRS="+userDirectory+":"+cmp.Or(values["XDG_CONFIG_DIRS"], "/etc/xdg"))
}

// changesSettings is true for LLAMA_ARG_*, which stand for flags; for switches such as LLAMA_ATTN_ROT_DISABLE, which
// change the KV state; and for Vertex AI's AIP_*, which replace the port. The exceptions only locate downloads.
func changesSettings(name string) bool {
	return strings.HasPrefix(name, "AIP_") ||
		strings.HasPrefix(name, "LLAMA_") && !slices.Contains([]string{"LLAMA_CACHE", "LLAMA_HOME"}, name)
}
