package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/warmkv/warmkv/bench/audit"
	"github.com/warmkv/warmkv/bench/peer"
	"github.com/warmkv/warmkv/server"
)

func init() {
	var (
		lab  labFlags
		opt  audit.Options
		keys string
	)
	cmd := &cobra.Command{
		Use:   "audit [-- flags for llama-server]",
		Short: "Test whether response times tell one API key what another has sent",
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			switch {
			case opt.Samples < audit.MinSamples || opt.Samples > 10_000:
				return fmt.Errorf("--samples must be from %d, the fewest that can detect anything, to 10000", audit.MinSamples)
			case opt.Letters < 128 || opt.Letters > 100_000:
				return errors.New("--letters must be from 128 to 100000")
			case lab.url != "" && keys == "":
				return errors.New("--url needs --api-keys, a file with two of your own keys for that server")
			case keys != "":
				if opt.Keys, err = server.ReadKeys(keys); err != nil {
					return err
				}
				if len(opt.Keys) < 2 || opt.Keys[0] == opt.Keys[1] {
					return fmt.Errorf("%s must begin with two different keys, one a line", keys)
				}
			}
			opt.Out, opt.Log = cmd.OutOrStdout(), cmd.ErrOrStderr()
			return lab.with(cmd, args, func(l *peer.Lab) error { return audit.Run(cmd.Context(), l, opt) })
		},
	}
	lab.add(cmd, "synth:15m")
	lab.addURL(cmd, "audit your own OpenAI-compatible server at this `URL`, and start none")
	cmd.Flags().StringVar(&keys, "api-keys", "", "a `file` whose first two keys are used")
	cmd.Flags().IntVar(&opt.Samples, "samples", 30, "probes of each kind")
	cmd.Flags().IntVar(&opt.Letters, "letters", 256, "a prompt's length, at about a token a letter")
	root.AddCommand(cmd)
}
