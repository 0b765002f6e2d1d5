package llamacpp

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
)

// startTethered starts a process that dies with this one, and that Ctrl-C does not reach before its state is saved.
func startTethered(cmd *exec.Cmd) (release func(), err error) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	// A killed engine cannot remove the file that its OpenMP runtime makes.
	return func() { os.Remove(fmt.Sprintf("/dev/shm/__KMP_REGISTERED_LIB_%d_%d", cmd.Process.Pid, os.Getuid())) }, cmd.Start()
}
