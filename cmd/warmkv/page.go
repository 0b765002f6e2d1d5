package main

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"path/filepath"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/warmkv/warmkv/server"
)

func newPageCommand() *cobra.Command {
	var listen, cacheDir, secretFile string
	cmd := &cobra.Command{
		Use: "page", Short: "Print the owner's link to a server's page", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			baseURL, err := formatBaseURL(listen)
			if err != nil {
				return err
			}
			secret, err := server.ReadOwnerSecret(getOwnerSecretPath(secretFile, cacheDir))
			if err != nil {
				return fmt.Errorf("%w; give the server's --cache-dir or --owner-secret-file", err)
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), formatOwnerLink(baseURL, secret))
			return err
		},
	}
	cmd.Flags().StringVar(&listen, "listen", defaultListenAddress, "the server's address")
	cmd.Flags().StringVar(&cacheDir, "cache-dir", defaultCacheDir(), "the server's cache directory")
	addOwnerSecretFlag(cmd.Flags(), &secretFile)
	return cmd
}

func addOwnerSecretFlag(set *pflag.FlagSet, path *string) {
	set.StringVar(path, "owner-secret-file", "", "the owner's secret (default: owner-secret in --cache-dir)")
}

func getOwnerSecretPath(secretFile, cacheDir string) string {
	return cmp.Or(secretFile, filepath.Join(cacheDir, "owner-secret"))
}

// formatBaseURL returns the URL by which this machine reaches a server that listens on address.
func formatBaseURL(address string) (string, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return "", fmt.Errorf("--listen %q is not HOST:PORT, such as %s", address, defaultListenAddress)
	}
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	return "http://" + net.JoinHostPort(host, port), nil
}

func formatOwnerLink(baseURL, secret string) string {
	return baseURL + "/#owner=" + url.QueryEscape(secret)
}
