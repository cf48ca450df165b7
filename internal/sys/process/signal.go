package process

import (
	"fmt"
	"syscall"
)

// Signal reaches one process. It refuses what a failed look-up leaves in a pid: to the kernel, 0 is the caller's own group.
func Signal(pid int, signal syscall.Signal) error {
	return send(pid, pid, signal)
}

// SignalGroup reaches the group that a process leads. It refuses 1, whose negative is every process on the machine.
func SignalGroup(leader int, signal syscall.Signal) error {
	return send(leader, -leader, signal)
}

func send(pid, target int, signal syscall.Signal) error {
	if pid <= 1 {
		return fmt.Errorf("%d is not the pid of a process that Slipway has started", pid)
	}
	return syscall.Kill(target, signal) //nolint:forbidigo // This is the guarded way.
}
