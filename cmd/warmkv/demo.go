package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/warmkv/warmkv/bench/demo"
	"github.com/warmkv/warmkv/bench/peer"
	"github.com/warmkv/warmkv/internal/billing"
	"github.com/warmkv/warmkv/internal/warm"
)

func init() {
	var (
		lab    labFlags
		opt    demo.Options
		file   string
		tokens tokenCount
	)
	cmd := &cobra.Command{
		Use:   "demo [-- flags for llama-server]",
		Short: "Show cold against warm, measured here and now",
		RunE: func(cmd *cobra.Command, args []string) error {
			if opt.Tokens = int(tokens); cmd.Flags().Changed("tokens") && opt.Tokens < 128 {
				return errors.New("--tokens must be 128 or more")
			}
			if file != "" {
				f, err := os.Open(file)
				if err != nil {
					return err
				}
				defer f.Close()
				text, err := warm.ReadText(f)
				if err != nil {
					return fmt.Errorf("%s: %w", file, err)
				}
				opt.Document = string(text)
			}
			opt.Out, opt.Log = cmd.OutOrStdout(), cmd.ErrOrStderr()
			return lab.with(cmd, args, func(l *peer.Lab) error { return demo.Run(cmd.Context(), l, opt) })
		},
	}
	lab.add(cmd, "synth:135m")
	lab.addOllama(cmd)
	cmd.Flags().Var(&tokens, "tokens", "the document's length (default: what takes about 13 s cold)")
	cmd.Flags().StringVar(&file, "file", "", "use this text file as the document")
	cmd.Flags().StringVar(&lab.Price, "price", billing.DefaultPrice, "the hosted model whose prices make the bills")
	cmd.MarkFlagsMutuallyExclusive("tokens", "file")
	root.AddCommand(cmd)
}
