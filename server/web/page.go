package web

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"errors"
	"fmt"
	"html/template"
	"io"
	"net/http"
	"strings"
	"sync"

	"github.com/gin-gonic/gin"

	"github.com/warmkv/warmkv/server/web/lesson"
)

//go:embed assets
var assets embed.FS

var styleFiles = strings.Fields(`
	uplot/uPlot.min.css style/base.css style/live.css style/playground.css style/course.css`)

// The scripts share one scope. At load time, each may use only those before it.
var scriptFiles = strings.Fields(`
	uplot/uPlot.iife.min.js
	common/dom.js common/storage.js common/format.js common/statistics.js common/fields.js common/api.js
	common/charts.js common/difference.js common/requests.js common/receipt.js
	session.js playground.js
	live/scatter.js live/tree.js live/losses.js live/totals.js live/example.js live/live.js
	cost/quote.js cost/cost.js
	toy/model.js toy/blocks.js toy/widgets.js
	course/tokens.js course/attention.js course/decode.js course/edit.js course/hashes.js course/memory.js
	course/progress.js course/question.js course/experiment.js course/course.js
	app.js`)

const policyFormat = "default-src 'none'; style-src '%s'; script-src '%s'; img-src data:; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// pageData fills index.html. All code is inline, so the served page and an exported file are the same document.
type pageData struct {
	Policy    string
	Style     template.CSS
	Script    template.JS
	Lessons   []lesson.Lesson
	Recording *recording // set in an exported file
}

func renderPage(w io.Writer, rec *recording) error {
	style, styleErr := concatenateAssets(styleFiles...)
	code, codeErr := concatenateAssets(scriptFiles...)
	license, licenseErr := concatenateAssets("uplot/LICENSE") // its terms require it in every copy
	layout, layoutErr := template.ParseFS(assets, "assets/index.html")
	err := errors.Join(styleErr, codeErr, licenseErr, layoutErr)
	if err != nil {
		return err
	}
	script := "\"use strict\";\n/* uPlot\n" + license + "*/\n" + code
	return layout.Execute(w, pageData{
		Policy: fmt.Sprintf(policyFormat, formatPolicyHash(style), formatPolicyHash(script)),
		Style:  template.CSS(style), Script: template.JS(script), Lessons: lesson.All, Recording: rec,
	})
}

// concatenateAssets also removes carriage returns, which a Windows checkout has and browsers drop before hashing.
func concatenateAssets(names ...string) (string, error) {
	var text strings.Builder
	for _, name := range names {
		content, err := assets.ReadFile("assets/" + name)
		if err != nil {
			return "", err
		}
		text.Write(content)
		text.WriteByte('\n')
	}
	return strings.ReplaceAll(text.String(), "\r", ""), nil
}

func formatPolicyHash(code string) string {
	sum := sha256.Sum256([]byte(code))
	return "sha256-" + base64.StdEncoding.EncodeToString(sum[:])
}

var renderServedPage = sync.OnceValues(func() ([]byte, error) {
	var page bytes.Buffer
	err := renderPage(&page, nil)
	return page.Bytes(), err
})

func servePage(c *gin.Context) {
	body, err := renderServedPage()
	if err != nil {
		writeError(c, err)
		return
	}
	// Browsers ignore frame-ancestors in a meta element, which holds the rest of the policy.
	c.Header("Content-Security-Policy", "frame-ancestors 'none'")
	c.Header("Cache-Control", "no-cache")
	c.Data(http.StatusOK, "text/html; charset=utf-8", body)
}
