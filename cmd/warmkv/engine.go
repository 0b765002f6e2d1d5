package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/warmkv/warmkv/internal/backend/install"
)

func init() {
	cmd := &cobra.Command{
		Use:   "engine",
		Short: "Show or update the llama-server that warmkv installed",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			installed, err := install.GetLlamaServer(homeDir())
			if err != nil {
				return err
			}
			_, err = io.WriteString(cmd.OutOrStdout(), formatInstallation(installed))
			return err
		},
	}
	var source string
	update := &cobra.Command{
		Use:   "update",
		Short: "Install the latest llama-server, in the fastest build that runs on this machine",
		Long: `Install the latest llama-server, in the fastest build that runs on this machine.

A build is accepted once it has decoded a token. A running server keeps its engine until it is
restarted. Cached prefixes belong to one engine build, so they start cold after an update.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			options := install.Options{
				Directory: homeDir(),
				Source:    install.Source(source),
				Progress:  cmd.ErrOrStderr(),
			}
			installed, changed, err := install.UpdateLlamaServer(cmd.Context(), options)
			if err != nil {
				return err
			}
			outcome := "llama-server is up to date."
			if changed {
				outcome = "llama-server was installed. Restart warmkv to use it."
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s\n%s", outcome, formatInstallation(installed))
			return err
		},
	}
	update.Flags().StringVar(&source, "engine-source", string(install.AnySource),
		"release (llama.cpp's own), conda (conda-forge's), or auto for the first that works")
	cmd.AddCommand(update)
	root.AddCommand(cmd)
}

func formatInstallation(installed *install.Installation) string {
	var text strings.Builder
	addRow := func(label, value string) {
		if value != "" {
			fmt.Fprintf(&text, "%-9s%s\n", label, value)
		}
	}
	if installed == nil {
		text.WriteString("warmkv has installed no llama-server. `warmkv engine update` installs one.\n")
	} else {
		addRow("Source", installed.Method)
		addRow("Release", installed.Tag)
		addRow("Version", installed.Version)
		addRow("Program", installed.Program)
		if len(installed.Pending) > 0 {
			addRow("Retry", strings.Join(installed.Pending, ", ")+", after "+installed.RetryAt.Format(time.DateTime))
		}
	}
	if explicit := os.Getenv("WARMKV_LLAMA_SERVER"); explicit != "" {
		addRow("Note", "WARMKV_LLAMA_SERVER takes precedence: "+explicit)
	} else if program, err := exec.LookPath("llama-server"); err == nil {
		addRow("Note", "the llama-server on PATH takes precedence: "+program)
	}
	return text.String()
}
