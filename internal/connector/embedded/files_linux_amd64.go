package embedded

import "embed"

//go:embed all:linux_amd64
var files embed.FS
