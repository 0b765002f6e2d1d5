package models

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/warmkv/warmkv/internal/backend/files"
)

// Digest is a file's SHA-256 in hex. It is remembered under dir by the file's path, size and time.
func Digest(dir, path string) (string, error) {
	return digest(context.Background(), path, Options{Dir: dir})
}

func digest(ctx context.Context, path string, o Options) (string, error) {
	note, size, err := digestNote(o.Dir, path)
	if err != nil {
		return "", err
	}
	if sum, _ := os.ReadFile(note); files.IsSHA256(string(sum)) {
		return string(sum), nil
	}

	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	hash, meter := sha256.New(), files.NewMeter(ctx, o.Progress, "Checking the model", size)
	defer meter.Close()
	if _, err := io.CopyBuffer(io.MultiWriter(hash, meter), io.LimitReader(f, size), make([]byte, 1<<20)); err != nil {
		return "", err
	}
	sum := hex.EncodeToString(hash.Sum(nil))
	writeCachedDigest(note, sum)
	return sum, nil
}

// digestNote names the file that holds the digest of path as it is now.
func digestNote(dir, path string) (note string, size int64, err error) {
	if path, err = filepath.Abs(path); err != nil {
		return "", 0, err
	}
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return "", 0, err
	}
	info, err := os.Stat(path)
	if err != nil {
		return "", 0, err
	}
	key := sha256.Sum256(fmt.Appendf(nil, "%s\x00%d\x00%d", path, info.Size(), info.ModTime().UnixNano()))
	return filepath.Join(dir, "digests", hex.EncodeToString(key[:16])), info.Size(), nil
}

// cacheDigest saves a second reading of a file that has just been written.
func cacheDigest(dir, path, sum string) {
	if note, _, err := digestNote(dir, path); err == nil {
		writeCachedDigest(note, sum)
	}
}

// writeCachedDigest may fail or be cut short: that costs only another reading of the model.
func writeCachedDigest(note, sum string) {
	_ = os.MkdirAll(filepath.Dir(note), 0o755)
	_ = os.WriteFile(note, []byte(sum), 0o644)
}
