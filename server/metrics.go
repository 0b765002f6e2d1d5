package server

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/wire"
)

// metrics serves Prometheus. Every label comes from a fixed set: none holds a key or a client's text.
func metrics(svc wire.Service) http.Handler {
	reg := prometheus.NewRegistry()
	reg.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), statsCollector{svc})
	svc.Observe(receiptCounter(promauto.With(reg)))
	return promhttp.HandlerFor(reg, promhttp.HandlerOpts{})
}

func receiptCounter(f promauto.Factory) func(*chat.Receipt) {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return f.NewCounterVec(prometheus.CounterOpts{Name: "warmkv_" + name, Help: help}, labels)
	}
	requests := counter("requests_total", "Answered requests.", "protocol")
	reused := counter("reused_tokens_total", "Prompt tokens that the engine reused.", "source")
	output := counter("output_tokens_total", "Generated tokens.").WithLabelValues()
	misses := counter("misses_total", "Requests with a miss.", "cause")
	dollars := counter("cost_usd_total", "What a hosted API would have billed.", "price", "basis")
	ttft := f.NewHistogramVec(prometheus.HistogramOpts{
		Name: "warmkv_ttft_seconds", Help: "Time to the first token.", Buckets: prometheus.ExponentialBuckets(0.005, 2, 18),
	}, []string{"source"})
	for _, source := range []chat.Source{chat.FromSlot, chat.FromRAM, chat.FromDisk, chat.FromNone} {
		ttft.WithLabelValues(string(source)) // rate() misses the first step of a series that does not start at zero
		reused.WithLabelValues(string(source))
	}
	return func(r *chat.Receipt) {
		requests.WithLabelValues(string(r.Protocol)).Inc()
		ttft.WithLabelValues(string(r.Source)).Observe(r.TTFT / 1000)
		reused.WithLabelValues(string(r.Source)).Add(float64(r.ReusedTokens))
		output.Add(float64(r.OutputTokens))
		if r.Miss != nil {
			misses.WithLabelValues(string(r.Miss.Cause)).Inc()
		}
		dollars.WithLabelValues(r.Bill.Price, "uncached").Add(r.Bill.Uncached)
		dollars.WithLabelValues(r.Bill.Price, "billed").Add(r.Bill.Billed)
		dollars.WithLabelValues(r.Bill.Price, "as_sent").Add(r.Bill.AsSent)
	}
}

// A statsCollector reads the service's own counters, once a scrape.
type statsCollector struct{ svc wire.Service }

// Describe describes nothing, which lets Collect name the series.
func (statsCollector) Describe(chan<- *prometheus.Desc) {}

func (c statsCollector) Collect(out chan<- prometheus.Metric) {
	s := c.svc.Stats()
	const gauge, counter = prometheus.GaugeValue, prometheus.CounterValue
	put := func(kind prometheus.ValueType, name, help string, value int64, labels prometheus.Labels) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc("warmkv_"+name, help, nil, labels), kind, float64(value))
	}
	tier := func(name chat.Source, used, budget int64) {
		labels := prometheus.Labels{"tier": string(name)}
		put(gauge, "tier_bytes", "Stored state.", used, labels)
		put(gauge, "tier_budget_bytes", "The most that a tier may store.", budget, labels)
	}
	tier(chat.FromRAM, s.RAMBytes, s.RAMBudget)
	tier(chat.FromDisk, s.DiskBytes, s.DiskBudget)
	put(gauge, "queued_requests", "Requests waiting for a slot.", int64(s.Queued), nil)
	put(gauge, "running_requests", "Requests in a slot.", int64(s.Running), nil)
	put(gauge, "disk_pending_snapshots", "Segments and checkpoints waiting to be written.", int64(s.DiskPending), nil)
	put(counter, "disk_written_bytes_total", "Bytes written to the disk tier.", s.DiskWrittenBytes, nil)
	put(counter, "computed_tokens_total", "Prompt tokens that the engine prefilled.", s.ComputedTokens, nil)
	put(counter, "exported_bytes_total", "State copied from the engine to the store.", s.ExportedBytes, nil)
	put(counter, "imported_bytes_total", "State copied from the store to the engine.", s.ImportedBytes, nil)
	put(counter, "saves_total", "Segments and checkpoints saved.", s.Saves, nil)
	put(counter, "restores_total", "Prefixes restored from a tier.", s.Restores, nil)
	put(counter, "evictions_total", "Segments and checkpoints dropped for room.", s.Evictions, nil)
	put(counter, "expirations_total", "Segments and checkpoints dropped at the end of their TTL.", s.Expirations, nil)
	put(counter, "engine_restarts_total", "Engine restarts.", s.EngineRestarts, nil)
}
