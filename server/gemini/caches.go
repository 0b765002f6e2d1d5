package gemini

import (
	"context"
	"crypto/rand"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"net/http"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/gin-gonic/gin"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/wire"
)

const (
	cachePrefix          = "cachedContents/"
	defaultCacheTTL      = time.Hour
	maxCacheTTL          = 365 * 24 * time.Hour
	maxDisplayNameLength = 128
)

// An explicitCache is the data of a cache's record.
type explicitCache struct {
	Model        string         `json:"model"` // as the client named it
	DisplayName  string         `json:"display_name"`
	Created      time.Time      `json:"created"`
	BilledUntil  time.Time      `json:"billed_until"`
	TokenCount   int            `json:"token_count"`
	PinnedTokens int            `json:"pinned_tokens"`
	Body         jsontext.Value `json:"body"` // of the create call

	record chat.Record
}

type cacheResource struct {
	Name        string    `json:"name"`
	Model       string    `json:"model"`
	DisplayName string    `json:"displayName,omitzero"`
	Created     time.Time `json:"createTime"`
	Updated     time.Time `json:"updateTime"`
	Expires     time.Time `json:"expireTime"`
	Usage       struct {
		Total int `json:"totalTokenCount"`
	} `json:"usageMetadata"`

	PinnedTokens int           `json:"warmkvPinnedTokens"`
	Receipt      *chat.Receipt `json:"warmkv,omitzero"`
}

func (cache *explicitCache) describe() cacheResource {
	resource := cacheResource{
		Name: cachePrefix + cache.record.ID, Model: modelPrefix + cache.Model, DisplayName: cache.DisplayName,
		Created: cache.Created.UTC(), Updated: cache.record.Updated.UTC(), Expires: cache.record.Expires.UTC(),
		PinnedTokens: cache.PinnedTokens,
	}
	resource.Usage.Total = cache.TokenCount
	return resource
}

func (cache *explicitCache) getPin() chat.Pin {
	return chat.Pin{Key: cache.record.RecordKey, Expires: cache.record.Expires}
}

func (cache *explicitCache) translate() (*chat.Request, error) {
	var p prompt
	if err := wire.Decode(cache.Body, &p); err != nil {
		return nil, err
	}
	return p.translate("cachedContent.")
}

func (cache *explicitCache) save(svc wire.Service) (err error) {
	cache.record.Data, err = wire.Marshal(cache)
	if err != nil {
		return err
	}
	return translateMissingCache(svc.PutRecord(cache.record))
}

// restorePin pins the cache again if a request that named it reused less than was pinned. The reply is already written.
func (cache *explicitCache) restorePin(c *gin.Context, svc wire.Service, reusedTokens int) {
	const toleranceTokens = 64 // the scheduler may compute a last block in place of importing it
	if reusedTokens+toleranceTokens >= cache.PinnedTokens {
		return
	}
	c.Writer.Flush()
	req, err := cache.translate()
	if err != nil {
		_ = c.Error(err)
		return
	}
	wire.Stamp(c, req)
	svc.RestorePin(context.WithoutCancel(c.Request.Context()), req, cache.getPin())
}

func decodeCache(record chat.Record) (*explicitCache, error) {
	cache := &explicitCache{record: record}
	return cache, json.Unmarshal(record.Data, cache, wire.Lenient)
}

// translateMissingCache gives Google's status and first words, by which clients know to create the cache again.
func translateMissingCache(err error) error {
	if errors.Is(err, chat.ErrNoRecord) {
		return chat.Errorf(chat.Forbidden, "CachedContent not found: it has expired, was deleted, or is another key's")
	}
	return err
}

func loadCache(c *gin.Context, svc wire.Service, name string) (*explicitCache, error) {
	record, err := svc.GetRecord(wire.GetRecordKey(c, chat.ExplicitCache, strings.TrimPrefix(name, cachePrefix)))
	if err != nil {
		return nil, translateMissingCache(err)
	}
	return decodeCache(record)
}

func loadCacheForModel(c *gin.Context, svc wire.Service, name, model string) (*explicitCache, error) {
	cache, err := loadCache(c, svc, name)
	if err != nil || model == cache.Model {
		return cache, err
	}
	served, err := svc.Model(c.Request.Context(), model)
	if err == nil && served.Name != cache.record.Model {
		err = wire.Invalid("cachedContent", "the cache is for the model %q, not %q", cache.Model, wire.Clip(model))
	}
	return cache, err
}

type expiration struct {
	TTL        string `json:"ttl"`
	ExpireTime string `json:"expireTime,case:ignore"`
}

func (e expiration) parse(now time.Time) (expires time.Time, err error) {
	field := "ttl"
	switch {
	case e.TTL != "" && e.ExpireTime != "":
		return expires, wire.Invalid(field, "send ttl or expireTime, not both")
	case e.TTL != "":
		ttl, err := time.ParseDuration(e.TTL)
		if err != nil {
			return expires, wire.Invalid(field, `%q is not a duration such as "300s"`, wire.Clip(e.TTL))
		}
		expires = now.Add(ttl)
	case e.ExpireTime != "":
		field = "expireTime"
		expires, err = time.Parse(time.RFC3339Nano, e.ExpireTime)
		if err != nil {
			return expires, wire.Invalid(field, "%q is not an RFC 3339 time", wire.Clip(e.ExpireTime))
		}
	default:
		expires = now.Add(defaultCacheTTL)
	}
	if !expires.After(now) || expires.Sub(now) > maxCacheTTL {
		return expires, wire.Invalid(field, "the expiry must be in the future, and within 365 days")
	}
	return expires, nil
}

