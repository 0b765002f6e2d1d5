package e2e

import (
	"encoding/json/v2"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/warmkv/warmkv/internal/chat"
)

func TestExplain(t *testing.T) {
	rules := strings.Repeat("The map room lends atlases for a week. ", 200)
	save := func(text string) string {
		path := filepath.Join(t.TempDir(), "request.json")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	openAI := func(system string) string {
		return fmt.Sprintf(`{"model":"m","messages":[{"role":"system","content":%q},{"role":"user","content":"Why?"}]}`, system)
	}
	marked := func(question string) string {
		return save(fmt.Sprintf(`{"model":"m","max_tokens":9,"system":%q,"messages":[{"role":"user","content":[
			{"type":"text","text":%q,"cache_control":{"type":"ephemeral"}}]}]}`, rules, question))
	}
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(openAI("Now: 09:00:07 "+rules) + "\r\n")
	if err != nil {
		t.Fatal(err)
	}
	early, late := save(openAI("Now: 09:00:01 "+rules)), save(utf16)

	for name, tc := range map[string]struct {
		a, b string
		want []string
	}{
		"timestamp":            {early, late, []string{"diverged: timestamp", "messages[0], at character 21", `"Now: 09:00:07 The`, "$0.009", "Move it"}},
		"marker that changes":  {marked("Who?"), marked("When?"), []string{"Put cache_control on system"}},
		"under the minimum":    {save(openAI("Hi.")), save(openAI("Hi.")), []string{"25 of 25 characters", "under the minimum of 512"}},
		"across two protocols": {save(openAI(rules)), save(fmt.Sprintf(`{"model":"m","instructions":%q,"input":"Why?"}`, rules)), []string{"7,822 of 7,822"}},
		"control characters":   {save(openAI(rules + "a")), save(strings.Replace(openAI(rules+"?"), `?"`, `\u001b[2J"`, 1)), []string{`\x1b[2J`}},
	} {
		out, log, err := warmkv(t, "explain", tc.a, tc.b)
		for _, want := range tc.want {
			if err != nil || !strings.Contains(out, want) {
				t.Errorf("%s: %v\n%s%swant %s", name, err, log, out, want)
			}
		}
	}

	if _, log, err := warmkv(t, "explain", early, save("{")); err == nil || !strings.Contains(log, "request.json: the body is not valid JSON") {
		t.Errorf("a broken file: %v, %s", err, log)
	}

	out, log, err := warmkv(t, "explain", early, late, "--json", "--model", "synth:tiny")
	var got struct {
		Prompt int       `json:"prompt"`
		Miss   chat.Miss `json:"miss"`
	}
	if err != nil || json.Unmarshal([]byte(out), &got) != nil {
		t.Fatalf("%v\n%s%s", err, log, out)
	}
	if m := got.Miss; m.Pattern != "timestamp" || m.Token > 20 || m.LostTokens < got.Prompt*9/10 || m.LostSeconds <= 0 || m.LostUSD <= 0 {
		t.Errorf("with a model: %s", out)
	}
}
