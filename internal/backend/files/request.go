package files

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"io"
	"iter"
	"net/http"
	neturl "net/url"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	"github.com/peterhellberg/link"
)

const (
	maxDocumentBytes = 64 << 20
	maxPages         = 1000
	maxRetries       = 4
)

// A StatusError is an HTTP response other than 200 or 206.
type StatusError struct {
	Host string
	Code int
}

func (e *StatusError) Error() string {
	return fmt.Sprintf("%s answered %d %s", e.Host, e.Code, http.StatusText(e.Code))
}

// Get returns a small document.
func Get(ctx context.Context, url, token string) ([]byte, error) {
	body, _, err := getDocument(ctx, url, token)
	return body, err
}

// GetJSON decodes a small document into v.
func GetJSON(ctx context.Context, url, token string, v any) error {
	_, err := getPage(ctx, url, token, v)
	return err
}

// ListPages yields the elements of a JSON array that is paginated by Link headers.
func ListPages[T any](ctx context.Context, url, token string) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var zero T
		for range maxPages {
			var page []T
			next, err := getPage(ctx, url, token, &page)
			if err != nil {
				yield(zero, err)
				return
			}
			for _, element := range page {
				if !yield(element, nil) {
					return
				}
			}
			if next == "" {
				return
			}
			url = next
		}
		yield(zero, fmt.Errorf("%s: the listing has more than %d pages", url, maxPages))
	}
}

// getPage returns the URL of the next page, or "". That URL keeps the scheme and host of url: a mirror may pass on
// its upstream's Link header, and the token must not go to another host.
func getPage(ctx context.Context, url, token string, v any) (next string, err error) {
	body, header, err := getDocument(ctx, url, token)
	if err != nil {
		return "", err
	}
	if err := json.Unmarshal(body, v); err != nil {
		return "", fmt.Errorf("%s is not the expected JSON: %w", url, err)
	}
	nextLink := link.ParseHeader(header)["next"]
	if nextLink == nil {
		return "", nil
	}
	base, err := neturl.Parse(url)
	if err != nil {
		return "", err
	}
	nextURL, err := base.Parse(nextLink.URI)
	if err != nil {
		return "", fmt.Errorf("%s has an invalid Link header: %w", url, err)
	}
	nextURL.Scheme, nextURL.Host = base.Scheme, base.Host
	return nextURL.String(), nil
}

func getDocument(ctx context.Context, url, token string) ([]byte, http.Header, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	resp, err := sendRequest(ctx, url, token, 0)
	if err != nil {
		return nil, nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxDocumentBytes))
	return body, resp.Header, err
}

// sendRequest retries 429 and 5xx with backoff. It does not retry a failed connection, so that a machine without
// a route fails at once.
func sendRequest(ctx context.Context, url, token string, offset int64) (*http.Response, error) {
	req, err := retryablehttp.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	if offset > 0 {
		req.Header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	client := retryablehttp.Client{
		HTTPClient:   http.DefaultClient,
		RetryMax:     maxRetries,
		RetryWaitMin: time.Second / 2,
		RetryWaitMax: readTimeout / 5,
		Backoff:      computeBackoff,
		CheckRetry:   shouldRetry,
		ErrorHandler: retryablehttp.PassthroughErrorHandler,
	}
	resp, err := client.Do(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode != http.StatusOK && resp.StatusCode != http.StatusPartialContent {
		resp.Body.Close()
		return nil, &StatusError{req.URL.Host, resp.StatusCode}
	}
	return resp, nil
}

func shouldRetry(_ context.Context, resp *http.Response, err error) (bool, error) {
	if err != nil {
		return false, err
	}
	return resp.StatusCode == http.StatusTooManyRequests || resp.StatusCode >= http.StatusInternalServerError, nil
}

// computeBackoff caps Retry-After too, so that the caller gets the status code and not a timeout.
func computeBackoff(minimum, maximum time.Duration, attempt int, resp *http.Response) time.Duration {
	return min(retryablehttp.DefaultBackoff(minimum, maximum, attempt, resp), maximum)
}
