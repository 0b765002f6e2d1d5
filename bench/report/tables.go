package report

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/jedib0t/go-pretty/v6/text"

	"github.com/warmkv/warmkv/bench/peer"
	"github.com/warmkv/warmkv/bench/workload"
	"github.com/warmkv/warmkv/internal/billing"
)

// A section is a titled table. Columns that are empty throughout are left out.
type section struct {
	Title string
	Table table.Writer
}

func newSection(title string, labels int, header ...any) section {
	t := table.NewWriter()
	t.SetStyle(table.StyleLight)
	t.Style().Format.Header, t.Style().Options.DrawBorder = text.FormatDefault, false
	t.SuppressEmptyColumns()
	t.SuppressTrailingSpaces()
	t.AppendHeader(header)
	var figures []table.ColumnConfig
	for n := labels + 1; n <= len(header); n++ {
		figures = append(figures, table.ColumnConfig{Number: n, Align: text.AlignRight, AlignHeader: text.AlignRight})
	}
	t.SetColumnConfigs(figures)
	return section{title, t}
}

// groups lists the rows case by case.
func (r *Result) groups() (groups [][]*Row) {
	for _, row := range r.Rows {
		i := slices.IndexFunc(groups, func(g []*Row) bool { return g[0].Case == row.Case })
		if i < 0 {
			i, groups = len(groups), append(groups, nil)
		}
		groups[i] = append(groups[i], row)
	}
	return groups
}

func (r *Result) sections() []section {
	return slices.DeleteFunc([]section{r.summary(), r.sweep(), r.costs(), r.detail()}, func(s section) bool { return s.Table.Length() == 0 })
}

func (r *Result) summary() section {
	s := newSection("Mean time to the first token, beside the best other peer", 2, "Case", "Best other", "Its time", "warmkv", "Speed-up", "Computed / fewest")
	for _, g := range r.groups() {
		for _, own := range g {
			best := own.rival(g)
			if best == nil {
				continue
			}
			name, excess := own.String(), ""
			if own.Peer == peer.WarmkvOllama {
				name += " (--ollama)"
			}
			if own.Computed != nil && own.Fewest > 0 && !own.Inferred {
				excess = Times(float64(*own.Computed) / float64(own.Fewest))
			}
			speedUp := Times(best.Mean / own.Mean)
			if r.otherModel(best) {
				speedUp += " if the same model" // one model can have two names
			}
			s.Table.AppendRow(table.Row{name, r.peerName(best), Time(best.Mean), Time(own.Mean), speedUp, excess})
		}
	}
	return s
}

// rival is the fastest of the rows that one of warmkv's is measured against, or nil.
func (row *Row) rival(group []*Row) (best *Row) {
	for _, other := range group {
		against := row.Peer == peer.Warmkv && other != row && other.Peer != peer.WarmkvOllama ||
			row.Peer == peer.WarmkvOllama && other.Peer == peer.Ollama
		if against && (best == nil || other.Mean < best.Mean) {
			best = other
		}
	}
	return best
}

func (r *Result) detail() section {
	s := newSection("Time to the first token, and tokens a repeat", 2,
		"Case", "Peer", "Mean", "Spread", "p50", "p95", "Own p50", "Computed", "Fewest", "Decode", "In RAM", "On disk", "Written", "From")
	for _, g := range r.groups() {
		if g[0].Workload == workload.Sweep && len(g) == 1 {
			continue
		}
		name := g[0].String()
		for _, row := range g {
			each := func(total float64) string { return Count(int(total) / max(1, len(row.Repeats))) }
			spread, computed := "", ""
			if len(row.Repeats) > 1 {
				spread = fmt.Sprintf("±%.0f%%", 100*row.getSpread())
			}
			if row.Computed != nil {
				if computed = each(float64(*row.Computed)); row.Inferred {
					computed = "~" + computed
				}
			}
			s.Table.AppendRow(table.Row{name, r.peerName(row), Time(row.Mean), spread, Time(row.P50), Time(row.P95), known(row.Own, Time),
				computed, known(float64(row.Fewest), each), known(row.Decode, perSecond),
				known(float64(row.RAMHeld), size), known(float64(row.DiskHeld), size),
				known(float64(row.DiskWritten)/float64(max(1, len(row.Repeats))), size), row.from()})
			name = ""
		}
	}
	return s
}

