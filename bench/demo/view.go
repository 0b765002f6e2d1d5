package demo

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/jedib0t/go-pretty/v6/text"

	"github.com/warmkv/warmkv/bench/client"
	"github.com/warmkv/warmkv/bench/peer"
	"github.com/warmkv/warmkv/bench/report"
	"github.com/warmkv/warmkv/internal/billing"
	"github.com/warmkv/warmkv/internal/chat"
)

// A view prints the steps in 80 columns, with bars to the scale of the first.
type view struct {
	out   io.Writer
	color bool
	cold  *client.Sample
}

const timeWidth, billWidth = 32, 20

func newView(out io.Writer) *view {
	return &view{out: out, color: peer.Terminal(out) && os.Getenv("NO_COLOR") == ""}
}

func (v *view) paint(c text.Color, s string) string {
	if !v.color {
		return s
	}
	return c.Sprint(s)
}

func (v *view) head(m chat.Model, tokens int) {
	name := m.Name
	if m.Synthetic {
		name += " (random weights, real timings)"
	}
	fmt.Fprintf(v.out, "\nA %s-token document on %s\n\n  %-*s%s\n", report.Count(tokens), name, timeWidth+13, "Time to the first token", "A hosted API's bill")
}

func (v *view) row(label string, s client.Sample) {
	r := s.Receipt
	note, c := "all computed", text.FgYellow
	switch {
	case v.cold == nil:
		v.cold = &s
	case r.ReusedTokens > r.PromptTokens/2:
		from := map[chat.Source]string{chat.FromSlot: "the slot", chat.FromRAM: "RAM", chat.FromDisk: "disk"}[r.Source]
		note, c = fmt.Sprintf("%s faster, %s tokens from %s", report.Times(float64(v.cold.TTFT)/float64(s.TTFT)), report.Count(r.ReusedTokens), from), text.FgCyan
		if r.ReuseInferred {
			note += " (inferred)"
		}
	case r.Miss != nil:
		note = fmt.Sprintf("a miss, %s at token %s", r.Miss.Cause, report.Count(r.Miss.Token))
	}
	fmt.Fprintf(v.out, "%s: %s\n  %8s %s  %9s %s\n", v.paint(text.Bold, label), v.paint(c, note),
		report.Time(chat.Millis(s.TTFT)), v.paint(c, text.Pad(bar(float64(s.TTFT)/float64(v.cold.TTFT), timeWidth), timeWidth+2, ' ')),
		billing.USD(r.Bill.Billed), v.paint(c, bar(r.Bill.Billed/v.cold.Receipt.Bill.Billed, billWidth)))
}

func (v *view) foot(ollama bool) {
	fmt.Fprintf(v.out, "\nTimes were measured just now. Bills are estimates: this model's token counts at\nthe prices of %s.\n", v.cold.Receipt.Bill.Price)
	if ollama {
		fmt.Fprint(v.out, "Ollama cannot save a prefix. To see one come back after other documents or a\nrestart, leave out --ollama and use --model ollama:NAME.\n")
	}
}

// bar draws a share of width in eighths of a cell. It always shows, and overshoots by at most two cells.
func bar(share float64, width int) string {
	eighths := 1
	if share > 0 {
		eighths = max(1, int(8*min(share*float64(width), float64(width+2))))
	}
	return strings.Repeat("█", eighths/8) + []string{"", "▏", "▎", "▍", "▌", "▋", "▊", "▉"}[eighths%8]
}
