package web_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/warmkv/warmkv/internal/browsertest"
	"github.com/warmkv/warmkv/internal/chat"
)

func TestSignInAndAccountMenu(t *testing.T) {
	f := newFixture(t, newBusyService(3), "live")
	f.WaitForText("#range", "1 to 3 of 3")
	address := browsertest.Evaluate[string](f.Tab, "location.href")
	if strings.Contains(address, ownerSecret) {
		t.Errorf("the address %s contains the owner's secret", address)
	}

	f.ActivateElement("#account")
	f.WaitForText("#account-menu", "You see every tenant")
	f.WaitForText("#range", "1 to 3 of 3")
	f.ActivateElement("#sign-out")
	f.SetValue("#key", "bob")
	f.SaveScreenshot("sign-in")
	f.ActivateElement("#sign-in .primary")
	f.WaitForText("#account", "Tenant "+getTenantLabel("bob"))
	f.WaitForText("#requests pre", "curl "+f.url+"/v1/chat/completions")
	f.WaitForText("#tree", "Nothing is cached")
	f.WaitForCount("#tenant", 0)
	f.SaveScreenshot("empty")
}

func TestLiveViewSurvivesRestartAndStall(t *testing.T) {
	f := newFixture(t, newBusyService(2), "live")
	f.WaitForText("#range", "of 2")

	restarted := &fakeService{branches: []chat.Branch{newBranch("stored", "", "alice", 0, 7, chat.FromDisk)}}
	f.restartServer(restarted, ownerSecret)
	f.WaitForText(".branch", "7 blocks Disk")
	restarted.addReceipts(newReceipt(500, 448, chat.FromDisk))
	f.WaitForText("#range", "of 3")

	f.stalled.Store(true)
	f.WaitForText("#connection", "has sent nothing for 5 s")
	restarted.addReceipts(newReceipt(500, 448, chat.FromSlot))
	f.stalled.Store(false)
	f.WaitForText("#range", "of 4")
	f.WaitForCount("#connection", 0)

	f.restartServer(restarted, "another secret")
	f.WaitForText("#sign-in", "no longer accepts this owner's secret")
	f.WaitForCount("#account", 0)
}

func TestLiveView(t *testing.T) {
	service := &fakeService{}
	f := newFixture(t, service, "live")

	t.Log("a running request shows its progress, and then its receipt")
	cold := newReceipt(1000, 0, chat.FromNone)
	service.updateState(func() {
		service.running = []chat.RunningRequest{
			{ID: cold.ID, Time: cold.Time, Phase: chat.PhasePrefill, PromptTokens: 1000, ProcessedTokens: 256},
		}
	})
	f.WaitForText(".running", "Prefill: 256 of 1,000 tokens")
	service.addReceipts(cold)
	f.WaitForCount(".running", 0)
	service.updateState(func() { service.running = nil })

	t.Log("the median of two requests is their mean")
	service.addReceipts(newReceipt(1000, 900, chat.FromSlot))
	f.WaitForText("#figures", "550 ms")
	f.WaitForText("#figures", "Bill as sent\n$4.00")
	f.WaitForText("#figures", "Best-case bill\n$2.00")

	t.Log("the totals follow the chosen model while its menu has the focus")
	f.SetValue("#totals select", "claude-opus-5")
	f.WaitForText("#totals", "$40.00\n33% saved")
	crlf := newReceipt(700, 0, chat.FromNone)
	crlf.Miss = &chat.Miss{
		Cause: chat.Diverged, Pattern: "line_endings", Fix: "Convert them.", LostTokens: 690, LostUSD: 0.02,
		Before: "Rules\nA one\nB two\nC th…", Now: "Rules\r\nA one\r\nB two\r\nC…",
	}
	service.addReceipts(crlf)
	f.WaitForText("#totals", "$30.00\n67% saved")

	t.Log("a click opens its row although a request arrives between press and release")
	f.WaitForText("#requests .request", "Line endings")
	f.HoldMouse("#requests .request", func() {
		service.addReceipts(newReceipt(300, 200, chat.FromRAM))
		browsertest.Evaluate[bool](f.Tab, "new Promise(done => setTimeout(done, 3 * POLL_INTERVAL_MS.liveView, true))")
	})
	f.WaitForText("dialog h3", "Line endings")
	removed, inserted := f.WaitForText("dialog del", ""), f.WaitForText("dialog ins", "")
	if removed != "↵" || inserted != "␍↵" {
		t.Errorf("the difference marks %q and %q, expected only the line endings", removed, inserted)
	}
	f.RunActions(chromedp.KeyEvent(kb.Escape))
	f.WaitForText("#range", "of 4")

	t.Log("a missing marker is ranked with the misses, and both bills are labelled")
	for range 10 {
		unmarked := newReceipt(1300, 1280, chat.FromSlot)
		unmarked.Bill.AsSent, unmarked.Bill.Billed = 0.0052, 0.0012
		unmarked.Bill.Advice, unmarked.Bill.AdviceCode = "Add cache_control.", "no_marker"
		unmarked.Bill.AdviceUSD = 0.004
		service.addReceipts(unmarked)
	}
	first := f.WaitForText(".loss:first-child", "× 10")
	if !strings.Contains(first, "$0.04") || !strings.Contains(first, "Add cache_control.") {
		t.Errorf("the costliest miss is %q, expected $0.04 and the advice", first)
	}
	f.WaitForText(".loss:nth-child(2)", "Line endings")
	f.ActivateElement(".loss")
	f.WaitForText("#range", "No cache marker at the provider: 1 to 10 of 10")
	f.ActivateElement("#requests .request")
	f.WaitForText("dialog .figures", "Bill as sent\n$0.0052")
	f.WaitForText("dialog .figures", "Best-case bill\n$0.0012")
}

