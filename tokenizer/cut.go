package tokenizer

import (
	"encoding/binary"
	"unicode/utf8"
)

const (
	// Stretches average 1.5 KB: about a millisecond of the engine's time for the one that a new question changes.
	minStretch, maxStretch = 768, 4096
	// An anchor is longer than any special token, so that none can straddle a cut unseen.
	minAnchor, maxAnchor = 48, 160
)

// cutPoints returns the offsets where text is cut, from 0 to its length. They depend
// on the nearby bytes alone, so texts that share a run cut it alike wherever it stands.
func cutPoints(text string) []int {
	points := make([]int, 1, len(text)/minStretch+2)
	for last, i := 0, minStretch; i < len(text); i++ {
		mixed := binary.LittleEndian.Uint64([]byte(text[i-8:i])) * 0x9e3779b97f4a7c15
		if (mixed>>57 == 0 || i-last >= maxStretch) && wordEnds(text, i) {
			points, last = append(points, i), i
			i += minStretch
		}
	}
	return append(points, len(text))
}

// wordEnds reports whether a token is likely to end before text[i]: after a word, or after a lone line break.
func wordEnds(text string, i int) bool {
	before, at := text[i-1], text[i]
	if before == '\n' {
		return at > ' ' && text[i-2] > ' '
	}
	letter := before|0x20 >= 'a' && before|0x20 <= 'z' || before >= utf8.RuneSelf
	return letter && (at == ' ' || at == '\n' || at == '"' || at == ',')
}

// anchorStart returns where the text that gives a stretch its context begins.
func anchorStart(text string, cut int) int {
	if cut == 0 {
		return 0
	}
	i := cut - minAnchor
	for i > cut-maxAnchor && !wordEnds(text, i) {
		i--
	}
	for i < cut && !utf8.RuneStart(text[i]) {
		i++
	}
	return i
}
