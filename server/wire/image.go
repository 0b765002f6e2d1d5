package wire

import (
	"encoding/base64"
	"strings"
)

// ImageURL decodes a base64 data URL. Any other URL is refused, since a request must never make the server fetch one.
func ImageURL(field, url string) ([]byte, error) {
	header, data, _ := strings.Cut(url, ",")
	if !strings.HasPrefix(header, "data:") || !strings.HasSuffix(header, ";base64") {
		return nil, Invalid(field, "URLs are never fetched: send the image itself, as data:image/png;base64,…")
	}
	return Image(field, data)
}

// Image decodes an image file from base64.
func Image(field, data string) ([]byte, error) {
	image, err := base64.StdEncoding.DecodeString(data)
	if err != nil {
		return nil, Invalid(field, "the image is not base64: %v", err)
	}
	if len(image) == 0 {
		return nil, Invalid(field, "the image is empty")
	}
	return image, nil
}
