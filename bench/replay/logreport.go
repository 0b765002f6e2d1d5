package replay

import (
	"fmt"
	"html/template"
	"io"
	"strings"
	"unicode"

	"github.com/dustin/go-humanize"
	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/jedib0t/go-pretty/v6/text"

	"github.com/warmkv/warmkv/internal/billing"
)

// A section is a titled table.
type section struct {
	title string
	table table.Writer
}

func (r *LogReport) formatHeadline() []string {
	lines := []string{
		fmt.Sprintf("%s, with %s input and %s output tokens.", formatRequestSpan(r.Requests, r.Seconds),
			humanize.Comma(r.InputTokens), humanize.Comma(r.OutputTokens)),
		"Input tokens are " + r.TokenCounting + ".",
		fmt.Sprintf("The bill is %s uncached, %s as sent and %s at best.",
			billing.USD(r.Total.Uncached), billing.USD(r.Total.AsSent), billing.USD(r.Total.Best)),
	}
	if len(r.Fixes) == 0 {
		lines = append(lines, "No fix would save 1% of the bill.")
	}
	return lines
}

// listSections wraps the fixes' text at columnWidth characters, or not at all for 0.
func (r *LogReport) listSections(columnWidth int) (sections []section) {
	if len(r.Fixes) > 0 {
		fixes := newTable("Fix", "Saves", "Requests", "Example")
		wrap := func(number int) table.ColumnConfig {
			return table.ColumnConfig{Number: number, WidthMax: columnWidth, WidthMaxEnforcer: text.WrapSoft}
		}
		fixes.SetColumnConfigs([]table.ColumnConfig{
			wrap(1), alignRight(2), alignRight(3), wrap(4),
		})
		fixes.Style().Options.SeparateRows = true
		for _, f := range r.Fixes {
			fixes.AppendRow(
				table.Row{f.Fix, billing.USD(f.Saved), humanize.Comma(f.Requests), formatExample(f.Example)},
			)
		}
		sections = append(sections, section{"Fixes, by dollars saved", fixes})
	}
	return append(sections,
		section{"Each request at its own price", newBillTable(r.ByModel)},
		section{"All requests at each model's price", newBillTable(r.Bills)})
}

func formatExample(e billing.Example) string {
	if e.Location == "" {
		return ""
	}
	example := strings.TrimSuffix(e.Location+", "+e.Where, ", ") + ": " + e.Detail
	if e.Before != "" {
		example += fmt.Sprintf(" Before: %q. Now: %q.", e.Before, e.Now)
	}
	return removeControlCharacters(example)
}

// removeControlCharacters keeps a log's text, such as a tool's name, from controlling the terminal.
func removeControlCharacters(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return unicode.ReplacementChar
		}
		return r
	}, s)
}

func newBillTable(bills []billing.LogBill) table.Writer {
	t := newTable("Model", "Requests", "Uncached", "As sent", "At best")
	for _, b := range bills {
		t.AppendRow(table.Row{
			b.Price, humanize.Comma(b.Requests), billing.USD(b.Uncached), billing.USD(b.AsSent), billing.USD(b.Best),
		})
	}
	return t
}

func (r *LogReport) formatFootnotes() []string {
	notes := []string{"As sent follows each provider's rules with the markers in the log. At best applies every " +
		"fix that pays. Fixes that depend on each other share their saving."}
	for _, note := range r.Notes {
		notes = append(notes, removeControlCharacters(note))
	}
	return notes
}

// Text is the report as tables for a terminal.
func (r *LogReport) Text() string {
	lines := r.formatHeadline()
	for _, s := range r.listSections(44) {
		lines = append(lines, "", s.title, s.table.Render())
	}
	return strings.Join(append(lines, r.formatFootnotes()...), "\n") + "\n"
}

// WriteHTML writes the report as one page that needs no other file.
func (r *LogReport) WriteHTML(w io.Writer) error {
	data := pageData{Headline: r.formatHeadline(), Footnotes: r.formatFootnotes()}
	for _, s := range r.listSections(0) { // RenderHTML escapes each cell
		data.Tables = append(data.Tables, pageTable{s.title, template.HTML(s.table.RenderHTML())})
	}
	return page.Execute(w, data)
}
