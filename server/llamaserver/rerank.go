package llamaserver

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/gin-gonic/gin"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/openai"
	"github.com/warmkv/warmkv/server/wire"
)

// A rerankBody has the fields that llama-server, Jina and Cohere share.
type rerankBody struct {
	Model             string                           `json:"model"`
	Query             string                           `json:"query"`
	Documents         wire.List[wire.TextOr[document]] `json:"documents"`
	TopN              *int                             `json:"top_n"`
	ReturnDocuments   bool                             `json:"return_documents"`
	MaxDocumentTokens *int                             `json:"max_tokens_per_doc"`
	Truncate          bool                             `json:"truncate"`
	CacheSalt         string                           `json:"cache_salt"` // always honoured: nothing is cached
	Unknown           wire.Unknown                     `json:",embed"`
}

type document struct {
	Text    *string      `json:"text"`
	Unknown wire.Unknown `json:",embed"`
}

func (b *rerankBody) translate() (*chat.RerankRequest, error) {
	request := &chat.RerankRequest{
		Model: b.Model, Query: b.Query, MaxDocumentTokens: *cmp.Or(b.MaxDocumentTokens, new(0)), Truncate: b.Truncate,
	}
	if b.Query == "" {
		return nil, wire.Invalid("query", "send a query that is not empty")
	}
	for i, item := range b.Documents {
		if !item.IsText && (item.Value.Text == nil || item.Value.Unknown.Refuse() != nil) {
			return nil, wire.Invalid(wire.At("documents", i), "expected a string, or an object with only text")
		}
		request.Documents = append(request.Documents, *cmp.Or(item.Value.Text, &item.Text))
	}
	return request, cmp.Or(b.Unknown.Refuse(), wire.CheckInputCount("documents", len(b.Documents)),
		wire.InRange("top_n", b.TopN, 1, wire.MaxCount),
		wire.InRange("max_tokens_per_doc", b.MaxDocumentTokens, 1, wire.MaxCount))
}

type rerankResponse struct {
	Object  string             `json:"object"`
	Model   string             `json:"model"`
	Results []rerankResult     `json:"results"`
	Usage   openai.InputUsage  `json:"usage"`
	Notes   wire.EncodingNotes `json:"warmkv,omitzero"`
}

type rerankResult struct {
	Index    int       `json:"index"`
	Score    float64   `json:"relevance_score"`
	Document *document `json:"document,omitzero"`
}

func rerank(c *gin.Context, svc wire.Service) error {
	var body rerankBody
	if err := wire.Bind(c, &body); err != nil {
		return err
	}
	request, err := body.translate()
	if err != nil {
		return err
	}
	ranking, err := svc.Rerank(c.Request.Context(), request)
	if err != nil {
		return err
	}
	results := make([]rerankResult, len(ranking.Scores))
	for i, score := range ranking.Scores {
		results[i] = rerankResult{Index: i, Score: score}
		if body.ReturnDocuments {
			results[i].Document = &document{Text: &request.Documents[i]}
		}
	}
	slices.SortStableFunc(results, func(a, b rerankResult) int { return cmp.Compare(b.Score, a.Score) })
	if body.TopN != nil {
		results = results[:min(*body.TopN, len(results))]
	}
	wire.JSON(c, http.StatusOK, rerankResponse{
		Object: "list", Model: ranking.Model, Results: results,
		Notes: wire.ReportEncoding(c, ranking.EncodingUsage, nil),
		Usage: openai.InputUsage{PromptTokens: ranking.TokenCount, TotalTokens: ranking.TokenCount},
	})
	return nil
}
