package records

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/kvstore/disk"
)

var start = time.Unix(1.8e9, 0)

func newRecord(kind chat.RecordKind, index int) chat.Record {
	key := chat.RecordKey{Secret: chat.DeriveSecret("a"), Kind: kind, ID: "identifier" + strconv.Itoa(index)}
	updated := start.Add(time.Duration(index-100) * time.Second)
	return chat.Record{
		RecordKey: key, Model: "m", Updated: updated, Expires: start.Add(time.Hour), Data: []byte("private"),
	}
}

func expectError(t *testing.T, err, expected error) {
	t.Helper()
	if !errors.Is(err, expected) {
		t.Fatalf("error %v, expected %v", err, expected)
	}
}

func expectGet(t *testing.T, s *Store, record chat.Record, expected error) {
	t.Helper()
	found, err := s.Get(record.RecordKey)
	expectError(t, err, expected)
	if err == nil && !bytes.Equal(found.Data, record.Data) {
		t.Fatalf("data %q, expected %q", found.Data, record.Data)
	}
}

func TestRecordsAreSealedAndExpire(t *testing.T) {
	now := start
	options := Options{Directory: disk.Directory(t.TempDir()), Budget: 1 << 20, Now: func() time.Time { return now }}
	record, corrupted := newRecord(chat.StoredResponse, 0), newRecord(chat.StoredResponse, 1)
	expectError(t, errors.Join(New(options).Put(record), New(options).Put(corrupted)), nil)
	s := New(options)
	expectGet(t, s, record, nil)
	foreign := record
	foreign.Secret = chat.DeriveSecret("b")
	expectGet(t, s, foreign, chat.ErrNoRecord)

	path := options.Directory.Join(recordDirectory, Name(corrupted.RecordKey))
	file, err := os.ReadFile(path)
	expectError(t, err, nil)
	if bytes.Contains(file, record.Data) || bytes.Contains(file, []byte("identifier")) {
		t.Errorf("the file has clear text: %q", file)
	}
	expectError(t, os.WriteFile(path, bytes.Replace(file, []byte(`"m"`), []byte(`"n"`), 1), 0o600), nil)
	expectGet(t, s, corrupted, chat.ErrNoRecord)

	now = record.Expires
	expectGet(t, s, record, chat.ErrNoRecord)
	expectError(t, s.Sweep(), nil)
	if names, err := s.volume.list(); len(names) > 0 || err != nil {
		t.Errorf("after the sweep: files %v, error %v", names, err)
	}
}

func TestBudgetAndClearing(t *testing.T) {
	for _, directory := range []disk.Directory{"", disk.Directory(t.TempDir())} {
		s := New(Options{Directory: directory, Budget: 4*minRecordBytes + 1024, Now: func() time.Time { return start }})
		expectError(t, s.Put(newRecord(chat.ExplicitCache, 0)), nil)
		expectError(t, s.Put(newRecord(chat.ExplicitCache, 1)), nil)
		expectError(t, s.Put(newRecord(chat.ExplicitCache, 2)), ErrFull)
		for i := 3; i < 6; i++ {
			expectError(t, s.Put(newRecord(chat.StoredResponse, i)), nil)
		}
		expectGet(t, s, newRecord(chat.ExplicitCache, 0), nil)
		expectGet(t, s, newRecord(chat.StoredResponse, 3), chat.ErrNoRecord)
		expectGet(t, s, newRecord(chat.StoredResponse, 4), nil)

		count, err := s.Clear(disk.Clearing{Filter: disk.Filter{UsedBefore: start}, At: start})
		if count != 4 || err != nil {
			t.Errorf("cleared %d records, expected 4; error %v", count, err)
		}
		expectGet(t, s, newRecord(chat.ExplicitCache, 0), chat.ErrNoRecord)
		expectError(t, s.Put(newRecord(chat.StoredResponse, 6)), chat.ErrNoRecord)
	}
}
