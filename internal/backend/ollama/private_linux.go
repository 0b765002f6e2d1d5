package ollama

import "syscall"

// diesWithUs has Ollama stop, with its runners, if this process is killed.
func diesWithUs() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM} }
