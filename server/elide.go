package server

import "bytes"

// elideLongStrings returns body with the content of its long JSON strings removed. They are nearly all of a prompt's
// bytes and say nothing about its protocol. A body that is not a UTF-8 JSON object is returned as it is.
func elideLongStrings(body []byte) []byte {
	const maxStringBytes = 256
	if !bytes.HasPrefix(body, []byte("{")) || bytes.HasPrefix(body, []byte("{\x00")) {
		return body
	}
	var skeleton []byte
	for {
		start := bytes.IndexByte(body, '"') + 1
		length := findStringEnd(body[start:])
		if start == 0 || length < 0 {
			return append(skeleton, body...)
		}
		skeleton = append(skeleton, body[:start]...)
		if length <= maxStringBytes {
			skeleton = append(skeleton, body[start:start+length]...)
		}
		skeleton, body = append(skeleton, '"'), body[start+length+1:]
	}
}

// findStringEnd returns the index of the first unescaped quote in text, or -1.
func findStringEnd(text []byte) int {
	for offset := 0; ; offset++ {
		i := bytes.IndexByte(text[offset:], '"')
		if i < 0 {
			return -1
		}
		offset += i
		if backslashCount := offset - len(bytes.TrimRight(text[:offset], `\`)); backslashCount%2 == 0 {
			return offset
		}
	}
}
