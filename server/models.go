package server

import (
	"net/http"
	"strings"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/wire"
)

// A listedModel has both OpenAI's and Anthropic's fields, since their clients ask at one path.
// OpenAI has no field for the context, so it is given under each name that clients look for.
// An unknown context is left out, since a client would take 0 for the limit.
type listedModel struct {
	ID      string `json:"id"`
	Object  string `json:"object"`
	Created int64  `json:"created"`
	OwnedBy string `json:"owned_by"`

	Type           string    `json:"type"`
	DisplayName    string    `json:"display_name"`
	CreatedAt      time.Time `json:"created_at"`
	MaxInputTokens int       `json:"max_input_tokens,omitzero"`

	ContextLength int `json:"context_length,omitzero"`
	ContextWindow int `json:"context_window,omitzero"`
	MaxModelLen   int `json:"max_model_len,omitzero"`
}

func listed(m chat.Model) listedModel {
	created := max(m.Modified.Unix(), 0)
	return listedModel{
		ID: m.Name, Object: "model", Created: created, OwnedBy: "warmkv",
		Type: "model", DisplayName: m.Name, CreatedAt: time.Unix(created, 0).UTC(), MaxInputTokens: m.Context,
		ContextLength: m.Context, ContextWindow: m.Context, MaxModelLen: m.Context,
	}
}

func listModels(c *gin.Context, svc wire.Service) error {
	models, err := svc.Models(c.Request.Context())
	if err != nil {
		return err
	}
	list := struct {
		Object  string        `json:"object"`
		Data    []listedModel `json:"data"`
		HasMore bool          `json:"has_more"`
	}{Object: "list"}
	for _, m := range models {
		list.Data = append(list.Data, listed(m))
	}
	wire.JSON(c, http.StatusOK, list)
	return nil
}

func getModel(c *gin.Context, svc wire.Service) error {
	name := strings.TrimPrefix(c.Param("name"), "/")
	if name == "" {
		return listModels(c, svc)
	}
	m, err := svc.Model(c.Request.Context(), name)
	if err != nil {
		return err
	}
	wire.JSON(c, http.StatusOK, listed(m))
	return nil
}
