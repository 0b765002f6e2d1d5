package replay

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/warmkv/warmkv/internal/jsonfile"
)

// A Session is one coding-agent session from WEKA's kv-cache-tester. Its block ids mean nothing in another session.
type Session struct {
	BlockTokens  int64
	ToolTokens   int64
	SystemTokens int64
	Requests     []Request // in order of time, those of sub-agents included
}

// A wekaEntry is a request, or a sub-agent with requests whose times count from its own.
type wekaEntry struct {
	Seconds  float64     `json:"t"`
	Input    *int64      `json:"in"`
	Output   int64       `json:"out"`
	IDs      blockIDs    `json:"hash_ids"`
	Requests []wekaEntry `json:"requests"`
}

// ReadSession reads a Weka file, gzipped or not.
func ReadSession(path string) (*Session, error) {
	in, err := Open([]string{path})
	if err != nil {
		return nil, err
	}
	defer in.Close()
	s, err := decodeSession(in.first.Value)
	return s, addPath(path, err)
}

func decodeSession(value jsonfile.Value) (*Session, error) {
	var file struct {
		BlockTokens  int64       `json:"block_size"`
		ToolTokens   int64       `json:"tool_tokens"`
		SystemTokens int64       `json:"system_tokens"`
		Requests     []wekaEntry `json:"requests"`
	}
	if err := value.Decode(&file); err != nil {
		return nil, err
	}
	if err := checkBlock(file.BlockTokens); err != nil {
		return nil, fmt.Errorf("block_size: %w", err)
	}
	s := &Session{BlockTokens: file.BlockTokens, ToolTokens: file.ToolTokens, SystemTokens: file.SystemTokens}
	if err := s.add(file.Requests, 0); err != nil {
		return nil, err
	}
	slices.SortStableFunc(s.Requests, func(a, b Request) int { return cmp.Compare(a.At, b.At) })
	return s, nil
}

func (s *Session) source() source {
	return source{blockTokens: s.BlockTokens, blockFrom: "block_size", localIDs: true}
}

func (s *Session) add(entries []wekaEntry, origin float64) error {
	for i, e := range entries {
		var err error
		switch {
		case e.Requests != nil:
			err = s.add(e.Requests, origin+e.Seconds)
		case e.Input == nil || e.IDs == nil:
			err = errors.New(`a request needs "in" and "hash_ids"`)
		default:
			var r Request
			r, err = s.source().request(origin+e.Seconds, *e.Input, e.Output, e.IDs)
			s.Requests = append(s.Requests, r)
		}
		if err != nil {
			return fmt.Errorf("requests[%d]: %w", i, err)
		}
	}
	return nil
}

func streamSession(value jsonfile.Value, file source, yield func(source, Request) error) error {
	s, err := decodeSession(value)
	if err != nil {
		return err
	}
	src := s.source()
	src.path, src.traceNumber, src.line = file.path, file.traceNumber, file.line
	for _, req := range s.Requests {
		if err := yield(src, req); err != nil {
			return err
		}
	}
	return nil
}