type cacheBody struct {
	prompt
	expiration
	DisplayName string       `json:"displayName,case:ignore"`
	Unknown     wire.Unknown `json:",embed"`
}

// Translate implements wire.Translator.
func (b *cacheBody) Translate() (*chat.Request, error) {
	req, err := b.translate("")
	switch {
	case err != nil:
		return nil, err
	case req.Model == "":
		return nil, wire.Invalid("model", "a cache needs a model, as models/NAME")
	case len(req.Messages) == 0 && len(req.Tools) == 0:
		return nil, wire.Invalid("contents", "a cache needs contents, systemInstruction or tools")
	case utf8.RuneCountInString(b.DisplayName) > maxDisplayNameLength:
		return nil, wire.Invalid("displayName", "longer than the limit of %d characters", maxDisplayNameLength)
	}
	b.Unknown.List(req, "")
	return req, nil
}

func createCache(c *gin.Context, svc wire.Service) error {
	data, err := wire.Body(c)
	if err != nil {
		return err
	}
	var b cacheBody
	req, err := wire.Parse(data, &b)
	if err != nil {
		return err
	}
	wire.Stamp(c, req)
	now := req.Arrived.Round(0)
	expires, err := b.parse(now)
	if err != nil {
		return err
	}
	key := wire.GetRecordKey(c, chat.ExplicitCache, strings.ToLower(rand.Text()))
	cache := &explicitCache{
		Model: req.Model, DisplayName: b.DisplayName, Created: now, BilledUntil: expires,
		record: chat.Record{RecordKey: key, Updated: now, Expires: expires},
	}
	cache.Body, err = wire.Text(data)
	if err != nil {
		return err
	}
	req.Cache.Stored.Storage = expires.Sub(now)
	pinned, err := svc.PinPrefix(c.Request.Context(), req, cache.getPin())
	if err == nil {
		cache.TokenCount, cache.PinnedTokens = pinned.TokenCount, pinned.PinnedTokens
		cache.record.Model = pinned.Receipt.Model
		err = cache.save(svc)
	}
	if err != nil {
		if unpinErr := svc.DeleteRecord(key); !errors.Is(unpinErr, chat.ErrNoRecord) {
			err = errors.Join(err, unpinErr)
		}
		return err
	}
	resource := cache.describe()
	resource.Receipt = pinned.Receipt
	if cache.PinnedTokens == 0 {
		resource.Receipt = wire.AddIgnored(pinned.Receipt, "pin (no state was stored for this prefix)")
	}
	wire.JSON(c, http.StatusOK, resource)
	return nil
}

func getCache(c *gin.Context, svc wire.Service) error {
	cache, err := loadCache(c, svc, c.Param("id"))
	if err == nil {
		wire.JSON(c, http.StatusOK, cache.describe())
	}
	return err
}

func listCaches(c *gin.Context, svc wire.Service) error {
	var resources []cacheResource
	key := wire.GetRecordKey(c, chat.ExplicitCache, "")
	err := svc.VisitRecords(key.Secret, key.Kind, func(record chat.Record) error {
		cache, err := decodeCache(record)
		resources = append(resources, cache.describe())
		return err
	})
	if err != nil {
		return err
	}
	page, token, err := selectPage(c, resources, func(r cacheResource) string { return r.Name })
	if err != nil {
		return err
	}
	wire.JSON(c, http.StatusOK, struct {
		Caches        []cacheResource `json:"cachedContents"`
		NextPageToken string          `json:"nextPageToken,omitzero"`
	}{page, token})
	return nil
}

func updateCache(c *gin.Context, svc wire.Service) error {
	var b cacheBody
	if err := wire.Bind(c, &b); err != nil {
		return err
	}
	changesContent := len(b.Contents) > 0 || len(b.Tools) > 0 || b.SystemInstruction != nil || b.ToolConfig != nil
	if changesContent || b.expiration == (expiration{}) {
		return wire.Invalid("ttl", "only a cache's expiry can change: send ttl or expireTime alone")
	}
	now := wire.Arrived(c).Round(0)
	expires, err := b.parse(now)
	if err != nil {
		return err
	}
	cache, err := loadCache(c, svc, c.Param("id"))
	if err != nil {
		return err
	}
	if b.DisplayName != "" && b.DisplayName != cache.DisplayName {
		return wire.Invalid("displayName", "only a cache's expiry can change")
	}
	req := &chat.Request{Model: cache.Model}
	wire.Stamp(c, req)
	if expires.After(cache.BilledUntil) {
		req.Cache.Stored.Storage, cache.BilledUntil = expires.Sub(cache.BilledUntil), expires
	}
	cache.record.Updated, cache.record.Expires = now, expires
	if err := cache.save(svc); err != nil {
		return err
	}
	if err := svc.ExtendPin(req, cache.getPin(), cache.TokenCount); err != nil {
		return err
	}
	wire.JSON(c, http.StatusOK, cache.describe())
	return nil
}

func deleteCache(c *gin.Context, svc wire.Service) error {
	err := svc.DeleteRecord(wire.GetRecordKey(c, chat.ExplicitCache, c.Param("id")))
	if err == nil {
		wire.JSON(c, http.StatusOK, struct{}{})
	}
	return translateMissingCache(err)
}