func TestTenantFilterAndBranchDialog(t *testing.T) {
	service := &fakeService{branches: []chat.Branch{
		newBranch("b0", "", "bob", 0, 4, chat.FromRAM),
		newBranch("a0", "", "alice", 0, 10, chat.FromSlot),
		newBranch("a1", "a0", "alice", 10, 2, chat.FromDisk),
	}}
	service.branches[2].Expires = service.branches[1].Expires
	bobs := newReceipt(300, 0, chat.FromNone)
	bobs.Tenant = getTenantLabel("bob")
	service.addReceipts(bobs, newReceipt(800, 0, chat.FromNone), newReceipt(800, 640, chat.FromSlot))
	f := newFixture(t, service, "live")
	f.WaitForCount(".branch", 3)

	f.SetValue("#tenant", getTenantLabel("alice"))
	f.WaitForText("#range", "1 to 2 of 2")
	f.WaitForText("#figures", "640 of 1,600")
	f.WaitForText("#figures", "$0.00493\n2 requests")
	f.WaitForCount(".branch", 2)

	f.ActivateElement(`.branch[value="a0"]`)
	f.WaitForText("dialog", "1 continuation")
	f.SaveScreenshot("branch")
	f.ActivateElement(`dialog [value="a1"]`)
	f.WaitForText("dialog", "these 768 tokens")
	f.WaitForText("dialog table", "0 to 639")
}

func TestStripIsVisibleAtAnyLength(t *testing.T) {
	service := &fakeService{}
	f := newFixture(t, service, "live")
	for i, tc := range []struct{ promptTokens, viewportWidth int }{{1500, 390}, {7500, 1280}, {128_000, 390}} {
		f.SetViewport(int64(tc.viewportWidth), 900)
		service.addReceipts(newReceipt(tc.promptTokens, tc.promptTokens-1, chat.FromSlot))
		f.WaitForText("#range", fmt.Sprint("of ", i+1))
		picture := f.CaptureElement("#requests .strip")
		bounds, greenCount := picture.Bounds(), 0
		for x := range bounds.Dx() {
			red, green, _, _ := picture.At(x, bounds.Dy()/2).RGBA()
			if green > red+0x4000 {
				greenCount++
			}
		}
		if 2*greenCount < bounds.Dx() {
			t.Errorf("%+v: %d of %d pixels have the strip's colour", tc, greenCount, bounds.Dx())
		}
	}
}

func TestLiveViewWithLongHistory(t *testing.T) {
	service := newBusyService(10_000)
	f := newFixture(t, service, "live")
	f.WaitForText("#range", "1 to 10 of 10,000")
	f.WaitForText("#tree", "800 older branches")

	t.Log("the countdown runs without a request for the tree")
	treeCalls, pollCount := service.treeCalls.Load(), f.pollCount.Load()
	before := f.WaitForText(".branch", "2,000 blocks")
	for f.WaitForText(".branch", "2,000 blocks") == before {
		if f.pollCount.Load() > pollCount+20 {
			t.Fatalf("the branch still shows %q after 20 polls", before)
		}
		time.Sleep(100 * time.Millisecond)
	}
	if service.treeCalls.Load() != treeCalls {
		t.Error("an unchanged tree was requested again")
	}

	t.Log("a receipt opens by keyboard, with its text as text")
	receipt := newReceipt(128_000, 0, chat.FromNone)
	receipt.Miss = &chat.Miss{
		Cause: chat.Diverged, Pattern: "timestamp", Where: markup, Before: "09:00 " + markup, Now: "09:01 " + markup,
		Fix: "Move it.", LostTokens: 128_000, LostUSD: 99,
	}
	service.addReceipts(receipt)
	f.WaitForText("#requests", "Timestamp")
	f.ActivateElement("#requests .request")
	f.WaitForText(".difference", "09:01 "+markup)
	f.RunActions(chromedp.KeyEvent(kb.Escape))
	f.ActivateElement("#older")
	f.WaitForText("#range", "11 to 20")
	f.ActivateElement(".loss")
	f.WaitForText("#range", "Timestamp: 1 to 1 of 1")
	elementCount, imageCount := f.countElements("*"), f.countElements("img")
	if elementCount > 2500 || imageCount > 0 {
		t.Errorf("the page has %d elements and %d images, expected at most 2500 and 0", elementCount, imageCount)
	}
}

// BenchmarkRedraw times the browser's work for each new receipt when it has 10,000, up to the next frame.
func BenchmarkRedraw(b *testing.B) {
	f := newFixture(b, newBusyService(10_000), "live")
	f.WaitForText("#tree", "older branches")
	for b.Loop() {
		browsertest.Evaluate[float64](f.Tab, "views.live.drawReceipts(), new Promise(requestAnimationFrame)")
	}
}
