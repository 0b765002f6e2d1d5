package install

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"
)

// A build is a kind of llama.cpp binary, named as conda-forge's build strings begin.
type build string

const (
	cuda13 build = "cuda13"
	cuda12 build = "cuda12"
	vulkan build = "vulkan"
	cpu    build = "cpu"
	metal  build = "metal" // macOS has one build, with Metal where the hardware has it
)

type machine struct {
	os, arch string  // as Go names them
	builds   []build // those that can run here, the fastest first
}

func detectMachine(ctx context.Context) machine {
	m := machine{os: runtime.GOOS, arch: runtime.GOARCH}
	if m.os == "darwin" {
		m.builds = []build{metal}
		return m
	}
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	// Without an NVIDIA driver this fails, and the report is empty.
	report, _ := exec.CommandContext(
		ctx,
		"nvidia-smi",
		"--query-gpu=driver_version,compute_cap",
		"--format=csv,noheader",
	).Output()
	m.builds = selectCUDABuilds(string(report))
	if hasVulkan() {
		m.builds = append(m.builds, vulkan)
	}
	m.builds = append(m.builds, cpu)
	return m
}

// selectCUDABuilds reads nvidia-smi's lines, such as "580.65.06, 8.9", and goes by the oldest card.
func selectCUDABuilds(report string) (builds []build) {
	for line := range strings.Lines(report) {
		var driver int
		var rest string
		var capability float64
		if _, err := fmt.Sscanf(line, "%d.%s %g", &driver, &rest, &capability); err != nil || driver < 525 {
			return nil
		}
		if driver < 580 || capability < 7.5 { // CUDA 13 left out cards before Turing
			return []build{cuda12}
		}
		builds = []build{cuda13, cuda12}
	}
	return builds
}

func hasVulkan() bool {
	pattern := "/dev/dri/renderD*"
	if runtime.GOOS == "windows" {
		pattern = filepath.Join(os.Getenv("SystemRoot"), "System32", "vulkan-1.dll") // graphics drivers install it
	}
	found, _ := filepath.Glob(pattern)
	return len(found) > 0
}
