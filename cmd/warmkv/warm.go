package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/warmkv/warmkv/internal/warm"
)

func init() {
	var opt warm.Options
	cmd := &cobra.Command{
		Use:   "warm FILE...",
		Short: "Prefill documents or requests on a running server, ahead of use",
		Long: `Prefill documents or requests on a running server, ahead of use. "-" reads standard input.

A later request hits if it begins the same way and has the same API key. A document goes
in as the start of the system prompt, or with --as user as the start of the first message.
For a client that adds tools or a preamble of its own, warm one of its request bodies.
A file may hold several requests, as JSON Lines, a JSON array or a provider's batch file.`,
		Example: `  warmkv warm manual.txt --api-key "$OPENAI_API_KEY"
  warmkv warm request.json`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, names []string) error {
			for _, name := range names {
				if err := warmFile(cmd, name, opt); err != nil {
					return err
				}
			}
			return nil
		},
	}
	f := cmd.Flags()
	f.StringVar(&opt.Server, "server", "http://127.0.0.1:8640", "address of the running server")
	f.StringVar(&opt.APIKey, "api-key", "", "the key that your client sends; each key has its own cache")
	f.StringVar(
		(*string)(&opt.Form),
		"as",
		string(warm.Auto),
		"system, user or request; auto tells a request from a document",
	)
	f.StringVar(&opt.Model, "model", "", "which of the server's models to warm")
	f.StringVar(&opt.Salt, "cache-salt", "", "the cache_salt that your client sends")
	root.AddCommand(cmd)
}

func warmFile(cmd *cobra.Command, name string, opt warm.Options) error {
	src := cmd.InOrStdin()
	if name != "-" {
		f, err := os.Open(name)
		if err != nil {
			return err
		}
		defer f.Close()
		src = f
	}
	formNames := map[warm.Form]string{
		warm.System: "the system prompt", warm.User: "the first user message", warm.Request: "a request",
	}
	err := warm.File(cmd.Context(), name, src, opt, func(result warm.Result) error {
		r := result.Receipt
		_, err := fmt.Fprintf(cmd.OutOrStdout(), "Warmed %s as %s on %s: %d tokens, %d already cached, %.2f s.\n",
			strings.TrimSuffix(name+", "+result.Location, ", "), formNames[result.Form], r.Model,
			r.PromptTokens, r.ReusedTokens, r.TTFT/1000)
		return err
	})
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	tenant := "this API key"
	if opt.APIKey == "" {
		tenant = "no API key (if your client sends one, even a dummy, pass it with --api-key)"
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "It serves requests with %s.\n", tenant)
	return err
}
