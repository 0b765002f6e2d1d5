package client

import (
	"context"
	"slices"
	"time"
)

type loadRequest struct {
	Model     string        `json:"model"`
	KeepAlive *int          `json:"keep_alive,omitzero"`
	Options   ollamaOptions `json:"options,omitzero"`
}

// Load has a server that speaks Ollama's API load the model.
func (e Endpoint) Load(ctx context.Context) error {
	return e.Call(ctx, "/api/generate", loadRequest{Model: e.Model, Options: ollamaOptions{NumCtx: e.NumCtx}}, nil)
}

// Unload has Ollama drop the model, and with it its cache, and waits until it has.
func (e Endpoint) Unload(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	err := e.Call(ctx, "/api/generate", loadRequest{Model: e.Model, KeepAlive: new(0)}, nil)
	for ; err == nil; time.Sleep(20 * time.Millisecond) {
		type model struct {
			Name string `json:"name"`
		}
		var loaded struct {
			Models []model `json:"models"`
		}
		err = e.Call(ctx, "/api/ps", nil, &loaded)
		if !slices.ContainsFunc(loaded.Models, func(m model) bool { return e.names(m.Name) }) {
			break
		}
	}
	return err
}

// names reports whether a listed name is the endpoint's model, whose tag may have been left out.
func (e Endpoint) names(listed string) bool { return listed == e.Model || listed == e.Model+":latest" }
