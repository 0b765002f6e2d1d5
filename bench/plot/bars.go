package plot

import (
	"image/color"

	gonum "gonum.org/v1/plot"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

// A Series has one value for each group. NaN leaves a gap.
type Series struct {
	Name   string
	Values []float64
}

// Bars is a chart of horizontal bars in groups, each bar labelled with its value.
type Bars struct {
	Title  string
	Value  Axis
	Groups []string
	Series []Series
}

func (c Bars) height() vg.Length { return vg.Length(110 + len(c.Groups)*(len(c.Series)+1)*11) }

func (c Bars) build() (*gonum.Plot, error) {
	p := newPlot(c.Title)
	for i, s := range c.Series {
		b := bars{c, i, palette[i%len(palette)]}
		p.Add(b)
		if s.Name != "" {
			p.Legend.Add(s.Name, b)
		}
		for _, v := range s.Values {
			if c.Value.shows(v) {
				p.X.Min, p.X.Max = min(p.X.Min, v), max(p.X.Max, v)
			}
		}
	}
	c.Value.apply(&p.X)
	ticks := make(gonum.ConstantTicks, len(c.Groups))
	for g, name := range c.Groups {
		ticks[g] = gonum.Tick{Value: -float64(g), Label: name}
	}
	p.Y.Tick.Marker, p.Y.Tick.Length, p.Y.Width = ticks, 0, 0
	p.Y.Min, p.Y.Max = 0.5-float64(len(c.Groups)), 0.5
	return p, nil
}

// bars draws one series. gonum's own bar chart starts at zero, which a log axis lacks.
type bars struct {
	chart  Bars
	series int
	color  color.Color
}

func (b bars) Plot(c draw.Canvas, p *gonum.Plot) {
	x, y := p.Transforms(&c)
	n := float64(len(b.chart.Series))
	for g, v := range b.chart.Series[b.series].Values {
		if !b.chart.Value.shows(v) {
			continue
		}
		top := -float64(g) + (n/2-float64(b.series))/(n+1)
		bar := vg.Rectangle{Min: vg.Point{X: c.Min.X, Y: y(top-1/(n+1)) + 1}, Max: vg.Point{X: max(x(v), c.Min.X+1), Y: y(top)}}
		c.SetColor(b.color)
		c.Fill(bar.Path())
		label := p.Y.Tick.Label
		label.XAlign, label.Font.Size = draw.XLeft, 8
		c.FillText(label, vg.Point{X: bar.Max.X + 3, Y: (bar.Min.Y+bar.Max.Y)/2 + 1}, b.chart.Value.format(v))
	}
}

// GlyphBoxes keeps room for the longest bar's label.
func (b bars) GlyphBoxes(*gonum.Plot) []gonum.GlyphBox {
	return []gonum.GlyphBox{{X: 1, Y: 0.5, Max: vg.Point{X: 36, Y: 1}}}
}

func (b bars) Thumbnail(c *draw.Canvas) {
	c.SetColor(b.color)
	c.Fill(c.Path())
}
