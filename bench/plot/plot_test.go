package plot

import (
	"bytes"
	"image/png"
	"math"
	"strings"
	"testing"
)

var charts = []Chart{
	Lines{Title: "<script>", X: Axis{Log: true}, Y: Axis{Log: true}, Lines: []Line{
		{Name: "cold", X: []float64{1024, 2048}, Y: []float64{3000, 0}},
		{Name: "empty"},
	}},
	Bars{Value: Axis{Log: true}, Groups: []string{"a", "b"}, Series: []Series{{Name: "warm", Values: []float64{123.5, math.NaN()}}}},
	Lines{Y: Axis{Log: true}},
}

func TestSVGLabelsValuesAndEscapesText(t *testing.T) {
	svg, err := Render("svg", charts...)
	if err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]bool{"&lt;script&gt;": true, ">123.5<": true, ">cold<": true, "<script>": false, "NaN": false} {
		if strings.Contains(string(svg), text) != want {
			t.Errorf("holds %q: want %v", text, want)
		}
	}
}

func TestFormats(t *testing.T) {
	picture, err := Render("png", charts[1])
	if err != nil {
		t.Fatal(err)
	}
	if _, err := png.DecodeConfig(bytes.NewReader(picture)); err != nil {
		t.Error(err)
	}
	if err := Save(t.TempDir()+"/a.gif", charts...); err == nil || !strings.Contains(err.Error(), "gif") {
		t.Errorf("got %v, want an error that names the format", err)
	}
}
