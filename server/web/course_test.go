package web_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/warmkv/warmkv/internal/browsertest"
)

func TestToyCachedOutputEqualsUncached(t *testing.T) {
	const outputTokens, layerCount = 12, 4
	f := newFixture(t, &fakeService{}, "lessons")
	outputs := map[string]bool{}
	sentences := []string{"a", "The cat sat on the mat.", "The dog sat on the mat.", "naïve 東京 42 extraordinarily"}
	for _, sentence := range sentences {
		type step struct {
			Token           struct{ Text string } `json:"token"`
			Probabilities   []float64             `json:"probabilities"`
			End             int                   `json:"end"`
			TotalEntryCount int                   `json:"totalEntryCount"`
		}
		generateSteps := func(useCache bool) []step {
			return browsertest.Evaluate[[]step](f.Tab, fmt.Sprintf(
				"generateTokens(tokenizeText(%q), %d, %t).map(step => ({...step, token: {Text: step.token.text}}))",
				sentence, outputTokens, useCache))
		}
		cached, uncached := generateSteps(true), generateSteps(false)
		promptTokens, output := cached[0].End, ""
		for i := range outputTokens {
			if cached[i].Token != uncached[i].Token ||
				!slices.Equal(cached[i].Probabilities, uncached[i].Probabilities) {
				t.Fatalf("%q, token %d: %+v with the cache, %+v without", sentence, i, cached[i], uncached[i])
			}
			linear, quadratic := layerCount*(promptTokens+i), layerCount*((i+1)*promptTokens+i*(i+1)/2)
			if cached[i].TotalEntryCount != linear || uncached[i].TotalEntryCount != quadratic {
				t.Errorf("%q, token %d: %d and %d entries computed, expected %d and %d",
					sentence, i, cached[i].TotalEntryCount, uncached[i].TotalEntryCount, linear, quadratic)
			}
			output += cached[i].Token.Text + " "
		}
		outputs[output] = true
	}
	if len(outputs) != len(sentences) {
		t.Errorf("the output does not depend on the prompt: %v", outputs)
	}
}

func TestMechanismLessons(t *testing.T) {
	f := newFixture(t, &fakeService{}, "lessons")

	t.Log("tokens")
	f.SetValue("[name=sentence]", "")
	f.WaitForText(".demo .field-error", "at least one word")
	f.SetValue("[name=sentence]", markup)
	f.WaitForText(".demo .field-error", "uses the first 16")
	f.SetValue("[name=sentence]", "one two three four five six seven eight nine ten")
	f.WaitForCount(".token-card", 10)

	t.Log("attention is causal, and its weights sum to 1")
	f.openView("lessons/attention")
	f.WaitForCount(".weight-cell", 55)
	f.ActivateElement(`.token[value="0"]`)
	f.WaitForText(".attention tbody tr:first-child", "100%")
	f.WaitForCount(".attention .masked", 9)

	t.Log("prefill fills a layer a step, and decode adds a column")
	f.openView("lessons/decode")
	f.ActivateElement(".step-once")
	f.WaitForCount(".cell.computed", 10)
	f.SetValue("[name=frame]", "6")
	f.WaitForCount(".cell.computed", 4)
	f.WaitForCount(".cell.reused", 44)
	output := f.WaitForText(".outputs dd", " ")
	f.ActivateElement("[name=cache]")
	f.WaitForCount(".cell.computed", 48)
	f.WaitForText(".counters", "132\n48 with the cache")
	f.WaitForText(".outputs dd:last-child", output)

	t.Log("an edit changes nothing before it, and everything after it past layer 1")
	f.openView("lessons/edit")
	f.WaitForText(".demo .panel", "Before the edit: 0 of 16 cells changed")
	f.WaitForText(".demo .panel", "in layer 1: 0 of 5 cells changed")
	f.WaitForText(".demo .panel", "in later layers: 15 of 15 cells changed")
	f.ActivateElement("[name=causal]")
	f.WaitForText(".demo .panel", "Before the edit: 12 of 16 cells changed")

	t.Log("a hit is exact only if the hashes are chained")
	f.openView("lessons/hashes")
	f.WaitForText(".verdict", "3 of 10 tokens reused. The prediction is exactly")
	f.ActivateElement("[name=chained]")
	f.WaitForText(".verdict", "6 of 10 tokens reused. The prediction is wrong")
	f.WaitForText(".toy-block.changed", "false hit")

	t.Log("the memory calculator")
	f.openView("lessons/memory")
	f.WaitForText(".memory-results", "128 KiB a token")
	f.WaitForText(".memory-results", "4 GiB\nfor 32,768 tokens")
	f.WaitForText(".memory-results", "Loading wins above 1.31 GB/s")
	f.SetValue("[name=shape]", "Llama 2 7B")
	f.WaitForText(".memory-results", "Recomputing beats loading from disk")
	f.SetValue("[name=type]", "q8_0")
	f.WaitForText(".memory-results", "272 KiB a token")
	f.SetValue("[name=layers]", "0")
	f.WaitForText(".memory-results", "Correct the marked field")
}

