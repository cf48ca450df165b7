package process

import (
	"os"
	"syscall"
	"testing"
)

// Signal 0 only checks that a process exists, so this test is harmless even if the guard is broken.
func TestAPidThatMeansManyProcessesIsRefused(t *testing.T) {
	for _, pid := range []int{-syscall.Getpgrp(), -1, 0, 1} {
		if Signal(pid, 0) == nil || SignalGroup(pid, 0) == nil {
			t.Errorf("%d was signalled", pid)
		}
	}
	if err := Signal(os.Getpid(), 0); err != nil {
		t.Error(err)
	}
}
