package sandbox

import (
	"errors"
	"fmt"
	"hash/fnv"
	"os"
	"strings"
)

// The preferred range of user IDs for hosts. It is far above regular users and the ranges in /etc/subuid,
// and within the range that systemd leaves to containers.
const (
	firstID = 1 << 30
	lastID  = firstID + 8192*idsPerHost
)

// chooseIDs returns the first ID of a block of consecutive ID ranges. Hosts rarely get the same range, which keeps their
// per-user kernel quotas separate. Two hosts that do get the same range still share no namespace.
func chooseIDs(seed string, ranges int) (int, error) {
	text, err := os.ReadFile("/proc/self/uid_map")
	if err != nil {
		return 0, fmt.Errorf("this kernel has no user namespaces: %w", err)
	}
	return chooseIDsFrom(string(text), seed, ranges)
}

func chooseIDsFrom(uidMap, seed string, ranges int) (int, error) {
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(seed))
	for line := range strings.Lines(uidMap) {
		var start, outside, count int
		if _, err := fmt.Sscan(line, &start, &outside, &count); err != nil {
			return 0, fmt.Errorf("read /proc/self/uid_map: %w", err)
		}
		low, high := max(start, idsPerHost), start+count
		if low <= firstID && high >= lastID {
			low, high = firstID, lastID
		}
		if choices := (high-low)/idsPerHost - ranges + 1; choices > 0 {
			return low + int(hash.Sum32())%choices*idsPerHost, nil
		}
	}
	return 0, errors.New("this user namespace has no range of 65,536 IDs to spare for a host")
}
