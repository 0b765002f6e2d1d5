package peer

import (
	"io"
	"os"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// Terminal reports whether w is one.
func Terminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// Bar shows the progress of work on a peer. It draws only on a terminal.
func Bar(w io.Writer, total int64, about string) *progressbar.ProgressBar {
	if !Terminal(w) {
		w = io.Discard
	}
	return progressbar.NewOptions64(max(total, 1), progressbar.OptionSetWriter(w), progressbar.OptionSetDescription(about),
		progressbar.OptionSetWidth(20), progressbar.OptionSetRenderBlankState(true), progressbar.OptionClearOnFinish())
}
