package web

import (
	"cmp"
	"slices"
	"strings"

	"github.com/gin-gonic/gin"

	"github.com/warmkv/warmkv/internal/billing"
	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/wire"
)

// setup is what the page reads once for each run of the server.
type setup struct {
	Owner       bool         `json:"owner"`
	Tenant      string       `json:"tenant"`
	RequiresKey bool         `json:"requires_key"`
	Models      []chat.Model `json:"models"`
	pricing
}

// pricing is the part of setup that the calculator and the lessons need, and that an exported file contains.
type pricing struct {
	Price         string              `json:"price"`
	PricesChecked string              `json:"prices_checked"`
	RateSheets    []billing.RateSheet `json:"rate_sheets"`
}

func (h *handlers) getSetup(c *gin.Context) (setup, error) {
	models, err := h.service.Models(c.Request.Context())
	if err != nil {
		return setup{}, err
	}
	models = slices.DeleteFunc(models, func(m chat.Model) bool { return m.Task != chat.TaskChat })
	sheets := h.Prices.RateSheets(h.Now())
	sheet, err := h.findRateSheet(sheets)
	return setup{
		Owner: wire.Viewer(c).Owner, Tenant: wire.Tenant(c).Label(), RequiresKey: h.RequiresKey, Models: models,
		pricing: pricing{Price: sheet.Price, PricesChecked: h.Prices.Checked, RateSheets: sheets},
	}, err
}

// findRateSheet returns the sheet of the server's --price.
func (h *handlers) findRateSheet(sheets []billing.RateSheet) (billing.RateSheet, error) {
	name := cmp.Or(h.PriceName, billing.DefaultPrice)
	index := slices.IndexFunc(sheets, func(s billing.RateSheet) bool { return strings.EqualFold(s.Price, name) })
	if index < 0 {
		return billing.RateSheet{}, chat.Errorf(chat.Internal, "the price %q is not in the price file", name)
	}
	return sheets[index], nil
}

// A liveUpdate is the server's state, with the receipts that the page does not have yet.
type liveUpdate struct {
	Instance   string                `json:"instance"`
	Running    []chat.RunningRequest `json:"running"`
	Receipts   []*chat.Receipt       `json:"receipts"`
	Totals     *[]billing.Total      `json:"totals,omitzero"` // nil if nothing has been billed since the last update
	TTLSeconds int64                 `json:"ttl_seconds"`
	Stats      *chat.Stats           `json:"stats,omitzero"` // only for the owner: they count all tenants' state
}

func (h *handlers) getLiveUpdate(c *gin.Context) (liveUpdate, error) {
	viewer, stats := wire.Viewer(c), h.service.Stats()
	update := liveUpdate{Instance: h.instanceID, TTLSeconds: stats.TTLSeconds}
	if viewer.Owner {
		update.Stats = &stats
	}
	isFirstUpdate, afterID := c.Query("instance") != h.instanceID, c.Query("after")
	if isFirstUpdate {
		afterID = ""
	}
	// In this order, a request that ends between the two calls is in both lists and never in neither.
	update.Running = h.service.RunningRequests(viewer)
	update.Receipts = h.service.Receipts(viewer, afterID)
	if isFirstUpdate || len(update.Receipts) > 0 {
		update.Totals = new(h.service.Totals(viewer))
	}
	return update, nil
}
