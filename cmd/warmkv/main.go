// Warmkv is a local inference server that skips the prefill of repeated prompt prefixes.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// version is set by the release build.
var version = "dev"

// Each command's file adds itself to root.
var root = &cobra.Command{
	Use:               "warmkv",
	Short:             "A local inference server that never prefills the same prefix twice",
	Version:           version,
	SilenceUsage:      true,
	SilenceErrors:     true,
	PersistentPreRunE: flagsFromEnvironment,
}

func main() {
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // nohup keeps its meaning
		signals = append(signals, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), signals...)
	// After the first signal, a second one ends the process at once.
	context.AfterFunc(ctx, stop)
	if err := root.ExecuteContext(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "warmkv:", err)
		os.Exit(1)
	}
}

// notFromEnvironment lists the flags that mean something else than serve's of the same name, whose variable may be set.
var notFromEnvironment = []string{"ls --model", "clear --model", "warm --model", "cost --ttl", "replay --ttl"}

// flagsFromEnvironment fills each flag that was not given from its WARMKV_ variable.
func flagsFromEnvironment(cmd *cobra.Command, _ []string) (err error) {
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		name := "WARMKV_" + strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_"))
		values := []string{os.Getenv(name)}
		if values[0] == "" || f.Changed || slices.Contains(notFromEnvironment, cmd.Name()+" --"+f.Name) {
			return
		}
		if f.Value.Type() == "stringArray" {
			values = strings.Split(values[0], ",")
		}
		for _, value := range values {
			if failed := cmd.Flags().Set(f.Name, value); failed != nil {
				err = fmt.Errorf("%s: %w", name, failed)
			}
		}
	})
	return err
}
