package kvstore

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warmkv/warmkv/kvstore/disk"
	"github.com/warmkv/warmkv/kvstore/ram"
)

const (
	testBytesPerToken = 32
	testSegmentTokens = 4 * BlockTokens
)

type testClock struct{ offset atomic.Int64 }

func (c *testClock) now() time.Time          { return time.Unix(1.8e9, c.offset.Load()) }
func (c *testClock) advance(d time.Duration) { c.offset.Add(int64(d)) }

type storeFixture struct {
	*Store
	t      testing.TB
	closed bool
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openFixture(t testing.TB, clock *testClock, ramBudget int64, options Options) *storeFixture {
	arena, err := ram.NewArena()
	check(t, err)
	options.Arena, options.Now, options.Log = arena, clock.now, slog.New(slog.DiscardHandler)
	options.RAMBudget, options.IsBusy = func(int64) int64 { return ramBudget }, func() bool { return false }
	if options.Directory != "" && options.DiskBudget == 0 {
		options.DiskBudget = 1 << 30
	}
	store, err := Open(options)
	check(t, err)
	f := &storeFixture{Store: store, t: t}
	t.Cleanup(func() {
		f.close()
		check(t, arena.Close())
		if totalBytes, _ := arena.Usage(); totalBytes > 0 {
			t.Errorf("%d bytes of slabs still hold buffers", totalBytes)
		}
	})
	return f
}

func (f *storeFixture) close() {
	if !f.closed {
		f.closed = true
		check(f.t, f.Close())
	}
}

// computeState stands for an engine: each position's bytes depend on the root and on every token up to it.
func computeState(sequence Sequence) []byte {
	state, digest := make([]byte, 0, sequence.Len()*testBytesPerToken), [32]byte(sequence.Root)
	for _, token := range sequence.Tokens {
		digest = sha256.Sum256(binary.LittleEndian.AppendUint32(digest[:], uint32(token)))
		state = append(state, digest[:]...)
	}
	return state
}

// sliceState returns a segment's positions, or for a checkpoint the last one.
func sliceState(state []byte, r Range) []byte {
	if r.Checkpoint {
		r.Start = r.End - 1
	}
	return state[r.Start*testBytesPerToken : r.End*testBytesPerToken]
}

// save does what write-through does.
func (f *storeFixture) save(sequence Sequence, checkpoints ...int) {
	state, now := computeState(sequence), f.now()
	f.Touch(sequence, now)
	ranges := f.FindMissing(sequence, testSegmentTokens)
	for _, end := range checkpoints {
		ranges = append(ranges, Range{end, end, true})
	}
	for _, r := range ranges {
		data := sliceState(state, r)
		buffer, err := f.Allocate(int64(len(data)), now)
		if errors.Is(err, ErrNoSpace) {
			break
		}
		check(f.t, err)
		copy(buffer.Data, data)
		f.Add(sequence, Origin{Model: "m"}, r, buffer, now)
	}
	f.Flush()
}

// lookUp reads the longest match, checks every byte of it, and returns its length.
func (f *storeFixture) lookUp(sequence Sequence, needsCheckpoint bool) int {
	f.t.Helper()
	_, err := f.Discover(sequence, "")
	check(f.t, disk.IgnoreMissing(err))
	match := f.Match(sequence, Query{Limit: sequence.Len(), NeedsCheckpoint: needsCheckpoint})
	state, position := computeState(sequence), 0
	err = f.Read(f.t.Context(), match, func(parts []Part) error {
		for _, part := range parts {
			data := part.Buffer.Data
			if !part.Checkpoint {
				data = data[(part.Start-part.entry.Start)*testBytesPerToken : (part.End-part.entry.Start)*testBytesPerToken]
			}
			if part.Start != position || !bytes.Equal(data, sliceState(state, part.Range)) {
				return fmt.Errorf("%+v follows position %d, or has another sequence's state", part.Range, position)
			}
			position = part.End
		}
		return nil
	})
	check(f.t, err)
	if position != match.TokenCount {
		f.t.Fatalf("the spans end at %d, and the match at %d", position, match.TokenCount)
	}
	return position
}

func (f *storeFixture) checkInvariants() {
	f.t.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	var ramBytes, diskBytes int64
	for _, e := range f.byName {
		if e.pinCount != 0 || e.removed || e.buffer == nil && e.fileBytes == 0 || f.inRAM.Contains(e) != (e.buffer != nil) ||
			!slices.Contains(f.byAnchor[e.id], e) {
			f.t.Fatalf("the index is inconsistent at %+v", e)
		}
		diskBytes += e.fileBytes
		if e.buffer != nil {
			ramBytes += e.Bytes
		}
	}
	if s := f.stats; ramBytes != s.RAMBytes || diskBytes != s.DiskBytes || ramBytes > s.RAMBudget || diskBytes > s.DiskBudget {
		f.t.Fatalf("entries have %d bytes in RAM and %d on disk; stats are %+v", ramBytes, diskBytes, s)
	}
}

func generateTokens(random *rand.Rand, count int) []int32 {
	tokens := make([]int32, count)
	for i := range tokens {
		tokens[i] = random.Int32()
	}
	return tokens
}

func generateSequence(seed uint64, count int) Sequence {
	return NewSequence(Root("tenant"), generateTokens(rand.New(rand.NewPCG(seed, 0)), count))
}

// A savedSequence is one entry of the naive model, which keeps every sequence whole.
type savedSequence struct {
	Sequence
	at         time.Time
	checkpoint int
}

func TestStoreAgreesWithNaiveModel(t *testing.T) {
	const ttl = 100 * time.Second
	for seed := range uint64(24) {
		random, clock := rand.New(rand.NewPCG(seed, 1)), &testClock{}
		options, ramBudget, bounded := Options{TTL: ttl}, int64(1<<30), seed%3 == 2
		if seed%2 == 1 {
			options.Directory, ramBudget = disk.Directory(t.TempDir()), 16<<10
		}
		if bounded {
			ramBudget, options.DiskBudget = 48<<10, 160<<10*int64(seed%2)
		}
		f := openFixture(t, clock, ramBudget, options)
		var saved []savedSequence
		for step := range 60 {
			clock.advance(time.Duration(1+random.IntN(8)) * time.Second)
			sequence := NewSequence(Root(fmt.Sprint(random.IntN(2))), nil)
			if len(saved) > 0 && random.IntN(6) > 0 {
				sequence = saved[max(0, len(saved)-1-random.IntN(12))].Sequence
				sequence = sequence.Prefix(min(sequence.Len(), random.IntN(2*sequence.Len()+1)))
			}
			sequence = NewSequence(sequence.Root, slices.Concat(sequence.Tokens, generateTokens(random, random.IntN(400))))

			// Anything saved within the TTL must hit, to the block. Nothing may hit that was never saved.
			required, possible, latestCheckpoint := 0, 0, 0
			for i, s := range saved {
				common := s.CommonPrefix(sequence)
				possible = max(possible, common)
				if clock.now().Sub(s.at) < ttl && !bounded {
					required = max(required, FloorToBlock(common))
					if i == len(saved)-1 && s.checkpoint <= common {
						latestCheckpoint = s.checkpoint
					}
				}
			}
			if matched := f.lookUp(sequence, false); matched < required || matched > possible {
				t.Fatalf("seed %d, step %d: matched %d tokens, expected %d to %d", seed, step, matched, required, possible)
			}
			if matched := f.lookUp(sequence, true); matched < latestCheckpoint || matched > possible {
				t.Fatalf("seed %d, step %d: matched a checkpoint at %d, expected %d to %d", seed, step, matched, latestCheckpoint, possible)
			}
			if sequence.Len() >= BlockTokens {
				checkpoint := BlockTokens + random.IntN(sequence.Len()-BlockTokens+1)
				f.save(sequence.Prefix(checkpoint), checkpoint)
				f.save(sequence)
				saved = append(saved, savedSequence{sequence, clock.now(), checkpoint})
			}
			check(t, f.Maintain())
			f.Flush()
			f.checkInvariants()
			if options.Directory != "" && random.IntN(10) == 0 {
				f.close()
				f = openFixture(t, clock, ramBudget, options)
				check(t, f.Maintain())
			}
		}
		clock.advance(ttl)
		check(t, f.Maintain())
		if stats := f.Stats(); stats.RAMBytes+stats.DiskBytes > 0 || options.Directory != "" && len(listObjects(t, options.Directory)) > 0 {
			t.Fatalf("seed %d: after the TTL, stats are %+v", seed, stats)
		}
	}
}

func listObjects(t testing.TB, directory disk.Directory) []string {
	paths, err := filepath.Glob(directory.Join("objects", "*", "*"))
	check(t, err)
	return paths
}

func TestReuseIsExactToTheTokenAfterARestart(t *testing.T) {
	clock, options := &testClock{}, Options{Directory: disk.Directory(t.TempDir())}
	document := generateSequence(1, 700)
	f := openFixture(t, clock, 1<<30, options)
	f.save(document)
	f.close()
	f = openFixture(t, clock, 1<<30, options)
	for _, common := range []int{700, 690, 630, 330} {
		if matched := f.lookUp(NewSequence(document.Root, append(document.Tokens[:common:common], 1, 2, 3)), false); matched != common {
			t.Errorf("matched %d tokens, expected %d", matched, common)
		}
	}
}

func TestHotPrefixKeepsNoExpiredConversationAlive(t *testing.T) {
	clock := &testClock{}
	f, conversation := openFixture(t, clock, 1<<30, Options{TTL: time.Hour}), generateSequence(1, 250)
	f.save(conversation)
	for question := range int32(3) {
		clock.advance(40 * time.Minute)
		f.save(NewSequence(conversation.Root, append(conversation.Tokens[:100:100], question)))
		check(t, f.Maintain())
	}
	if matched := f.lookUp(conversation, false); matched != 100 {
		t.Errorf("matched %d tokens, expected the shared 100", matched)
	}
}

func TestEvictionTakesTheTailAndNeverItsOwnHead(t *testing.T) {
	clock := &testClock{}
	f := openFixture(t, clock, 3*testSegmentTokens*testBytesPerToken, Options{})
	long, short := generateSequence(1, 5*testSegmentTokens), generateSequence(2, testSegmentTokens)
	f.save(long)
	if matched := f.lookUp(long, false); matched != 3*testSegmentTokens {
		t.Errorf("matched %d tokens of a sequence that exceeds the budget, expected its first three segments", matched)
	}
	clock.advance(time.Second)
	f.save(short)
	if a, b := f.lookUp(long, false), f.lookUp(short, false); a != 2*testSegmentTokens || b != short.Len() {
		t.Errorf("matched %d and %d tokens", a, b)
	}
}

func TestRAMTierReturnsMemoryUnderPressure(t *testing.T) {
	f := openFixture(t, &testClock{}, 1<<30, Options{})
	f.save(generateSequence(1, 100_000))
	f.options.RAMBudget = func(int64) int64 { return 0 }
	check(t, f.Maintain())
	if totalBytes, _ := f.options.Arena.Usage(); totalBytes > 0 {
		t.Errorf("the slabs hold %d bytes", totalBytes)
	}
}

func TestShorterTTLAppliesAfterARestartButNotToARunningServer(t *testing.T) {
	clock, directory, sequence := &testClock{}, disk.Directory(t.TempDir()), generateSequence(1, 300)
	long := openFixture(t, clock, 0, Options{Directory: directory})
	long.save(sequence)
	short := openFixture(t, clock, 0, Options{Directory: directory, TTL: time.Minute})
	short.lookUp(sequence, false)
	short.Touch(sequence, clock.now())
	clock.advance(time.Hour)
	check(t, errors.Join(short.Maintain(), long.Maintain()))
	if matched := long.lookUp(sequence, false); matched != sequence.Len() {
		t.Errorf("another server's TTL left %d tokens of %d", matched, sequence.Len())
	}
	long.close()
	short.close()
	check(t, openFixture(t, clock, 0, Options{Directory: directory, TTL: time.Minute}).Maintain())
	if left := listObjects(t, directory); len(left) > 0 {
		t.Errorf("state that was written with no TTL is left: %v", left)
	}
}

func TestReadOnOneServerRenewsForAnother(t *testing.T) {
	clock, sequence := &testClock{}, generateSequence(1, 300)
	options := Options{Directory: disk.Directory(t.TempDir()), TTL: time.Hour}
	writer, reader := openFixture(t, clock, 0, options), openFixture(t, clock, 0, options)
	writer.save(sequence)
	clock.advance(40 * time.Minute)
	reader.lookUp(sequence, false)
	reader.Touch(sequence, clock.now())
	check(t, reader.Maintain())
	clock.advance(40 * time.Minute)
	check(t, writer.Maintain())
	if matched := writer.lookUp(sequence, false); matched != sequence.Len() {
		t.Errorf("matched %d tokens of %d", matched, sequence.Len())
	}
}

func TestClockSetBackExtendsNoTTL(t *testing.T) {
	clock, sequence := &testClock{}, generateSequence(1, 300)
	options := Options{Directory: disk.Directory(t.TempDir()), TTL: time.Hour}
	f := openFixture(t, clock, 0, options)
	f.save(sequence)
	f.close()
	clock.advance(-365 * 24 * time.Hour)
	f = openFixture(t, clock, 0, options)
	before := f.lookUp(sequence, false)
	clock.advance(2 * time.Hour)
	check(t, f.Maintain())
	if after := f.lookUp(sequence, false); before != sequence.Len() || after > 0 {
		t.Errorf("matched %d tokens at once, and %d after the TTL", before, after)
	}
}

func TestFilesHoldNoTokensStateOrHashes(t *testing.T) {
	directory, sequence := disk.Directory(t.TempDir()), generateSequence(1, 300)
	openFixture(t, &testClock{}, 0, Options{Directory: directory}).save(sequence, 300)
	secrets := [][]byte{sequence.Root[:8]}
	for i := 0; i+2 <= sequence.Len(); i += 7 {
		tokens, err := binary.Append(nil, binary.LittleEndian, sequence.Tokens[i:i+2])
		check(t, err)
		secrets = append(secrets, tokens, computeState(sequence)[i*testBytesPerToken:][:8])
	}
	for _, h := range sequence.Chain {
		secrets = append(secrets, h[:8], []byte(h.String()))
	}
	paths := listObjects(t, directory)
	for _, path := range paths {
		data, err := os.ReadFile(path)
		check(t, err)
		if i := slices.IndexFunc(secrets, func(s []byte) bool { return bytes.Contains(append(data, path...), s) }); i >= 0 {
			t.Errorf("%s holds secret %d", path, i)
		}
	}
	if len(paths) != 3 {
		t.Errorf("there are %d files, expected two segments and a checkpoint", len(paths))
	}
}

func TestAnyCorruptByteIsAMissAndNeverOtherState(t *testing.T) {
	clock, options := &testClock{}, Options{Directory: disk.Directory(t.TempDir())}
	sequence := generateSequence(1, 2*BlockTokens)
	f := openFixture(t, clock, 0, options)
	f.save(sequence)
	f.close()
	path := listObjects(t, options.Directory)[0]
	intact, err := os.ReadFile(path)
	check(t, err)
	for offset := 0; offset < len(intact); offset += 1 + offset/16 {
		corrupt := slices.Clone(intact)
		corrupt[offset] ^= 1
		check(t, os.WriteFile(path, corrupt, 0o600))
		f := openFixture(t, clock, 0, options)
		_, err := f.Discover(sequence, "")
		if err == nil {
			err = f.Read(t.Context(), f.Match(sequence, Query{Limit: sequence.Len()}), func([]Part) error { return nil })
		}
		f.close()
		if _, statErr := os.Stat(path); !errors.Is(err, ErrCorrupt) || !errors.Is(statErr, fs.ErrNotExist) {
			t.Fatalf("with byte %d changed: got %v, and the file's status is %v", offset, err, statErr)
		}
	}
}

func TestLaterFormatIsRefused(t *testing.T) {
	directory := disk.Directory(t.TempDir())
	check(t, os.WriteFile(directory.Join("format-3"), nil, 0o600))
	if err := directory.Initialize(); !errors.Is(err, disk.ErrVersion) {
		t.Errorf("got %v", err)
	}
}

// The fixture is a cache that format 2 wrote, and must never be regenerated: every release has to read it.
func TestFormat2FixtureOpens(t *testing.T) {
	directory, sequence := disk.Directory(t.TempDir()), generateSequence(1, 300)
	check(t, os.CopyFS(string(directory), os.DirFS("testdata/format2")))
	f := openFixture(t, &testClock{}, 0, Options{Directory: directory})
	if segments, checkpoint := f.lookUp(sequence, false), f.lookUp(sequence, true); segments != 300 || checkpoint != 300 {
		t.Errorf("segments match %d tokens and the checkpoint %d, expected 300", segments, checkpoint)
	}
}
