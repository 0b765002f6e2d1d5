package lesson

import (
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"strings"

	"github.com/warmkv/warmkv/internal/chat"
)

const sampleQuestion = "Who may borrow an atlas?"

// NewRequest returns a chat request with a cache marker at the end of system, as a careful client would send it.
// An empty system is omitted.
func NewRequest(model, system, user string) *chat.Request {
	request := &chat.Request{Protocol: chat.OpenAIChat, Model: model}
	if system != "" {
		parts := []chat.Part{{Text: system, Marker: &chat.Marker{}}}
		request.Messages = append(request.Messages, chat.Message{Role: chat.System, Where: "system", Parts: parts})
	}
	parts := []chat.Part{{Text: user}}
	request.Messages = append(request.Messages, chat.Message{Role: chat.User, Where: "user", Parts: parts})
	return request
}

func listPromptParts(request *chat.Request) (parts []PromptPart) {
	for _, tool := range request.Tools {
		parts = append(parts, PromptPart{Role: "tool " + tool.Name, Text: tool.Description})
	}
	for _, message := range request.Messages {
		parts = append(parts, PromptPart{Role: string(message.Role), Text: message.Text()})
	}
	return parts
}

// generateRules returns at least byteCount bytes of a library's regulations, determined by title.
func generateRules(title string, byteCount int) string {
	rooms := []string{"map room", "music library", "law reading room", "archive", "periodicals desk"}
	items := []string{"atlases", "scores", "reports", "manuscripts", "journals", "microfilms", "theses"}
	terms := []string{"for a week", "until closing time", "to staff only"}
	random := rand.New(rand.NewPCG(uint64(crc32.ChecksumIEEE([]byte(title))), 0))
	pickWord := func(words []string) string { return words[random.IntN(len(words))] }
	var text strings.Builder
	text.WriteString(title)
	for number := 1; text.Len() < byteCount; number++ {
		fmt.Fprintf(&text, "\nRule %d: the %s lends %s %s.", number, pickWord(rooms), pickWord(items), pickWord(terms))
	}
	return text.String()
}
