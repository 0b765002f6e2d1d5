package client

import (
	"context"
	"fmt"

	"github.com/warmkv/warmkv/internal/chat"
)

// Status returns what a warmkv server says of the endpoint's model, or of its first one, and its counters.
func (e Endpoint) Status(ctx context.Context) (chat.Model, chat.Stats, error) {
	var status struct {
		Models []chat.Model `json:"models"`
		Stats  chat.Stats   `json:"stats"`
	}
	if err := e.Call(ctx, "/warmkv/status", nil, &status); err != nil {
		return chat.Model{}, chat.Stats{}, err
	}
	for _, m := range status.Models {
		if e.Model == "" || e.names(m.Name) {
			return m, status.Stats, nil
		}
	}
	return chat.Model{}, chat.Stats{}, fmt.Errorf("the server has no model named %q", e.Model)
}

// FirstModel returns the first name that an OpenAI-compatible server lists.
func (e Endpoint) FirstModel(ctx context.Context) (string, error) {
	var list struct {
		Data []struct {
			ID string `json:"id"`
		} `json:"data"`
	}
	if err := e.Call(ctx, "/v1/models", nil, &list); err != nil {
		return "", err
	}
	if len(list.Data) == 0 {
		return "", fmt.Errorf("%s lists no model", e.URL)
	}
	return list.Data[0].ID, nil
}

// Count asks a warmkv server how long the prompt is.
func (e Endpoint) Count(ctx context.Context, req Request) (int, error) {
	req.Protocol, req.Whole = Messages, true
	path, in := e.encode(req)
	var out struct {
		Tokens int `json:"input_tokens"`
	}
	err := e.Call(ctx, path+"/count_tokens", in, &out)
	return out.Tokens, err
}

// Tokens asks a warmkv server for the prompt's tokens.
func (e Endpoint) Tokens(ctx context.Context, req Request) ([]int32, error) {
	req.Protocol, req.Whole = Chat, true
	_, in := e.encode(req)
	var rendered struct {
		Prompt string `json:"prompt"`
	}
	if err := e.Call(ctx, "/apply-template", in, &rendered); err != nil {
		return nil, err
	}
	text := struct {
		Model      string `json:"model"`
		Content    string `json:"content"`
		AddSpecial bool   `json:"add_special"`
	}{e.Model, rendered.Prompt, true}
	var out struct {
		Tokens []int32 `json:"tokens"`
	}
	err := e.Call(ctx, "/tokenize", text, &out)
	return out.Tokens, err
}
