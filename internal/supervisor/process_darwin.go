package supervisor

import (
	"os"

	"golang.org/x/sys/unix"
)

// stateZombie is SZOMB of sys/proc.h.
const stateZombie = 5

// inspect identifies the process that has a pid now, and says whether it only
// waits to be reaped. Start times are on the wall clock here, so they need no boot ID.
func inspect(pid int) (id identity, ended bool, err error) {
	found, err := unix.SysctlKinfoProcSlice("kern.proc.pid", pid)
	if err != nil {
		return identity{}, false, err
	}
	if len(found) == 0 {
		return identity{}, false, os.ErrNotExist
	}
	process := found[0].Proc
	return identity{PID: pid, Started: process.P_starttime.Nano()}, process.P_stat == stateZombie, nil
}
