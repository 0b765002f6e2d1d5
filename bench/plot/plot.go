// Package plot draws line and bar charts as SVG or PNG, in colours that are safe for colour-blind readers.
package plot

import (
	"bytes"
	"fmt"
	"image/color"
	"math"
	"os"
	"path/filepath"
	"strings"

	gonum "gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgimg"
	"gonum.org/v1/plot/vg/vgsvg"
)

// A Chart is a Lines or a Bars.
type Chart interface {
	build() (*gonum.Plot, error)
	height() vg.Length
}

const width, margin = 640, 14

// palette is Okabe and Ito's.
var palette = []color.RGBA{
	{0x00, 0x72, 0xb2, 0xff}, {0xe6, 0x9f, 0x00, 0xff}, {0x00, 0x9e, 0x73, 0xff}, {0xcc, 0x79, 0xa7, 0xff},
	{0xd5, 0x5e, 0x00, 0xff}, {0x56, 0xb4, 0xe9, 0xff}, {0x55, 0x55, 0x55, 0xff}, {0xf0, 0xe4, 0x42, 0xff},
}

var ink, faint = color.Gray{0x22}, color.Gray{0xe4}

// Render draws the charts one under another, as "svg" or "png".
func Render(format string, charts ...Chart) ([]byte, error) {
	var top vg.Length
	for _, c := range charts {
		top += c.height()
	}
	var canvas vg.CanvasWriterTo
	switch format {
	case "svg":
		canvas = vgsvg.New(width, top)
	case "png":
		canvas = vgimg.PngCanvas{Canvas: vgimg.NewWith(vgimg.UseWH(width, top), vgimg.UseDPI(160))}
	default:
		return nil, fmt.Errorf("cannot draw a %q picture: use .svg or .png", format)
	}
	page := draw.New(canvas)
	page.SetColor(color.White)
	page.Fill(page.Path())
	for _, c := range charts {
		p, err := c.build()
		if err != nil {
			return nil, err
		}
		area := draw.Canvas{Canvas: canvas, Rectangle: vg.Rectangle{
			Min: vg.Point{X: margin, Y: top - c.height() + margin},
			Max: vg.Point{X: width - margin, Y: top - margin},
		}}
		// The legend gets a column of its own, so that it never covers data.
		legend := p.Legend
		p.Legend = gonum.NewLegend()
		column := legend.Rectangle(area).Size().X + margin
		p.Draw(draw.Crop(area, 0, -column, 0, 0))
		legend.Draw(draw.Crop(area, area.Size().X-column+margin, 0, 0, -p.Title.TextStyle.Height(p.Title.Text)-p.Title.Padding))
		top -= c.height()
	}
	var out bytes.Buffer
	_, err := canvas.WriteTo(&out)
	return out.Bytes(), err
}

// Save writes the charts to a file whose ending, .svg or .png, gives the format.
func Save(path string, charts ...Chart) error {
	picture, err := Render(strings.ToLower(strings.TrimPrefix(filepath.Ext(path), ".")), charts...)
	if err != nil {
		return err
	}
	return os.WriteFile(path, picture, 0o644)
}

func sans(size vg.Length) font.Font {
	return font.Font{Typeface: "Liberation", Variant: "Sans", Size: size}
}

func newPlot(title string) *gonum.Plot {
	p := gonum.New()
	p.Title.Text, p.Title.Padding = title, 10
	p.Legend.Top, p.Legend.Left, p.Legend.Padding = true, true, 4
	for style, size := range map[*text.Style]vg.Length{
		&p.Title.TextStyle: 12, &p.Legend.TextStyle: 9, &p.X.Label.TextStyle: 10, &p.Y.Label.TextStyle: 10,
		&p.X.Tick.Label: 9, &p.Y.Tick.Label: 9,
	} {
		style.Font, style.Color = sans(size), ink
	}
	return p
}

// An Axis says how one dimension is shown.
type Axis struct {
	Label  string
	Log    bool                 // values that are not positive are then left out
	Format func(float64) string // for ticks and value labels; nil prints the number
	Ticks  []float64            // where to put ticks; nil chooses
}

func (a Axis) format(v float64) string {
	if a.Format == nil {
		return fmt.Sprintf("%.6g", v)
	}
	return a.Format(v)
}

func (a Axis) shows(v float64) bool { return !math.IsNaN(v) && !math.IsInf(v, 0) && (v > 0 || !a.Log) }

// apply is called once the data has set the axis's range.
func (a Axis) apply(axis *gonum.Axis) {
	axis.Label.Text = a.Label
	ticker := axis.Tick.Marker
	if a.Log && axis.Min <= axis.Max {
		axis.Scale, ticker = gonum.LogScale{}, gonum.LogTicks{Prec: -1}
		if a.Ticks == nil {
			axis.Min, axis.Max = math.Pow(10, math.Floor(math.Log10(axis.Min))), math.Pow(10, math.Ceil(math.Log10(axis.Max)))
		}
		if axis.Min == axis.Max {
			axis.Min, axis.Max = axis.Min/2, axis.Max*2
		}
	} else {
		axis.Min = min(axis.Min, 0)
	}
	axis.Tick.Marker = gonum.TickerFunc(func(lo, hi float64) (ticks []gonum.Tick) {
		for _, v := range a.Ticks {
			ticks = append(ticks, gonum.Tick{Value: v, Label: a.format(v)})
		}
		if ticks != nil {
			return ticks
		}
		for _, t := range ticker.Ticks(lo, hi) {
			if !t.IsMinor() {
				ticks = append(ticks, gonum.Tick{Value: t.Value, Label: a.format(t.Value)})
			}
		}
		return ticks
	})
}

// A Line is one series of points.
type Line struct {
	Name string
	X, Y []float64
}

// Lines is a line chart.
type Lines struct {
	Title string
	X, Y  Axis
	Lines []Line
}

func (Lines) height() vg.Length { return 330 }

func (c Lines) build() (*gonum.Plot, error) {
	p := newPlot(c.Title)
	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = faint, faint
	p.Add(grid)
	shapes := []draw.GlyphDrawer{draw.CircleGlyph{}, draw.BoxGlyph{}, draw.PyramidGlyph{}, draw.CrossGlyph{}, draw.RingGlyph{}}
	for i, l := range c.Lines {
		var points plotter.XYs
		for j := range min(len(l.X), len(l.Y)) {
			if c.X.shows(l.X[j]) && c.Y.shows(l.Y[j]) {
				points = append(points, plotter.XY{X: l.X[j], Y: l.Y[j]})
			}
		}
		if len(points) == 0 {
			continue
		}
		line, marks, err := plotter.NewLinePoints(points)
		if err != nil {
			return nil, err
		}
		line.Color, line.Width = palette[i%len(palette)], 2
		marks.Color, marks.Shape, marks.Radius = line.Color, shapes[i%len(shapes)], 3
		p.Add(line, marks)
		if l.Name != "" {
			p.Legend.Add(l.Name, line, marks)
		}
	}
	c.X.apply(&p.X)
	c.Y.apply(&p.Y)
	return p, nil
}
