package supervisor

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

// inspect identifies the process that has a pid now, and says whether it only waits to be reaped.
func inspect(pid int) (id identity, ended bool, err error) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return identity{}, false, err
	}
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) <= statStarted {
		return identity{}, false, fmt.Errorf("/proc/%d/stat is cut short", pid)
	}
	started, err := strconv.ParseInt(fields[statStarted], 10, 64)
	if err != nil {
		return identity{}, false, fmt.Errorf("/proc/%d/stat: %w", pid, err)
	}
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return identity{}, false, err
	}
	// The first thread turns zombie while the others may still hold ports and locks.
	ended = fields[statState] == "X" || fields[statState] == "Z" && fields[statThreads] == "1"
	return identity{PID: pid, Started: started, Boot: strings.TrimSpace(string(boot))}, ended, nil
}
