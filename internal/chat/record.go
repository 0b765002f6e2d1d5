package chat

import (
	"crypto/sha256"
	"errors"
	"time"
)

// A Secret names and seals one tenant's records. Unlike a KeyDigest, it is never stored or shown.
type Secret [sha256.Size]byte

// DeriveSecret returns the Secret of an API key.
func DeriveSecret(apiKey string) Secret {
	return sha256.Sum256([]byte("warmkv records\x00" + apiKey))
}

// A RecordKind is a namespace of record ids.
type RecordKind string

// The kinds.
const (
	StoredResponse    RecordKind = "response"
	StoredInteraction RecordKind = "interaction"
	ExplicitCache     RecordKind = "cache" // never evicted
)

// ErrNoRecord marks a record that has expired, has been removed, or is not the tenant's.
var ErrNoRecord = errors.New("the record does not exist")

// A RecordKey identifies a record.
type RecordKey struct {
	Secret Secret
	Kind   RecordKind
	ID     string
}

// A Record is what a protocol keeps between requests. Data is opaque to the store.
type Record struct {
	RecordKey
	Model   string    // the served model's name; `cache clear` selects by it and by Updated
	Updated time.Time // when the request that wrote the record arrived
	Expires time.Time // zero lets the server's TTL decide
	Data    []byte
}

// A Pin asks that a prefix's state be kept, whatever the TTL is.
type Pin struct {
	Key     RecordKey // of the explicit cache
	Expires time.Time
}

// A PinnedPrefix is the outcome of a Pin.
type PinnedPrefix struct {
	TokenCount   int // of the prefix
	PinnedTokens int // 0 where the engine's state cannot be stored
	Receipt      *Receipt
}

// An ExplicitUse is a request's use of an explicit cache, for the bill.
type ExplicitUse struct {
	ReadTokens int           // the size of the cache that the request names
	Storage    time.Duration // for how long the request's whole prompt is to be stored
}
