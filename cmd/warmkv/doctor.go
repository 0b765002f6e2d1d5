package main

import (
	"cmp"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/jedib0t/go-pretty/v6/text"
	"github.com/spf13/cobra"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/internal/service"
)

func init() {
	f := newServiceFlags()
	cmd := &cobra.Command{
		Use: "doctor [--model M] [-- flags for llama-server]", Short: "Check the engine and a model, and say what the budgets hold", Args: f.takeEngineFlags,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if len(f.models) == 0 {
				f.models = []string{"synth:tiny"}
				defer fmt.Fprintln(cmd.OutOrStdout(), "Add --model to check a model of your own.")
			}
			return f.briefly(cmd.Context(), func(s *service.Service) error { return examine(cmd, s) })
		},
	}
	f.addEngine(cmd.Flags())
	root.AddCommand(cmd)
}

func examine(cmd *cobra.Command, s *service.Service) error {
	list, err := s.Models(cmd.Context())
	if err != nil {
		return err
	}
	for _, listed := range list {
		if err := s.Load(cmd.Context(), &chat.Request{Model: listed.Name}); err != nil {
			return err
		}
		m, err := s.Model(cmd.Context(), listed.Name)
		if err != nil {
			return err
		}
		if m.Task != chat.TaskChat {
			printRows(cmd.OutOrStdout(), m, listEncoderRows(m))
			continue
		}
		supportsTools, err := s.SupportsTools(cmd.Context(), listed.Name)
		if err != nil {
			return err
		}
		printDiagnosis(cmd.OutOrStdout(), m, supportsTools, s.Stats())
	}
	return nil
}

func printDiagnosis(w io.Writer, m chat.Model, supportsTools bool, stats chat.Stats) {
	holds := func(budget int64) string {
		switch {
		case m.NoRestores != "":
			return "unused: " + m.NoRestores
		case budget == 0:
			return "off"
		}
		return fmt.Sprintf("%s, about %s tokens", humanize.IBytes(uint64(budget)), humanize.Comma(budget/m.KVBytes))
	}
	transfer, tools := string(m.Transfer), "supported"
	if m.TransferReason != "" {
		transfer += "; no connector, because " + m.TransferReason
	}
	if !supportsTools {
		tools = "not in this model's chat template: a request with tools is refused"
	}
	printRows(w, m, []table.Row{
		{"Model memory", m.Memory},
		{"Tool calls", tools},
		{"State transfer", transfer},
		{"KV per token", humanize.IBytes(uint64(m.KVBytes))},
		{"Slots", fmt.Sprintf("%d of %s tokens", m.Slots, humanize.Comma(int64(m.Context)))},
		{"RAM tier", holds(stats.RAMBudget)},
		{"Disk tier", holds(stats.DiskBudget)},
	})
}

func listEncoderRows(m chat.Model) []table.Row {
	rows := []table.Row{{"Task", m.Task}, {"Input limit", humanize.Comma(int64(m.Context)) + " tokens"}}
	if m.Task == chat.TaskEmbedding {
		rows = append(rows, table.Row{"Dimensions", m.Dimensions})
	}
	return rows
}

// printRows prints the rows that every model has, and then taskRows.
func printRows(w io.Writer, m chat.Model, taskRows []table.Row) {
	name := m.Name
	if m.Synthetic {
		name += " (random weights)"
	}
	t := table.NewWriter()
	t.SetColumnConfigs([]table.ColumnConfig{{Number: 2, WidthMax: 90, WidthMaxEnforcer: text.WrapSoft}})
	t.SetStyle(table.StyleLight)
	t.AppendRows([]table.Row{
		{"warmkv", fmt.Sprintf("%s, %s/%s", version, runtime.GOOS, runtime.GOARCH)},
		{"Engine", m.EngineBuild},
		{"Engine flags", cmp.Or(strings.Join(m.EngineFlags, " "), "none")},
		{"GPU", cmp.Or(strings.Join(m.Devices, ", "), "none in use")},
		{"Free memory", humanize.IBytes(uint64(freeMemory()))},
		{"Model", fmt.Sprintf("%s: %s, %s, %s", name, m.Architecture, m.Quantization, humanize.IBytes(uint64(m.Bytes)))},
	})
	t.AppendRows(taskRows)
	fmt.Fprintln(w, t.Render())
	if slices.Contains(m.EngineFlags, "f32") && len(m.Devices) == 0 {
		fmt.Fprintln(w, "warmkv chooses an f32 KV cache for engine builds without AVX2. If this processor has AVX2, llama.cpp's own release is faster.")
	}
}
