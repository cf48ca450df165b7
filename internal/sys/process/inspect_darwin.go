package process

import (
	"os"

	"golang.org/x/sys/unix"
)

// stateZombie is SZOMB of sys/proc.h.
const stateZombie = 5

// Inspect identifies the process that currently has a PID, and reports whether it is a zombie.
// On macOS, start times use the wall clock, so no boot ID is needed.
func Inspect(pid int) (id Identity, ended bool, err error) {
	found, err := unix.SysctlKinfoProcSlice("kern.proc.pid", pid)
	if err != nil {
		return Identity{}, false, err
	}
	if len(found) == 0 {
		return Identity{}, false, os.ErrNotExist
	}
	process := found[0].Proc
	return Identity{PID: pid, Started: process.P_starttime.Nano()}, process.P_stat == stateZombie, nil
}
