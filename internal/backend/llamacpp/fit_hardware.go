package llamacpp

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/warmkv/warmkv/internal/backend/synth"
)

// A host describes the hardware that the engine will use.
type host struct {
	gpus         []string // descriptions
	gpuFree      int64    // bytes, over all of gpus
	sharedMemory bool     // the GPUs allocate from system RAM
	lacksAVX2    bool     // an x86 build without AVX2
}

// survey asks the engine which devices it selects under the user's flags. If the engine cannot tell, survey logs
// the cause and describes a host without a GPU; an engine that cannot run reports its own error when it is started.
func (l *library) survey(ctx context.Context) host {
	log, err := readStartupLog(ctx, l.Program, l.Flags)
	if err != nil {
		l.Log.Warn("GPU detection failed: sizing the context for system RAM", "error", err)
	}
	return parseStartupLog(log, l.Flags, l.FreeMemory())
}

// deviceFlags each take one value and affect which devices the engine selects.
var deviceFlags = [][]string{{"--rpc"}, {"-dev", "--device"}, {"-sm", "--split-mode"}, {"-mg", "--main-gpu"}}

// startupAttempts allows for the engine exiting before its log thread has flushed, as 1 run in 20 does.
const startupAttempts = 8

// readStartupLog has the engine load a GGUF file without hyperparameters, which fails right after device selection.
// --list-devices is no substitute: it lists a card once per backend, and integrated GPUs that will not be used.
func readStartupLog(ctx context.Context, program string, user flags) (log string, err error) {
	stub, err := os.CreateTemp("", "warmkv-*.gguf")
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, os.Remove(stub.Name())) }()
	if err := errors.Join(synth.NewStubFile().Write(stub), stub.Close()); err != nil {
		return "", err
	}
	args := flags{"-m", stub.Name(), "--host", "127.0.0.1", "--port", "0", "--verbose", "--fit", "off"}
	for _, names := range deviceFlags {
		if value := user.value(names...); value != "" {
			args = append(args, names[0], value)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for range startupAttempts {
		cmd := exec.CommandContext(ctx, program, args...)
		cmd.Env = engineEnvironment()
		var output []byte
		output, err = cmd.CombinedOutput()
		if strings.Contains(string(output), "error loading model") {
			return string(output), nil // the expected exit status is 1
		}
	}
	return "", errors.Join(fmt.Errorf("%s exited before it selected its devices", program), err)
}

var (
	// A device has a name, a description, an id and a count of free MiB.
	selectedDeviceLine = regexp.MustCompile(`(?m)using device (\S+) \((.*)\) \([^()]*\) - (\d{1,9}) MiB free`)
	integratedGPULine  = regexp.MustCompile(`ggml_vulkan: (\d+) = .* \| uma: 1`)
)

func parseStartupLog(log string, user flags, ramFree int64) host {
	h := host{lacksAVX2: strings.Contains(log, "SSE3 = 1") && !strings.Contains(log, "AVX2 = 1")}
	if user.value("-ngl", "--gpu-layers", "--n-gpu-layers") == "0" {
		return h
	}
	integrated := map[string]bool{}
	for _, match := range integratedGPULine.FindAllStringSubmatch(log, -1) {
		integrated["Vulkan"+match[1]] = true
	}
	for _, match := range selectedDeviceLine.FindAllStringSubmatch(log, -1) {
		name := match[1]
		freeMiB, err := strconv.ParseInt(match[3], 10, 64)
		if err != nil || freeMiB == 0 {
			continue
		}
		h.gpus = append(h.gpus, match[2])
		h.gpuFree += freeMiB << 20
		isMetal := strings.HasPrefix(name, "MTL") || strings.HasPrefix(name, "Metal")
		h.sharedMemory = h.sharedMemory || isMetal || integrated[name]
	}
	if h.sharedMemory {
		// These devices report a working-set limit, which ignores other processes.
		h.gpuFree = min(h.gpuFree, ramFree)
	}
	return h
}
