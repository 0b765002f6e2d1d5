package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/warmkv/warmkv/bench"
	"github.com/warmkv/warmkv/bench/peer"
	"github.com/warmkv/warmkv/bench/report"
	"github.com/warmkv/warmkv/bench/workload"
	"github.com/warmkv/warmkv/internal/billing"
)

func init() {
	var (
		lab               labFlags
		opt               bench.Options
		traces, workloads []string
		out               string
	)
	cmd := &cobra.Command{
		Use:   "bench [-- flags for llama-server]",
		Short: "Run workloads on warmkv and on the engines alone",
		Long:  "Run workloads on warmkv and on the engines alone.\n\nWorkloads (* only when named):\n" + workloadList(),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if opt.Turns < 1 || opt.Turns > 1000 || opt.Repeats < 0 {
				return errors.New("--turns must be from 1 to 1000, and --repeats cannot be negative")
			}
			if opt.Workloads, err = parseWorkloads(workloads); err != nil {
				return err
			}
			if opt.Sessions, err = workload.ReadSessions(traces); err != nil {
				return err
			}
			if !cmd.Flags().Changed("seed") {
				opt.Seed = uint64(rand.Uint32())
			}
			if err := report.CheckFree(out); err != nil {
				return fmt.Errorf("--out: %w", err)
			}
			// A folder that cannot be made should not cost a whole run.
			if info, err := os.Stat(out); err != nil || !info.IsDir() {
				if err := os.MkdirAll(out, 0o755); err != nil {
					return err
				}
				defer os.Remove(out) // which fails, as it should, once there are results in it
			}
			opt.Version, opt.Log = version, cmd.ErrOrStderr()
			return lab.with(cmd, args, func(l *peer.Lab) error {
				result, err := bench.Run(cmd.Context(), l, opt)
				if result == nil || len(result.Rows) == 0 {
					return errors.Join(err, cmd.Context().Err())
				}
				result.Print(cmd.OutOrStdout())
				if saving := result.Save(out); saving != nil {
					return errors.Join(err, saving)
				}
				fmt.Fprintf(opt.Log, "\nSaved in %s: report.html and result.{json,csv,md,png}\n", out)
				return err
			})
		},
	}
	lab.add(cmd, "synth:15m")
	lab.addOllama(cmd)
	lab.addURL(cmd, "add the OpenAI-compatible server at this `URL` as a peer")
	f := cmd.Flags()
	f.StringVar(&lab.URL.Key, "url-key", "", "the API key for --url; WARMKV_URL_KEY keeps it out of the process list")
	f.StringSliceVarP(&workloads, "workload", "w", nil, "what to run, each `NAME[:SIZE]` with a size such as 2000, 32Ki or max")
	f.StringSliceVar(&opt.Peers, "peers", nil, "any of "+strings.Join(peer.Names, ", "))
	f.IntVar(&opt.Repeats, "repeats", 0, "rounds on each peer (default 3, or fewer to fit --time)")
	f.IntVar(&opt.Turns, "turns", 8, "turns of each conversation or session")
	f.DurationVar(&opt.Time, "time", 5*time.Minute, "how long to aim for, where sizes are left open")
	f.Uint64Var(&opt.Seed, "seed", 0, "for the text (default: a new one)")
	f.StringSliceVar(&traces, "trace", nil, "Weka session `files` for the traces workload, or a folder whose first six are used")
	f.StringSliceVar(&opt.Prices, "price", []string{billing.DefaultPrice}, "hosted `models` whose prices the sweep shows")
	f.StringVar(&out, "out", "warmkv-bench-"+time.Now().Format("20060102-150405"), "the `folder` for the results, which must hold no earlier ones")
	f.Lookup("out").DefValue = "warmkv-bench-DATE-TIME"

	cmd.AddCommand(&cobra.Command{
		Use:   "compare A B",
		Short: "Set two results side by side; each is a result.json or its folder",
		Args:  cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			a, err := report.Read(args[0])
			if err != nil {
				return err
			}
			b, err := report.Read(args[1])
			if err == nil {
				report.Compare(cmd.OutOrStdout(), a, b)
			}
			return err
		},
	})
	root.AddCommand(cmd)
}

func parseWorkloads(specs []string) (choices []bench.Choice, err error) {
	for _, spec := range specs {
		var tokens tokenCount
		name, size, sized := strings.Cut(spec, ":")
		if size == "max" {
			tokens = bench.Longest
		} else if sized {
			if err := tokens.Set(size); err != nil {
				return nil, fmt.Errorf("--workload %s: %w", spec, err)
			}
		}
		choices = append(choices, bench.Choice{Name: name, Tokens: int(tokens)})
	}
	return choices, nil
}

func workloadList() string {
	var lines []string
	for _, w := range workload.All {
		if w.Extra {
			w.Name += "*"
		}
		lines = append(lines, fmt.Sprintf("  %-12s %s", w.Name, w.About))
	}
	return strings.Join(lines, "\n")
}
