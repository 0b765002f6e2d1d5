package report

import (
	"bytes"
	_ "embed"
	"encoding/base64"
	"encoding/csv"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"html/template"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/warmkv/warmkv/bench/plot"
)

const jsonFile = "result.json"

var files = []struct {
	name   string
	render func(*Result) ([]byte, error)
}{
	{jsonFile, func(r *Result) ([]byte, error) { return json.Marshal(r, jsontext.WithIndent(" ")) }},
	{"result.csv", (*Result).csv},
	{"result.md", (*Result).markdown},
	{"result.png", func(r *Result) ([]byte, error) { return plot.Render("png", r.charts()...) }},
	{"report.html", (*Result).html},
}

// CheckFree returns an error if Save would overwrite a file in dir.
func CheckFree(dir string) error {
	for _, f := range files {
		if _, err := os.Stat(filepath.Join(dir, f.name)); err == nil {
			return fmt.Errorf("%s already holds %s: name another folder, or remove the earlier results", dir, f.name)
		}
	}
	return nil
}

// Save writes the result into dir in every format.
func (r *Result) Save(dir string) error {
	for _, f := range files {
		data, err := f.render(r)
		if err == nil {
			err = os.WriteFile(filepath.Join(dir, f.name), data, 0o644)
		}
		if err != nil {
			return fmt.Errorf("writing %s: %w", f.name, err)
		}
	}
	return nil
}

// csv holds only numbers and this program's own names, so no cell can be a formula.
func (r *Result) csv() ([]byte, error) {
	records := [][]string{{"workload", "tokens", "step", "peer", "repeats", "requests", "mean_ms", "p50_ms", "p95_ms", "lowest_mean_ms",
		"highest_mean_ms", "own_p50_ms", "prompt_tokens", "computed_tokens", "fewest_tokens", "decode_tokens_per_second",
		"restore_bytes_per_second", "disk_written_bytes", "ram_held_bytes", "disk_held_bytes"}}
	number := func(v float64) string { return strconv.FormatFloat(math.Round(v*1000)/1000, 'f', -1, 64) }
	for _, row := range slices.Concat(r.groups()...) {
		computed := 0
		if row.Computed != nil {
			computed = *row.Computed
		}
		record := []string{row.Workload, strconv.Itoa(row.Tokens), row.Step, row.Peer}
		for _, v := range []float64{float64(len(row.Repeats)), float64(len(row.TTFTs)), row.Mean, row.P50, row.P95, slices.Min(row.Repeats),
			slices.Max(row.Repeats), row.Own, float64(row.Prompt), float64(computed), float64(row.Fewest), row.Decode, row.Restore, float64(row.DiskWritten),
			float64(row.RAMHeld), float64(row.DiskHeld)} {
			record = append(record, known(v, number))
		}
		records = append(records, record)
	}
	var out bytes.Buffer
	err := csv.NewWriter(&out).WriteAll(records)
	return out.Bytes(), err
}

func (r *Result) markdown() ([]byte, error) {
	var out bytes.Buffer
	fmt.Fprintf(&out, "# warmkv bench\n\n%s\n\n", strings.Join(r.Verdict(), " "))
	for _, line := range r.Setup() {
		fmt.Fprintf(&out, "    %s\n", line)
	}
	for _, s := range r.sections() {
		fmt.Fprintf(&out, "\n## %s\n\n%s\n", s.Title, s.Table.RenderMarkdown())
	}
	return out.Bytes(), nil
}

//go:embed report.html
var page string

func (r *Result) html() ([]byte, error) {
	type part struct {
		Title string
		Table template.HTML
	}
	data := struct {
		Verdict, Setup []string
		Definitions    []definition
		Charts         []template.URL
		Sections       []part
	}{Verdict: r.Verdict(), Setup: r.Setup(), Definitions: r.listDefinitions()}
	for _, c := range r.charts() {
		svg, err := plot.Render("svg", c)
		if err != nil {
			return nil, err
		}
		data.Charts = append(data.Charts, template.URL("data:image/svg+xml;base64,"+base64.StdEncoding.EncodeToString(svg)))
	}
	for _, s := range r.sections() {
		data.Sections = append(data.Sections, part{s.Title, template.HTML(s.Table.RenderHTML())}) // which escapes each cell
	}
	var out bytes.Buffer
	err := template.Must(template.New("").Parse(page)).Execute(&out, data)
	return out.Bytes(), err
}
