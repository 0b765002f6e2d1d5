package scheduler

import (
	"time"

	"github.com/warmkv/warmkv/internal/backend"
)

// rates are the costs of work on this machine. They start from the engine's probe and follow every measurement.
type rates struct {
	prefill prefillCurve
	// In bytes a second. readRate is from the disk tier into a slot.
	exportRate, importRate, readRate float64
	bytesPerToken, checkpointBytes   int64
	idleCellSeconds                  float64
	outputTokens                     float64 // in a typical answer
}

// commandLatency is the round trip of an empty command to an idle engine, which measures 0.2 to 0.6 ms.
const commandLatency = 500 * time.Microsecond

func newRates(info backend.Info) rates {
	r := rates{
		exportRate: info.ExportRate, importRate: info.ImportRate, readRate: info.ImportRate / 2,
		bytesPerToken: info.KVBytes, checkpointBytes: info.CheckpointBytes, idleCellSeconds: info.IdleCellSeconds,
	}
	for _, work := range info.Prefill {
		r.prefill.add(work)
	}
	return r
}

func fromSeconds(seconds float64) time.Duration { return time.Duration(seconds * float64(time.Second)) }

// updateRate moves an average towards a transfer, by less for a small one, which shows mostly the call's latency.
func updateRate(rate *float64, bytes int64, elapsed time.Duration) {
	const latencyBytes = 8 << 20 // what moves in about one commandLatency
	if bytes > 0 && elapsed > 0 {
		*rate += (float64(bytes)/elapsed.Seconds() - *rate) * float64(bytes) / float64(2*(bytes+latencyBytes))
	}
}

func estimateTransfer(bytes int64, rate float64) time.Duration {
	return commandLatency + fromSeconds(float64(bytes)/max(rate, 1))
}

func (r *rates) estimateBytes(tokenCount int) int64 {
	return r.checkpointBytes + int64(tokenCount)*r.bytesPerToken
}

func (r *rates) estimateExport(tokenCount int) time.Duration {
	return estimateTransfer(r.estimateBytes(tokenCount), r.exportRate)
}

func (r *rates) estimateImport(tokenCount int) time.Duration {
	return estimateTransfer(r.estimateBytes(tokenCount), r.importRate)
}

// estimatePrefill is the time to compute the positions [start, end).
func (r *rates) estimatePrefill(start, end int) time.Duration {
	base, slope := r.prefill.fit()
	return fromSeconds(float64(max(0, end-start)) * (base + slope*float64(start+end)/2))
}

// estimateSlowdown is the time that cells of other sequences add to computing tokenCount tokens.
func (r *rates) estimateSlowdown(tokenCount, cells int) time.Duration {
	return fromSeconds(r.idleCellSeconds * float64(tokenCount) * float64(cells))
}

// A prefillCurve fits the time for one token as a line in its position, since attention reads all earlier positions.
// It is a least-squares fit in which each token counts once and old tokens decay.
type prefillCurve struct{ n, x, y, xx, xy float64 }

func (c *prefillCurve) add(work backend.Work) {
	// A short batch shows the engine's overhead, not its speed.
	if work.Computed < block || work.Took <= 0 {
		return
	}
	const decayTokens = 200_000
	n := float64(work.Computed)
	x, y := float64(work.Reused)+n/2, work.Took.Seconds()/n
	keep := 1 / (1 + n/decayTokens)
	*c = prefillCurve{c.n*keep + n, c.x*keep + n*x, c.y*keep + n*y, c.xx*keep + n*x*x, c.xy*keep + n*x*y}
}

func (c *prefillCurve) fit() (base, slope float64) {
	if c.n == 0 {
		return 1e-3, 0
	}
	x, y := c.x/c.n, c.y/c.n
	// Until the samples spread out, the prior is that a token costs double at position 16K.
	const priorVariance, doublingPosition = 128 * 128, 16384
	slope = max(0, (c.xy/c.n-x*y+priorVariance*y/(doublingPosition+x))/(c.xx/c.n-x*x+priorVariance))
	slope = min(slope, 0.95*y/x)
	return y - slope*x, slope
}
