//go:build ignore

// Train learns merges.txt from the prose and code in Go's own distribution.
// Its output is committed, because a changed vocabulary is a changed model: raise revision with it.
package main

import (
	"fmt"
	"io/fs"
	"log"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const merges = 13000

// pieces approximates Llama 3's pre-tokenizer on ASCII.
var pieces = regexp.MustCompile(`'(?:s|t|re|ve|m|ll|d)|[ \t!-/:-@\[-` + "`" + `{-~]?[A-Za-z]+|[0-9]{1,3}| ?[!-/:-@\[-` + "`" + `{-~]+\n*|[ \t]*\n+|[ \t]+`)

type pair [2]string

type word struct {
	symbols []string
	weight  int
}

func main() {
	words := readWords(os.Args[1])
	counts, holders := map[pair]int{}, map[pair][]*word{}
	tally := func(w *word, sign int) {
		for i := 1; i < len(w.symbols); i++ {
			p := pair{w.symbols[i-1], w.symbols[i]}
			if counts[p] += sign * w.weight; counts[p] == 0 {
				delete(counts, p)
			}
			if sign > 0 {
				holders[p] = append(holders[p], w)
			}
		}
	}
	for _, w := range words {
		tally(w, 1)
	}
	var out strings.Builder
	spell := strings.NewReplacer(" ", "Ġ", "\n", "Ċ", "\t", "ĉ")
	for range merges {
		var best pair
		most := 0
		for p, n := range counts {
			if n > most || n == most && slices.Compare(p[:], best[:]) < 0 {
				best, most = p, n
			}
		}
		fmt.Fprintln(&out, spell.Replace(best[0]), spell.Replace(best[1]))
		seen := map[*word]bool{}
		for _, w := range holders[best] {
			if seen[w] {
				continue
			}
			seen[w] = true
			tally(w, -1)
			for i := 1; i < len(w.symbols); i++ {
				if (pair{w.symbols[i-1], w.symbols[i]}) == best {
					w.symbols = slices.Replace(w.symbols, i-1, i+1, best[0]+best[1])
				}
			}
			tally(w, 1)
		}
	}
	if err := os.WriteFile("merges.txt", []byte(out.String()), 0o644); err != nil {
		log.Fatal(err)
	}
}

// readWords weighs a piece by the number of passages that hold it, so that no table or generated file dominates.
func readWords(goroot string) []*word {
	weights := map[string]int{}
	add := func(text string, weight int) {
		found := pieces.FindAllString(text, -1)
		slices.Sort(found)
		for _, piece := range slices.Compact(found) {
			if len(piece) > 2 && piece[0] == ' ' && strings.Trim(piece[1:], "abcdefghijklmnopqrstuvwxyz") == "" {
				weights[piece] += 6 * weight // prompts hold more English than this corpus does
			} else {
				weights[piece] += weight
			}
		}
	}
	err := filepath.WalkDir(filepath.Join(goroot, "src"), func(path string, d fs.DirEntry, err error) error {
		name := d.Name()
		book := strings.HasSuffix(name, "Opticks.txt")
		code := strings.HasSuffix(name, ".go") && !strings.HasPrefix(name, "z") && !strings.Contains(path, "testdata")
		if err != nil || d.IsDir() || !book && !code {
			return err
		}
		text, err := os.ReadFile(path)
		if code {
			add(string(text[:min(len(text), 32<<10)]), 1)
			return err
		}
		for passage := range slices.Chunk(text, 4<<10) {
			add(string(passage), 3)
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	var words []*word
	for _, piece := range slices.Sorted(maps.Keys(weights)) {
		if weights[piece] >= 6 && len(piece) <= 20 {
			words = append(words, &word{strings.Split(piece, ""), weights[piece]})
		}
	}
	return words
}
