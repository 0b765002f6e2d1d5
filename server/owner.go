package server

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
)

// minOwnerSecretBytes rejects a guessable secret in a file that the operator wrote.
const minOwnerSecretBytes = 16

// ReadOwnerSecret reads the owner's secret from path, which must be private to the user.
func ReadOwnerSecret(path string) (string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return "", fmt.Errorf("reading the owner's secret: %w", err)
	}
	// Windows has no permission bits.
	if mode := info.Mode().Perm(); mode&0o007 != 0 && runtime.GOOS != "windows" {
		return "", fmt.Errorf("%s has mode %04o, so every user can access it: chmod it to 600", path, mode)
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return "", fmt.Errorf("reading the owner's secret: %w", err)
	}
	secret := strings.TrimSpace(string(content))
	if len(secret) < minOwnerSecretBytes || !isValidKey(secret) {
		return "", fmt.Errorf("%s must hold one secret of at least %d printable ASCII characters without spaces; "+
			"serve generates one if the file does not exist", path, minOwnerSecretBytes)
	}
	return secret, nil
}

// LoadOwnerSecret is ReadOwnerSecret, but first generates the file if it does not exist.
func LoadOwnerSecret(path string) (string, error) {
	secret, err := ReadOwnerSecret(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return secret, err
	}
	if err := createOwnerSecret(path); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", fmt.Errorf("creating the owner's secret: %w", err)
	}
	return ReadOwnerSecret(path)
}

func createOwnerSecret(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(rand.Text() + "\n")
	if err = errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
