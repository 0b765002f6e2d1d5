package main

import (
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/warmkv/warmkv/internal/billing"
	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/internal/compare"
	"github.com/warmkv/warmkv/internal/service"
	"github.com/warmkv/warmkv/server"
	"github.com/warmkv/warmkv/server/wire"
)

func init() {
	var model, price, pricesFile string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "explain A.json B.json",
		Short: "Say why request B misses the cache after request A",
		Long: `Say why request B misses the cache after request A: the place, the cause, the price and the fix.

Each file is a request body in any protocol that warmkv serves. Without --model no engine is
needed, and characters are counted. With it, the model's own template and tokens are used.`,
		Example: `  warmkv explain turn1.json turn2.json
  warmkv explain turn1.json turn2.json --model model.gguf --json`,
		Args: cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, paths []string) error {
			prices, err := readPrices(pricesFile)
			if err != nil {
				return err
			}
			ledger, err := billing.NewLedger(prices, price)
			if err != nil {
				return err
			}
			var pair [2]*chat.Request
			for i, path := range paths {
				if pair[i], err = readRequest(path); err != nil {
					return err
				}
			}
			var report compare.Report
			if model == "" {
				report = compare.Characters(pair, ledger)
			} else if err := withService(cmd.Context(), model, func(s *service.Service) (err error) {
				report, err = compare.Tokens(cmd.Context(), s, pair, ledger)
				return err
			}); err != nil {
				return err
			}
			text := []byte(report.String())
			if asJSON {
				if text, err = wire.Marshal(report); err != nil {
					return err
				}
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s\n", text)
			return err
		},
	}
	f := cmd.Flags()
	f.StringVar(&model, "model", "", "render and tokenize with this model, and estimate the time lost on this machine")
	f.StringVar(&price, "price", "", "the hosted model whose prices and cache rules apply (default: the one that the request names)")
	f.StringVar(&pricesFile, "prices", "", "price file that adds or overrides models")
	f.BoolVar(&asJSON, "json", false, "print JSON")
	root.AddCommand(cmd)
}

func readRequest(path string) (*chat.Request, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	body, err := io.ReadAll(io.LimitReader(f, wire.MaxBodyBytes+1))
	if err != nil {
		return nil, err
	}
	if len(body) > wire.MaxBodyBytes {
		return nil, fmt.Errorf("%s is over the limit of %d MiB for a request", path, wire.MaxBodyBytes>>20)
	}
	req, err := server.ParseRequest(body)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return req, nil
}
