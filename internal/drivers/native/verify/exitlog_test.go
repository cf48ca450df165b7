package verify

import "testing"

func TestTheLogOfAnExitLeavesOutTheRunsBeforeAndAfter(t *testing.T) {
	const (
		before = "E0101 10:00:00.000000      11 run.go:72] \"command failed\"\n"
		own    = "E0101 10:00:15.000000     112 manager.go:9] \"Error starting controllers\" err=<\n\tno such file\n >\n"
		after  = "I0101 10:00:16.000000    1123 leaderelection.go:257] attempting to acquire leader lease\n"
	)
	if got := logOfRun(before+own+after, 112); got != own {
		t.Errorf("got %q", got)
	}
	if got := fromLastError(before + after + own); got != own {
		t.Errorf("the last error is %q", got)
	}
	if got := logOfRun("plain\n", 112); got != "plain\n" {
		t.Errorf("a log without headers gives %q", got)
	}
}
