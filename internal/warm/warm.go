// Package warm has a running server prefill a document or a request ahead of use.
package warm

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"unicode/utf8"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/internal/requestlog"
	"github.com/warmkv/warmkv/server/wire"
)

// A Form is how a file becomes a prompt. Later prompts hit only if they begin the same way.
type Form string

// The forms.
const (
	Auto    Form = "auto"
	System  Form = "system"  // the start of the system prompt
	User    Form = "user"    // the start of the first user message
	Request Form = "request" // request bodies in any protocol
)

// Options say where a file goes, and as whom.
type Options struct {
	Server string
	APIKey string
	Form   Form
	Model  string // these two replace a request's own
	Salt   string
}

// A Result describes one prompt that was prefilled.
type Result struct {
	Receipt  *chat.Receipt
	Form     Form
	Location string // of the request, in a file that has several
}

// File warms the document or each request in the named file. It calls report after each, and stops at an error.
func File(ctx context.Context, name string, src io.Reader, opt Options, report func(Result) error) error {
	text, err := ReadText(src)
	if err != nil {
		return err
	}
	form := opt.Form
	if form == Auto {
		form = detectForm(name, text)
	}
	entries := []requestlog.Entry{{Body: text}}
	if form == Request {
		if entries, err = readRequests(text); err != nil {
			return err
		}
	}
	for _, entry := range entries {
		result := Result{Form: form}
		body, err := buildBody(entry.Body, form, opt)
		if err == nil {
			result.Receipt, err = sendBody(ctx, body, opt)
		}
		if len(entries) > 1 {
			result.Location = entry.Location
		}
		if err != nil && result.Location != "" {
			err = fmt.Errorf("%s: %w", result.Location, err)
		}
		if err != nil {
			return err
		}
		if err := report(result); err != nil {
			return err
		}
	}
	return nil
}

// ReadText reads a document as an editor saved it: any byte-order mark, and either line ending.
func ReadText(src io.Reader) ([]byte, error) {
	saved, err := io.ReadAll(io.LimitReader(src, wire.MaxBodyBytes+1))
	if err != nil {
		return nil, err
	}
	if len(saved) > wire.MaxBodyBytes {
		return nil, fmt.Errorf("the file is over the limit of %d MiB", wire.MaxBodyBytes>>20)
	}
	text, err := wire.Text(saved)
	if err != nil || !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 {
		return nil, errors.New("the file is not text: save it as UTF-8")
	}
	// Some clients keep a file's last line break and some drop it. Without it, the text is a prefix of both.
	if text = bytes.TrimRight(text, " \t\r\n"); len(text) == 0 {
		return nil, errors.New("the file is empty")
	}
	return bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), nil
}

type message struct {
	Role    chat.Role `json:"role"`
	Content []part    `json:"content"`
}

type part struct {
	Type   string         `json:"type"`
	Text   string         `json:"text"`
	Marker jsontext.Value `json:"cache_control,omitzero"`
}

func buildBody(text []byte, form Form, opt Options) ([]byte, error) {
	// The marker puts a snapshot at the document's end, which a model that cannot rewind needs.
	document := []part{{"text", string(text), jsontext.Value(`{"type":"ephemeral"}`)}}
	var body struct {
		Model    string         `json:"model,omitzero"`
		Salt     string         `json:"cache_salt,omitzero"`
		Messages []message      `json:"messages,omitzero"`
		Rest     jsontext.Value `json:",embed"`
	}
	switch form {
	case System: // some templates refuse a prompt without a user's turn
		body.Messages = []message{{chat.System, document}, {chat.User, []part{{Type: "text", Text: "?"}}}}
	case User:
		body.Messages = []message{{chat.User, document}}
	case Request:
		var request struct {
			Model string         `json:"model"`
			Salt  string         `json:"cache_salt"`
			Rest  jsontext.Value `json:",embed"` // byte for byte, since key order reaches the prompt
		}
		if err := wire.Decode(text, &request); err != nil {
			return nil, err
		}
		body.Model, body.Salt, body.Rest = request.Model, request.Salt, request.Rest
	default:
		return nil, fmt.Errorf("%q is not one of auto, system, user and request", form)
	}
	body.Model, body.Salt = cmp.Or(opt.Model, body.Model), cmp.Or(opt.Salt, body.Salt)
	return json.Marshal(body,
		jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true), jsontext.PreserveRawStrings(true))
}

func sendBody(ctx context.Context, body []byte, opt Options) (*chat.Receipt, error) {
	base := strings.TrimSuffix(strings.TrimRight(opt.Server, "/"), "/v1") // as it stands in a client's settings
	if !strings.Contains(base, "://") {
		base = "http://" + base
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, base+"/warmkv/warm", bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	if opt.APIKey != "" {
		req.Header.Set("Authorization", "Bearer "+opt.APIKey)
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, fmt.Errorf("no answer from %s; is `warmkv serve` running there? (%w)", base, errors.Unwrap(err))
	}
	defer resp.Body.Close()
	var reply struct {
		chat.Receipt
		Error struct {
			Message string `json:"message"`
		} `json:"error"`
	}
	if err := json.UnmarshalRead(resp.Body, &reply); err != nil || resp.StatusCode != http.StatusOK || reply.ID == "" {
		fallback := fmt.Sprintf("%s answered %s without a receipt; is it a warmkv server?", base, resp.Status)
		return nil, errors.New(cmp.Or(reply.Error.Message, fallback))
	}
	return &reply.Receipt, nil
}
