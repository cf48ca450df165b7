package process

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"
)

// Positions in /proc/PID/stat, counted from the field after the command's name.
const (
	statState   = 0
	statThreads = 17
	statStarted = 19
)

// Inspect identifies the process that currently has a PID, and reports whether it is a zombie.
func Inspect(pid int) (id Identity, ended bool, err error) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return Identity{}, false, err
	}
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) <= statStarted {
		return Identity{}, false, fmt.Errorf("/proc/%d/stat is truncated", pid)
	}
	started, err := strconv.ParseInt(fields[statStarted], 10, 64)
	if err != nil {
		return Identity{}, false, fmt.Errorf("/proc/%d/stat: %w", pid, err)
	}
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return Identity{}, false, err
	}
	// The main thread becomes a zombie while other threads may still hold ports and locks.
	ended = fields[statState] == "X" || fields[statState] == "Z" && fields[statThreads] == "1"
	return Identity{PID: pid, Started: started, Boot: strings.TrimSpace(string(boot))}, ended, nil
}
