package report

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"runtime"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/shirou/gopsutil/v4/cpu"
	"github.com/shirou/gopsutil/v4/mem"

	"github.com/warmkv/warmkv/bench/peer"
	"github.com/warmkv/warmkv/internal/chat"
)

// A Machine is the hardware of a run.
type Machine struct {
	CPU    string `json:"cpu"`
	Cores  int    `json:"cores"`
	RAM    uint64 `json:"ram_bytes"`
	System string `json:"system"`
	Driver string `json:"gpu_driver,omitzero"`
}

// ThisMachine leaves out what the system does not tell.
func ThisMachine(ctx context.Context) Machine {
	m := Machine{Cores: runtime.GOMAXPROCS(0), System: runtime.GOOS + "/" + runtime.GOARCH}
	if cpus, _ := cpu.InfoWithContext(ctx); len(cpus) > 0 {
		m.CPU = cpus[0].ModelName
	}
	if v, err := mem.VirtualMemoryWithContext(ctx); err == nil {
		m.RAM = v.Total
	}
	if out, err := exec.CommandContext(ctx, "nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader", "--id=0").Output(); err == nil {
		m.Driver = strings.TrimSpace(string(out))
	}
	return m
}

// WithoutPaths keeps only the file names of any paths among a model's engine flags.
func WithoutPaths(m chat.Model) chat.Model {
	m.EngineFlags = slices.Clone(m.EngineFlags)
	for i, flag := range m.EngineFlags {
		if i > 0 && m.EngineFlags[i-1] == "--rpc" {
			flag = "HOSTS"
		}
		m.EngineFlags[i] = baseName(flag)
	}
	return m
}

func baseName(path string) string { return path[strings.LastIndexAny(path, `/\`)+1:] }

// NameWhatRan keeps only the models and the engine that have rows. Sizing the run starts
// the lab's own model and engine, even if no peer then uses them.
func (r *Result) NameWhatRan(lab *peer.Lab) {
	ran := func(peers ...string) bool {
		return slices.ContainsFunc(r.Rows, func(row *Row) bool { return slices.Contains(peers, row.Peer) })
	}
	if ran(peer.URL) {
		r.URLModel = strings.TrimSuffix(baseName(lab.URL.Model), ".gguf")
	}
	switch {
	case ran(peer.Warmkv, peer.NoDisk, peer.Llama, peer.LlamaNP1, peer.LlamaSPS0):
	case !ran(peer.Ollama, peer.WarmkvOllama):
		r.Model = chat.Model{}
	case lab.Main() == peer.Warmkv:
		r.Model.EngineBuild, r.Model.EngineFlags, r.Model.KVBytes = "Ollama", nil, 0
	}
}

// otherModel reports whether a row's model goes by another name than the local one.
func (r *Result) otherModel(row *Row) bool {
	return row.Peer == peer.URL && r.URLModel != "" && r.Model.Name != "" && !strings.EqualFold(r.URLModel, baseName(r.Model.Name))
}

// peerName is a row's peer as the tables show it.
func (r *Result) peerName(row *Row) string {
	if r.otherModel(row) {
		return fmt.Sprintf("%s (%s, not %s)", row.Peer, r.URLModel, r.Model.Name)
	}
	return row.Peer
}

// Setup describes the run in a few lines.
func (r *Result) Setup() []string {
	m := r.Machine
	machine := fmt.Sprintf("%s, %d cores, %s, %s", m.CPU, m.Cores, humanize.IBytes(m.RAM), m.System)
	lines := []string{"Client: " + machine}
	if r.Model.Name != "" {
		lines = r.localSetup(machine)
	}
	if r.URLModel != "" {
		lines = append(lines, "Model at --url: "+r.URLModel)
	}
	lines = append(lines, fmt.Sprintf("Run: warmkv %s, %s, --seed %d --turns %d", r.Version, r.Time.Format("2006-01-02"), r.Seed, r.Turns))
	if len(r.Failed) > 0 {
		lines = append(lines, "Failed: "+strings.Join(r.Failed, "; "))
	}
	if r.Interrupted {
		lines = append(lines, "Interrupted: only finished rounds are shown")
	}
	return lines
}

func (r *Result) localSetup(machine string) []string {
	model := r.Model
	gpu := cmp.Or(strings.Join(model.Devices, ", "), "no GPU in use")
	if r.Machine.Driver != "" {
		gpu += ", NVIDIA driver " + r.Machine.Driver
	}
	if len(model.Devices) > 0 {
		gpu += ", GPU layers " + r.flag("auto", "-ngl", "--gpu-layers", "--n-gpu-layers")
	}
	name, kv := model.Name, ""
	if model.Synthetic {
		name += " (random weights, real timings)"
	}
	if model.KVBytes > 0 { // Ollama does not tell
		kv = fmt.Sprintf(", KV type %s, %s of KV a token", r.flag("f16", "-ctk", "--cache-type-k"), size(float64(model.KVBytes)))
	}
	return []string{
		fmt.Sprintf("Machine: %s, %s", machine, gpu),
		fmt.Sprintf("Model: %s, %s%s", name, model.Quantization, kv),
		fmt.Sprintf("Engine: %s, flags: %s", model.EngineBuild, cmp.Or(strings.Join(model.EngineFlags, " "), "none")),
	}
}

// kvBytes is the state of one token on a row's peer, or 0 where it is not known.
func (r *Result) kvBytes(row *Row) int64 {
	if row.Peer == peer.URL {
		return 0
	}
	return r.Model.KVBytes
}

// flag returns the value that the engine was given under any of a flag's names.
func (r *Result) flag(value string, names ...string) string {
	for i, v := range r.Model.EngineFlags {
		if i > 0 && slices.Contains(names, r.Model.EngineFlags[i-1]) {
			value = v
		}
	}
	return value
}
