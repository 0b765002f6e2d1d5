package server

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/warmkv/warmkv/internal/chat"
)

// body builds a request in one protocol with a system prompt, tools, and turns of about 100 tokens.
func body(path string, systemTokens, tools, turns int) string {
	// Source code, as agents send it: about four bytes a token, with much to unescape.
	text := func(tokens int) string {
		return strconv.Quote(strings.Repeat("\tif err := open(\"a.txt\"); err != nil {\n\t\treturn fmt.Errorf(café)\n\t} // fine\n", tokens/20))
	}
	list := func(n int, item func(i int) string) string {
		items := make([]string, n)
		for i := range items {
			items[i] = item(i)
		}
		return strings.Join(items, ",")
	}
	messages := list(turns, func(i int) string {
		return fmt.Sprintf(`{"role":%q,"content":[{"type":"text","text":%s}]}`, []string{"user", "assistant"}[i%2], text(100))
	})
	shape := map[string][2]string{
		chatPath: {`{"type":"function","function":{"name":"t%d","description":%s,"parameters":%s}}`,
			`{"tools":[%s],"messages":[{"role":"system","content":%s},%s]}`},
		messagesPath: {`{"name":"t%d","description":%s,"input_schema":%s}`,
			`{"max_tokens":9,"tools":[%s],"system":%s,"messages":[%s]}`},
		responsesPath: {`{"type":"function","name":"t%d","description":%s,"parameters":%s}`,
			`{"tools":[%s],"instructions":%s,"input":[%s]}`},
	}[path]
	return fmt.Sprintf(shape[1], list(tools, func(i int) string { return fmt.Sprintf(shape[0], i, text(100), schema) }), text(systemTokens), messages)
}

var benchPaths = []string{chatPath, messagesPath, responsesPath}

// BenchmarkRequest times all that the HTTP layer does for a whole reply.
func BenchmarkRequest(b *testing.B) {
	for _, size := range []struct {
		name                 string
		tokens, tools, turns int
	}{
		{"100_tokens", 0, 0, 1}, {"128K_tokens", 128 << 10, 0, 1}, {"200_tools", 0, 200, 1}, {"1000_messages", 0, 0, 1000},
		{"1280K_tokens", 1280 << 10, 0, 1}, {"2000_tools", 0, 2000, 1}, {"10000_messages", 0, 0, 10000},
	} {
		for _, path := range benchPaths {
			b.Run(size.name+path, func(b *testing.B) {
				loop(b, new(fake), path, body(path, size.tokens, size.tools, size.turns))
			})
		}
	}
}

// BenchmarkStream times a stream of 1,000 tokens.
func BenchmarkStream(b *testing.B) {
	for _, path := range benchPaths {
		b.Run(path[1:], func(b *testing.B) {
			loop(b, &fake{output: slices.Repeat([]chat.Event{{Text: " word"}}, 1000)}, path, with(path, `"stream":true`))
		})
	}
}

func loop(b *testing.B, f *fake, path, body string) {
	h := New(f, Config{})
	b.ReportAllocs()
	for b.Loop() {
		if w := call(h, path, body); w.Code != http.StatusOK {
			b.Fatal(w.Body)
		}
		f.requests = nil
	}
}
