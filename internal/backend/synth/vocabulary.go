package synth

import (
	_ "embed"
	"fmt"
	"math/rand/v2"
	"strings"
)

//go:generate go run train.go $GOROOT
//go:embed merges.txt
var mergesText string

//go:embed chatml.jinja
var chatTemplate string

// GGUF's token types.
const (
	normal      = 1
	control     = 3
	userDefined = 4
	unused      = 5
)

// The ids of two control tokens, which follow the 256 bytes.
const (
	endOfText = 256
	endOfTurn = 258
)

// wordsPerState is above the 20 alternatives that a client may ask for, so that all of them depend on the context.
const wordsPerState = 32

type token struct {
	text   string // in byte-level BPE's spelling
	kind   int32
	rank   rank
	saidIn state // zero for a token that only a grammar brings out
	next   state
}

func merges() []string { return strings.Split(strings.TrimSpace(mergesText), "\n") }

// vocabulary is a byte-level BPE vocabulary, then the words that the model says, padded to size.
func vocabulary(size int) []token {
	tokens := make([]token, 0, size)
	known := map[string]bool{}
	add := func(t token) bool {
		if known[t.text] {
			return false
		}
		if t.next == (state{}) {
			t.next = step(0)
		}
		known[t.text], tokens = true, append(tokens, t)
		return true
	}

	for _, t := range byteTokens() {
		add(t)
	}
	add(token{text: "<|endoftext|>", kind: control, rank: never})
	add(token{text: "<|im_start|>", kind: control, rank: never})
	add(token{text: "<|im_end|>", kind: control, rank: ending, saidIn: replyEnds})
	add(token{text: "<think>", kind: userDefined, rank: never, next: step(ReplyTokens)})
	add(token{text: "</think>", kind: userDefined, rank: blank, saidIn: thoughtEnds})
	// A call comes only where a grammar forbids the reply to end without one.
	add(token{text: "<tool_call>", kind: userDefined, rank: blank, saidIn: replyEnds, next: quoteEnds})
	add(token{text: "</tool_call>", kind: userDefined, rank: closingBracket})
	for _, merge := range merges() {
		add(token{text: strings.Replace(merge, " ", "", 1), kind: normal, rank: blank})
	}

	// Made-up words, so that no prompt ends in the middle of the script. Each is one token when read back.
	random := rand.New(rand.NewPCG(revision, 0))
	say := func(saidIn, next state, first bool) {
		for added := 0; added < wordsPerState; {
			if add(token{text: inventWord(random, first), kind: normal, saidIn: saidIn, next: next}) {
				added++
			}
		}
	}
	sentence := func(from, length int, then state) {
		for n := range length - 1 {
			say(step(from+n), step(from+n+1), n == 0)
		}
		say(step(from+length-1), then, false)
	}
	sentence(0, ReplyTokens, replyEnds)
	sentence(ReplyTokens, thoughtTokens, thoughtEnds)
	say(quoteBegins, quoteEnds, true)

	for len(tokens) < size {
		tokens = append(tokens, token{text: fmt.Sprintf("[PAD%d]", len(tokens)), kind: unused, rank: never, next: step(0)})
	}
	return tokens
}

// byteTokens spells each byte as GPT-2 does: as itself if visible, else as a letter from U+0100 on.
func byteTokens() []token {
	tokens := make([]token, 256)
	substitute := rune(0x100)
	for b := range rune(256) {
		t := token{text: string(b), kind: normal, rank: never}
		if b <= ' ' || b >= 0x7f && b <= 0xa0 || b == 0xad {
			t.text = string(substitute)
			substitute++
		}
		switch {
		case b == '"':
			t.rank, t.saidIn, t.next = quote, quoteEnds, quoteBegins
		case b == '}':
			t.rank = closingBrace
		case b == ']':
			t.rank = closingBracket
		case b == ',':
			t.rank = comma
		case b == '{' || b == '[' || b >= '0' && b <= '9':
			t.rank = opening
		case b == ' ' || b == '\n':
			t.rank = blank
		case b > ' ' && b < 0x7f:
			t.rank = printable
		}
		tokens[b] = t
	}
	return tokens
}

func inventWord(random *rand.Rand, first bool) string {
	const consonants, vowels = "bdfgklmnprstvz", "aeiou"
	var letters []byte
	for range 3 {
		letters = append(letters, consonants[random.IntN(len(consonants))], vowels[random.IntN(len(vowels))])
	}
	if first {
		return strings.ToUpper(string(letters[:1])) + string(letters[1:])
	}
	return "Ġ" + string(letters)
}
