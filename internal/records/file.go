package records

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json/v2"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/warmkv/warmkv/internal/chat"
)

// This file encodes a record: a header line of JSON in clear, then the id, a newline and the data under AES-256-GCM.

var (
	errCorrupt = errors.New("the record is corrupt")
	fileName   = regexp.MustCompile(`^[0-9a-f]{32}-[0-9a-f]{32}$`)
)

// maxHeaderBytes bounds the read of a header.
const maxHeaderBytes = 4096

// A header is what expiry, eviction and clearing need to know without the tenant's secret.
type header struct {
	Kind    chat.RecordKind `json:"kind"`
	Model   string          `json:"model"`
	Updated time.Time       `json:"updated"`
	Expires time.Time       `json:"expires"`
}

func deriveName(secret chat.Secret, input string) string {
	mac := hmac.New(sha256.New, secret[:])
	mac.Write([]byte(input))
	return hex.EncodeToString(mac.Sum(nil)[:16])
}

// derivePrefix returns what the names of a tenant's records of one kind begin with.
func derivePrefix(secret chat.Secret, kind chat.RecordKind) string {
	return deriveName(secret, string(kind)) + "-"
}

// Name returns a file name for key that reveals neither the tenant nor the id.
func Name(key chat.RecordKey) string {
	return derivePrefix(key.Secret, key.Kind) + deriveName(key.Secret, string(key.Kind)+"\x00"+key.ID)
}

func newAEAD(secret chat.Secret, name string) (cipher.AEAD, error) {
	key, err := hkdf.Key(sha256.New, secret[:], []byte(name), "warmkv record key", 32)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

func sealRecord(record chat.Record, name string, h header) ([]byte, error) {
	line, err := json.Marshal(h)
	if err != nil {
		return nil, err
	}
	aead, err := newAEAD(record.Secret, name)
	if err != nil {
		return nil, err
	}
	plaintext := append([]byte(record.ID+"\n"), record.Data...)
	return aead.Seal(append(bytes.Clone(line), '\n'), nil, plaintext, line), nil
}

func parseHeader(file []byte) (h header, line, sealed []byte, err error) {
	line, sealed, _ = bytes.Cut(file, []byte("\n"))
	if err := json.Unmarshal(line, &h); err != nil {
		return h, nil, nil, fmt.Errorf("%w: %w", errCorrupt, err)
	}
	return h, line, sealed, nil
}

func openRecord(secret chat.Secret, name string, file []byte) (chat.Record, error) {
	h, line, sealed, err := parseHeader(file)
	if err != nil {
		return chat.Record{}, err
	}
	aead, err := newAEAD(secret, name)
	if err != nil {
		return chat.Record{}, err
	}
	plaintext, err := aead.Open(nil, nil, sealed, line)
	if err != nil {
		return chat.Record{}, fmt.Errorf("%w: %w", errCorrupt, err)
	}
	id, data, _ := bytes.Cut(plaintext, []byte("\n"))
	key := chat.RecordKey{Secret: secret, Kind: h.Kind, ID: string(id)}
	return chat.Record{RecordKey: key, Model: h.Model, Updated: h.Updated, Expires: h.Expires, Data: data}, nil
}
