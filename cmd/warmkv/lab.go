package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/warmkv/warmkv/bench/client"
	"github.com/warmkv/warmkv/bench/peer"
)

// labFlags are the flags of the commands that start servers of their own to measure them.
type labFlags struct {
	peer.Options
	url string
}

func (f *labFlags) add(cmd *cobra.Command, model string) {
	cmd.Flags().StringVar(&f.Model, "model", model, "a GGUF path, hf:owner/repo[:quant], ollama:name or synth:shape")
	cmd.Flags().StringVar(&f.LlamaServer, "llama-server", "", "the llama-server program (default: the one on PATH, else install one)")
	cmd.Args = new(serviceFlags).takeEngineFlags
}

func (f *labFlags) addOllama(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.Ollama, "ollama", "", "drive the Ollama at this `URL`; --model is then one of its models (default: its first)")
}

func (f *labFlags) addURL(cmd *cobra.Command, usage string) {
	cmd.Flags().StringVar(&f.url, "url", "", usage)
	cmd.Flags().StringVar(&f.URL.Model, "url-model", "", "the model to ask --url for (default: the first that it lists)")
}

// with calls run with a lab that the flags describe.
func (f *labFlags) with(cmd *cobra.Command, engineArgs []string, run func(*peer.Lab) error) error {
	lab := &peer.Lab{Options: f.Options}
	lab.Home, lab.EngineArgs, lab.Progress = homeDir(), engineArgs, cmd.ErrOrStderr()
	if f.Ollama != "" && !cmd.Flags().Changed("model") {
		lab.Model = ""
	}
	if f.url != "" {
		e, err := client.Parse(f.url)
		if err != nil {
			return fmt.Errorf("--url: %w", err)
		}
		lab.URL.URL = e.URL
	}
	err := run(lab)
	if err != nil && cmd.Context().Err() != nil {
		err = errors.New("interrupted")
	}
	return errors.Join(err, lab.Close())
}
