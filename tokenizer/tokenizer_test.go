package tokenizer

import (
	"context"
	"hash/crc32"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// fake splits text by a pattern, and counts the bytes that it is asked about.
type fake struct {
	pattern *regexp.Regexp
	end     bool // it closes a prompt with an end mark
	asked   int
}

func (f *fake) tokenize(_ context.Context, texts []string, start bool) ([][]int32, error) {
	out := make([][]int32, len(texts))
	for i, text := range texts {
		f.asked += len(text)
		if start && i == 0 {
			out[i] = append(out[i], 1)
		}
		for _, word := range f.pattern.FindAllString(text, -1) {
			out[i] = append(out[i], int32(crc32.ChecksumIEEE([]byte(word))>>1))
		}
		if start && i == 0 && f.end {
			out[i] = append(out[i], 2)
		}
	}
	return out, nil
}

var words = regexp.MustCompile(`(?s) ?\pL+|.`)

func prose(rng *rand.Rand, n int) string {
	vocabulary := strings.Split("the|of|New|York|cache|naïve|猫|x1|,|\"key\"|\n|\n\n|prefix|in|a", "|")
	var b strings.Builder
	for range n {
		b.WriteString(vocabulary[rng.IntN(len(vocabulary))] + " "[:rng.IntN(8)/7^1])
	}
	return b.String()
}

func TestAgreesWithVocabulariesThatCutBadly(t *testing.T) {
	for name, f := range map[string]*fake{
		"words":                   {pattern: words},
		"tokens span two words":   {pattern: regexp.MustCompile(`(?s) ?(New York|of the|in a)| ?\pL+|.`)},
		"spaces trail their word": {pattern: regexp.MustCompile(`(?s)\pL+[ \n,"]?|.`)},
		"an end mark":             {pattern: words, end: true},
	} {
		rng, tok := rand.New(rand.NewPCG(7, 7)), New(f.tokenize, 64<<10)
		text := ""
		for range 40 {
			text = strings.ToValidUTF8(text[:rng.IntN(len(text)+1)], "") + prose(rng, rng.IntN(3000))
			want, _ := f.tokenize(t.Context(), []string{text}, true)
			got, cuts, err := tok.Encode(t.Context(), "", text)
			if err != nil || !slices.Equal(got, want[0]) || cuts[len(cuts)-1] != (Cut{len(text), len(got)}) {
				t.Fatalf("%s: %d tokens, want %d: %v", name, len(got), len(want[0]), err)
			}
			if tok.room < 0 {
				t.Fatalf("%s: %d bytes over the limit", name, -tok.room)
			}
		}
	}
}

func TestAsksOnlyAboutNewText(t *testing.T) {
	f, text := &fake{pattern: words}, prose(rand.New(rand.NewPCG(1, 1)), 50_000)
	tok := New(f.tokenize, 8<<20)
	asked := func(scope, text string) int {
		f.asked = 0
		if _, _, err := tok.Encode(t.Context(), scope, text); err != nil {
			t.Fatal(err)
		}
		return f.asked
	}
	asked("a", text)
	if n := asked("a", text); n > 0 {
		t.Errorf("the same text: asked about %d bytes", n)
	}
	if n := asked("a", "It is noon. "+text+" Why?"); n > 4*maxStretch {
		t.Errorf("new words at both ends: asked about %d bytes", n)
	}
	if n := asked("b", text); n < len(text) {
		t.Errorf("another tenant was spared %d bytes", len(text)-n)
	}
}

// BenchmarkSeen128K tokenizes 512 KB that it has seen before.
func BenchmarkSeen128K(b *testing.B) {
	text := prose(rand.New(rand.NewPCG(1, 1)), 140_000)[:512<<10]
	tok := New((&fake{pattern: words}).tokenize, 8<<20)
	_, _, _ = tok.Encode(b.Context(), "", text)
	for b.Loop() {
		if _, _, err := tok.Encode(b.Context(), "", text); err != nil {
			b.Fatal(err)
		}
	}
}
