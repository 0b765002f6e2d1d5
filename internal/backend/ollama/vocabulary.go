package ollama

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/warmkv/warmkv/internal/chat"
)

// metadata is a GGUF file's key-value table, as /api/show gives it.
type metadata map[string]any

func get[T any](m metadata, key string) T {
	v, _ := m[key].(T)
	return v
}

func list[T any](m metadata, key string) []T {
	in := get[[]any](m, key)
	out := make([]T, len(in))
	for i, v := range in {
		out[i], _ = v.(T)
	}
	return out
}

// A lexicon is a model's tokens.
type lexicon struct {
	tokens  []string
	special []int32 // matched whole in the text
}

// A codec is one way to tokenize text that holds no special token.
type codec interface {
	Encode(text string, addBOS bool) []int32
	Decode(tokens []int32) string
}

// A bosRule says when a prompt is given the beginning-of-sequence token.
type bosRule int

const (
	bosNever bosRule = iota
	bosOnce          // unless the template wrote one
	bosAlways
)

// A vocabulary tokenizes as Ollama does for one model.
type vocabulary struct {
	lexicon
	codec    codec
	specials *specials
	bos      int32
	rule     bosRule
}

// newVocabulary tries the rules that the model declares, and then the others, until the counts
// equal Ollama's for every probe: Ollama's runners override some of what a model declares.
// If none is exact, it returns the declared one.
func newVocabulary(info metadata, probes []probe) (v *vocabulary, exact bool, err error) {
	lex := lexicon{tokens: list[string](info, "tokenizer.ggml.tokens")}
	if len(lex.tokens) == 0 {
		return nil, false, errors.New("/api/show gives no vocabulary for it; use a GGUF model")
	}
	const unknown, control, userDefined = 2, 3, 4
	for id, kind := range list[float64](info, "tokenizer.ggml.token_type") {
		if (kind == unknown || kind == control || kind == userDefined) && id < len(lex.tokens) && lex.tokens[id] != "" {
			lex.special = append(lex.special, int32(id))
		}
	}
	codecs, addsBOS, err := codecsFor(info, lex)
	if err != nil {
		return nil, false, err
	}
	if declared, ok := info["tokenizer.ggml.add_bos_token"].(bool); ok {
		addsBOS = declared
	}
	rules := []bosRule{bosNever, bosOnce, bosAlways}
	if addsBOS {
		rules = []bosRule{bosOnce, bosAlways, bosNever}
	}

	var declared *vocabulary
	for _, build := range codecs {
		for _, native := range []bool{false, true} { // Ollama runs a model on llama.cpp or on a runner of its own
			c, err := build(native)
			if err != nil {
				return nil, false, err
			}
			specials := newSpecials(lex, native)
			for _, rule := range rules {
				v := &vocabulary{lexicon: lex, codec: c, specials: specials, bos: int32(get[float64](info, "tokenizer.ggml.bos_token_id")), rule: rule}
				if !slices.ContainsFunc(probes, func(p probe) bool { return len(v.encode(p.text, true)) != p.tokens }) {
					return v, true, nil
				}
				declared = cmp.Or(declared, v)
			}
		}
	}
	return declared, false, nil
}

// codecsFor lists the ways in which the model may be tokenized, the declared one first.
func codecsFor(info metadata, lex lexicon) (codecs []func(native bool) (codec, error), addsBOS bool, err error) {
	merges := list[string](info, "tokenizer.ggml.merges")
	switch kind := get[string](info, "tokenizer.ggml.model"); kind {
	case "gpt2":
		splitters := splittersFor(get[string](info, "tokenizer.ggml.pre"))
		for _, s := range splitters {
			codecs = append(codecs, func(native bool) (codec, error) { return newBPE(lex, merges, &s, native) })
		}
		return codecs, splitters[0].wholeWords, nil // llama.cpp gives the same families both
	case "llama", "gemma4":
		if len(merges) > 0 {
			codecs = append(codecs, func(native bool) (codec, error) { return newBPE(lex, merges, nil, native) })
		}
		prefix := info["tokenizer.ggml.add_space_prefix"] != false
		return append(codecs, func(native bool) (codec, error) {
			return newSentencePiece(lex, list[float64](info, "tokenizer.ggml.scores"), prefix && !native, native), nil
		}), true, nil
	default:
		return nil, false, fmt.Errorf("its tokenizer is of the kind %q, which only --model can serve", kind)
	}
}

// encode tokenizes text, which with start set begins a prompt.
func (v *vocabulary) encode(text string, start bool) []int32 {
	tokens := v.specials.encode(text, func(plain string) []int32 { return v.codec.Encode(plain, false) })
	present := len(tokens) > 0 && tokens[0] == v.bos
	if start && (v.rule == bosAlways || v.rule == bosOnce && !present) {
		return slices.Insert(tokens, 0, v.bos)
	}
	return tokens
}

func (v *vocabulary) pieces(tokens []int32) ([]string, error) {
	out := make([]string, len(tokens))
	for i, id := range tokens {
		if id < 0 || int(id) >= len(v.tokens) {
			return nil, chat.Errorf(chat.Invalid, "token %d is not among the model's %d", id, len(v.tokens))
		}
		out[i] = v.tokens[id]
		if _, special := v.specials.ids[out[i]]; !special {
			out[i] = v.codec.Decode(tokens[i : i+1])
		}
	}
	return out, nil
}

// text finds the prompt that tokenizes to exactly tokens.
func (v *vocabulary) text(tokens []int32) (string, bool) {
	pieces, err := v.pieces(tokens)
	if err != nil || len(tokens) == 0 {
		return "", false
	}
	if v.rule != bosNever && tokens[0] == v.bos {
		pieces = pieces[1:]
	}
	joined := strings.Join(pieces, "")
	for _, text := range []string{joined, strings.TrimPrefix(joined, " ")} { // SentencePiece adds a space
		if text != "" && slices.Equal(v.encode(text, true), tokens) {
			return text, true
		}
	}
	return "", false
}
