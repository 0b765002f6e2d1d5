package gemini

import (
	"encoding/base64"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/gin-gonic/gin"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/wire"
)

const modelPrefix = "models/"

type listedModel struct {
	Name             string   `json:"name"`
	DisplayName      string   `json:"displayName"`
	InputTokenLimit  int      `json:"inputTokenLimit,omitzero"`
	OutputTokenLimit int      `json:"outputTokenLimit,omitzero"`
	Methods          []string `json:"supportedGenerationMethods"`
}

func describeModel(m chat.Model) listedModel {
	var methods []string
	if m.Task == chat.TaskChat {
		methods = []string{"generateContent", "countTokens", "createCachedContent"}
	}
	return listedModel{modelPrefix + m.Name, m.Name, m.Context, m.Context, methods}
}

func listModels(c *gin.Context, svc wire.Service) error {
	models, err := svc.Models(c.Request.Context())
	if err != nil {
		return err
	}
	page, token, err := selectPage(c, models, func(m chat.Model) string { return m.Name })
	if err != nil {
		return err
	}
	list := struct {
		Models        []listedModel `json:"models"`
		NextPageToken string        `json:"nextPageToken,omitzero"`
	}{NextPageToken: token}
	for _, m := range page {
		list.Models = append(list.Models, describeModel(m))
	}
	wire.JSON(c, http.StatusOK, list)
	return nil
}

func getModel(c *gin.Context, svc wire.Service) error {
	name := strings.TrimPrefix(c.Param("name"), "/")
	if name == "" {
		return listModels(c, svc)
	}
	m, err := svc.Model(c.Request.Context(), name)
	if err == nil {
		wire.JSON(c, http.StatusOK, describeModel(m))
	}
	return err
}

// selectPage applies pageSize and pageToken to items in the order of their names.
// The token holds the last name, so a deletion between two pages skips no item.
func selectPage[T any](c *gin.Context, items []T, getName func(T) string) (page []T, nextToken string, err error) {
	const defaultPageSize, maxPageSize = 50, 1000
	size, err := strconv.Atoi(c.DefaultQuery("pageSize", "0"))
	if err != nil || size < 0 {
		return nil, "", wire.Invalid("pageSize", "expected a whole number of 0 or more")
	}
	if size == 0 {
		size = defaultPageSize
	}
	size = min(size, maxPageSize)
	after, err := wire.DecodeBase64("pageToken", c.Query("pageToken"))
	if err != nil {
		return nil, "", err
	}
	page = slices.DeleteFunc(slices.Clone(items), func(item T) bool { return getName(item) <= string(after) })
	slices.SortFunc(page, func(a, b T) int { return strings.Compare(getName(a), getName(b)) })
	if len(page) <= size {
		return page, "", nil
	}
	return page[:size], base64.RawURLEncoding.EncodeToString([]byte(getName(page[size-1]))), nil
}
