// Package browsertest drives headless Chromium for tests.
package browsertest

import (
	"bytes"
	"context"
	"fmt"
	"image"
	"image/png"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
)

const (
	waitTimeout  = 30 * time.Second
	pollInterval = 50 * time.Millisecond
)

// A Tab is a browser with one page. A script error or a violation of the page's policy fails the test.
type Tab struct {
	t   testing.TB
	ctx context.Context
}

// OpenTab starts a browser that stops with the test.
func OpenTab(t testing.TB) *Tab {
	t.Helper()
	program, err := exec.LookPath("chromium")
	if err != nil {
		t.Fatalf("the page is tested in Chromium: %v", err)
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(program), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.WSURLReadTimeout(time.Minute))
	ctx, stopProcess := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	tab := &Tab{t, ctx}
	messages := chromedp.Console(ctx)
	var consoleReader sync.WaitGroup
	consoleReader.Go(func() {
		for message, err := range messages {
			// Network messages include the statuses that tests provoke, such as 401.
			if err == nil && message.Source != "network" && (message.IsException() || message.Type == "error") {
				t.Errorf("in the browser: %s", message)
			}
		}
	})
	t.Cleanup(func() {
		defer consoleReader.Wait()
		defer stopProcess()
		defer closeTab()
		if t.Failed() {
			text, err := chromedp.Run(ctx, chromedp.Evaluate[string]("document.body.innerText"))
			t.Logf("page text (read error: %v):\n%.4000s", err, text)
		}
	})
	tab.SetViewport(1440, 900)
	return tab
}

// RunActions runs actions in order, and stops the test if one fails.
func (tab *Tab) RunActions(actions ...chromedp.Action[chromedp.Void]) {
	tab.t.Helper()
	runAction(tab, chromedp.Steps(actions...))
}

func runAction[T any](tab *Tab, action chromedp.Action[T]) T {
	tab.t.Helper()
	result, err := chromedp.Run(tab.ctx, action)
	if err != nil {
		tab.t.Fatal(err)
	}
	return result
}

// Evaluate returns the value of a JavaScript expression, awaited if it is a promise.
func Evaluate[T any](tab *Tab, expression string) T {
	tab.t.Helper()
	return runAction(tab, chromedp.Evaluate[T](expression, chromedp.EvalAwaitPromise))
}

// evaluateOn waits for the first match of selector, and calls a JavaScript function with it.
func evaluateOn[T any](tab *Tab, selector, function string) T {
	tab.t.Helper()
	tab.WaitForText(selector, "")
	return Evaluate[T](tab, fmt.Sprintf("(%s)(document.querySelector(%q))", function, selector))
}

// LoadPage loads url in a new document, even if only its fragment differs from the current one.
func (tab *Tab) LoadPage(url string) {
	tab.t.Helper()
	tab.RunActions(chromedp.Navigate("about:blank"), chromedp.Navigate(url))
}

// SetViewport sets the size of the page in CSS pixels.
func (tab *Tab) SetViewport(width, height int64) {
	tab.t.Helper()
	tab.RunActions(chromedp.EmulateViewport(width, height))
}

// WaitForText waits until a visible match of selector contains substring, and returns that element's text.
func (tab *Tab) WaitForText(selector, substring string) string {
	tab.t.Helper()
	var match string
	tab.pollTexts(selector, fmt.Sprintf("one containing %q", substring), func(texts []string) bool {
		for _, match = range texts {
			if strings.Contains(match, substring) {
				return true
			}
		}
		return false
	})
	return match
}

// WaitForCount waits until selector has exactly count visible matches.
func (tab *Tab) WaitForCount(selector string, count int) {
	tab.t.Helper()
	tab.pollTexts(selector, fmt.Sprint(count, " of them"), func(texts []string) bool { return len(texts) == count })
}

func (tab *Tab) pollTexts(selector, expectation string, isDone func(texts []string) bool) {
	tab.t.Helper()
	expression := fmt.Sprintf(
		`[...document.querySelectorAll(%q)].filter(e => e.checkVisibility()).map(e => e.innerText)`, selector)
	deadline := time.Now().Add(waitTimeout)
	for {
		texts, err := chromedp.Run(tab.ctx, chromedp.Evaluate[[]string](expression)) // it fails during a page load
		if err == nil && isDone(texts) {
			return
		}
		if time.Now().After(deadline) {
			tab.t.Fatalf("%s has the texts %.300q (error: %v), expected %s", selector, texts, err, expectation)
		}
		time.Sleep(pollInterval)
	}
}

// ActivateElement focuses an element, and presses Space on an input or Enter on anything else.
func (tab *Tab) ActivateElement(selector string) {
	tab.t.Helper()
	key := evaluateOn[string](tab, selector, `e => { e.focus(); return e.tagName === "INPUT" ? " " : "\r" }`)
	tab.RunActions(chromedp.KeyEvent(key))
}

// SetValue replaces the value of an input or a select, and fires the events that a user's change would.
func (tab *Tab) SetValue(selector, value string) {
	tab.t.Helper()
	evaluateOn[bool](tab, selector, fmt.Sprintf(`e => {
		e.focus();
		e.value = %q;
		return ["input", "change"].every(type => e.dispatchEvent(new Event(type, {bubbles: true})));
	}`, value))
}

// HoldMouse presses the left button on an element, calls whileHeld, and releases it at the same point.
func (tab *Tab) HoldMouse(selector string, whileHeld func()) {
	tab.t.Helper()
	point := evaluateOn[[]float64](tab, selector, `e => {
		e.scrollIntoView({block: "center"});
		const box = e.getBoundingClientRect();
		return [box.x + box.width / 2, box.y + box.height / 2];
	}`)
	options := []chromedp.MouseOption{chromedp.ButtonLeft, chromedp.ClickCount(1)}
	tab.RunActions(chromedp.MouseEvent(chromedp.MousePressed, point[0], point[1], options...))
	whileHeld()
	tab.RunActions(chromedp.MouseEvent(chromedp.MouseReleased, point[0], point[1], options...))
}

// WaitForFrames returns once resize observers and charts have drawn.
func (tab *Tab) WaitForFrames() {
	tab.t.Helper()
	Evaluate[bool](tab, `(async () => {
		for (let frame = 0; frame < 3; frame++) await new Promise(requestAnimationFrame);
		return true;
	})()`)
}

// CaptureElement returns the pixels of the first match of selector.
func (tab *Tab) CaptureElement(selector string) image.Image {
	tab.t.Helper()
	tab.WaitForText(selector, "")
	picture, err := png.Decode(bytes.NewReader(runAction(tab, chromedp.Screenshot(chromedp.CSS(selector)))))
	if err != nil {
		tab.t.Fatal(err)
	}
	return picture
}

// SaveScreenshot writes name.png to the directory $SCREENSHOTS, if that is set.
func (tab *Tab) SaveScreenshot(name string) {
	tab.t.Helper()
	directory := os.Getenv("SCREENSHOTS")
	if directory == "" {
		return
	}
	tab.WaitForFrames()
	err := os.WriteFile(filepath.Join(directory, name+".png"), runAction(tab, chromedp.FullScreenshot(100)), 0o666)
	if err != nil {
		tab.t.Fatal(err)
	}
}
