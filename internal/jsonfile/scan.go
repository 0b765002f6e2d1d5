package jsonfile

import (
	"bufio"
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"iter"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxValueBytes is the size of the largest value that Scan yields.
const MaxValueBytes = 256 << 20

// Scan yields the values of JSON Lines, of concatenated JSON, or of a top-level array, holding one at a time.
// It skips comments and Markdown code fences around them, and honours a byte-order mark. It stops at an error,
// which names the line.
func Scan(r io.Reader) iter.Seq2[Value, error] {
	return func(yield func(Value, error) bool) {
		s := &scanner{source: &countingReader{reader: bufio.NewReaderSize(decodeText(r), 64<<10)}}
		s.decoder = jsontext.NewDecoder(s.source, scanOptions...)
		for {
			value, err := s.readValue()
			if errors.Is(err, io.EOF) || !yield(value, err) || err != nil {
				return
			}
		}
	}
}

// decodeText converts to UTF-8 after a byte-order mark. Text that starts as JSON does is not copied.
func decodeText(r io.Reader) io.Reader {
	buffered := bufio.NewReader(r)
	if start, err := buffered.Peek(1); err == nil && start[0] == '{' {
		return buffered
	}
	return transform.NewReader(buffered, unicode.BOMOverride(transform.Nop))
}

// JavaScript writes a lone surrogate when it cuts a string inside an emoji.
var scanOptions = []jsontext.Options{jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true)}

// A countingReader counts the newlines that it has returned, and fails once a value exceeds MaxValueBytes.
type countingReader struct {
	reader     io.Reader
	pending    []byte // returned before reader's
	lineCount  int
	valueBytes int // since the last value
}

func (c *countingReader) Read(p []byte) (n int, err error) {
	switch {
	case c.valueBytes > MaxValueBytes:
		return 0, fmt.Errorf("a JSON value is over the limit of %d MiB", MaxValueBytes>>20)
	case len(c.pending) > 0:
		n = copy(p, c.pending)
		c.pending = c.pending[n:]
	default:
		n, err = c.reader.Read(p)
	}
	c.lineCount += countLines(p[:n])
	c.valueBytes += n
	return n, err
}

func (c *countingReader) unread(text []byte) {
	c.pending = append(bytes.Clone(text), c.pending...)
	c.lineCount -= countLines(text)
}

type scanner struct {
	source  *countingReader
	decoder *jsontext.Decoder
}

// getLine returns the line of the byte at offset in the decoder's unread buffer.
func (s *scanner) getLine(offset int) int {
	unread := s.decoder.UnreadBuffer()
	return 1 + s.source.lineCount - countLines(unread[max(0, min(offset, len(unread))):])
}

func (s *scanner) readValue() (Value, error) {
	for {
		s.source.valueBytes = 0
		kind, isTopLevel := s.decoder.PeekKind(), s.decoder.StackDepth() == 0
		if kind == '[' && isTopLevel || kind == ']' {
			if _, err := s.decoder.ReadToken(); err != nil {
				return Value{}, s.describeError(err)
			}
			continue
		}
		text, err := s.decoder.ReadValue()
		if err == nil {
			return Value{bytes.Clone(text), s.getLine(0) - countLines(text)}, nil
		}
		if errors.Is(err, io.EOF) {
			return Value{}, err
		}
		if !isTopLevel || !s.isAtComment() {
			return Value{}, s.describeError(err)
		}
		if err := s.skipComment(); err != nil {
			return Value{}, s.describeError(err)
		}
	}
}

const whitespace = " \t\r\n"

// isAtComment also accepts a byte-order mark, which concatenating files leaves between values.
func (s *scanner) isAtComment() bool {
	unread := bytes.TrimLeft(s.decoder.UnreadBuffer(), whitespace)
	return len(unread) > 0 && bytes.IndexByte([]byte("#/`\xef"), unread[0]) >= 0
}

// skipComment restarts the decoder after a comment, a code fence or a byte-order mark.
func (s *scanner) skipComment() error {
	s.source.unread(bytes.TrimLeft(s.decoder.UnreadBuffer(), whitespace))
	s.decoder.Reset(s.source, scanOptions...)
	var skipped []byte
	for next := make([]byte, 1); ; {
		_, err := io.ReadFull(s.source, next)
		isBlock := bytes.HasPrefix(skipped, []byte("/*"))
		switch {
		case errors.Is(err, io.EOF) && isBlock:
			return errors.New("a /* comment is not closed")
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		}
		skipped = append(skipped, next[0])
		if isBlock && bytes.HasSuffix(skipped, []byte("*/")) || !isBlock && next[0] == '\n' ||
			string(skipped) == "\ufeff" {
			return nil
		}
	}
}

// describeError names the line on which the value starts, since a truncated line fails only on the next one.
func (s *scanner) describeError(err error) error {
	unread := s.decoder.UnreadBuffer()
	startLine := s.getLine(len(unread) - len(bytes.TrimLeft(unread, whitespace+",")))
	syntaxErr, ok := errors.AsType[*jsontext.SyntacticError](err)
	if !ok {
		return fmt.Errorf("line %d: %w", startLine, err)
	}
	offset := min(int(syntaxErr.ByteOffset-s.decoder.InputOffset()), len(bytes.TrimRight(unread, whitespace)))
	if errorLine := s.getLine(offset); errorLine > startLine {
		return fmt.Errorf("line %d: %w, at line %d", startLine, describeSyntaxError(syntaxErr), errorLine)
	}
	return fmt.Errorf("line %d: %w", startLine, describeSyntaxError(syntaxErr))
}
