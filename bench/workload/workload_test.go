package workload

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/warmkv/warmkv/bench/client"
	"github.com/warmkv/warmkv/bench/prose"
)

func params(seed uint64) Params {
	return Params{Writer: prose.New(seed, 1), Tokens: 1000, Turns: 8, Sessions: seededSessions(8)[:2]}
}

// words stands in for a tokenizer.
func words(requests ...client.Request) (prompts [][]int32) {
	ids := map[string]int32{}
	for _, r := range requests {
		text := r.System
		for _, m := range r.Turns {
			text += " " + m.Role + " " + m.Content
		}
		var prompt []int32
		for w := range strings.FieldsSeq(text) {
			if ids[w] == 0 {
				ids[w] = int32(len(ids) + 1)
			}
			prompt = append(prompt, ids[w])
		}
		prompts = append(prompts, prompt)
	}
	return prompts
}

func TestScriptsFollowTheSeedAndFitTheirContext(t *testing.T) {
	for _, w := range All {
		p := params(1)
		script := w.Write(p)
		if !reflect.DeepEqual(script, w.Write(params(1))) || reflect.DeepEqual(script, w.Write(params(2))) {
			t.Errorf("%s does not follow its seed", w.Name)
		}
		names, context := map[string]bool{}, script.Context(p.Writer)
		for _, step := range script {
			if step.Name != "" && names[step.Name] {
				t.Errorf("%s has two steps named %q", w.Name, step.Name)
			}
			names[step.Name] = true
			for _, prompt := range words(step.Requests()...) {
				if len(prompt) >= context {
					t.Errorf("%s: %d words in a context of %d", w.Name, len(prompt), context)
				}
			}
		}
	}
}

func TestFewest(t *testing.T) {
	got := Fewest([][]int32{{1, 2, 3}, {1, 2, 4, 5}, {9}, {1, 2, 3}, {1, 2, 4, 5, 6}})
	if want := []int{3, 2, 1, 1, 1}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestOverlapSharesSixTenths(t *testing.T) {
	s := overlap(params(1))
	got := Fewest(words(append(s[0].Requests(), s[1].Requests()...)...))
	if got[0] < 1000 || got[1] < 400 || got[1] > 420 || got[2] > questionTokens {
		t.Errorf("new words in the document, the other prompt and the return: %v", got)
	}
}

func TestTracesKeepTheirSharing(t *testing.T) {
	dir := t.TempDir()
	for name, requests := range map[string]string{
		"a.json": `{"t":0,"in":256,"out":1,"hash_ids":[1,2,3,4]},{"t":1,"in":640,"out":1,"hash_ids":[1,2,3,4,5,6,7,8,9,10]},{"t":2,"in":384,"out":1,"hash_ids":[1,2,3,4,5,11]}`,
		"b.json": `{"t":0,"in":256,"out":1,"hash_ids":[1,2,3,4]}`,
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(`{"block_size":64,"tool_tokens":64,"requests":[`+requests+`]}`), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	p := params(1)
	var err error
	if p.Sessions, err = ReadSessions([]string{dir}); err != nil {
		t.Fatal(err)
	}
	// A block is 100 words. The second session's ids are its own, so it shares only the tools.
	got := Fewest(words(tracedAgents(p)[0].Requests()...))
	for i, want := range []int{400, 600, 100, 300} {
		if got[i] < want-2 || got[i] > want+6 {
			t.Errorf("request %d has %d new words, want about %d", i, got[i], want)
		}
	}
}
