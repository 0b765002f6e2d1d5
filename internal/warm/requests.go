package warm

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/warmkv/warmkv/internal/jsonfile"
	"github.com/warmkv/warmkv/internal/requestlog"
)

// requestStart matches the start of a request, behind any comments and code fences, even if it is not valid JSON.
var requestStart = regexp.MustCompile(`^(?:\s*(?:#|//|` + "```" + `).*\n)*[\s\[]*\{(?s:.*?)["']messages["']\s*:`)

// detectForm takes malformed JSON for a request, so that it gets an error and is not warmed as prose.
func detectForm(name string, text []byte) Form {
	for value, err := range jsonfile.Scan(bytes.NewReader(text)) {
		if err != nil {
			isJSONFile := slices.Contains([]string{".json", ".jsonl", ".ndjson"}, strings.ToLower(filepath.Ext(name)))
			if isJSONFile && text[0] == '{' || requestStart.Match(text) {
				return Request
			}
			break
		}
		// An array of objects with only a prompt or an input is more likely a data set.
		isDataSet := text[0] == '[' && gjson.GetBytes(value.Text, "[prompt,input].#").Int() > 0 &&
			!gjson.GetBytes(value.Text, "model").Exists()
		if requestlog.IsRequest(value.Text) && !isDataSet {
			return Request
		}
		break
	}
	return System
}

// readRequests returns every request in text, or the first error, so that a malformed file warms nothing.
func readRequests(text []byte) (entries []requestlog.Entry, err error) {
	for value, err := range jsonfile.Scan(bytes.NewReader(text)) {
		var extracted []requestlog.Entry
		if err == nil {
			extracted, err = requestlog.Extract(value)
		}
		if err != nil {
			return nil, fmt.Errorf("%w; to warm the file as a document, pass --as system", err)
		}
		entries = append(entries, extracted...)
	}
	entries = slices.DeleteFunc(entries, func(e requestlog.Entry) bool { return e.Body == nil })
	if len(entries) == 0 {
		return nil, errors.New("the file holds no request that generates text")
	}
	return entries, nil
}
