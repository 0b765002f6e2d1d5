// Package requestlog extracts request bodies from the entries of logs and of providers' batch files.
package requestlog

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/warmkv/warmkv/internal/jsonfile"
)

// An Entry is one request of a log.
type Entry struct {
	Location string // such as "line 7" or "line 1, requests[3]"
	Body     []byte // nil for an endpoint that generates no text, such as embeddings
	Model    string // the one beside the body, if any
	IsBatch  bool

	Time         time.Time // zero if the entry has none
	IsRelative   bool      // Time counts from the Unix epoch, in place of an unknown start
	OutputTokens int       // 0 if the entry has no usage
}

var (
	promptFields = []string{"messages", "input", "prompt", "contents"}
	// The batch formats of OpenAI, Anthropic, Gemini and Bedrock, in that order.
	bodyFields  = []string{"body", "params", "request", "modelInput"}
	batchFields = []string{"custom_id", "key", "recordId"}
	timeFields  = []string{"timestamp", "time", "start_time", "startTime", "created_at", "created"}

	nonGenerationURL = regexp.MustCompile(
		`(?i)/(embed\w*|moderations|rerank|count_tokens|images/\w+)$|:\w*(embed|count)\w*$`)
)

// getBody returns the wrapped body, which a logger may have stored as a string.
func (o object) getBody() (body []byte, found bool) {
	body = o[o.find(bodyFields)]
	if len(body) > 0 && body[0] == '"' {
		body = []byte(gjson.ParseBytes(body).Str)
	}
	return body, isObject(body) && !o.has(promptFields)
}

// IsRequest reports whether text is a request body, an entry that wraps one, or a batch of them.
func IsRequest(text []byte) bool {
	members := splitObject(text)
	if batch := members.parse("requests"); batch.IsArray() {
		members = splitObject([]byte(batch.Get("0").Raw))
	}
	if body, found := members.getBody(); found {
		members = splitObject(body)
	}
	return members.has(promptFields)
}

// Extract returns the entries of one value of a log: one, or those of a Message Batches request.
// Its error names the line.
func Extract(value jsonfile.Value) ([]Entry, error) {
	location := "line " + strconv.Itoa(value.Line)
	members := splitObject(value.Text)
	if batch := members.parse("requests"); batch.IsArray() && !members.has(promptFields) {
		var entries []Entry
		for i, element := range batch.Array() {
			text := []byte(element.Raw)
			entry, err := newEntry(fmt.Sprintf("%s, requests[%d]", location, i), text, splitObject(text))
			if err != nil {
				return nil, err
			}
			entries = append(entries, entry)
		}
		return entries, nil
	}
	entry, err := newEntry(location, value.Text, members)
	return []Entry{entry}, err
}

func newEntry(location string, text []byte, members object) (Entry, error) {
	entry := Entry{Location: location, Body: text}
	if body, found := members.getBody(); found {
		entry.Body, entry.Model, entry.IsBatch = body, members.parse("model").Str, members.has(batchFields)
		if nonGenerationURL.MatchString(members.parse("url").Str) {
			entry.Body = nil
		}
	} else if !members.has(promptFields) {
		return entry, fmt.Errorf(
			"%s: expected a request body, which has one of %s, or an object with a body in one of %s",
			location,
			strings.Join(promptFields, ", "),
			strings.Join(bodyFields, ", "),
		)
	}
	var err error
	if name := members.find(timeFields); name != "" {
		value := members.parse(name)
		if entry.Time, entry.IsRelative, err = parseTime(value); err != nil {
			return entry, fmt.Errorf("%s: %s is %.40s: %w", location, name, value.Raw, err)
		}
	}
	if entry.OutputTokens, err = readOutputTokens(members); err != nil {
		return entry, fmt.Errorf("%s: %w", location, err)
	}
	return entry, nil
}

var timeLayouts = []string{
	time.RFC3339Nano, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05Z07", "2006-01-02T15:04:05", "2006-01-02T15:04",
}

// Unix times of the years 2001 to 2096 have one range in each unit, and the ranges do not overlap.
const minUnixSeconds, maxUnixSeconds = 1e9, 4e9

func parseTime(value gjson.Result) (t time.Time, isRelative bool, err error) {
	text := strings.TrimSpace(value.String())
	if number, err := strconv.ParseFloat(text, 64); err == nil {
		for _, unitsPerSecond := range []float64{1, 1e3, 1e6, 1e9} {
			seconds := number / unitsPerSecond
			isRelative = unitsPerSecond == 1 && seconds >= 0 && seconds < minUnixSeconds
			if isRelative || seconds >= minUnixSeconds && seconds < maxUnixSeconds {
				return time.UnixMicro(int64(math.Round(seconds * 1e6))), isRelative, nil
			}
		}
	}
	text = strings.ReplaceAll(strings.Replace(strings.TrimSuffix(text, " UTC"), " ", "T", 1), " ", "")
	for _, layout := range timeLayouts {
		if t, err := time.Parse(layout, text); err == nil && t.Unix() >= 0 && t.Unix() < maxUnixSeconds {
			return t, false, nil
		}
	}
	return time.Time{}, false, errors.New("expected an ISO 8601 time such as 2027-01-31T09:30:00Z, or a Unix time")
}

// readOutputTokens reads any protocol's usage, from the entry itself or from its response.
func readOutputTokens(members object) (int, error) {
	response := members.parse("response")
	paths := []string{"output_tokens", "completion_tokens", "candidatesTokenCount"}
	for _, usage := range []gjson.Result{
		members.parse("usage"), response.Get("usage"), response.Get("body.usage"), response.Get("usageMetadata"),
	} {
		index := slices.IndexFunc(paths, func(path string) bool { return usage.Get(path).Type != gjson.Null })
		if index < 0 {
			continue
		}
		text := usage.Get(paths[index]).String()
		count, err := jsonfile.ParseInteger(text)
		if err != nil || count < 0 || count > math.MaxInt32 {
			return 0, fmt.Errorf("%s is %.40q; expected a token count", paths[index], text)
		}
		return int(count), nil
	}
	return 0, nil
}
