//go:build unix && !linux

package llamacpp

import (
	"os/exec"
	"strconv"
	"syscall"
)

// startTethered starts a process that dies with this one, and that Ctrl-C does not reach before its state is saved.
// There is no death signal here, so a shell waits for a pipe from this process to close.
func startTethered(cmd *exec.Cmd) (release func(), err error) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	guard := exec.Command("/bin/sh", "-c", `read _; kill -9 "$0"`, strconv.Itoa(cmd.Process.Pid))
	guard.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if _, err = guard.StdinPipe(); err == nil {
		err = guard.Start()
	}
	if err != nil {
		_ = cmd.Process.Kill()
		return nil, err
	}
	return func() {
		_ = guard.Process.Kill()
		_ = guard.Wait()
	}, nil
}
