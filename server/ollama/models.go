package ollama

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/ollama/ollama/api"
	"github.com/ollama/ollama/format"
	"github.com/ollama/ollama/types/model"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/server/wire"
)

// The types of Ollama's package are written for encoding/json, so gin's encoder sends them.

func showVersion(version string) handler {
	return func(c *gin.Context, _ wire.Service) error {
		c.JSON(http.StatusOK, map[string]string{"version": spokenVersion, "warmkv": version})
		return nil
	}
}

func tags(c *gin.Context, svc wire.Service) error {
	models, err := svc.Models(c.Request.Context())
	if err != nil {
		return err
	}
	list := api.ListResponse{Models: []api.ListModelResponse{}}
	for _, m := range models {
		list.Models = append(list.Models, api.ListModelResponse{
			Name: m.Name, Model: m.Name, ModifiedAt: m.Modified, Size: m.Bytes,
			Digest: digest(m), Details: details(m), Capabilities: capabilities(m),
		})
	}
	c.JSON(http.StatusOK, list)
	return nil
}

func ps(c *gin.Context, svc wire.Service) error {
	models, err := svc.Models(c.Request.Context())
	if err != nil {
		return err
	}
	list := api.ProcessResponse{Models: []api.ProcessModelResponse{}}
	for _, m := range models {
		if !m.Loaded {
			continue
		}
		p := api.ProcessModelResponse{
			Name: m.Name, Model: m.Name, Digest: digest(m), Details: details(m), ContextLength: m.Context,
			Size: m.Bytes + m.KVBytes*int64(m.Context*m.Slots), ExpiresAt: m.UnloadsAt,
		}
		if p.ExpiresAt.IsZero() {
			p.ExpiresAt = time.Now().Add(math.MaxInt64) // Ollama's "Forever"
		}
		if len(m.Devices) > 0 {
			p.SizeVRAM = p.Size
		}
		list.Models = append(list.Models, p)
	}
	c.JSON(http.StatusOK, list)
	return nil
}

func show(c *gin.Context, svc wire.Service) error {
	var body struct {
		Model string `json:"model"`
		Name  string `json:"name"` // the older spelling, which `ollama run` sends
	}
	if err := wire.Bind(c, &body); err != nil {
		return err
	}
	m, err := svc.Model(c.Request.Context(), cmp.Or(body.Model, body.Name))
	if err != nil {
		return err
	}
	c.JSON(http.StatusOK, api.ShowResponse{
		Template: m.Template, System: m.System, ModifiedAt: m.Modified, Details: details(m), Capabilities: capabilities(m),
		Parameters: parameters(m),
		ModelInfo: map[string]any{
			"general.architecture":             m.Architecture,
			"general.parameter_count":          m.Parameters,
			m.Architecture + ".context_length": m.Context,
		},
	})
	return nil
}

// parameters is Ollama's table of a Modelfile's parameters, in which a list takes a line for each item.
func parameters(m chat.Model) string {
	var lines []string
	for _, name := range slices.Sorted(maps.Keys(m.Modelfile)) {
		values, ok := m.Modelfile[name].([]any)
		if !ok {
			values = []any{m.Modelfile[name]}
		}
		for _, v := range values {
			lines = append(lines, fmt.Sprintf("%-30s %#v", name, v))
		}
	}
	return strings.Join(lines, "\n")
}

// digest is bare hex and never empty: `ollama list` slices its first twelve characters unchecked.
func digest(m chat.Model) string {
	return cmp.Or(m.Manifest, strings.TrimPrefix(m.Digest, "sha256:"), fmt.Sprintf("%x", sha256.Sum256([]byte(m.Name))))
}

func details(m chat.Model) api.ModelDetails {
	return api.ModelDetails{
		Format: "gguf", Family: m.Architecture, Families: []string{m.Architecture}, ContextLength: m.Context,
		ParameterSize: format.HumanNumber(uint64(m.Parameters)), QuantizationLevel: m.Quantization,
	}
}

// capabilities reads them from the chat template, as Ollama does.
func capabilities(m chat.Model) []model.Capability {
	switch m.Task {
	case chat.TaskEmbedding:
		return []model.Capability{model.CapabilityEmbedding}
	case chat.TaskRerank: // Ollama has no name for it
		return []model.Capability{model.Capability(m.Task)}
	}
	out := []model.Capability{model.CapabilityCompletion}
	template := strings.ToLower(m.Template)
	if strings.Contains(template, "tool") {
		out = append(out, model.CapabilityTools)
	}
	if strings.Contains(template, "think") || strings.Contains(template, "reasoning") {
		out = append(out, model.CapabilityThinking)
	}
	if m.Vision {
		out = append(out, model.CapabilityVision)
	}
	return out
}
