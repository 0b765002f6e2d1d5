//go:build !linux

package ollama

import "syscall"

// diesWithUs is nil where there is no death signal.
func diesWithUs() *syscall.SysProcAttr { return nil }
