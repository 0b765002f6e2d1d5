package backend

import (
	"encoding/binary"
	"fmt"
	"io"
)

// maxListTokens bounds the allocation for a corrupt count. It is above any context.
const maxListTokens = 1 << 26

// ReadSlotFileTokens reads the token list at the head of one of llama-server's slot files. The state stays opaque.
func ReadSlotFileTokens(file io.Reader) ([]int32, error) {
	var header struct{ Magic, Version, Count uint32 }
	if err := binary.Read(file, binary.LittleEndian, &header); err != nil {
		return nil, fmt.Errorf("read a slot file's header: %w", err)
	}
	const sequenceMagic = 0x67677371 // "ggsq"
	if header.Magic != sequenceMagic || header.Count > maxListTokens {
		return nil, fmt.Errorf("a slot file has magic number %#x and %d tokens", header.Magic, header.Count)
	}
	packed := make([]int32, header.Count)
	if err := binary.Read(file, binary.LittleEndian, packed); err != nil {
		return nil, fmt.Errorf("read a slot file's %d tokens: %w", header.Count, err)
	}
	return UnpackTokens(packed)
}

// UnpackTokens returns a slot's tokens from the list that llama-server saves.
// Current builds put -1, a version and a count before the tokens, and a slot's images after them.
func UnpackTokens(packed []int32) ([]int32, error) {
	const headerLength = 3
	if len(packed) == 0 || packed[0] != -1 {
		return packed, nil
	}
	if len(packed) < headerLength || packed[2] < 0 || int(packed[2]) > len(packed)-headerLength {
		return nil, fmt.Errorf("a packed token list of %d values has an invalid count", len(packed))
	}
	return packed[headerLength:][:packed[2]], nil
}
