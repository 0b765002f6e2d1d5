// Package report holds a benchmark's result and writes it as tables, files and pictures.
package report

import (
	"encoding/json/v2"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/warmkv/warmkv/internal/chat"
)

// Format is the version of result.json. Fields may be added without changing it.
const Format = 1

// A Result is one run. It names no path and no host.
type Result struct {
	Format      int        `json:"format"`
	Version     string     `json:"warmkv"`
	Time        time.Time  `json:"time"`
	Seed        uint64     `json:"seed"`
	Turns       int        `json:"turns"`
	Machine     Machine    `json:"machine"`
	Model       chat.Model `json:"model,omitzero"` // of every peer but url
	URLModel    string     `json:"url_model,omitzero"`
	Rows        []*Row     `json:"rows"`
	Costs       []Cost     `json:"costs,omitempty"`
	Failed      []string   `json:"failed,omitempty"` // workloads and peers; the errors may name hosts, so they are not kept
	Interrupted bool       `json:"interrupted,omitzero"`
}

// A Case is one step of a workload at one size.
type Case struct {
	Workload string `json:"workload"`
	Tokens   int    `json:"tokens"`
	Step     string `json:"step"`
}

func (c Case) String() string { return fmt.Sprintf("%s:%d, %s", c.Workload, c.Tokens, c.Step) }

// A Cost is what a hosted API would bill for requests on one prefix.
type Cost struct {
	Price    string  `json:"price"`
	Tokens   int     `json:"tokens"`
	Requests int     `json:"requests"`
	Uncached float64 `json:"uncached_usd"`
	Billed   float64 `json:"billed_usd"`
}

// Row finds a case's row for a peer, or nil.
func (r *Result) Row(c Case, peer string) *Row {
	for _, row := range r.Rows {
		if row.Case == c && row.Peer == peer {
			return row
		}
	}
	return nil
}

// Read opens a result.json, or the folder that holds one.
func Read(path string) (*Result, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		path = filepath.Join(path, jsonFile)
	}
	data, err := os.ReadFile(path)
	if err == nil {
		data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	}
	if err != nil {
		return nil, err
	}
	var r Result
	switch err := json.Unmarshal(data, &r); {
	case r.Format > Format:
		return nil, fmt.Errorf("%s has format %d, from a newer warmkv", path, r.Format)
	case err != nil || r.Format == 0 || slices.Contains(r.Rows, nil):
		return nil, fmt.Errorf("%s is not a result of warmkv bench: give a whole %s, or its folder", path, jsonFile)
	}
	return &r, nil
}
