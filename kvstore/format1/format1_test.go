package format1

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"testing"
	"time"

	"github.com/warmkv/warmkv/kvstore/disk"
)

// The fixture is a cache that format 1 wrote, and must never be regenerated.
// It has two snapshots that share bytes, in a pack that was compacted after a third was deleted.
func TestFixtureIsReadWholeUntilItExpires(t *testing.T) {
	expected := map[string]string{
		"second": "b29cbb6151dfefbab549bc3574f5b786102112869affa84a296e71888f354fe7",
		"third":  "a0967c43a9c8799659194cb8035e2699088ef27ee3915bf8f460cab3a862abe2",
	}
	for _, index := range []string{"intact", "", "corrupt"} {
		directory := disk.Directory(t.TempDir())
		if err := os.CopyFS(string(directory), os.DirFS("testdata/format1")); err != nil {
			t.Fatal(err)
		}
		if index != "intact" {
			if err := os.WriteFile(directory.Join(indexFile), []byte(index), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		snapshots, err := List(directory, time.Time{}, 0)
		if err != nil || len(snapshots) != len(expected) {
			t.Fatalf("List = %v, %v", snapshots, err)
		}
		for _, s := range snapshots {
			digest := sha256.New()
			err := s.Read(directory, func(r io.Reader) error {
				_, err := io.Copy(digest, r)
				return err
			})
			if actual := fmt.Sprintf("%x", digest.Sum(nil)); err != nil || actual != expected[s.Name] || len(s.Chain) != 5 {
				t.Errorf("%s has SHA-256 %s and %d blocks: %v", s.Name, actual, len(s.Chain), err)
			}
		}
		snapshots, err = List(directory, snapshots[0].Expires, 0)
		left, readErr := disk.ReadNames(string(directory))
		if err != nil || readErr != nil || len(snapshots)+len(left) > 0 {
			t.Errorf("after the expiry, there are %d snapshots and files %v: %v, %v", len(snapshots), left, err, readErr)
		}
	}
}
