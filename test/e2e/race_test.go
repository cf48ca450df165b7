package e2e

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// hostLog is the name of the file that has a sandbox host's standard error, and so its agent's.
const hostLog = "log"

// raced reports whether the binary is built with the race detector, as scripts/test --race asks.
func raced() bool { return os.Getenv("SLIPWAY_TEST_RACE") != "" }

// watchForRaces fails the test if the server or an agent reports a data race in a log under dir. A command that finds one fails by itself.
// The logs are read throughout the test, because they go with their hosts.
func watchForRaces(t *testing.T, dir string) {
	reports := map[string]string{}
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for t.Context().Err() == nil {
			time.Sleep(2 * time.Second)
			readRaceReports(dir, reports)
		}
	}()
	t.Cleanup(func() {
		<-stopped
		read := map[string]bool{}
		for path, report := range reports {
			read[filepath.Base(path)] = true
			if report != "" {
				t.Errorf("%s reports a data race:%s", path, report)
			}
		}
		if read["agent.log"] && !read[hostLog] || len(read) > 0 && !read["slipway.log"] {
			t.Errorf("the server's or the agents' standard error was not found, only %v", read)
		}
	})
}

// readRaceReports records each log's first report, or "" if it has none.
func readRaceReports(dir string, reports map[string]string) {
	const shownBytes = 8000
	// Files come and go during the walk, so errors are expected.
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		isLog := filepath.Ext(path) == ".log" || filepath.Base(path) == hostLog
		if isLog && reports[path] == "" {
			text, _ := os.ReadFile(path)
			_, report, _ := bytes.Cut(text, []byte("WARNING: DATA RACE"))
			reports[path] = string(report[:min(len(report), shownBytes)])
		}
		return nil
	})
}
