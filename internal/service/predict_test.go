package service

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/warmkv/warmkv/internal/chat"
)

// newLongConversation costs enough to render for its next request to be predicted.
func newLongConversation() *chat.Request {
	texts := []string{"Be brief."}
	for i := range uint64(41) {
		texts = append(texts, generateDocument(i, 10))
	}
	return newRequest("a", texts...)
}

func (f *fixture) countPredictions() (right, wrong int) {
	p := &f.getRunner().predictor
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.rightCount, p.wrongCount
}

func (f *fixture) sendAndCheckLength(request *chat.Request) *chat.Reply {
	f.t.Helper()
	reply := f.send(request)
	expected, err := f.CountTokens(f.t.Context(), request)
	f.check(err)
	if reply.Usage.PromptTokens != expected {
		f.t.Errorf("the prompt had %d tokens, expected %d", reply.Usage.PromptTokens, expected)
	}
	return reply
}

func TestNextRequestsArePredictedExactly(t *testing.T) {
	f, first := newConnectorFixture(t, fixtureConfig{shape: "tiny", slots: 2}), newLongConversation()
	first.Tools = []chat.Tool{{Name: "read"}}
	loop := appendToolLoop(first, 1)
	otherTenant := *loop
	otherTenant.Tenant.Key = "b"
	for _, request := range []*chat.Request{first, first, loop, appendTurn(loop, "Done.", "Thanks."), &otherTenant} {
		f.sendAndCheckLength(request)
	}
	if right, wrong := f.countPredictions(); right != 3 || wrong > 0 {
		t.Errorf("%d predictions were right and %d wrong, expected 3 and 0", right, wrong)
	}
}

func TestWrongPredictionsChangeNoAnswerAndThenStop(t *testing.T) {
	// The count of messages comes first, so that the text before the last turn changes too.
	const template = "{% if messages|length > 9 %}{{ messages|length }}{% endif %}" +
		"{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
	path := filepath.Join(t.TempDir(), "template.jinja")
	if err := os.WriteFile(path, []byte(template), 0o600); err != nil {
		t.Fatal(err)
	}
	f := newConnectorFixture(t, fixtureConfig{shape: "tiny", slots: 1, flags: []string{"--chat-template-file", path}})
	request := newLongConversation()
	for range 8 {
		f.compareWithColdRun(request, f.sendAndCheckLength(request))
		request = appendTurn(request, "Yes.", generateDocument(1, 80))
	}
	if right, wrong := f.countPredictions(); right > 0 || wrong != 3 {
		t.Errorf("%d predictions were right and %d wrong, expected 0 and 3", right, wrong)
	}
}
