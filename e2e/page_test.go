package e2e

import (
	"bufio"
	"encoding/json/v2"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/warmkv/warmkv/internal/billing"
	"github.com/warmkv/warmkv/internal/browsertest"
	"github.com/warmkv/warmkv/internal/enginetest"
)

func getLearnArgs(t *testing.T, flags ...string) []string {
	return append(append([]string{"learn"}, flags...),
		"--model", "synth:tiny", "--llama-server", enginetest.LlamaServer(t), "--", "-t", "1")
}

// startLearn runs `warmkv learn` until the test ends, and returns the link that it prints.
func startLearn(t *testing.T) string {
	learn := exec.Command(binary, getLearnArgs(t, "--no-browser")...)
	stdout, err := learn.StdoutPipe()
	if err == nil {
		err = learn.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		stop := learn.Wait
		if learn.Process.Signal(os.Interrupt) != nil {
			stop = learn.Process.Kill // Windows has no signals
		}
		err := stop()
		if err != nil {
			t.Errorf("after Ctrl+C: %v", err)
		}
	})
	line, err := bufio.NewReader(stdout).ReadString('\n')
	if err != nil {
		t.Fatal(err)
	}
	return strings.TrimSpace(strings.TrimPrefix(line, "Lessons: "))
}

// TestLearn follows a student from the command to an experiment, the playground and the live view.
func TestLearn(t *testing.T) {
	t.Parallel()
	tab := browsertest.OpenTab(t)
	tab.LoadPage(startLearn(t))
	tab.WaitForText("#lesson h2", "1. Tokens")

	tab.ActivateElement(`#syllabus a[href="#lessons/prefix"]`)
	tab.WaitForText("#lesson", "begins with the time of day")
	tab.ActivateElement(`.choice input[value="2"]`)
	tab.ActivateElement(".question button")
	tab.WaitForText(".outcome", "Not quite. Measured answer: Almost none")
	tab.RunActions(chromedp.Reload())
	tab.WaitForText(".outcome", "but it comes after the change")
	tab.WaitForText("#lesson .requests", "Tool order")
	tab.WaitForText("#lesson .excerpt", "Time: ")

	tab.ActivateElement(`a[href="#playground"]`)
	tab.WaitForText("#verdict", " 0 of them cached")
	tab.ActivateElement("#race")
	tab.WaitForText("#race-result", "% cheaper than uncached")
	warmSummary := tab.WaitForText(".lane:last-child button", "reused")
	if strings.HasPrefix(warmSummary, "0 of") {
		t.Errorf("the warm run had %s", warmSummary)
	}
	tab.WaitForText("#blocks .slot", "")
	tab.ActivateElement("#add-time")
	tab.WaitForText("#verdict", "from block 0 on")

	tab.ActivateElement(`a[href="#live"]`)
	tab.WaitForText("#totals", billing.DefaultPrice)
	tab.ActivateElement(".branch")
	tab.WaitForText("dialog", "of keys and values")
	tab.ActivateElement("dialog button")
	tab.ActivateElement(`.loss[value="Timestamp"]`)
	tab.ActivateElement("#requests .request")
	tab.WaitForText(".difference", "Time: ")
}

// TestPageAcrossRestart runs the empty page's example, and restarts the server while the page is open.
func TestPageAcrossRestart(t *testing.T) {
	t.Parallel()
	cacheDirectory, tab := t.TempDir(), browsertest.OpenTab(t)
	server := serve(t, "--cache-dir", cacheDirectory)
	tab.LoadPage(server.URL + "/#owner=" + server.OwnerSecret)
	command := tab.WaitForText("#requests pre", "curl")
	runExample := func() {
		output, err := exec.CommandContext(t.Context(), "sh", "-c", command).CombinedOutput()
		if err != nil || !strings.Contains(string(output), `"choices"`) {
			t.Fatalf("%s\n%v: %s", command, err, output)
		}
	}
	runExample()
	runExample()
	tab.WaitForText("#range", "of 2")
	tab.WaitForText("#requests .request:first-child", "99% ")
	tab.WaitForText(".loss", "No cache marker")

	err := server.Stop()
	if err != nil {
		t.Fatal(err)
	}
	tab.WaitForText("#connection", "cannot be reached")
	serve(t, "--cache-dir", cacheDirectory, "--listen", strings.TrimPrefix(server.URL, "http://"))
	tab.WaitForCount("#connection", 0)
	tab.WaitForText(".branch", "Disk")
	runExample()
	tab.WaitForText("#range", "of 3")
	tab.WaitForText("#account", "Owner")
}

