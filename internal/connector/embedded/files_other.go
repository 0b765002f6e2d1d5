//go:build !linux || !(amd64 || arm64)

package embedded

import "embed"

var files embed.FS
