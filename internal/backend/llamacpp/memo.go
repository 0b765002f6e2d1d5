package llamacpp

import (
	"crypto/sha256"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// computeDigest hashes values by their Go syntax, so they must hold no pointers.
func computeDigest(values ...any) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%#v", values)))
}

// memo names a file that only saves time: if it is lost or corrupt, the work is done again.
func (l *library) memo(kind string, key ...any) string {
	return filepath.Join(l.Home, "findings", kind+"-"+computeDigest(key...)[:32]+".json")
}

// readCachedJSON reports whether it has filled value from the file at path.
func (l *library) readCachedJSON(path string, value any) bool {
	data, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(data, value)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		l.Log.Warn("a cached result cannot be read, and is computed again", "path", path, "error", err)
	}
	return err == nil
}

func (l *library) writeCachedJSON(path string, value any) {
	data, err := json.Marshal(value)
	if err == nil {
		err = errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, data, 0o600))
	}
	if err != nil {
		l.Log.Warn("a result cannot be cached", "path", path, "error", err)
	}
}
