package process

import (
	"fmt"
	"syscall"
)

// Signal signals one process. It rejects the 0 that a failed lookup leaves, which to the kernel means the caller's own group.
func Signal(pid int, signal syscall.Signal) error {
	return send(pid, pid, signal)
}

// SignalGroup signals the group that a process leads. It rejects 1, because -1 means every process on the machine.
func SignalGroup(leader int, signal syscall.Signal) error {
	return send(leader, -leader, signal)
}

func send(pid, target int, signal syscall.Signal) error {
	if pid <= 1 {
		return fmt.Errorf("%d is not the pid of a process that Slipway has started", pid)
	}
	return syscall.Kill(target, signal) //nolint:forbidigo // The PID is checked above.
}