// TestExportedCourse runs every experiment, and reads the results from the file after the server has exited.
// It checks counts and causes, which do not depend on the machine's load.
func TestExportedCourse(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "lessons.html")
	_, log, err := warmkv(t, getLearnArgs(t, "--export", path)...)
	if err != nil {
		t.Fatalf("%v\n%s", err, log)
	}
	tab, fileURL := browsertest.OpenTab(t), "file:///"+filepath.ToSlash(path)
	for id, expectedTexts := range map[string][]string{
		"prefill":  {"Full hit", "fastest of", "of keys and values for each token"},
		"prefix":   {"Recorded answer: Almost none", "Timestamp", "Tool order"},
		"lifetime": {"Recorded answer: The third", "missed (expired)", "A hit and B missed (evicted)"},
		"price":    {"Cache read", "Recorded answer: The second", "under the minimum of 512"},
		"timing":   {"Alice's secret was"},
	} {
		tab.LoadPage(fileURL + "#lessons/" + id)
		tab.WaitForText("#lesson .badge", "Recorded on")
		tab.ActivateElement(".choice input")
		tab.ActivateElement(".question button")
		text := tab.WaitForText("#lesson", "Remember.")
		for _, expected := range expectedTexts {
			if !strings.Contains(text, expected) {
				t.Errorf("lesson %s lacks %q:\n%s", id, expected, text)
			}
		}
		if id == "timing" {
			shared, isolated, _ := strings.Cut(tab.WaitForText("#lesson .requests", ""), "Two tenants")
			if strings.Count(shared, "Full hit") != 1 || strings.Count(isolated, "Full hit") != 0 {
				t.Errorf("expected one hit as one tenant, and none as two:\n%s", text)
			}
		}
		for _, width := range []int64{390, 820, 1280} {
			tab.SetViewport(width, 900)
			tab.SaveScreenshot(fmt.Sprintf("experiment-%s-%d", id, width))
		}
	}

	tab.LoadPage(fileURL + "#lessons/hashes")
	tab.WaitForText(".verdict", "The prediction is exactly")
	tab.ActivateElement(`a[href="#cost"]`)
	checkCalculatorAgainstCommand(t, tab)
}

// checkCalculatorAgainstCommand gives the same texts to the calculator and to `warmkv cost`.
func checkCalculatorAgainstCommand(t *testing.T, tab *browsertest.Tab) {
	for _, input := range [][2]string{
		{"100K", "10m"}, {"128Ki", "4m59s"}, {"1.5m", "0"}, {"20,000", ".1h"}, {"64 k", "300000ms"},
		{"100.000", "1m"}, {"8GB", "1m"}, {"-1", "1m"}, {"1e5", "1m"}, {"100K", "60"}, {"100K", "1d"},
	} {
		tab.SetValue("[name=prefix]", input[0])
		tab.SetValue("[name=interval]", input[1])
		output, _, err := warmkv(t, "cost", "--json", "--price", billing.DefaultPrice,
			"--prefix="+input[0], "--interval="+input[1])
		if err != nil {
			tab.WaitForText("#quote-invalid", "Correct the marked field")
			continue
		}
		var quote billing.Quote
		err = json.Unmarshal([]byte(output), &quote)
		if err != nil {
			t.Fatal(err)
		}
		tab.WaitForText("#quote", "Bill as sent\n"+billing.USD(quote.Billed))
	}
}
