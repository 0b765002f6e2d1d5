package server

import (
	"encoding/json/v2"
	"strings"
	"testing"

	"github.com/warmkv/warmkv/internal/chat"
)

func TestAnUnknownContextIsLeftOut(t *testing.T) {
	text, err := json.Marshal(listed(chat.Model{Name: "m"}))
	if err != nil || strings.Contains(string(text), "context") || strings.Contains(string(text), "max_") {
		t.Errorf("got %s, %v", text, err)
	}
}