func (row *Row) from() string { return strings.Trim(fmt.Sprint(row.Sources), "[]") }

func (r *Result) sweep() section {
	s := newSection("Mean time to the first token by prefix length, and the speed-up over cold", 0,
		"Tokens", "Peer", "Cold", "Slot", "RAM", "Disk", "Prefill", "RAM restore", "Disk restore", "KV size")
	for _, cold := range r.Rows {
		if cold.Workload != workload.Sweep || cold.Step != workload.Cold {
			continue
		}
		times, rates := table.Row{Count(cold.Tokens), r.peerName(cold), Time(cold.Mean)}, table.Row{}
		for _, step := range []string{workload.Slot, workload.RAM, workload.Disk} {
			row := cmp.Or(r.Row(Case{workload.Sweep, cold.Tokens, step}, cold.Peer), &Row{})
			cell := known(row.Mean, Time)
			if row.Mean > 0 {
				cell += ", " + Times(cold.Mean/row.Mean)
			}
			if from := row.from(); from != step && from != "" {
				cell += " (from " + from + ")"
			}
			times = append(times, cell)
			if step != workload.Slot {
				rates = append(rates, known(row.Restore, func(v float64) string { return size(v) + "/s" }))
			}
		}
		prefill := perSecond(float64(cold.Prompt) / float64(max(1, len(cold.TTFTs))) / cold.Mean * 1000)
		s.Table.AppendRow(slices.Concat(times, table.Row{prefill}, rates, table.Row{known(float64(r.kvBytes(cold))*float64(cold.Tokens), size)}))
	}
	return s
}

func (r *Result) costs() section {
	s := newSection("What a hosted API would bill, estimated from this model's token counts", 1, "Price", "Tokens", "Requests", "Uncached", "Cached")
	for _, c := range r.Costs {
		s.Table.AppendRow(table.Row{c.Price, Count(c.Tokens), c.Requests, billing.USD(c.Uncached), billing.USD(c.Billed)})
	}
	return s
}

// Print writes the result for a terminal.
func (r *Result) Print(w io.Writer) {
	fmt.Fprintln(w, strings.Join(r.Setup(), "\n"))
	// The headline comes last, where the reader is left.
	for _, s := range slices.Backward(r.sections()) {
		fmt.Fprintf(w, "\n%s\n%s\n", s.Title, s.Table.Render())
	}
	fmt.Fprintf(w, "\n%s\n", strings.Join(r.Verdict(), "\n"))
}

// Compare sets two results side by side. Sizes are chosen for each machine, so a case that b lacks
// is paired with the same step at another size, where b has only one.
func Compare(w io.Writer, a, b *Result) {
	s := newSection("Mean time to the first token", 2, "Case", "Peer", "A", "B", "B's size", "A / B")
	paired := map[*Row]bool{}
	for _, g := range a.groups() {
		for _, row := range g {
			other, otherSize := b.Row(row.Case, row.Peer), ""
			if others := b.sizesOf(row); other == nil && len(others) == 1 && len(a.sizesOf(row)) == 1 {
				other, otherSize = others[0], Count(others[0].Tokens)
			}
			if other == nil {
				s.Table.AppendRow(table.Row{row.Case, row.Peer, Time(row.Mean), "", "", ""})
				continue
			}
			paired[other] = true
			s.Table.AppendRow(table.Row{row.Case, row.Peer, Time(row.Mean), Time(other.Mean), otherSize, Times(row.Mean / other.Mean)})
		}
	}
	for _, row := range b.Rows {
		if !paired[row] {
			s.Table.AppendRow(table.Row{row.Case, row.Peer, "", Time(row.Mean), "", ""})
		}
	}
	fmt.Fprintf(w, "A  %s\nB  %s\n\n%s\n%s\n", strings.Join(a.Setup(), "\n   "), strings.Join(b.Setup(), "\n   "), s.Title, s.Table.Render())
}

func (r *Result) sizesOf(like *Row) []*Row {
	return slices.DeleteFunc(slices.Clone(r.Rows), func(row *Row) bool {
		return row.Workload != like.Workload || row.Step != like.Step || row.Peer != like.Peer
	})
}
