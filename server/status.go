package server

import (
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/warmkv/warmkv/internal/billing"
	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/wire"
)

// mountStatus adds the routes that report on the server.
func mountStatus(open, keyed gin.IRouter, svc wire.Service, cfg *Config) {
	getHealth := func(c *gin.Context) {
		if err := svc.Ready(); err != nil { // the cause may name a path, and this route needs no key
			wire.JSON(c, http.StatusServiceUnavailable, health{"unavailable"})
			return
		}
		wire.JSON(c, http.StatusOK, health{"ok"})
	}
	for _, path := range []string{"/health", "/v1/health"} {
		open.Match([]string{http.MethodGet, http.MethodHead}, path, getHealth)
	}
	keyed.GET("/warmkv/status", func(c *gin.Context) {
		models, err := svc.Models(c.Request.Context())
		if err != nil {
			fail(c, err)
			return
		}
		report := statusReport{Version: cfg.Version, Models: models}
		if cfg.seesServerFigures(c) {
			report.Stats = new(svc.Stats())
		}
		wire.JSON(c, http.StatusOK, report)
	})
	keyed.GET("/warmkv/totals", func(c *gin.Context) {
		wire.JSON(c, http.StatusOK, struct {
			Totals []billing.Total `json:"totals"`
		}{svc.Totals(wire.Viewer(c))})
	})
	keyed.GET("/warmkv/receipts", wire.Handle(fail, svc, listReceipts))
	keyed.GET("/warmkv/receipts/:id", wire.Handle(fail, svc, getReceipt))
}

type health struct {
	Status string `json:"status"`
}

type statusReport struct {
	Version string       `json:"version"`
	Models  []chat.Model `json:"models"`
	Stats   *chat.Stats  `json:"stats,omitzero"`
}
