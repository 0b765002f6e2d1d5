package report

import (
	"math"
	"slices"

	"github.com/warmkv/warmkv/bench/client"
	"github.com/warmkv/warmkv/internal/chat"
)

// A Row is one peer's figures for one case. Times are in milliseconds.
type Row struct {
	Case
	Peer string `json:"peer"`

	Mean    float64   `json:"mean_ms"`
	P50     float64   `json:"p50_ms"`
	P95     float64   `json:"p95_ms"`
	Repeats []float64 `json:"repeat_means_ms"`
	TTFTs   []float64 `json:"ttfts_ms"`

	// Token counts are sums over all repeats.
	Prompt   int  `json:"prompt_tokens"`
	Computed *int `json:"computed_tokens,omitzero"` // nil where the peer does not tell
	Inferred bool `json:"computed_inferred,omitzero"`
	Fewest   int  `json:"fewest_tokens,omitzero"`

	Decode float64 `json:"decode_tokens_per_second,omitzero"` // the median

	// DiskWritten is a sum over all repeats. The bytes held are the most at the end of a repeat.
	DiskWritten int64 `json:"disk_written_bytes,omitzero"`
	DiskHeld    int64 `json:"disk_held_bytes,omitzero"`

	// The rest is known only for warmkv.
	Sources []chat.Source `json:"sources,omitempty"`
	Own     float64       `json:"own_p50_ms,omitzero"` // TTFT less the queue and the engine's answer
	Restore float64       `json:"restore_bytes_per_second,omitzero"`
	RAMHeld int64         `json:"ram_held_bytes,omitzero"`

	decodes, owns, restores []float64
}

// A Repeat is one run of a step.
type Repeat struct {
	Samples                        []client.Sample
	DiskWritten, RAMHeld, DiskHeld int64
}

// minDecodeTokens is the shortest answer whose speed means anything.
const minDecodeTokens = 64

// Add records one more repeat of a case.
func (r *Result) Add(c Case, peer string, repeat Repeat) {
	row := r.Row(c, peer)
	if row == nil {
		row = &Row{Case: c, Peer: peer, Computed: new(0)}
		r.Rows = append(r.Rows, row)
	}
	for _, s := range repeat.Samples {
		row.add(s, r.kvBytes(row))
	}
	row.DiskWritten += repeat.DiskWritten
	row.RAMHeld, row.DiskHeld = max(row.RAMHeld, repeat.RAMHeld), max(row.DiskHeld, repeat.DiskHeld)
	row.Repeats = append(row.Repeats, mean(row.TTFTs[len(row.TTFTs)-len(repeat.Samples):]))
	row.Mean, row.P50, row.P95 = mean(row.TTFTs), Quantile(row.TTFTs, 0.5), Quantile(row.TTFTs, 0.95)
	row.Decode, row.Own, row.Restore = Quantile(row.decodes, 0.5), Quantile(row.owns, 0.5), Quantile(row.restores, 0.5)
}

func (row *Row) add(s client.Sample, kvBytes int64) {
	row.TTFTs = append(row.TTFTs, chat.Millis(s.TTFT))
	row.Prompt += s.Prompt
	if s.Reused == nil {
		row.Computed = nil
	} else if row.Computed != nil {
		*row.Computed += s.Prompt - *s.Reused
	}
	if s.Output >= minDecodeTokens && s.Total > s.TTFT {
		row.decodes = append(row.decodes, float64(s.Output-1)/(s.Total-s.TTFT).Seconds())
	}
	r := s.Receipt
	if r == nil {
		return
	}
	row.Inferred = row.Inferred || r.ReuseInferred
	row.owns = append(row.owns, chat.Millis(s.TTFT)-r.Phases.Queue-r.Phases.Prefill)
	if !slices.Contains(row.Sources, r.Source) {
		row.Sources = append(row.Sources, r.Source)
	}
	if r.Phases.Restore > 0 && (r.Source == chat.FromRAM || r.Source == chat.FromDisk) {
		row.restores = append(row.restores, float64(kvBytes)*float64(r.ReusedTokens)/r.Phases.Restore*1000)
	}
}

func mean(values []float64) (m float64) {
	for _, v := range values {
		m += v / float64(len(values))
	}
	return m
}

// Quantile interpolates between the nearest ranks. It is 0 for no values.
func Quantile(values []float64, q float64) float64 {
	if len(values) == 0 {
		return 0
	}
	sorted := slices.Sorted(slices.Values(values))
	rank, part := math.Modf(q * float64(len(sorted)-1))
	i := int(rank)
	return sorted[i] + part*(sorted[min(i+1, len(sorted)-1)]-sorted[i])
}
