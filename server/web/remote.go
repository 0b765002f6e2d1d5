package web

import (
	"bytes"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/warmkv/warmkv/server/web/lesson"
)

// A Remote is another warmkv server, and its owner's secret.
type Remote struct{ URL, Secret string }

// sendRequest calls one of the page's data routes. The caller closes the returned body.
func (r Remote) sendRequest(ctx context.Context, method, path string, body []byte) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, r.URL+dataPath+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+r.Secret)
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer response.Body.Close()
	var failure errorBody
	err = json.UnmarshalRead(response.Body, &failure)
	return nil, errors.Join(fmt.Errorf("%s %s: %s: %s", method, path, response.Status, failure.Error.Message), err)
}

func (r Remote) fetchPricing(ctx context.Context) (result pricing, err error) {
	body, err := r.sendRequest(ctx, http.MethodGet, "/setup", nil)
	if err != nil {
		return result, err
	}
	defer body.Close()
	err = json.UnmarshalRead(body, &result)
	return result, err
}

// runLesson runs a lesson on the remote server, and passes each of its events to emit.
func (r Remote) runLesson(ctx context.Context, id string, options lessonOptions, emit func(lesson.Event) error) error {
	encodedOptions, err := json.Marshal(options)
	if err != nil {
		return err
	}
	body, err := r.sendRequest(ctx, http.MethodPost, "/lessons/"+id, encodedOptions)
	if err != nil {
		return err
	}
	defer body.Close()
	decoder := jsontext.NewDecoder(body)
	for {
		var line struct {
			lesson.Event
			errorBody
		}
		err = json.UnmarshalDecode(decoder, &line)
		if err != nil {
			return fmt.Errorf("the response ended before the lesson's outcome: %w", err)
		}
		if line.Error.Message != "" {
			return errors.New(line.Error.Message)
		}
		err = emit(line.Event)
		if err != nil || line.Outcome != nil {
			return err
		}
	}
}
