package supervisor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"
)

// identity names one process for good: a pid alone is used again.
type identity struct {
	PID     int    `json:"pid"`
	Started int64  `json:"started"`
	Boot    string `json:"boot"`
}

// alive is false only if the process is known to have ended.
func (id identity) alive() bool {
	if id.PID <= 1 {
		return false
	}
	now, ended, err := inspect(id.PID)
	if err != nil {
		return !errors.Is(err, os.ErrNotExist) && !errors.Is(err, os.ErrPermission) && !errors.Is(err, syscall.ESRCH)
	}
	return now == id && !ended
}

// signal reaches the process and its group. Container shims have groups of their own, and are spared.
func (id identity) signal(signal syscall.Signal) {
	if id.alive() {
		_ = syscall.Kill(-id.PID, signal)
	}
}

// holdScript becomes the command only when told to on descriptor 3. If the
// supervisor dies before it has recorded the pid, the pipe closes and nothing runs.
const holdScript = `read -r go <&3 && exec "$@" 3<&-`

// spawn starts a process in a session of its own, but only once remember has succeeded.
func spawn(spec Spec, path string, log *os.File, remember func(identity) error) error {
	null, err := os.Open(os.DevNull)
	if err != nil {
		return err
	}
	defer func() { _ = null.Close() }()
	held, release, err := os.Pipe()
	if err != nil {
		return err
	}
	defer func() { _, _ = held.Close(), release.Close() }()

	argv := slices.Concat([]string{"/bin/sh", "-c", holdScript, spec.Name}, spec.Command, spec.StartArgs)
	process, err := os.StartProcess(argv[0], argv, &os.ProcAttr{
		Dir:   "/",
		Env:   append([]string{"PATH=" + path}, spec.Env...),
		Files: []*os.File{null, log, log, held},
		Sys:   &syscall.SysProcAttr{Setsid: true},
	})
	if err != nil {
		return err
	}
	id, _, err := inspect(process.Pid)
	if err == nil {
		err = remember(id)
	}
	if err == nil {
		_, err = release.WriteString("go\n")
	}
	if err != nil {
		_ = process.Kill()
		_, _ = process.Wait()
		return err
	}
	return process.Release()
}

// watch yields how a process ended. It reaps a child, which an adopted process
// also is if the supervisor replaced itself by exec, and polls any other.
func watch(ctx context.Context, id identity) <-chan string {
	ended := make(chan string, 1)
	go func() {
		var status syscall.WaitStatus
		_, err := syscall.Wait4(id.PID, &status, 0, nil)
		for errors.Is(err, syscall.EINTR) {
			_, err = syscall.Wait4(id.PID, &status, 0, nil)
		}
		switch {
		case err != nil:
			for id.alive() {
				if !pause(ctx, fastPoll) {
					return
				}
			}
			ended <- "ended"
		case status.Signaled():
			ended <- fmt.Sprintf("ended by signal %d (%s)", status.Signal(), status.Signal())
		default:
			ended <- fmt.Sprintf("exit status %d", status.ExitStatus())
		}
	}()
	return ended
}

// reap collects a child that ended while the supervisor was replacing itself.
func reap(id identity) {
	if now, ended, err := inspect(id.PID); err == nil && ended && now == id {
		_, _ = syscall.Wait4(id.PID, nil, syscall.WNOHANG, nil)
	}
}

// pause reports whether d passed before ctx ended.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
