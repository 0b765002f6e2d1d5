package web_test

import (
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

func TestPlayground(t *testing.T) {
	service := &fakeService{}
	f := newFixture(t, service, "playground")
	prompt := markup + strings.Repeat("x", 5*blockTokens-len(markup))
	f.SetValue("#system", prompt)
	f.WaitForText("#verdict", "5 full blocks, 0 of them cached")
	f.WaitForText("#tokens", markup)
	f.ActivateElement("#send")
	f.WaitForText(".answer", markup)
	f.WaitForText("#verdict", "5 of them cached")

	t.Log("an edit that lengthens the prompt invalidates only the cached blocks, and undoing it restores them")
	f.SetValue("#system", strings.Repeat("y", blockTokens)+prompt)
	f.WaitForText("#verdict", "invalidates 5 blocks, from block 0 on")
	f.SetValue("#system", prompt)
	f.WaitForText("#verdict", "5 of them cached")
	f.WaitForCount("#blocks .changed", 0)
	f.SetValue("#system", prompt+"é")
	f.WaitForText("#verdict", "invalidates no cached block")

	t.Log("expiry shows without an edit")
	service.updateState(func() { service.cachedPrompt = "" })
	f.WaitForText("#verdict", "no longer cached")
	f.WaitForCount("#blocks .slot", 0)

	t.Log("a token that is part of a character")
	f.SetValue("#system", "café")
	f.WaitForText("#tokens", "<0xC3>")

	t.Log("an edit in a prompt of 2,000 blocks")
	long := strings.Repeat("abcdefg ", 16_000)
	f.SetValue("#system", long)
	f.ActivateElement("#send")
	f.WaitForText("#verdict", "2,000 of them cached")
	f.SetValue("#system", long[:100_000]+"!"+long[100_001:])
	f.WaitForText("#verdict", "invalidates 438 blocks, from block 1,562 on")
	f.WaitForText("#tokens", "Block 1,562")
	f.ActivateElement("#blocks")
	f.RunActions(chromedp.KeyEvent(kb.End))
	f.WaitForText("#tokens", "Block 1,999")
}

func TestFailedRequestShowsNoTime(t *testing.T) {
	f := newFixture(t, &fakeService{}, "playground")
	f.SetValue("#system", rejectedPrompt)
	f.ActivateElement("#send")
	f.WaitForText("#error", "the prompt is too long")
	f.WaitForText(".lane .time", "Failed")
}
