// Package coverage tells a binary that is built with -cover where to write its counters.
// The embedded management plane starts the server with a clean environment, so a test cannot pass GOCOVERDIR to it.
package coverage

import "os"

// dir is the directory that scripts/test --cover reads.
const dir = "/var/tmp/slipway-coverage"

func init() {
	target := dir
	// A test host has its own file system, and without a directory the binary would print a warning.
	// The counters stay off its disk, where tests would take them for something that a node has left behind.
	if _, err := os.Stat(dir); err != nil {
		target = "/dev/shm"
	}
	// Setenv fails only for a malformed name.
	_ = os.Setenv("GOCOVERDIR", target)
}
