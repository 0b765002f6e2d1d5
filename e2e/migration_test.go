package e2e

import (
	"encoding/json/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warmkv/warmkv/bench/client"
	"github.com/warmkv/warmkv/internal/chat"
	"github.com/warmkv/warmkv/internal/enginetest"
)

// The fixture was written by warmkv at commit 1626192, for the requests in requests.json. It must never be regenerated.
func copyFormat1Fixture(t *testing.T) (directory string) {
	directory = t.TempDir()
	if err := os.CopyFS(filepath.Join(directory, "disk"), os.DirFS("testdata/format1/disk")); err != nil {
		t.Fatal(err)
	}
	return directory
}

func TestEveryUnexpiredPrefixInFormat1HitsAgain(t *testing.T) {
	var requests []struct {
		Model    string `json:"model"`
		Key      string `json:"key"`
		Document string `json:"document"`
		Expired  bool   `json:"expired"`
	}
	data, err := os.ReadFile("testdata/format1/requests.json")
	if err != nil || json.Unmarshal(data, &requests) != nil {
		t.Fatal("requests.json cannot be read: ", err)
	}
	enginetest.ForEachTransfer(t, func(t *testing.T, transfer chat.Transfer) {
		directory := copyFormat1Fixture(t)
		for _, shape := range memoryKinds {
			// One server migrates, and the next must find the result on disk.
			s := serveOn(t, directory, shape, "--ttl", "0", selectTransfer(transfer))
			if shape != "tiny-swa" { // its only prefix has expired
				waitUntil(t, "the migration ends", func() bool { return strings.Contains(s.Log(), "the migration has ended") })
			}
			mustStop(t, s)
			s = serveOn(t, directory, shape, "--ttl", "0", selectTransfer(transfer))
			cold := startCold(t, s, shape)
			for _, request := range requests {
				if request.Model != "synth:"+shape {
					continue
				}
				for _, key := range []string{"another", request.Key} {
					d := about(request.Document, "When?")
					got, err := score(t.Context(), client.Endpoint{URL: s.URL, Key: key}, greedy(d, 1))
					if err != nil {
						t.Fatal(err)
					}
					cold.check(t, d, got)
					if key == request.Key && !request.Expired {
						wantDocument(t, got, got)
					} else if got.Source == chat.FromDisk {
						t.Errorf("%s: key %s reused %d tokens from disk", shape, key, got.ReusedTokens)
					}
				}
			}
			mustStop(t, s)
		}
		for _, name := range []string{"manifests", "packs", "index.db", "format-1"} {
			if _, err := os.Stat(filepath.Join(directory, "disk", name)); err == nil {
				t.Errorf("%s is left after the migration", name)
			}
		}
	})
}

func TestCacheCommandsReachFormat1(t *testing.T) {
	directory := copyFormat1Fixture(t)
	if rows := onDisk(t, directory, "--model", "synth:tiny"); len(rows) != 2 {
		t.Errorf("ls lists %+v, expected a prefix for each of two keys", rows)
	}
	mustRun(t, "cache", "clear", "--cache-dir", directory, "--model", "synth:tiny")
	if rows := onDisk(t, directory); len(rows) != 1 || rows[0].Model != "synth:tiny-hybrid" {
		t.Errorf("after clearing one model, ls lists %+v", rows)
	}
	mustRun(t, "cache", "clear", "--cache-dir", directory)
	if left := filesUnder(filepath.Join(directory, "disk", "packs")); len(left) > 0 {
		t.Errorf("clear left %v", left)
	}
}

func TestMigrationKeepsWhatTheDiskTierCannotTake(t *testing.T) {
	directory := copyFormat1Fixture(t)
	s := serveOn(t, directory, "tiny", "--ttl", "0", "--disk-budget", "50KiB")
	waitUntil(t, "the migration ends", func() bool { return strings.Contains(s.Log(), "the migration has ended") })
	if left := filesUnder(filepath.Join(directory, "disk", "manifests")); len(left) != 4 {
		t.Errorf("%d snapshots are left, expected all four that have not expired", len(left))
	}
}
