package anthropic

import (
	"encoding/json/jsontext"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/wire"
)

// signature fills a thinking block's required field: clients drop blocks without one. It is never checked.
const signature = "warmkv"

type answer struct {
	ID      string        `json:"id"`
	Type    string        `json:"type"`
	Role    chat.Role     `json:"role"`
	Model   string        `json:"model"`
	Content []answerBlock `json:"content"`
	stop
	Usage   usage         `json:"usage"`
	Receipt *chat.Receipt `json:"warmkv,omitzero"`
}

// An answerBlock is a content block or a delta to one.
type answerBlock struct {
	Type        string         `json:"type"`
	Text        *string        `json:"text,omitzero"`
	Thinking    *string        `json:"thinking,omitzero"`
	Signature   *string        `json:"signature,omitzero"`
	ID          string         `json:"id,omitzero"`
	Name        string         `json:"name,omitzero"`
	Input       jsontext.Value `json:"input,omitzero"`
	PartialJSON string         `json:"partial_json,omitzero"`
}

type stop struct {
	Reason   *string `json:"stop_reason"`
	Sequence *string `json:"stop_sequence"`
}

type usage struct {
	Input    int `json:"input_tokens"`
	Read     int `json:"cache_read_input_tokens"`
	Written  int `json:"cache_creation_input_tokens"`
	Creation struct {
		Short int `json:"ephemeral_5m_input_tokens"`
		Long  int `json:"ephemeral_1h_input_tokens"`
	} `json:"cache_creation"`
	Output int `json:"output_tokens"`
}

// translateUsage counts each prompt token once: unlike OpenAI's, this input count leaves out cached tokens.
// hourTokens is from countHourTokens.
func translateUsage(hourTokens int, u chat.Usage) usage {
	out := usage{
		Input: u.PromptTokens - u.ReusedTokens - u.WrittenTokens, Read: u.ReusedTokens,
		Written: u.WrittenTokens, Output: u.OutputTokens,
	}
	out.Creation.Long = min(max(hourTokens-u.ReusedTokens, 0), u.WrittenTokens)
	out.Creation.Short = u.WrittenTokens - out.Creation.Long
	return out
}

func translateStop(reply *chat.Reply) stop {
	switch {
	case reply.Finish == chat.Length:
		return stop{Reason: new("max_tokens")}
	case reply.Finish == chat.CalledTools:
		return stop{Reason: new("tool_use")}
	case reply.StopSequence != "":
		return stop{new("stop_sequence"), &reply.StopSequence}
	}
	return stop{Reason: new("end_turn")}
}

func newAnswer(id, model string, u usage) answer {
	return answer{ID: "msg_" + id, Type: "message", Role: chat.Assistant, Model: model, Usage: u}
}

func translateReply(hourTokens int, reply *chat.Reply) answer {
	out := newAnswer(reply.Receipt.ID, reply.Receipt.Model, translateUsage(hourTokens, reply.Usage))
	out.stop, out.Receipt = translateStop(reply), reply.Receipt
	for _, b := range wire.BlocksOf(reply) {
		out.Content = append(out.Content, translateBlock(b, signature))
	}
	return out
}

func translateBlock(b wire.Block, signature string) answerBlock {
	switch b.Kind {
	case wire.ReasoningBlock:
		return answerBlock{Type: "thinking", Thinking: &b.Text, Signature: &signature}
	case wire.TextBlock:
		return answerBlock{Type: "text", Text: &b.Text}
	}
	return answerBlock{Type: "tool_use", ID: b.CallID, Name: b.Name, Input: wire.ArgumentsObject(b.Text)}
}
