package ollama

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"slices"
	"strings"

	"github.com/ollama/ollama/mlxrunner/tokenizer"
)

// A splitter cuts text into the words within which tokens merge. A GGUF file only
// names it; the patterns are those that each family publishes with its tokenizer.
type splitter struct {
	names      []string
	patterns   []string
	wholeWords bool // a word that is a token is taken without merging
}

const (
	contractions = `(?i:'s|'t|'re|'ve|'m|'ll|'d)`
	blanks       = `|\s*[\r\n]+|\s+(?!\S)|\s+`
	lead         = `[^\r\n\p{L}\p{N}]?`
	upper        = `[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`
	lower        = `[\p{Ll}\p{Lm}\p{Lo}\p{M}]`

	gpt2Words   = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`
	llama3Words = contractions + `|` + lead + `\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*` + blanks
	qwen2Words  = contractions + `|` + lead + `\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*` + blanks
	qwen35Words = contractions + `|` + lead + `[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*` + blanks
	tekkenWords = lead + upper + `*` + lower + `+|` + lead + upper + `+` + lower + `*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*` + blanks
	gpt4oWords  = lead + upper + `*` + lower + `+` + contractions + `?|` + lead + upper + `+` + lower + `*` + contractions +
		`?|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*` + blanks
	deepseekWords = `[!-/:-@\x5B-\x60{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*` + blanks
)

var splitters = []splitter{
	{names: []string{"llama3", "llama-v3", "llama-bpe", "falcon3", "falcon-h1", "pixtral", "lfm2"}, patterns: []string{llama3Words}, wholeWords: true},
	{names: []string{"qwen2", "deepseek-r1-qwen", "stablelm2", "hunyuan", "solar-open", "grok-2"}, patterns: []string{qwen2Words}},
	{names: []string{"qwen35"}, patterns: []string{qwen35Words}},
	{names: []string{"gpt-4o", "llama4", "minimax-m2"}, patterns: []string{gpt4oWords}},
	{names: []string{"tekken"}, patterns: []string{tekkenWords}, wholeWords: true},
	{names: []string{"dbrx", "smaug-bpe", "glm4", "chatglm-bpe"}, patterns: []string{llama3Words}},
	{names: []string{"smollm", "starcoder", "refact", "command-r", "codeshell", "exaone"}, patterns: []string{`\p{N}`, gpt2Words}},
	{names: []string{"gpt-2", "phi-2", "mpt", "olmo", "exaone4"}, patterns: []string{gpt2Words}},
	{names: []string{"deepseek-v3", "hunyuan-dense"}, patterns: []string{`\p{N}{1,3}`, `[\x{4E00}-\x{9FA5}\x{3040}-\x{30FF}]+`, deepseekWords}},
	{names: []string{"deepseek-coder"}, patterns: []string{`[\r\n]`, `\s?\p{L}+`, `\s?\p{P}+`, `[\x{800}-\x{9FA5}\x{AC00}-\x{D7FF}]+`, `\p{N}`}},
	{names: []string{"default", ""}, patterns: []string{`[\p{P}$+<=>^~|]+`, gpt2Words, `\p{N}+`, `[0-9][0-9][0-9]`}},
}

// splittersFor lists them all, the named one first.
func splittersFor(name string) []splitter {
	i := max(0, slices.IndexFunc(splitters, func(s splitter) bool { return slices.Contains(s.names, name) }))
	return slices.Concat(splitters[i:i+1], splitters[:i], splitters[i+1:])
}

// tokenizerFile is the part of Hugging Face's tokenizer.json that Ollama's tokenizer reads.
type tokenizerFile struct {
	Model struct {
		Type         string           `json:"type"`
		IgnoreMerges bool             `json:"ignore_merges"`
		Vocab        map[string]int32 `json:"vocab"`
		Merges       []string         `json:"merges"`
	} `json:"model"`
	PreTokenizer step `json:"pre_tokenizer"`
}

type step struct {
	Type          string            `json:"type"`
	Steps         []step            `json:"pretokenizers,omitempty"`
	Pattern       map[string]string `json:"pattern,omitempty"`
	Replacement   string            `json:"replacement,omitempty"`
	PrependScheme string            `json:"prepend_scheme,omitempty"`
}

// asciiBlanks gives a pattern the meaning that \s has in Ollama's native runner.
// The two alternatives at a pattern's end stay as they are, for the library to know them.
var asciiBlanks = strings.NewReplacer(`[^\s`, `[^\t\n\f\r `, `\s*`, `[\t\n\f\r ]*`)

// newBPE builds a byte-pair tokenizer: over bytes with a splitter, and over characters without.
func newBPE(lex lexicon, merges []string, s *splitter, native bool) (codec, error) {
	var f tokenizerFile
	f.Model.Type, f.Model.Merges, f.Model.Vocab, f.Model.IgnoreMerges = "BPE", merges, lex.ids(), native
	f.PreTokenizer = step{Type: "Metaspace", Replacement: spaceMark, PrependScheme: "never"}
	if s != nil {
		f.Model.IgnoreMerges, f.PreTokenizer = native || s.wholeWords, step{Type: "Sequence"}
		for _, pattern := range s.patterns {
			if native {
				pattern = asciiBlanks.Replace(pattern)
			}
			f.PreTokenizer.Steps = append(f.PreTokenizer.Steps, step{Type: "Split", Pattern: map[string]string{"Regex": pattern}})
		}
	}
	data, err := json.Marshal(&f, jsontext.AllowDuplicateNames(true))
	if err != nil {
		return nil, err
	}
	return tokenizer.LoadFromBytes(data)
}

func (lex lexicon) ids() map[string]int32 {
	ids := make(map[string]int32, len(lex.tokens))
	for id, token := range lex.tokens {
		ids[token] = int32(id)
	}
	return ids
}
