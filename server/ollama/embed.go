package ollama

import (
	"cmp"
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/wire"
)

// embedFields are the fields that /api/embed and /api/embeddings share.
type embedFields struct {
	Model     string       `json:"model"`
	KeepAlive wire.Raw     `json:"keep_alive"`
	Options   wire.Unknown `json:"options"` // none has an effect
}

// embed completes request from f and runs it. A request without inputs only loads the model.
func (f *embedFields) embed(
	c *gin.Context, svc wire.Service, request *chat.EmbeddingRequest, unknown wire.Unknown,
) (result *chat.Embeddings, notes wire.EncodingNotes, err error) {
	request.Model = f.Model
	request.KeepAlive, err = parseKeepAlive(f.KeepAlive)
	if err != nil || unknown.Refuse() != nil {
		return nil, notes, cmp.Or(err, unknown.Refuse())
	}
	result, err = svc.Embed(c.Request.Context(), request)
	if err != nil {
		return nil, notes, err
	}
	var options chat.Request
	f.Options.List(&options, "options.")
	return result, wire.ReportEncoding(c, result.EncodingUsage, options.Ignored), nil
}

type embedResponse struct {
	Model         string             `json:"model"`
	Embeddings    [][]float32        `json:"embeddings"`
	TotalDuration int64              `json:"total_duration"`
	LoadDuration  int64              `json:"load_duration"`
	TokenCount    int                `json:"prompt_eval_count"`
	Notes         wire.EncodingNotes `json:"warmkv,omitzero"`
}

func serveEmbed(c *gin.Context, svc wire.Service) error {
	var body struct {
		embedFields
		Input      wire.Texts   `json:"input"`
		Truncate   *bool        `json:"truncate"`
		Dimensions int          `json:"dimensions"`
		Unknown    wire.Unknown `json:",embed"`
	}
	if err := wire.Bind(c, &body); err != nil {
		return err
	}
	if err := wire.InRange("dimensions", &body.Dimensions, 0, wire.MaxCount); err != nil {
		return err
	}
	request := &chat.EmbeddingRequest{
		Dimensions: body.Dimensions, Normalize: true, Truncate: body.Truncate == nil || *body.Truncate,
	}
	if body.Input.Text != "" || len(body.Input.Value) > 0 {
		request.Inputs = wire.ListTexts(body.Input)
		if err := wire.CheckInputCount("input", len(request.Inputs)); err != nil {
			return err
		}
	}
	result, notes, err := body.embed(c, svc, request, body.Unknown)
	if err != nil {
		return err
	}
	wire.JSON(c, http.StatusOK, embedResponse{
		Model: cmp.Or(body.Model, result.Model), Embeddings: result.Vectors, TokenCount: result.TokenCount,
		TotalDuration: result.TotalTime.Nanoseconds(), LoadDuration: result.LoadTime.Nanoseconds(), Notes: notes,
	})
	return nil
}

// serveLegacyEmbedding is /api/embeddings, whose one vector is not normalized.
func serveLegacyEmbedding(c *gin.Context, svc wire.Service) error {
	var body struct {
		embedFields
		Prompt  string       `json:"prompt"`
		Unknown wire.Unknown `json:",embed"`
	}
	if err := wire.Bind(c, &body); err != nil {
		return err
	}
	request := &chat.EmbeddingRequest{}
	if body.Prompt != "" {
		request.Inputs = []string{body.Prompt}
	}
	result, notes, err := body.embed(c, svc, request, body.Unknown)
	if err != nil {
		return err
	}
	response := struct {
		Embedding []float32          `json:"embedding"`
		Notes     wire.EncodingNotes `json:"warmkv,omitzero"`
	}{Notes: notes}
	if len(result.Vectors) > 0 {
		response.Embedding = result.Vectors[0]
	}
	wire.JSON(c, http.StatusOK, response)
	return nil
}
