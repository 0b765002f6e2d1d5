package replay

import (
	"encoding/base64"
	"fmt"
	"html/template"
	"io"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/jedib0t/go-pretty/v6/text"

	"github.com/warmkv/warmkv/bench/plot"
	"github.com/warmkv/warmkv/internal/billing"
)

func percent(rate float64) string { return fmt.Sprintf("%.2f%%", 100*rate) }

func capacityName(tokens float64) string {
	switch n := int64(tokens); {
	case n == 0:
		return "endless"
	case n%(1<<20) == 0:
		return fmt.Sprintf("%dMi", n>>20)
	case n%(1<<10) == 0:
		return fmt.Sprintf("%dKi", n>>10)
	default:
		return humanize.Comma(n)
	}
}

func ttlName(seconds float64) string {
	if seconds == 0 {
		return "none"
	}
	return billing.ShortDuration(time.Duration(seconds * float64(time.Second)))
}

func formatRequestSpan(requestCount int64, seconds float64) string {
	if requestCount == 1 {
		return "1 request"
	}
	return humanize.Comma(requestCount) + " requests over " + billing.ShortDuration(time.Duration(seconds)*time.Second)
}

func (r *Report) headline() []string {
	return []string{
		fmt.Sprintf("%s, with %s input tokens in blocks of %d.", formatRequestSpan(r.Requests, r.Seconds),
			humanize.Comma(r.InputTokens), r.BlockTokens),
		fmt.Sprintf(
			"Hit rate %s (capacity %s, TTL %s). That cache needs %s of RAM or disk for %s, at %s a token.",
			percent(r.HitRate),
			capacityName(
				float64(r.Capacity),
			),
			ttlName(r.TTL),
			humanize.IBytes(uint64(r.PeakBytes)),
			r.Model,
			humanize.IBytes(uint64(r.KVBytes)),
		),
	}
}

func (r *Report) footnotes() []string {
	return append([]string{"A trace has no markers, so it has no bill as sent. Each bill follows that provider's own " +
		"TTL and minimum, with well-placed markers. It counts the trace's tokens, so it is an estimate."}, r.Notes...)
}

func (r *Report) tables() []table.Writer {
	sizes := newTable("Capacity, tokens", "Hit rate", "Blocks hit", "Most held, tokens", "RAM or disk")
	for _, p := range r.ByCapacity {
		sizes.AppendRow(table.Row{
			capacityName(float64(p.Capacity)), percent(p.HitRate), humanize.Comma(p.BlocksHit),
			humanize.Comma(p.PeakTokens), humanize.IBytes(uint64(p.PeakBytes)),
		})
	}
	times := newTable("TTL", "Hit rate", "Blocks hit")
	for _, p := range r.ByTTL {
		times.AppendRow(table.Row{ttlName(p.TTL), percent(p.HitRate), humanize.Comma(p.BlocksHit)})
	}
	bills := newTable("Model", "Uncached", "Well-marked", "TTL", "Hit rate", "Best TTL", "At best")
	for _, b := range r.Bills {
		bills.AppendRow(
			table.Row{
				b.Price,
				billing.USD(b.Uncached),
				billing.USD(b.Billed),
				b.TTL,
				percent(b.HitRate),
				b.BestTTL,
				billing.USD(b.Best),
			},
		)
	}
	return []table.Writer{sizes, times, bills}
}

func alignRight(columnNumber int) table.ColumnConfig {
	return table.ColumnConfig{Number: columnNumber, Align: text.AlignRight, AlignHeader: text.AlignRight}
}

func newTable(header ...any) table.Writer {
	t := table.NewWriter()
	t.SetStyle(table.StyleLight)
	t.Style().Format.Header = text.FormatDefault
	t.AppendHeader(header)
	var columns []table.ColumnConfig
	for n := 2; n <= len(header); n++ {
		columns = append(columns, alignRight(n))
	}
	t.SetColumnConfigs(columns)
	return t
}

// Text is the report as tables for a terminal.
func (r *Report) Text() string {
	parts := r.headline()
	for _, t := range r.tables() {
		parts = append(parts, t.Render())
	}
	return strings.Join(append(parts, r.footnotes()...), "\n") + "\n"
}

func (r *Report) charts() []plot.Chart {
	curve := func(title string, axis plot.Axis, points []Point, x func(Point) float64) plot.Chart {
		line := plot.Line{Name: "hit rate"}
		for _, p := range points {
			if x(p) > 0 {
				line.X, line.Y = append(line.X, x(p)), append(line.Y, 100*p.HitRate)
			}
		}
		lines := []plot.Line{line}
		// No limit has no place on the axis, so it is drawn as a ceiling.
		if x(r.Point) == 0 && len(line.X) > 0 {
			lines = append(
				lines,
				plot.Line{
					Name: "no limit",
					X:    []float64{line.X[0], line.X[len(line.X)-1]},
					Y:    []float64{100 * r.HitRate, 100 * r.HitRate},
				},
			)
		}
		axis.Log, axis.Ticks = true, line.X
		return plot.Lines{Title: title, X: axis, Y: plot.Axis{Label: "input tokens reused, %"}, Lines: lines}
	}
	return []plot.Chart{
		curve(
			"Hit rate against capacity",
			plot.Axis{Label: "capacity, tokens", Format: capacityName},
			r.ByCapacity,
			func(p Point) float64 { return float64(p.Capacity) },
		),
		curve(
			"Hit rate against TTL",
			plot.Axis{Label: "TTL", Format: ttlName},
			r.ByTTL,
			func(p Point) float64 { return p.TTL },
		),
	}
}

var page = template.Must(template.New("").Parse(`<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>warmkv replay</title>
<style>
body { font: 16px/1.5 system-ui, sans-serif; max-width: 54rem; margin: 2rem auto; padding: 0 1rem }
body { color: #222; background: #fff }
img { max-width: 100% }
table { border-collapse: collapse; margin: 1.5rem 0; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .8rem; border-bottom: 1px solid #ddd; vertical-align: top }
th:not([align]) { text-align: left }
.table { overflow-x: auto }
@media (width < 40rem) {
  table { font-size: .8rem }
  th, td { padding: .2rem .25rem }
  td:not([align]) { overflow-wrap: anywhere }
}
</style>
<h1>warmkv replay</h1>
{{range .Headline}}<p>{{.}}</p>
{{end}}{{with .Chart}}<img src="{{.}}" alt="Hit rate against capacity and TTL. The tables give the same figures.">
{{end}}{{range .Tables}}{{with .Title}}<h2>{{.}}</h2>
{{end}}<div class="table">{{.HTML}}</div>
{{end}}{{range .Footnotes}}<p>{{.}}</p>
{{end}}</html>
`))

// WriteHTML writes the report as one page that needs no other file.
func (r *Report) WriteHTML(w io.Writer) error {
	svg, err := plot.Render("svg", r.charts()...)
	if err != nil {
		return err
	}
	data := pageData{
		Headline: r.headline(), Footnotes: r.footnotes(),
		Chart: template.URL("data:image/svg+xml;base64," + base64.StdEncoding.EncodeToString(svg)),
	}
	for _, t := range r.tables() {
		data.Tables = append(data.Tables, pageTable{HTML: template.HTML(t.RenderHTML())}) // which escapes each cell
	}
	return page.Execute(w, data)
}

type pageData struct {
	Headline, Footnotes []string
	Chart               template.URL
	Tables              []pageTable
}

type pageTable struct {
	Title string
	HTML  template.HTML
}
