package web_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/warmkv/warmkv/internal/browsertest"
	"github.com/warmkv/warmkv/internal/chat"
)

// listLayoutFaults is JavaScript that lists text which leaves the viewport, is clipped, or overlaps other text.
const listLayoutFaults = `(() => {
	const root = document.querySelector("dialog[open]") ?? document.body, faults = [], boxes = [];
	const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT), range = new Range();
	if (document.documentElement.scrollWidth > innerWidth) faults.push("the page scrolls sideways");
	while (walker.nextNode()) {
		const {data, parentElement} = walker.currentNode;
		const scrollsByDesign = parentElement.closest("textarea, select, .tree, .scroll, #syllabus .title");
		if (!data.trim() || scrollsByDesign || !parentElement.checkVisibility()) continue;
		range.selectNode(walker.currentNode);
		const container = parentElement.closest(".table, .card, dialog, body").getBoundingClientRect();
		for (const box of range.getClientRects()) {
			if (box.left < container.left - 1 || box.right > container.right + 1) faults.push("cut: " + data);
			const overlapped = boxes.find(other =>
				Math.min(box.right, other.box.right) - Math.max(box.left, other.box.left) > 3 &&
				Math.min(box.bottom, other.box.bottom) - Math.max(box.top, other.box.top) > 6);
			if (overlapped) faults.push("overlap: " + data + " and " + overlapped.data);
			boxes.push({box, data});
		}
	}
	return faults;
})()`

// TestLayout visits every view at three widths. With $SCREENSHOTS set, it saves each in both themes.
func TestLayout(t *testing.T) {
	service := newBusyService(40)
	service.branches = service.branches[:4]
	service.running = []chat.RunningRequest{
		{Phase: chat.PhasePrefill, PromptTokens: 12_000, ReusedTokens: 3000, ProcessedTokens: 4000},
	}
	latest := newReceipt(9000, 64, chat.FromRAM)
	latest.Bill.Advice, latest.Bill.AsSent = "Add cache_control to the last block that stays the same.", 0.0987
	latest.Bill.AdviceCode, latest.Bill.AdviceUSD = "no_marker", 0.05
	latest.Miss = &chat.Miss{
		Cause: chat.Diverged, Pattern: "history_trimmed", Where: "messages[3]", Detail: "Earlier turns were dropped.",
		Before: "Time: 09:00:01\nRules", Now: "Time: 09:00:07\nRules",
		Fix: "Trim seldom.", LostTokens: 8000, LostUSD: 0.04,
	}
	service.addReceipts(latest)
	f := newFixture(t, service, "playground")
	f.ActivateElement("#race")
	f.WaitForText("#race-result", "Warm was")
	f.ActivateElement("#add-time")
	f.WaitForText("#verdict", "invalidates")

	checkLayout := func(name string, width int64) {
		f.WaitForFrames()
		faults := browsertest.Evaluate[[]string](f.Tab, listLayoutFaults)
		if len(faults) > 0 {
			t.Errorf("%s at %d px: %.80q", name, width, faults)
		}
		if os.Getenv("SCREENSHOTS") == "" {
			return
		}
		for _, theme := range []string{"light", "dark"} {
			f.SaveScreenshot(fmt.Sprintf("%s-%d-%s", strings.TrimPrefix(name, "lessons/"), width, theme))
			browsertest.Evaluate[bool](f.Tab, `$("dark").click(), true`)
		}
	}
	views := strings.Fields(`playground cost lessons/tokens lessons/attention lessons/decode lessons/edit
		lessons/hashes lessons/memory lessons/price lessons/recap live`)
	for _, width := range []int64{390, 820, 1280} {
		f.SetViewport(width, 800)
		for _, view := range views {
			f.openView(view)
			if view == "lessons/decode" {
				f.SetValue("[name=frame]", "9")
			}
			checkLayout(view, width)
		}
		f.ActivateElement("#requests .request")
		checkLayout("receipt", width)
		f.ActivateElement("dialog button")
	}
}
