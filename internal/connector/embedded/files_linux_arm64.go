package embedded

import "embed"

//go:embed all:linux_arm64
var files embed.FS
