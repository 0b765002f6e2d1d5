package install

import (
	"context"
	"os/exec"
)

// oldestBuild is the oldest llama.cpp that warmkv is tested with.
const oldestBuild = "9222"

// listCondaMethods returns one method if a conda client is on PATH, else none.
// The channel is given by name alone, so that the user's mirror settings apply.
func listCondaMethods(spec string, verify func(ctx context.Context, program string) error) []method {
	for _, name := range []string{"micromamba", "mamba", "conda"} {
		client, err := exec.LookPath(name)
		if err != nil {
			continue
		}
		download := func(ctx context.Context, directory string) error {
			_, err := runProgram(ctx, client,
				"create", "--yes", "--prefix", directory, "--override-channels", "--channel", "conda-forge", spec)
			return err
		}
		return []method{{name: "conda-forge's " + spec, download: download, verify: verify}}
	}
	return nil
}

func (b build) formatCondaSpec(m machine) string {
	spec := "llama.cpp>=" + oldestBuild
	if m.os == "darwin" { // the solver prefers Metal where there is one
		return spec
	}
	return spec + "[build=" + string(b) + "*]"
}
