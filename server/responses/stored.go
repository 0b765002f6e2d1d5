package responses

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/gin-gonic/gin"
	"github.com/tidwall/gjson"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/wire"
)

// This file stores responses, and resolves a request's references to them.

// A storedResponse is the data of a response's record. It has the whole conversation, so that it outlives
// the responses before it.
type storedResponse struct {
	Response jsontext.Value   `json:"response"`
	Input    []jsontext.Value `json:"input"`
}

func (s *storedResponse) listOutput() (items []jsontext.Value) {
	for _, item := range gjson.GetBytes(s.Response, "output").Array() {
		items = append(items, jsontext.Value(item.Raw))
	}
	return items
}

// A storage is the caller's stored responses, for one request.
type storage struct {
	c   *gin.Context
	svc wire.Service

	history    []jsontext.Value       // the items of previous_response_id
	referenced map[int]jsontext.Value // by index in input
}

func (s *storage) load(id string) (stored storedResponse, err error) {
	record, err := s.svc.GetRecord(wire.GetRecordKey(s.c, chat.StoredResponse, id))
	if err == nil {
		err = json.Unmarshal(record.Data, &stored, wire.Lenient)
	}
	return stored, err
}

func translateMissing(err error, kind chat.ErrorKind, field, subject, id string) error {
	if !errors.Is(err, chat.ErrNoRecord) {
		return err
	}
	message := fmt.Sprintf("%s with id '%s' not found: it has expired, was not stored, or is another key's",
		subject, wire.Clip(id))
	return &chat.Error{Kind: kind, Param: field, Message: message}
}

// A resolvedBody is a body that is translated with the stored items that it refers to.
type resolvedBody struct {
	body    *body
	storage *storage
}

// UnmarshalJSONFrom implements json.UnmarshalerFrom.
func (b *resolvedBody) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	return json.UnmarshalDecode(dec, b.body)
}

// Translate implements wire.Translator.
func (b *resolvedBody) Translate() (*chat.Request, error) {
	if err := b.storage.resolve(b.body); err != nil {
		return nil, err
	}
	return b.body.Translate()
}

// resolve gives b the items that its previous_response_id and its item references stand for.
func (s *storage) resolve(b *body) error {
	if b.PreviousID != "" {
		previous, err := s.load(b.PreviousID)
		if err != nil {
			return translateMissing(err, chat.Invalid, "previous_response_id", "Previous response", b.PreviousID)
		}
		s.history = slices.Concat(previous.Input, previous.listOutput())
		b.history = make([]inputItem, len(s.history))
		for i, item := range s.history {
			if err := wire.Decode(item, &b.history[i]); err != nil {
				return err
			}
		}
	}
	s.referenced = map[int]jsontext.Value{}
	outputs, referencedBytes := map[string][]jsontext.Value{}, 0
	for i := range b.Input.Items {
		item := &b.Input.Items[i]
		if !item.isReference() {
			continue
		}
		found, err := s.findItem(outputs, item.ID)
		if err != nil {
			return translateMissing(err, chat.NotFound, wire.At("input", i), "Item", item.ID)
		}
		referencedBytes += len(found)
		if referencedBytes > wire.MaxBodyBytes {
			return wire.Invalid("input", "the referenced items are over the limit of %d MiB", wire.MaxBodyBytes>>20)
		}
		s.referenced[i], *item = found, inputItem{}
		if err := wire.Decode(found, item); err != nil {
			return err
		}
	}
	return nil
}

// findItem finds an output item by its id, TYPE_RESPONSE_INDEX. outputs caches the responses that have been read.
func (s *storage) findItem(outputs map[string][]jsontext.Value, id string) (jsontext.Value, error) {
	fields := strings.Split(id, "_")
	if len(fields) != 3 {
		return nil, chat.ErrNoRecord
	}
	responseID := idPrefix + fields[1]
	if outputs[responseID] == nil {
		stored, err := s.load(responseID)
		if err != nil {
			return nil, err
		}
		outputs[responseID] = stored.listOutput()
	}
	for _, item := range outputs[responseID] {
		if gjson.GetBytes(item, "id").Str == id {
			return item, nil
		}
	}
	return nil, chat.ErrNoRecord
}

// save stores out, the response to the request with the given body.
func (s *storage) save(requestBody []byte, out response) error {
	var request struct {
		Input wire.Content[jsontext.Value] `json:"input"`
	}
	if err := wire.Decode(requestBody, &request); err != nil {
		return err
	}
	items := request.Input.Items
	for i, item := range s.referenced {
		items[i] = item
	}
	if request.Input.Kind == '"' {
		message, err := wire.Marshal(struct {
			Role    chat.Role `json:"role"`
			Content string    `json:"content"`
		}{chat.User, request.Input.Text})
		if err != nil {
			return err
		}
		items = append(items, message)
	}
	encoded, err := wire.Marshal(out)
	if err != nil {
		return err
	}
	data, err := wire.Marshal(storedResponse{encoded, slices.Concat(s.history, items)})
	if err != nil {
		return err
	}
	key := wire.GetRecordKey(s.c, chat.StoredResponse, out.ID)
	return s.svc.PutRecord(chat.Record{RecordKey: key, Model: out.Model, Updated: wire.Arrived(s.c), Data: data})
}

func getResponse(c *gin.Context, svc wire.Service) error {
	if c.Query("stream") == "true" {
		return wire.Invalid("stream", "a stored response is returned only whole")
	}
	stored, err := (&storage{c: c, svc: svc}).load(c.Param("id"))
	if err == nil {
		wire.JSON(c, http.StatusOK, stored.Response)
	}
	return translateMissing(err, chat.NotFound, "", "Response", c.Param("id"))
}

func deleteResponse(c *gin.Context, svc wire.Service) error {
	id := c.Param("id")
	err := svc.DeleteRecord(wire.GetRecordKey(c, chat.StoredResponse, id))
	if err == nil {
		wire.JSON(c, http.StatusOK, struct {
			ID      string `json:"id"`
			Object  string `json:"object"`
			Deleted bool   `json:"deleted"`
		}{id, "response", true})
	}
	return translateMissing(err, chat.NotFound, "", "Response", id)
}
