// Package llamaserver serves the routes of llama-server that are not part of OpenAI's API.
package llamaserver

import (
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/warmkv/warmkv/server/openai"
	"github.com/warmkv/warmkv/server/wire"
)

// Mount adds the routes. Their errors have OpenAI's shape, as llama-server's do.
func Mount(r gin.IRouter, svc wire.Service) {
	r.POST("/apply-template", wire.Handle(openai.Fail, svc, applyTemplate))
	r.POST("/tokenize", wire.Handle(openai.Fail, svc, tokenize))
	r.POST("/detokenize", wire.Handle(openai.Fail, svc, detokenize))
	r.GET("/props", wire.Handle(openai.Fail, svc, getProperties))
	for _, path := range []string{"/embedding", "/embeddings"} {
		r.POST(path, wire.Handle(openai.Fail, svc, openai.ServeEmbeddings))
	}
	for _, path := range []string{"/v1/rerank", "/v2/rerank", "/rerank", "/v1/reranking", "/reranking"} {
		r.POST(path, wire.Handle(openai.Fail, svc, rerank))
	}
}

func applyTemplate(c *gin.Context, svc wire.Service) error {
	body, err := wire.Body(c)
	if err != nil {
		return err
	}
	req, err := openai.ParseChat(body)
	if err != nil {
		return err
	}
	wire.Stamp(c, req)
	prompt, err := svc.Prompt(c.Request.Context(), req)
	if err != nil {
		return err
	}
	wire.JSON(c, http.StatusOK, struct {
		Prompt string `json:"prompt"`
	}{prompt.Text})
	return nil
}

type properties struct {
	Settings struct {
		Context int `json:"n_ctx"`
	} `json:"default_generation_settings"`
	Modalities struct {
		Vision bool `json:"vision"`
	} `json:"modalities"`
	SlotCount    int    `json:"total_slots,omitzero"`
	ModelAlias   string `json:"model_alias"`
	ChatTemplate string `json:"chat_template"`
	BuildInfo    string `json:"build_info,omitzero"`
}

func getProperties(c *gin.Context, svc wire.Service) error {
	m, err := svc.Model(c.Request.Context(), c.Query("model"))
	if err != nil {
		return err
	}
	out := properties{SlotCount: m.Slots, ModelAlias: m.Name, ChatTemplate: m.Template, BuildInfo: m.EngineBuild}
	out.Settings.Context, out.Modalities.Vision = m.Context, m.Vision
	wire.JSON(c, http.StatusOK, out)
	return nil
}
