package kvstore

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json/v2"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// This file encodes an entry as a sealed object. docs/cache.md describes the format.

// ErrCorrupt marks an object that fails authentication or cannot be parsed.
var ErrCorrupt = errors.New("the stored state is corrupt")

const (
	timesBytes     = 20
	headerOffset   = timesBytes + 4
	maxHeaderBytes = 4096
	tagBytes       = 16
	// chunkBytes of state are sealed together. A chunk stays in a core's L2 cache between the read and the decryption.
	chunkBytes = 256 << 10
)

var chunkPool = sync.Pool{New: func() any { return new([chunkBytes + tagBytes]byte) }}

func encodeTimes(t Times) []byte {
	data := binary.LittleEndian.AppendUint64(nil, uint64(t.Used.UnixMicro()))
	data = binary.LittleEndian.AppendUint64(data, uint64(t.Expires.UnixMicro()))
	return binary.LittleEndian.AppendUint32(data, crc32.ChecksumIEEE(data))
}

// An envelope is the part of an object that needs no key.
type envelope struct {
	Header
	Times
	encodedHeader []byte
}

func readEnvelope(object io.ReaderAt) (e envelope, err error) {
	data := make([]byte, headerOffset+maxHeaderBytes)
	n, err := object.ReadAt(data, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return e, err
	}
	order := binary.LittleEndian
	headerEnd := headerOffset + int64(order.Uint32(data[timesBytes:]))
	if headerEnd > int64(n) || crc32.ChecksumIEEE(data[:16]) != order.Uint32(data[16:]) {
		return e, fmt.Errorf("%w: the header is truncated or fails its checksum", ErrCorrupt)
	}
	e.Used, e.Expires = time.UnixMicro(int64(order.Uint64(data))), time.UnixMicro(int64(order.Uint64(data[8:])))
	e.encodedHeader = data[headerOffset:headerEnd]
	if err := json.Unmarshal(e.encodedHeader, &e.Header); err != nil {
		return e, fmt.Errorf("%w: %w", ErrCorrupt, err)
	}
	const maxPosition, maxBytes = 1 << 24, 1 << 40
	if e.Start < 0 || e.Start > e.End || e.End > maxPosition || e.anchorBlock() < 0 || e.End < e.anchorEnd() ||
		e.Bytes <= 0 || e.Bytes > maxBytes {
		return e, fmt.Errorf("%w: the header has range [%d, %d) and %d bytes", ErrCorrupt, e.Start, e.End, e.Bytes)
	}
	return e, nil
}

func (e envelope) tokensOffset() int64 { return headerOffset + int64(len(e.encodedHeader)) }
func (e envelope) stateOffset() int64 {
	return e.tokensOffset() + 4*int64(e.End-e.anchorEnd()) + tagBytes
}
func (e envelope) chunkCount() int64  { return (e.Bytes + chunkBytes - 1) / chunkBytes }
func (e envelope) objectBytes() int64 { return e.stateOffset() + e.Bytes + e.chunkCount()*tagBytes }

// A sealer encrypts one object. The object's name is random, so no two objects share a key.
type sealer struct {
	envelope
	aead cipher.AEAD
}

func newSealer(e envelope, anchor Hash, name string) (*sealer, error) {
	key, err := hkdf.Key(sha256.New, anchor[:], []byte(name), "warmkv object key", 32)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	aead, err := cipher.NewGCM(block)
	return &sealer{e, aead}, err
}

func openSealer(object io.ReaderAt, anchor Hash, name string) (*sealer, error) {
	e, err := readEnvelope(object)
	if err != nil {
		return nil, err
	}
	return newSealer(e, anchor, name)
}

// makeNonce numbers the tokens 0, and the state's chunks from 1.
func makeNonce(index int64) []byte {
	return binary.LittleEndian.AppendUint64(make([]byte, 4, 12), uint64(index))
}

func (s *sealer) write(object io.WriterAt, tokens []int32, state []byte, workerCount int) error {
	plaintext, err := binary.Append(nil, binary.LittleEndian, tokens)
	if err != nil {
		return err
	}
	head := binary.LittleEndian.AppendUint32(encodeTimes(s.Times), uint32(len(s.encodedHeader)))
	head = s.aead.Seal(append(head, s.encodedHeader...), makeNonce(0), plaintext, s.encodedHeader)
	if _, err := object.WriteAt(head, 0); err != nil {
		return err
	}
	return s.forEachChunk(context.Background(), state, workerCount, func(c chunk) error {
		_, err := object.WriteAt(s.aead.Seal(c.sealed[:0], c.nonce, c.plain, s.encodedHeader), c.offset)
		return err
	})
}

func (s *sealer) readTokens(object io.ReaderAt) ([]int32, error) {
	sealed := make([]byte, s.stateOffset()-s.tokensOffset())
	c := chunk{make([]byte, len(sealed)-tagBytes), sealed, makeNonce(0), s.tokensOffset()}
	if err := s.readChunk(object, c); err != nil {
		return nil, err
	}
	tokens := make([]int32, len(c.plain)/4)
	_, err := binary.Decode(c.plain, binary.LittleEndian, tokens)
	return tokens, err
}

func (s *sealer) readState(ctx context.Context, object io.ReaderAt, state []byte, workerCount int) error {
	if int64(len(state)) != s.Bytes {
		return fmt.Errorf("%w: the header has %d bytes, expected %d", ErrCorrupt, s.Bytes, len(state))
	}
	return s.forEachChunk(ctx, state, workerCount, func(c chunk) error { return s.readChunk(object, c) })
}

type chunk struct {
	plain, sealed, nonce []byte
	offset               int64 // of sealed in the object
}

func (s *sealer) readChunk(object io.ReaderAt, c chunk) error {
	n, err := object.ReadAt(c.sealed, c.offset)
	if n < len(c.sealed) && !errors.Is(err, io.EOF) {
		return err
	}
	if _, err := s.aead.Open(c.plain[:0], c.nonce, c.sealed[:n], s.encodedHeader); err != nil {
		return fmt.Errorf("%w: %d bytes at offset %d fail authentication", ErrCorrupt, len(c.sealed), c.offset)
	}
	return nil
}

func (s *sealer) forEachChunk(ctx context.Context, state []byte, workerCount int, process func(chunk) error) error {
	group, ctx := errgroup.WithContext(ctx)
	var nextIndex atomic.Int64
	for range min(int64(workerCount), s.chunkCount()) {
		group.Go(func() error {
			buffer := chunkPool.Get().(*[chunkBytes + tagBytes]byte)
			defer chunkPool.Put(buffer)
			for ctx.Err() == nil {
				index := nextIndex.Add(1) - 1
				if index >= s.chunkCount() {
					return nil
				}
				plain := state[index*chunkBytes : min(s.Bytes, (index+1)*chunkBytes)]
				offset := s.stateOffset() + index*(chunkBytes+tagBytes)
				if err := process(chunk{plain, buffer[:len(plain)+tagBytes], makeNonce(index + 1), offset}); err != nil {
					return err
				}
			}
			return ctx.Err()
		})
	}
	return group.Wait()
}
