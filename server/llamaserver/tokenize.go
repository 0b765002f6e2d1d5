package llamaserver

import (
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/gin-gonic/gin"

	"github.com/warmkv/warmkv/server/wire"
)

type tokenizeBody struct {
	Model        string       `json:"model"`
	Content      string       `json:"content"`
	AddSpecial   bool         `json:"add_special"`
	ParseSpecial *bool        `json:"parse_special"`
	WithPieces   bool         `json:"with_pieces"`
	Unknown      wire.Unknown `json:",embed"`
}

type tokenList[T any] struct {
	Tokens []T `json:"tokens"`
}

type tokenWithPiece struct {
	ID    int32 `json:"id"`
	Piece piece `json:"piece"`
}

// A piece is a token's bytes: a string in JSON, or a list of numbers if they are not valid UTF-8.
type piece string

func (p piece) MarshalJSON() ([]byte, error) {
	if utf8.ValidString(string(p)) {
		return wire.Marshal(string(p))
	}
	values := make([]int, len(p))
	for i := range values {
		values[i] = int(p[i])
	}
	return wire.Marshal(values)
}

func tokenize(c *gin.Context, svc wire.Service) error {
	var body tokenizeBody
	if err := wire.Bind(c, &body); err != nil {
		return err
	}
	if err := body.Unknown.Refuse(); err != nil {
		return err
	}
	if body.ParseSpecial != nil && !*body.ParseSpecial {
		return wire.Invalid("parse_special", "false is not supported: special tokens are parsed in every prompt")
	}
	tokens, err := svc.Tokenize(c.Request.Context(), body.Model, body.Content, body.AddSpecial)
	if err != nil {
		return err
	}
	if !body.WithPieces {
		wire.JSON(c, http.StatusOK, tokenList[int32]{tokens})
		return nil
	}
	pieces, err := svc.Detokenize(c.Request.Context(), body.Model, tokens)
	if err != nil {
		return err
	}
	var out tokenList[tokenWithPiece]
	for i, text := range pieces {
		out.Tokens = append(out.Tokens, tokenWithPiece{tokens[i], piece(text)})
	}
	wire.JSON(c, http.StatusOK, out)
	return nil
}

func detokenize(c *gin.Context, svc wire.Service) error {
	var body struct {
		Model   string       `json:"model"`
		Tokens  []int32      `json:"tokens"`
		Unknown wire.Unknown `json:",embed"`
	}
	if err := wire.Bind(c, &body); err != nil {
		return err
	}
	if err := body.Unknown.Refuse(); err != nil {
		return err
	}
	if len(body.Tokens) > 0 && slices.Min(body.Tokens) < 0 {
		return wire.Invalid("tokens", "a token is negative")
	}
	pieces, err := svc.Detokenize(c.Request.Context(), body.Model, body.Tokens)
	if err != nil {
		return err
	}
	wire.JSON(c, http.StatusOK, struct {
		Content string `json:"content"`
	}{strings.Join(pieces, "")})
	return nil
}
