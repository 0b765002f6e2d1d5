package openai

import (
	"cmp"
	"encoding/binary"
	"math"
	"net/http"
	"slices"
	"sync"

	"github.com/gin-gonic/gin"
	"github.com/tiktoken-go/tokenizer/codec"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/wire"
)

type embeddingBody struct {
	Model      string       `json:"model"`
	Input      inputList    `json:"input"`
	Content    *wire.Texts  `json:"content"` // llama-server's name for input
	Format     string       `json:"encoding_format"`
	Dimensions *int         `json:"dimensions"`
	Truncate   bool         `json:"truncate"`
	User       string       `json:"user"`
	CacheSalt  string       `json:"cache_salt"` // always honoured: nothing is cached
	Unknown    wire.Unknown `json:",embed"`
}

// getOpenAICodec returns the tokenizer of all of OpenAI's embedding models.
var getOpenAICodec = sync.OnceValue(codec.NewCl100kBase)

// decodeInput returns input as text. Its tokens are OpenAI's, which LangChain sends by default for any model.
func decodeInput(field string, input chat.Raw) (string, error) {
	if len(input.Tokens) == 0 {
		return input.Text, nil
	}
	if slices.Min(input.Tokens) < 0 {
		return "", wire.Invalid(field, "a token is negative")
	}
	tokens := make([]uint, len(input.Tokens))
	for i, token := range input.Tokens {
		tokens[i] = uint(token)
	}
	text, err := getOpenAICodec().Decode(tokens)
	if err != nil {
		return "", wire.Invalid(field, "expected text, or tokens of OpenAI's cl100k_base encoding: %v", err)
	}
	return text, nil
}

func (b *embeddingBody) translate() (*chat.EmbeddingRequest, error) {
	request := &chat.EmbeddingRequest{
		Model: b.Model, Dimensions: *cmp.Or(b.Dimensions, new(0)), Normalize: true, Truncate: b.Truncate,
	}
	field := "input"
	if b.Content != nil && b.Input != nil {
		return nil, wire.Invalid("content", "send either content or input")
	} else if b.Content != nil {
		field, request.Inputs = "content", wire.ListTexts(*b.Content)
	}
	for i, input := range b.Input {
		text, err := decodeInput(wire.At(field, i), input)
		if err != nil {
			return nil, err
		}
		request.Inputs = append(request.Inputs, text)
	}
	if index := slices.Index(request.Inputs, ""); index >= 0 {
		return nil, wire.Invalid(wire.At(field, index), "the text is empty")
	}
	return request, cmp.Or(b.Unknown.Refuse(), wire.CheckInputCount(field, len(request.Inputs)),
		wire.OneOf("encoding_format", b.Format, "float", "base64"),
		wire.InRange("dimensions", b.Dimensions, 1, wire.MaxCount))
}

type embeddingList[T any] struct {
	Object string             `json:"object"`
	Model  string             `json:"model"`
	Data   []embedding[T]     `json:"data"`
	Usage  InputUsage         `json:"usage"`
	Notes  wire.EncodingNotes `json:"warmkv,omitzero"`
}

type embedding[T any] struct {
	Object string `json:"object"`
	Index  int    `json:"index"`
	Vector T      `json:"embedding"`
}

// InputUsage is the usage of a request that has no output tokens.
type InputUsage struct {
	PromptTokens int `json:"prompt_tokens"`
	TotalTokens  int `json:"total_tokens"`
}

func buildEmbeddingList[T any](
	result *chat.Embeddings, notes wire.EncodingNotes, encode func([]float32) T,
) embeddingList[T] {
	usage := InputUsage{result.TokenCount, result.TokenCount}
	list := embeddingList[T]{Object: "list", Model: result.Model, Usage: usage, Notes: notes}
	for i, vector := range result.Vectors {
		list.Data = append(list.Data, embedding[T]{"embedding", i, encode(vector)})
	}
	return list
}

// packVector returns the bytes that JSON then holds as base64.
func packVector(vector []float32) []byte {
	packed := make([]byte, 0, 4*len(vector))
	for _, value := range vector {
		packed = binary.LittleEndian.AppendUint32(packed, math.Float32bits(value))
	}
	return packed
}

// ServeEmbeddings answers in OpenAI's shape, or in llama-server's own at /embedding or for a body with content.
func ServeEmbeddings(c *gin.Context, svc wire.Service) error {
	var body embeddingBody
	if err := wire.Bind(c, &body); err != nil {
		return err
	}
	request, err := body.translate()
	if err != nil {
		return err
	}
	isNative := body.Content != nil || c.FullPath() == "/embedding"
	if isNative && body.Format == "base64" {
		return wire.Invalid("encoding_format", "base64 needs input, at /v1/embeddings")
	}
	result, err := svc.Embed(c.Request.Context(), request)
	if err != nil {
		return err
	}
	var ignored []string
	if body.User != "" {
		ignored = []string{"user"}
	}
	notes := wire.ReportEncoding(c, result.EncodingUsage, ignored)
	switch {
	case isNative:
		list := buildEmbeddingList(result, notes, func(vector []float32) [][]float32 { return [][]float32{vector} })
		wire.JSON(c, http.StatusOK, list.Data)
	case body.Format == "base64":
		wire.JSON(c, http.StatusOK, buildEmbeddingList(result, notes, packVector))
	default:
		wire.JSON(c, http.StatusOK, buildEmbeddingList(result, notes, slices.Clip))
	}
	return nil
}
