package wire

import (
	"bytes"
	"context"
	"encoding/base64"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/gin-gonic/gin"

	"github.com/warmkv/warmkv/internal/chat"
)

// A RecordService keeps records and pins between requests. A missing record is chat.ErrNoRecord.
type RecordService interface {
	PutRecord(record chat.Record) error
	GetRecord(key chat.RecordKey) (chat.Record, error)
	// VisitRecords calls visit with each of a tenant's records of one kind, in no order.
	VisitRecords(secret chat.Secret, kind chat.RecordKind, visit func(chat.Record) error) error
	// DeleteRecord removes a record and its pin.
	DeleteRecord(key chat.RecordKey) error

	// PinPrefix prefills what every continuation of req begins with, and keeps its state until pin expires.
	PinPrefix(ctx context.Context, req *chat.Request, pin chat.Pin) (*chat.PinnedPrefix, error)
	// RestorePin pins req's prefix again after a request has had to compute it. It logs a failure.
	RestorePin(ctx context.Context, req *chat.Request, pin chat.Pin)
	// ExtendPin changes when a pin expires, and bills req for storing tokenCount tokens for its Storage time.
	ExtendPin(req *chat.Request, pin chat.Pin, tokenCount int) error
}

type secretKey struct{}

// SetSecret records the secret of the request's tenant.
func SetSecret(c *gin.Context, secret chat.Secret) { c.Set(secretKey{}, secret) }

// GetRecordKey returns the key of one of the caller's records. It panics on a route without authentication.
func GetRecordKey(c *gin.Context, kind chat.RecordKind, id string) chat.RecordKey {
	return chat.RecordKey{Secret: c.MustGet(secretKey{}).(chat.Secret), Kind: kind, ID: id}
}

// AddIgnored returns a copy of receipt that also lists what. Receipts are shared, so the original cannot change.
func AddIgnored(receipt *chat.Receipt, what string) *chat.Receipt {
	amended := *receipt
	amended.Ignored = append(slices.Clip(receipt.Ignored), Clip(what))
	return &amended
}

// DecodeBase64 accepts the standard and the URL-safe alphabet, with or without padding.
func DecodeBase64(field, text string) ([]byte, error) {
	encoding := base64.RawStdEncoding
	if strings.ContainsAny(text, "-_") {
		encoding = base64.RawURLEncoding
	}
	data, err := encoding.DecodeString(strings.TrimRight(text, "=\r\n"))
	if err != nil {
		return nil, Invalid(field, "the data is not base64: %v", err)
	}
	return data, nil
}

// DecodeTextFile returns the text of a file in base64. It refuses a file that is not text.
func DecodeTextFile(field, encoded string) (string, error) {
	data, err := DecodeBase64(field, encoded)
	if err != nil {
		return "", err
	}
	text, err := Text(data)
	if err != nil || !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 || bytes.HasPrefix(text, []byte("%PDF-")) {
		return "", Invalid(field, "only text files in UTF-8 or UTF-16 are read: extract this file's text and send that")
	}
	return string(text), nil
}
