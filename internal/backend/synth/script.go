package synth

// Purely random weights never stop, and never close a JSON string. So the first block of the
// residual stream, which no layer writes to, carries a script: a token's embedding names the
// state that follows it, and its row of the output matrix names the state in which it is said.
// The script settles only what kind of token comes next. Which of a state's words it is, and all
// their log-probabilities, come from the rest of the stream, and so from the whole context.

// ReplyTokens is the length of a reply that nothing else ends.
const ReplyTokens = 64

const thoughtTokens = 8

// A state is the two dimensions of the script block that are set in it.
type state [2]int

const (
	always     = 0 // the dimension that is set in every state
	radix      = 8
	firstHigh  = 1 + radix
	firstNamed = firstHigh + (ReplyTokens+thoughtTokens)/radix
)

// step is the state in which a reply's nth word is said. A thought's words follow a reply's.
func step(n int) state { return state{1 + n%radix, firstHigh + n/radix} }

var (
	replyEnds   = state{firstNamed, firstNamed + 1}
	thoughtEnds = state{firstNamed + 2, firstNamed + 3}
	quoteBegins = state{firstNamed + 4, firstNamed + 5}
	quoteEnds   = state{firstNamed + 6, firstNamed + 7}
)

// A rank orders the tokens when a grammar forbids all that the state would say.
// Whatever closes comes before whatever opens, so that constrained output ends.
type rank int

const (
	never rank = iota - 4 // control tokens, padding and bytes that are not text
	_
	_
	blank
	printable
	opening
	comma
	closingBracket
	closingBrace
	quote
	ending
)

// rankLogits is the gap between ranks, wide enough that no usual temperature crosses it.
const rankLogits = 12

// stateLogits is what each matching dimension of a state adds: more than any rank does.
const stateLogits = rankLogits * (float32(ending) + 2)

// embedding is the script block of a token's embedding.
func (t token) embedding(scale float32) (b block) {
	b[always], b[t.next[0]], b[t.next[1]] = scale, scale, scale
	return b
}

// output is the script block of a token's row in the output matrix.
func (t token) output() (b block) {
	b[always] = rankLogits * float32(t.rank)
	if t.saidIn != (state{}) {
		b[t.saidIn[0]], b[t.saidIn[1]] = stateLogits, stateLogits
	}
	return b
}
