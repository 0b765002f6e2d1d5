package gemini

import (
	"cmp"
	"encoding/base64"
	"strings"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/wire"
)

type content struct {
	Role  string         `json:"role"`
	Parts repeated[part] `json:"parts"`
}

type part struct {
	Text             *string `json:"text"`
	Thought          bool    `json:"thought"`
	ThoughtSignature string  `json:"thoughtSignature,case:ignore"`
	InlineData       *struct {
		MIMEType string `json:"mimeType,case:ignore"`
		Data     string `json:"data"`
	} `json:"inlineData,case:ignore"`
	FileData     *struct{} `json:"fileData,case:ignore"`
	FunctionCall *struct {
		ID   string      `json:"id"`
		Name string      `json:"name"`
		Args wire.Schema `json:"args"`
	} `json:"functionCall,case:ignore"`
	FunctionResponse *struct {
		ID       string         `json:"id"`
		Name     string         `json:"name"`
		Response wire.Raw       `json:"response"`
		Parts    repeated[part] `json:"parts"`
	} `json:"functionResponse,case:ignore"`
	Unknown wire.Unknown `json:",embed"`
}

var roles = map[string]chat.Role{"": chat.User, "user": chat.User, "function": chat.User, "model": chat.Assistant}

func addContents(req *chat.Request, contents []content, field string) error {
	for i := range contents {
		where := wire.At(field, i)
		role, isKnown := roles[strings.ToLower(contents[i].Role)]
		if !isKnown {
			return wire.OneOf(where+".role", contents[i].Role, "user", "model")
		}
		if err := addContent(req, role, &contents[i], where); err != nil {
			return err
		}
	}
	return nil
}

// addContent adds a message for each function response, then one for the other parts.
func addContent(req *chat.Request, role chat.Role, c *content, where string) error {
	m, signedReasoning := chat.Message{Role: role, Where: where}, ""
	for i := range c.Parts {
		p, field := &c.Parts[i], wire.At(where+".parts", i)
		signedReasoning = cmp.Or(signedReasoning, readSignature(p.ThoughtSignature))
		var err error
		switch {
		case p.FunctionCall != nil && (role != chat.Assistant || p.FunctionCall.Name == ""):
			err = wire.Invalid(field+".functionCall", "a call needs a name, and a content with the role model")
		case p.FunctionCall != nil:
			call := p.FunctionCall
			arguments := cmp.Or(string(call.Args), "{}")
			m.ToolCalls = append(m.ToolCalls, chat.ToolCall{ID: call.ID, Name: call.Name, Arguments: arguments})
		case p.FunctionResponse != nil:
			err = addFunctionResponse(req, p, where, field)
		case p.Thought && p.Text != nil:
			m.Reasoning += *p.Text
		default:
			err = addPart(req, &m, p, field)
		}
		if err != nil {
			return err
		}
	}
	m.Reasoning = cmp.Or(signedReasoning, m.Reasoning)
	if len(m.Parts) > 0 || len(m.ToolCalls) > 0 || m.Reasoning != "" {
		appendMessage(req, m)
	}
	return nil
}

// appendMessage joins consecutive assistant messages, since SDKs record a stream's chunks as separate contents.
func appendMessage(req *chat.Request, m chat.Message) {
	count := len(req.Messages)
	if m.Role != chat.Assistant || count == 0 || req.Messages[count-1].Role != chat.Assistant {
		req.Messages = append(req.Messages, m)
		return
	}
	last := &req.Messages[count-1]
	for _, p := range m.Parts {
		appendPart(last, p)
	}
	last.ToolCalls = append(last.ToolCalls, m.ToolCalls...)
	if len(m.ToolCalls) > 0 && strings.HasPrefix(m.Reasoning, last.Reasoning) { // a signature repeats the thoughts
		last.Reasoning = ""
	}
	last.Reasoning += m.Reasoning
}

// maxJoinedBytes bounds the copying that a long run of small parts can cause.
const maxJoinedBytes = 256 << 10

// appendPart joins an assistant's consecutive texts with no separator, as they were generated.
func appendPart(m *chat.Message, p chat.Part) {
	if count := len(m.Parts); m.Role == chat.Assistant && count > 0 && p.Image == nil {
		if last := &m.Parts[count-1]; last.Image == nil && len(last.Text) < maxJoinedBytes {
			last.Text += p.Text
			return
		}
	}
	m.Parts = append(m.Parts, p)
}

func addFunctionResponse(req *chat.Request, p *part, where, field string) error {
	response := p.FunctionResponse
	m := chat.Message{
		Role: chat.ToolResult, Where: where, Name: response.Name, ToolCallID: response.ID,
		Parts: []chat.Part{{Text: cmp.Or(string(response.Response), "{}")}},
	}
	for i := range response.Parts {
		if err := addPart(req, &m, &response.Parts[i], wire.At(field+".functionResponse.parts", i)); err != nil {
			return err
		}
	}
	req.Messages = append(req.Messages, m)
	return nil
}

const inlineOnly = "files are never fetched or uploaded: send the file itself, in base64"

func addPart(req *chat.Request, m *chat.Message, p *part, field string) error {
	p.Unknown.List(req, "part ")
	switch {
	case p.FileData != nil:
		return wire.Invalid(field+".fileData", inlineOnly+", as inlineData")
	case p.InlineData != nil:
		file, err := decodeFile(field+".inlineData", p.InlineData.MIMEType, p.InlineData.Data)
		appendPart(m, file)
		return err
	case p.Text != nil && (*p.Text != "" || m.Role != chat.Assistant):
		appendPart(m, chat.Part{Text: *p.Text})
	}
	return nil
}

// decodeFile returns an image or the text of a file.
func decodeFile(field, mimeType, data string) (p chat.Part, err error) {
	switch category, _, _ := strings.Cut(mimeType, "/"); {
	case data == "":
		err = wire.Invalid(field+".data", "the file is empty")
	case category == "audio" || category == "video":
		err = wire.Invalid(field, "%q is not supported: send an image or a text file", wire.Clip(mimeType))
	case category == "image":
		p.Image, err = wire.DecodeBase64(field+".data", data)
	default:
		p.Text, err = wire.DecodeTextFile(field+".data", data)
	}
	return p, err
}

// signaturePrefix marks a thoughtSignature that holds the reasoning itself. Clients drop thought parts from their
// history but return signatures, and the next prompt is a cache hit only if it has the reasoning.
const signaturePrefix = "warmkv1:"

func makeSignature(reasoning string) string {
	if reasoning == "" {
		return ""
	}
	return base64.StdEncoding.EncodeToString([]byte(signaturePrefix + reasoning))
}

// readSignature returns "" for a signature from elsewhere, which clients may invent.
func readSignature(signature string) string {
	data, err := wire.DecodeBase64("thoughtSignature", signature)
	reasoning, isOwn := strings.CutPrefix(string(data), signaturePrefix)
	if err != nil || !isOwn {
		return ""
	}
	return strings.ToValidUTF8(reasoning, "\uFFFD")
}
