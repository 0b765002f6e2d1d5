package format1

import (
	"encoding/binary"
	"encoding/hex"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/zeebo/xxh3"

	"github.com/warmkv/warmkv/kvstore"
	"github.com/warmkv/warmkv/kvstore/disk"
)

// An extent is a run of a snapshot's bytes, at the offset where they were first written to a pack.
type extent struct {
	pack           int
	offset, length int64
}

func isID(name string) bool {
	id, err := hex.DecodeString(name)
	return err == nil && len(id) == 16
}

// A decoder reads fields until one is malformed, and from then on is not ok.
type decoder struct {
	rest []byte
	ok   bool
}

// newDecoder checks and removes the checksum at the end of data.
func newDecoder(data []byte) *decoder {
	n := len(data) - 8
	if n < 0 || xxh3.Hash(data[:n]) != binary.LittleEndian.Uint64(data[n:]) {
		return &decoder{}
	}
	return &decoder{data[:n], true}
}

func (d *decoder) readBytes(n int64) []byte {
	d.ok = d.ok && n >= 0 && n <= int64(len(d.rest))
	if !d.ok {
		return nil
	}
	field := d.rest[:n]
	d.rest = d.rest[n:]
	return field
}

func readInteger[T int64 | uint64](d *decoder, parse func([]byte) (T, int)) int64 {
	value, n := parse(d.rest)
	d.ok = d.ok && n > 0
	d.readBytes(int64(n))
	return int64(value)
}

func (d *decoder) readUnsigned() int64 { return readInteger(d, binary.Uvarint) }

func decodeManifest(data []byte) (s Snapshot, ok bool) {
	d := newDecoder(data)
	if json.Unmarshal(d.readBytes(d.readUnsigned()), &s) != nil {
		return s, false
	}
	const hashBytes, checksumSpan = len(kvstore.Hash{}), 256 << 10
	for chain := d.readBytes(d.readUnsigned()); len(chain) >= hashBytes; chain = chain[hashBytes:] {
		s.Chain = append(s.Chain, kvstore.Hash(chain))
	}
	d.readBytes(8 * ((s.Bytes-1)/checksumSpan + 1))
	ends := make([]int64, len(s.Packs))
	for d.ok && len(d.rest) > 0 {
		pack, gap, length := d.readUnsigned(), readInteger(d, binary.Varint), d.readUnsigned()
		if pack < 0 || pack >= int64(len(ends)) || !isID(s.Packs[pack].ID) {
			return s, false
		}
		s.extents = append(s.extents, extent{int(pack), ends[pack] + gap, length})
		ends[pack] += gap + length
	}
	return s, d.ok && len(s.Chain) > 0 && isID(s.Family)
}

// Read passes the snapshot's bytes, a slot file of llama-server, to use. It does not verify them.
func (s Snapshot) Read(directory disk.Directory, use func(io.Reader) error) (err error) {
	var packs []*pack
	defer func() {
		for _, p := range packs {
			err = errors.Join(err, p.file.Close())
		}
	}()
	for _, reference := range s.Packs {
		file, err := os.Open(directory.Join(packDirectory, s.Family, reference.ID))
		if err != nil {
			return err
		}
		packs = append(packs, &pack{file: file})
		if err := packs[len(packs)-1].readTable(); err != nil {
			return fmt.Errorf("pack %s: %w", reference.ID, err)
		}
	}
	var readers []io.Reader
	for _, e := range s.extents {
		reader, err := packs[e.pack].locate(e)
		if err != nil {
			return err
		}
		readers = append(readers, reader)
	}
	return use(io.MultiReader(readers...))
}

// A pack holds the ranges that its table lists, end to end.
type pack struct {
	file   *os.File
	ranges []extent
}

func (p *pack) readTable() error {
	tableEnd, err := p.file.Seek(-4, io.SeekEnd)
	var length uint32
	if err = errors.Join(err, binary.Read(p.file, binary.LittleEndian, &length)); err != nil {
		return err
	}
	table := make([]byte, min(int64(length), tableEnd))
	if _, err := p.file.ReadAt(table, tableEnd-int64(len(table))); err != nil {
		return err
	}
	d, end := newDecoder(table), int64(0)
	for d.ok && len(d.rest) > 0 {
		r := extent{offset: end + d.readUnsigned(), length: d.readUnsigned()}
		p.ranges, end = append(p.ranges, r), r.offset+r.length
	}
	if !d.ok {
		return errors.New("its table fails its checksum")
	}
	return nil
}

func (p *pack) locate(e extent) (io.Reader, error) {
	var position int64
	for _, r := range p.ranges {
		if r.offset <= e.offset && e.offset+e.length <= r.offset+r.length {
			return io.NewSectionReader(p.file, position+e.offset-r.offset, e.length), nil
		}
		position += r.length
	}
	return nil, fmt.Errorf("%s: range [%d, %d) is missing", p.file.Name(), e.offset, e.offset+e.length)
}
