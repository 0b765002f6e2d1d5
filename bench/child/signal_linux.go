package child

import "syscall"

// ownGroup keeps Ctrl-C for the parent, and stops the server if the parent is killed.
func ownGroup() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
}