func TestMechanismLessonEdgeCases(t *testing.T) {
	f := newFixture(t, &fakeService{}, "lessons/edit")
	f.SetValue("[name=sentence]", "one two three four five six seven")

	t.Log("only the tokens that follow a longer or an empty replacement count as after the edit")
	f.SetValue("[name=replacement]", "a b c d e")
	f.WaitForText("[name=replacement] + .field-error", "first 4 tokens")
	f.WaitForText(".demo .panel", "in layer 1: 2 of 2 cells changed")
	f.SetValue("[name=replacement]", "")
	f.WaitForText(".demo .panel", "first 4 columns of 6")
	f.WaitForText(".demo .panel", "in later layers: 6 of 6 cells changed")

	t.Log("a sentence of one token")
	f.SetValue("[name=sentence]", "one")
	f.WaitForText("[name=replacement] + .field-error", "cannot be deleted")
	f.SetValue("[name=replacement]", "a b")
	if summary := f.WaitForText(".demo .panel", "Reusable: nothing"); strings.Contains(summary, "After the edit") {
		t.Errorf("no token follows the edit, but the summary is %q", summary)
	}
	f.openView("lessons/decode")
	f.ActivateElement(".step-once")
	f.WaitForText(".caption", "the one prompt token is computed")

	t.Log("floating-point error is not reported as a wrong prediction")
	f.openView("lessons/hashes")
	f.WaitForText(".verdict", "reused")
	f.SetValue("[name=sentence]", "a a a a a a a")
	f.SetValue("[name=replacement]", "a")
	f.ActivateElement("[name=chained]")
	f.WaitForText(".verdict", "right only by chance")

	t.Log("the prefill speed has the syntax of a token count, or is a fraction")
	f.openView("lessons/memory")
	for speed, bandwidth := range map[string]string{"20K": "2.62", "5,000": "0.655", "62.5": "0.00819"} {
		f.SetValue("[name=prefillSpeed]", speed)
		f.WaitForText(".memory-results", "Loading wins above "+bandwidth+" GB/s")
	}
}

func TestProgressSurvivesReload(t *testing.T) {
	f := newFixture(t, &fakeService{}, "lessons")
	f.ActivateElement(`.choice [value="1"]`)
	f.ActivateElement(".question button")
	f.WaitForText(".outcome.incorrect", "The table knows only the id")
	f.ActivateElement(".pager .next")
	f.WaitForText("#lesson h2", "2. Queries")
	f.ActivateElement(`.choice [value="1"]`)
	f.ActivateElement(".question button")
	f.WaitForText(".outcome.correct", "Their keys and values")

	f.RunActions(chromedp.Reload())
	f.WaitForText(".outcome.correct", "Their keys and values")
	f.LoadPage(f.url + "/#lessons")
	f.WaitForText("#lesson h2", "3. The KV cache")
	f.openView("lessons/price")
	text := f.WaitForText("#lesson", "Predict.")
	beforeQuestion, _, _ := strings.Cut(text, "Predict.")
	if !strings.Contains(beforeQuestion, "Cache read\t$0.20") {
		t.Errorf("the rates do not precede the question:\n%s", text)
	}
	f.openView("lessons/recap")
	f.WaitForText("#lesson", "2 of 11 questions, 1 correctly")
	f.ActivateElement("#clear-progress")
	f.WaitForText("#lesson h2", "1. Tokens")
	f.WaitForCount("#syllabus .correct", 0)
}
