package report

import (
	"fmt"
	"math"
	"slices"

	"github.com/warmkv/warmkv/bench/plot"
	"github.com/warmkv/warmkv/bench/workload"
)

func (r *Result) charts() (charts []plot.Chart) {
	ttft := plot.Axis{Label: "Mean time to the first token", Log: true, Format: Time}
	on := fmt.Sprintf("%s on %d cores of %s", r.Model.Name, r.Machine.Cores, r.Machine.CPU)
	if len(r.Model.Devices) > 0 {
		on = r.Model.Name + " on " + r.Model.Devices[0]
	} else if r.Model.Name == "" {
		on = r.URLModel + " at --url"
	}
	bars := plot.Bars{Title: on, Value: ttft}
	lines := plot.Lines{Title: "Cold against warm: " + on, Y: ttft,
		X: plot.Axis{Label: "Prefix, tokens", Log: true, Format: func(v float64) string { return fmt.Sprintf("%.3gK", v/1000) }}}

	var cases []Case
	for _, g := range r.groups() {
		if g[0].Workload != workload.Sweep {
			cases, bars.Groups = append(cases, g[0].Case), append(bars.Groups, g[0].String())
		}
	}
	for _, row := range r.Rows {
		if row.Workload == workload.Sweep {
			addPoint(&lines, r.peerName(row), row)
		} else if !slices.ContainsFunc(bars.Series, func(s plot.Series) bool { return s.Name == r.peerName(row) }) {
			bars.Series = append(bars.Series, r.series(row, cases))
		}
	}
	if lines.Lines != nil {
		charts = append(charts, lines)
	}
	if cases != nil {
		charts = append(charts, bars)
	}
	return charts
}

func (r *Result) series(like *Row, cases []Case) plot.Series {
	s := plot.Series{Name: r.peerName(like)}
	for _, c := range cases {
		v := math.NaN()
		if row := r.Row(c, like.Peer); row != nil {
			v = row.Mean
		}
		s.Values = append(s.Values, v)
	}
	return s
}

func addPoint(chart *plot.Lines, peer string, row *Row) {
	name, x := peer+", "+row.Step, float64(row.Tokens)
	i := slices.IndexFunc(chart.Lines, func(l plot.Line) bool { return l.Name == name })
	if i < 0 {
		i, chart.Lines = len(chart.Lines), append(chart.Lines, plot.Line{Name: name})
	}
	line := &chart.Lines[i]
	line.X, line.Y = append(line.X, x), append(line.Y, row.Mean)
	if !slices.Contains(chart.X.Ticks, x) {
		chart.X.Ticks = append(chart.X.Ticks, x)
	}
}
