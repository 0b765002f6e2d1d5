#!/bin/sh
# Writes the shell completions that go in the release archives. It builds as the release does, to share its cache.
set -eu
mkdir -p bin/completions
for pair in bash:warmkv.bash zsh:_warmkv fish:warmkv.fish powershell:warmkv.ps1; do
	CGO_ENABLED=0 go run -trimpath ./cmd/warmkv completion "${pair%:*}" >"bin/completions/${pair#*:}"
done
