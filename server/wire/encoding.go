package wire

import (
	"fmt"

	"github.com/gin-gonic/gin"

	"github.com/warmkv/warmkv/internal/chat"
)

// MaxInputs bounds the texts in one embedding or reranking request, as OpenAI does.
const MaxInputs = 2048

// Texts is a field that holds a string or a list of strings.
type Texts = TextOr[List[string]]

// ListTexts returns the strings in texts.
func ListTexts(texts Texts) []string {
	if texts.IsText {
		return []string{texts.Text}
	}
	return texts.Value
}

// CheckInputCount refuses a list of texts that is empty or longer than MaxInputs.
func CheckInputCount(field string, count int) error {
	if count < 1 || count > MaxInputs {
		return Invalid(field, "expected from 1 to %d texts, got %d", MaxInputs, count)
	}
	return nil
}

// EncodingNotes is the warmkv field of an embedding or a reranking reply: what was not used as it was sent.
type EncodingNotes struct {
	Truncated []int    `json:"truncated,omitzero"`
	Ignored   []string `json:"ignored,omitzero"`
}

// ReportEncoding sets the response's Server-Timing header, and returns the reply's notes.
func ReportEncoding(c *gin.Context, usage chat.EncodingUsage, ignored []string) EncodingNotes {
	c.Header("Server-Timing",
		fmt.Sprintf("total;dur=%.3f, load;dur=%.3f", chat.Millis(usage.TotalTime), chat.Millis(usage.LoadTime)))
	return EncodingNotes{Truncated: usage.Truncated, Ignored: ignored}
}
