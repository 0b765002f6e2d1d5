//go:build unix && !linux

package child

import "syscall"

// ownGroup leaves the server in the terminal's group: with no death signal here, a hang-up must reach it.
func ownGroup() *syscall.SysProcAttr { return nil }
