package explain

import (
	"slices"
	"unsafe"
)

const chunkLength = 2048

// A rope is a sequence in chunks, so that a hundred questions on one document hold it once.
type rope[T byte | int32] struct {
	chunks []*chunk[T]
	length int
}

// A chunk stands at the same offset in every rope that has it.
type chunk[T byte | int32] struct {
	data    []T
	holders int
	equalIn uint64 // the last search that found it equal, which need not compare it again
}

// newRope copies data, but shares the chunks that like has at the same offsets.
func newRope[T byte | int32](data []T, like rope[T]) rope[T] {
	r := rope[T]{length: len(data), chunks: make([]*chunk[T], 0, (len(data)+chunkLength-1)/chunkLength)}
	for piece := range slices.Chunk(data, chunkLength) {
		if i := len(r.chunks); i < len(like.chunks) && slices.Equal(like.chunks[i].data, piece) {
			r.chunks = append(r.chunks, like.chunks[i])
		} else {
			r.chunks = append(r.chunks, &chunk[T]{data: slices.Clone(piece)})
		}
	}
	return r
}

// common counts the leading elements shared with data. Calls with one search number must pass the same data.
func (r rope[T]) common(data []T, search uint64) int {
	n := 0
	for _, c := range r.chunks {
		if c.equalIn != search {
			if same := commonPrefix(c.data, data[n:]); same < len(c.data) {
				return n + same
			}
			c.equalIn = search
		}
		n += len(c.data)
	}
	return n
}

func (r rope[T]) join() []T {
	data := make([]T, 0, r.length)
	for _, c := range r.chunks {
		data = append(data, c.data...)
	}
	return data
}

// hold counts one more holder of each chunk, and returns the bytes that had none.
func (r rope[T]) hold() (added int64) {
	for _, c := range r.chunks {
		if c.holders++; c.holders == 1 {
			added += c.size()
		}
	}
	return added
}

// release undoes hold, and returns the bytes that nothing holds any more.
func (r rope[T]) release() (freed int64) {
	for _, c := range r.chunks {
		if c.holders--; c.holders == 0 {
			freed += c.size()
		}
	}
	return freed
}

func (c *chunk[T]) size() int64 {
	return int64(unsafe.Sizeof(*c)) + int64(cap(c.data))*int64(unsafe.Sizeof(c.data[0]))
}

func commonPrefix[T byte | int32](a, b []T) int {
	n := min(len(a), len(b))
	for i := range n {
		if a[i] != b[i] {
			return i
		}
	}
	return n
}
