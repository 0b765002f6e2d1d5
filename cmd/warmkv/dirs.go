package main

import (
	"os"
	"path/filepath"

	"github.com/warmkv/warmkv/kvstore/disk"
)

// homeDir holds what warmkv downloads or derives: engines, synthetic models, probe results. No prompt state goes there.
func homeDir() string {
	dir, err := os.UserCacheDir()
	if err != nil {
		dir = os.TempDir()
	}
	return filepath.Join(dir, "warmkv")
}

// defaultCacheDir is the default of --cache-dir.
func defaultCacheDir() string { return filepath.Join(homeDir(), "prompts") }

func diskDir(cacheDir string) disk.Directory { return disk.Directory(filepath.Join(cacheDir, "disk")) }
