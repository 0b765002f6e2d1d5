package llamacpp

import (
	"testing"

	"github.com/warmkv/warmkv/internal/enginetest"
)

func TestCausalEncoderKeepsNoPrefixForTheNextTenant(t *testing.T) {
	l, err := NewLibrary(t.Context(), newTestOptions(t, enginetest.Model(t, "embed-causal")))
	check(t, err)
	name, err := l.Resolve(t.Context(), "")
	check(t, err)
	loaded, err := l.Load(t.Context(), name)
	check(t, err)
	t.Cleanup(func() { check(t, loaded.Close()) })

	e := loaded.(*encoder)
	_, _, err = e.Embed(t.Context(), [][]int32{{300, 301, 302, 303}})
	check(t, err)
	var slot struct {
		TokenCount *int `json:"n_erased"`
	}
	check(t, e.call(t.Context(), "/slots/0?action=erase", struct{}{}, &slot))
	if slot.TokenCount == nil || *slot.TokenCount != 0 {
		t.Errorf("the slot still held tokens: n_erased is %v", slot.TokenCount)
	}
}
