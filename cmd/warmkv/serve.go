package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"runtime/debug"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/warmkv/warmkv/internal/billing"
	"github.com/warmkv/warmkv/internal/service"
	"github.com/warmkv/warmkv/server"
)

type serveFlags struct {
	*serviceFlags
	listen, apiKeys string
	ownerSecretFile string
	printOwnerLink  bool
	config          server.Config
}

const (
	defaultListenAddress = "127.0.0.1:8640"
	// drainTimeout is how long running requests may continue after a signal.
	drainTimeout = 30 * time.Second
)

func init() { root.AddCommand(newServeCommand(), newPageCommand()) }

func newServeCommand() *cobra.Command {
	f := serveFlags{serviceFlags: newServiceFlags()}
	cmd := &cobra.Command{
		Use:   "serve (--model M | --ollama URL) [-- flags for llama-server]",
		Short: "Serve models, and skip the prefill of repeated prefixes",
		Example: "  warmkv serve --model ./model.gguf\n" +
			"  warmkv serve --model ollama:llama3.2 --ctx 32768 -- -ctk q8_0",
		Args: f.takeEngineFlags, RunE: f.serve,
	}
	set := cmd.Flags()
	f.addEngine(set)
	f.addServing(set)
	set.StringVar(
		&f.listen,
		"listen",
		defaultListenAddress,
		"the address to serve on; beyond loopback it needs --api-keys",
	)
	set.StringVar(&f.apiKeys, "api-keys", "", "a file of the API keys to accept, one a line")
	set.StringSliceVar(&f.config.AllowOrigins, "allow-origin", nil, "a web origin that may call the server")
	set.StringSliceVar(&f.config.AllowHosts, "allow-host", nil, "a host name by which the server may be reached")
	addOwnerSecretFlag(set, &f.ownerSecretFile)
	set.BoolVar(&f.printOwnerLink, "print-owner-link", false, "print the owner's link even if stdout is not a terminal")
	return cmd
}

func (f *serviceFlags) takeEngineFlags(cmd *cobra.Command, args []string) error {
	if len(args) > 0 && cmd.ArgsLenAtDash() != 0 {
		return fmt.Errorf("unexpected %q: a model goes after --model, and flags for llama-server after --", args[0])
	}
	f.engineFlags = args
	return nil
}

func (f *serveFlags) serve(cmd *cobra.Command, _ []string) (err error) {
	if err := f.configure(); err != nil {
		return err
	}
	// The port is taken first, so that a busy one is reported before a model is fetched and loaded.
	listener, err := net.Listen("tcp", f.listen)
	if err != nil {
		return fmt.Errorf("%w; stop what uses that address, or choose another with --listen", err)
	}
	defer listener.Close()
	addr := *listener.Addr().(*net.TCPAddr)
	if u := f.config.OllamaUpstream; u != nil && leadsTo(cmd.Context(), u, addr) {
		return fmt.Errorf("--ollama %s is warmkv's own address; give Ollama's, usually http://127.0.0.1:11434, "+
			"and another to --listen", u.Redacted())
	}
	if !addr.IP.IsLoopback() && f.config.APIKeys == nil {
		return fmt.Errorf("--listen %s is open to other machines, so it needs --api-keys FILE", f.listen)
	}
	baseURL, err := formatBaseURL(addr.String())
	if err != nil {
		return err
	}

	f.config.Log = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
	return f.run(cmd.Context(), f.config.Prices, f.config.Log, func(s *service.Service) error {
		debug.FreeOSMemory() // finding a model may have read its whole vocabulary
		// The secret is loaded here because run has by now created and locked the cache directory.
		secret, err := server.LoadOwnerSecret(getOwnerSecretPath(f.ownerSecretFile, f.cacheDir))
		if err != nil {
			return err
		}
		f.config.OwnerSecret = secret
		log := f.config.Log
		log.Info("bills are estimates: this model's token counts at a hosted model's prices",
			"price", cmp.Or(f.price, "the model that a request names, else "+billing.DefaultPrice))
		if err := f.printAddresses(cmd.OutOrStdout(), baseURL); err != nil {
			return err
		}
		stop := context.AfterFunc(
			cmd.Context(),
			func() { log.Info("stopping: finishing requests and saving the cache") },
		)
		defer stop()
		return server.Serve(cmd.Context(), listener, server.New(s, f.config), drainTimeout)
	})
}

// printAddresses keeps the owner's secret out of redirected output, such as the system journal.
func (f *serveFlags) printAddresses(out io.Writer, baseURL string) error {
	page := baseURL + "/ (`warmkv page` prints the owner's link)"
	file, isFile := out.(*os.File)
	if f.printOwnerLink || isFile && term.IsTerminal(int(file.Fd())) {
		page = formatOwnerLink(baseURL, f.config.OwnerSecret)
	}
	_, err := fmt.Fprintf(out, "Listening on %s\nPage: %s\n", baseURL, page)
	return err
}

func (f *serveFlags) configure() (err error) {
	if err := f.check(); err != nil {
		return err
	}
	if _, err := formatBaseURL(f.listen); err != nil {
		return err
	}
	c := &f.config
	for _, origin := range c.AllowOrigins {
		if !isOrigin(origin) {
			return fmt.Errorf("--allow-origin %q is not an origin: write SCHEME://HOST[:PORT], "+
				"such as https://app.example, or * for all", origin)
		}
	}
	c.Version, c.PriceName, c.Lab = version, f.price, startLab(f.llamaServer)
	if c.OllamaUpstream, err = f.upstream(); err != nil {
		return fmt.Errorf("--ollama: %w", err)
	}
	if c.Prices, err = readPrices(f.prices); err != nil || f.apiKeys == "" {
		return err
	}
	c.APIKeys, err = server.ReadKeys(f.apiKeys)
	if err == nil && len(c.APIKeys) > 1 && f.ollama != "" {
		return errors.New("--ollama takes only one key in --api-keys: Ollama keeps one cache, " +
			"so keys could learn each other's prompts from timing")
	}
	return err
}
