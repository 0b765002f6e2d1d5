package ollama

import (
	"bytes"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/wire"
)

// /api/generate returns a "context", a list of numbers that a client sends back to continue.
// Ollama's are tokens, which it turns back into text. Ours are the conversation's JSON, three
// bytes to a number, so that the next turn goes through the chat template and the server keeps nothing.

// contextV1 opens a context. It is past every vocabulary, and fits a client's 32-bit integer.
const contextV1 = 1<<30 + 1

func writeContext(messages []chat.Message, answer string) []int {
	turns := make([]turn, 0, len(messages)+1)
	for _, m := range messages {
		turns = append(turns, turn{Role: string(m.Role), Content: m.Text()})
	}
	data, _ := wire.Marshal(append(turns, turn{Role: string(chat.Assistant), Content: answer})) // strings always encode
	data = append(data, "  "...)
	numbers := append(make([]int, 0, 1+len(data)/3), contextV1)
	for ; len(data) >= 3; data = data[3:] {
		numbers = append(numbers, int(data[0])<<16|int(data[1])<<8|int(data[2]))
	}
	return numbers
}

func readContext(numbers []int) ([]chat.Message, error) {
	if len(numbers) == 0 {
		return nil, nil
	}
	var data bytes.Buffer
	for _, n := range numbers[1:] {
		data.Write([]byte{byte(n >> 16), byte(n >> 8), byte(n)})
	}
	var turns wire.List[turn]
	if numbers[0] != contextV1 || wire.Decode(data.Bytes(), &turns) != nil {
		return nil, wire.Invalid("context", "this is not a whole context from warmkv, and one from Ollama cannot be continued; start again without it, or use /api/chat")
	}
	out, err := messages(turns)
	for i := range out {
		out[i].Where = "context"
	}
	return out, err
}
