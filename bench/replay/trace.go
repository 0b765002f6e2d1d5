package replay

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/tidwall/gjson"

	"github.com/warmkv/warmkv/internal/jsonfile"
	"github.com/warmkv/warmkv/internal/requestlog"
)

const (
	mooncakeBlock = 512
	recordVersion = 1
	maxTokens     = 100_000_000
	maxSeconds    = 4e9 // a Unix time past 2090
)

// A Request is one request of a trace.
type Request struct {
	At            time.Duration // from the start of the trace, or from 1970 in a record
	Input, Output int64
	IDs           []uint64 // of its blocks, in order
}

// blockIDs is a list of ids, in which a plain []uint64 would read null as 0.
type blockIDs []uint64

var errIDs = errors.New("expected an array of whole numbers, 0 or more")

func (ids *blockIDs) UnmarshalJSON(text []byte) error {
	if text[0] != '[' {
		return errIDs
	}
	*ids = make(blockIDs, 0, bytes.Count(text, []byte(","))+1)
	for number := range bytes.FieldsFuncSeq(text[1:len(text)-1], func(r rune) bool { return r == ',' || r <= ' ' }) {
		id, err := strconv.ParseUint(string(number), 10, 64)
		if err != nil {
			signed, err := jsonfile.ParseInteger(string(number))
			if err != nil || signed < 0 {
				return errIDs
			}
			id = uint64(signed)
		}
		*ids = append(*ids, id)
	}
	return nil
}

// A source describes the file that a request is from.
type source struct {
	blockTokens int64
	blockFrom   string // the flag or field that sets blockTokens
	dated       bool   // it is a record, whose times are Unix times
	localIDs    bool   // the same id in another file is another block
	path        string
	traceNumber int // from 1; each file, and each session, is a trace
	line        int // of the request, in JSON Lines
}

// request checks the fields that every format has.
func (s source) request(seconds float64, input, output int64, ids []uint64) (Request, error) {
	misfit := func(how string) error {
		return fmt.Errorf(
			"%d hash_ids are too %s for %d tokens in blocks of %d; check %s",
			len(ids),
			how,
			input,
			s.blockTokens,
			s.blockFrom,
		)
	}
	switch {
	case seconds < 0 || seconds > maxSeconds:
		return Request{}, fmt.Errorf("the time, %g seconds, is out of range", seconds)
	case min(input, output) < 0 || max(input, output) > maxTokens:
		return Request{}, fmt.Errorf("lengths must be from 0 to %d tokens", maxTokens)
	case int64(len(ids)-1)*s.blockTokens >= input:
		return Request{}, misfit("many")
	case int64(len(ids)) < input/s.blockTokens && !s.dated: // a record's ids stop at a prompt's first image
		return Request{}, misfit("few")
	}
	return Request{
		At:     time.Duration(seconds * float64(time.Second)).Round(time.Microsecond),
		Input:  input,
		Output: output,
		IDs:    ids,
	}, nil
}

// A line is a request of a Mooncake trace or a record, or a record's header.
type line struct {
	Timestamp *float64 `json:"timestamp"` // milliseconds
	Input     *int64   `json:"input_length"`
	Output    int64    `json:"output_length"`
	IDs       blockIDs `json:"hash_ids"`

	Record      int   `json:"warmkv_record"`
	BlockTokens int64 `json:"block_size"`
}

// isTraceValue reports whether text has a field that only traces have.
func isTraceValue(text []byte) bool {
	return gjson.GetBytes(text, "[hash_ids,warmkv_record,block_size].#").Int() > 0
}

type sourcedRequest struct {
	source
	Request
}

// readTraces streams the requests of traces in any format to yield. blockTokens, if set, is for a format that does
// not state it.
func readTraces(in *Input, blockTokens int64, yield func(source, Request) error) error {
	var src source
	var sorted sorter[sourcedRequest]
	fileIndex, traceCount := -1, 0
	err := in.forEach(func(value fileValue) error {
		isSession := gjson.GetBytes(value.Text, "requests").Exists()
		if value.fileIndex != fileIndex || isSession {
			if err := sorted.flush(); err != nil {
				return addPath(src.path, err)
			}
			fileIndex, traceCount = value.fileIndex, traceCount+1
			src = source{
				blockTokens: cmp.Or(blockTokens, mooncakeBlock), blockFrom: "--block-tokens",
				path: value.path, traceNumber: traceCount,
			}
			sorted = sorter[sourcedRequest]{yield: func(r sourcedRequest) error { return yield(r.source, r.Request) }}
		}
		src.line = value.Line
		if isSession {
			return addPath(src.path, streamSession(value.Value, src, yield))
		}
		req, err := src.readLine(value.Value)
		switch {
		case err != nil:
		case req == nil:
			err = sorted.flush()
		default:
			err = sorted.add("line "+strconv.Itoa(src.line),
				queuedRequest[sourcedRequest]{sourcedRequest{src, *req}, req.At, len(req.IDs), src.dated})
		}
		return addPath(src.path, err)
	})
	if err != nil {
		return err
	}
	return addPath(src.path, sorted.flush())
}

// readLine returns a line's request, or nil for a header, which it applies to s.
func (s *source) readLine(value jsonfile.Value) (req *Request, err error) {
	var l line
	if err := value.Decode(&l); err != nil {
		return nil, err
	}
	switch {
	case l.Record > recordVersion:
		err = fmt.Errorf("a record of version %d needs a newer warmkv", l.Record)
	case l.Record > 0:
		s.blockTokens, s.blockFrom, s.dated = l.BlockTokens, "block_size", true
		err = checkBlock(l.BlockTokens)
	case l.IDs == nil && requestlog.IsRequest(value.Text):
		err = errors.New("a request body cannot be replayed together with a trace; replay them apart")
	case l.Timestamp == nil || l.Input == nil || l.IDs == nil:
		err = errors.New("a request needs timestamp, input_length and hash_ids, " +
			"or a body with messages, input or prompt")
	default:
		req = new(Request)
		*req, err = s.request(*l.Timestamp/1000, *l.Input, l.Output, l.IDs)
	}
	if err != nil {
		return nil, fmt.Errorf("line %d: %w", value.Line, err)
	}
	return req, nil
}

func checkBlock(tokens int64) error {
	if tokens < 1 || tokens > maxTokens {
		return fmt.Errorf("the block size must be from 1 to %d tokens, not %d", maxTokens, tokens)
	}
	return nil
}
