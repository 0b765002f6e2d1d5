package server

import (
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/gin-gonic/gin"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/wire"
)

const defaultReceiptLimit, maxReceiptLimit = 100, 1000

// trimResponsePrefix returns the receipt id within a response id such as chatcmpl-ID or msg_ID.
// A receipt id has neither separator.
func trimResponsePrefix(id string) string { return id[strings.LastIndexAny(id, "-_")+1:] }

// newUnknownReceiptError is also the error for another tenant's receipt.
func newUnknownReceiptError(id string) error {
	return chat.Errorf(chat.NotFound, "this API key has no recent receipt %q", wire.Clip(id))
}

func getReceipt(c *gin.Context, svc wire.Service) error {
	receipt, found := svc.Receipt(wire.Viewer(c), trimResponsePrefix(c.Param("id")))
	if !found {
		return newUnknownReceiptError(c.Param("id"))
	}
	wire.JSON(c, http.StatusOK, receipt)
	return nil
}

type receiptPage struct {
	Object  string          `json:"object"`
	Data    []*chat.Receipt `json:"data"`
	LastID  string          `json:"last_id,omitzero"`
	HasMore bool            `json:"has_more"`
}

// listReceipts paginates as OpenAI's lists do, with limit, order and after.
func listReceipts(c *gin.Context, svc wire.Service) error {
	limitText := c.DefaultQuery("limit", strconv.Itoa(defaultReceiptLimit))
	order, after := c.Query("order"), c.Query("after")
	limit, err := strconv.Atoi(limitText)
	if err != nil || limit < 1 || limit > maxReceiptLimit {
		return wire.Invalid("limit", "expected an integer from 1 to %d, got %q", maxReceiptLimit, wire.Clip(limitText))
	}
	if err := wire.OneOf("order", order, "asc", "desc"); err != nil {
		return err
	}
	receipts := svc.Receipts(wire.Viewer(c), "")
	if order != "asc" {
		slices.Reverse(receipts)
	}
	if after != "" {
		id := trimResponsePrefix(after)
		index := slices.IndexFunc(receipts, func(r *chat.Receipt) bool { return r.ID == id })
		if index < 0 {
			return newUnknownReceiptError(after)
		}
		receipts = receipts[index+1:]
	}
	page := receiptPage{Object: "list", Data: receipts[:min(limit, len(receipts))], HasMore: len(receipts) > limit}
	if len(page.Data) > 0 {
		page.LastID = page.Data[len(page.Data)-1].ID
	}
	wire.JSON(c, http.StatusOK, page)
	return nil
}
