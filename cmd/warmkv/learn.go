package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/pkg/browser"
	"github.com/spf13/cobra"

	"github.com/warmkv/warmkv/bench/child"
	"github.com/warmkv/warmkv/bench/report"
	"github.com/warmkv/warmkv/internal/workdir"
	"github.com/warmkv/warmkv/server/web"
	"github.com/warmkv/warmkv/server/web/lesson"
)

type learnFlags struct {
	model, llamaServer, exportPath string
	noBrowser                      bool
}

func init() {
	var f learnFlags
	cmd := &cobra.Command{
		Use:   "learn [-- flags for llama-server]",
		Short: "Open a course on KV caches, from attention to the bill",
		Long: `Open a course on KV caches: six lessons on the mechanism, and five experiments on a real engine.

The experiments get a server of their own, with an empty cache that is deleted afterwards.`,
		Example: `  warmkv learn
  warmkv learn --export lessons.html`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 && cmd.ArgsLenAtDash() != 0 {
				return fmt.Errorf("unexpected argument %q", args[0])
			}
			return nil
		},
		RunE: f.runCourse,
	}
	set := cmd.Flags()
	set.StringVar(&f.model, "model", "synth:15m", "the model to run the experiments on")
	set.StringVar(&f.llamaServer, "llama-server", "", "path of llama-server, if it is not to be found or downloaded")
	set.StringVar(&f.exportPath, "export", "", "write the course, with this machine's timings, to an HTML `file`")
	set.BoolVar(&f.noBrowser, "no-browser", false, "print the link without opening it")
	root.AddCommand(cmd)
}

func (f *learnFlags) runCourse(cmd *cobra.Command, engineFlags []string) error {
	if f.exportPath != "" { // fail before the experiments run
		_, err := os.Stat(filepath.Dir(f.exportPath))
		if err != nil {
			return fmt.Errorf("--export: %w", err)
		}
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "Starting %s\n", f.model)
	flags := append([]string{"--model", f.model, "--ctx", "8192", "--disk-budget", "1GiB", "--"}, engineFlags...)
	log := &startupLog{writer: cmd.ErrOrStderr()}
	return runTemporaryServer(cmd.Context(), f.llamaServer, flags, log, func(server *child.Server) error {
		log.muted.Store(true)
		if f.exportPath != "" {
			return exportCourse(cmd, server, f.exportPath)
		}
		showCourse(cmd, server, !f.noBrowser)
		return nil
	})
}

// A startupLog forwards a server's downloads and loading, and is muted before the log lines of requests.
type startupLog struct {
	writer io.Writer
	muted  atomic.Bool
}

func (l *startupLog) Write(p []byte) (int, error) {
	if l.muted.Load() {
		return len(p), nil
	}
	return l.writer.Write(p)
}

// showCourse prints the course's link, and returns when the command is interrupted or the server exits.
func showCourse(cmd *cobra.Command, server *child.Server, openBrowser bool) {
	link := server.URL + "/#owner=" + server.OwnerSecret + "&view=lessons"
	fmt.Fprintf(cmd.OutOrStdout(), "Lessons: %s\nPress Ctrl+C to stop.\n", link)
	if openBrowser {
		go func() { // some launchers block until the browser exits
			err := browser.OpenURL(link)
			if err != nil {
				fmt.Fprintf(cmd.ErrOrStderr(), "Cannot start a browser (%v). Open the link above.\n", err)
			}
		}()
	}
	select {
	case <-cmd.Context().Done():
	case <-server.Done():
	}
}

func exportCourse(cmd *cobra.Command, server *child.Server, path string) error {
	var page bytes.Buffer
	machine := report.ThisMachine(cmd.Context())
	err := web.Export(cmd.Context(), &page, newRemote(server), web.ExportOptions{
		Time:     time.Now(),
		Machine:  fmt.Sprintf("%s, %d cores, %s", machine.CPU, machine.Cores, machine.System),
		OnLesson: func(l lesson.Lesson) { fmt.Fprintf(cmd.ErrOrStderr(), "Recording: %s\n", l.Title) },
	})
	if err != nil {
		return err
	}
	err = os.WriteFile(path, page.Bytes(), 0o666)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), "Wrote", path)
	return err
}

func newRemote(server *child.Server) web.Remote {
	return web.Remote{URL: server.URL, Secret: server.OwnerSecret}
}

// startLab returns a web.Lab that runs each lesson's server as a child process.
func startLab(llamaServer string) web.Lab {
	return func(ctx context.Context, flags []string, use func(web.Remote) error) error {
		return runTemporaryServer(ctx, llamaServer, flags, nil, func(server *child.Server) error {
			return use(newRemote(server))
		})
	}
}

// runTemporaryServer runs a server with a temporary cache directory until use returns.
func runTemporaryServer(
	ctx context.Context, llamaServer string, flags []string, log io.Writer, use func(*child.Server) error,
) (err error) {
	scratch, err := workdir.Open("", defaultCacheDir()) // if this process is killed, the next server removes it
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, scratch.Close()) }()
	args := append([]string{"--cache-dir", scratch.Paths[0], "--llama-server", llamaServer}, flags...)
	server, err := child.Start(ctx, child.Options{Args: args, Log: log})
	if err != nil {
		return err
	}
	return errors.Join(use(server), server.Stop())
}
