// Package process identifies processes in a way that is safe against PID reuse.
package process

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"
)

// Identity identifies one process, even across reboots. The zero value identifies none.
type Identity struct {
	PID     int    `json:"pid"`
	Started int64  `json:"started"`
	Boot    string `json:"boot"`
}

// Alive is false only if the process is known to have ended.
func (id Identity) Alive() bool {
	if id.PID <= 1 {
		return false
	}
	now, ended, err := Inspect(id.PID)
	if err != nil {
		return !errors.Is(err, os.ErrNotExist) && !errors.Is(err, os.ErrPermission) && !errors.Is(err, syscall.ESRCH)
	}
	return now == id && !ended
}

// SignalGroup signals the process and its group. Container shims have their own groups, so they are not affected.
func (id Identity) SignalGroup(signal syscall.Signal) {
	if id.Alive() {
		_ = SignalGroup(id.PID, signal)
	}
}

// End sends the process a signal and waits until it has ended.
func (id Identity) End(ctx context.Context, signal syscall.Signal) error {
	if !id.Alive() {
		return nil
	}
	if err := Signal(id.PID, signal); err != nil && !errors.Is(err, syscall.ESRCH) {
		return fmt.Errorf("end process %d: %w", id.PID, err)
	}
	for id.Alive() {
		select {
		case <-ctx.Done():
			return fmt.Errorf("wait for process %d to end: %w", id.PID, ctx.Err())
		case <-time.After(10 * time.Millisecond):
		}
	}
	return nil
}
