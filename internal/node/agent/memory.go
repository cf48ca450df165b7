package agent

import (
	"os"
	"runtime/debug"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// span is a range of this process's addresses.
type span struct{ from, to uint64 }

// releaseMemory frees the memory that starting up and applying a node config have touched. Most of it is pages of the binary,
// because every package is initialized although the agent uses few. They stay in the page cache, and are mapped again on use.
func releaseMemory() {
	debug.FreeOSMemory()
	mappings, _ := os.ReadFile("/proc/self/smaps")
	for _, s := range unchangedSpans(string(mappings)) {
		_, _, _ = unix.Syscall(unix.SYS_MADVISE, uintptr(s.from), uintptr(s.to-s.from), unix.MADV_DONTNEED)
	}
}

// unchangedSpans returns the read-only file mappings in smaps that have no anonymous pages.
// Such pages hold a loader's relocations or a debugger's breakpoints, which would be lost.
func unchangedSpans(smaps string) (spans []span) {
	var current span
	for line := range strings.Lines(smaps) {
		fields := strings.Fields(line)
		if len(fields) < 2 {
			continue
		}
		if first, last, isHead := strings.Cut(fields[0], "-"); isHead {
			from, fromErr := strconv.ParseUint(first, 16, 64)
			to, toErr := strconv.ParseUint(last, 16, 64)
			current = span{}
			if fromErr == nil && toErr == nil && strings.HasPrefix(fields[1], "r-") && len(fields) > 5 && strings.HasPrefix(fields[5], "/") {
				current = span{from, to}
			}
		} else if fields[0] == "Anonymous:" && fields[1] == "0" && current != (span{}) {
			spans = append(spans, current)
		}
	}
	return spans
}
