package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"time"

	"golang.org/x/sys/unix"
)

func runStage(parent *channel) error {
	m, err := parent.receive()
	if err != nil {
		return err
	}
	if err := gather(m.Boot); err != nil {
		return err
	}
	host := m.Boot.Host
	cmd := childCommand(roleInit, host.Name, hostNamespaces(host.RootID, (1+host.Nested)*idsPerHost), parent.file)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("create its namespaces: %w", err)
	}
	return parent.send(message{PID: cmd.Process.Pid})
}

// runInit is a host's init process.
func runInit(parent *channel) error {
	m, err := parent.receive()
	if err != nil {
		return err
	}
	if err := errors.Join(unix.Sethostname([]byte(m.Boot.Host.Name)), enterRoot(m.Boot)); err != nil {
		return err
	}
	ended := make(chan os.Signal, 1)
	signal.Notify(ended, unix.SIGCHLD)
	if err := errors.Join(parent.send(message{}), parent.file.Close()); err != nil {
		return err
	}
	supervise(m.Boot.Host.Service, ended)
	return nil
}

// supervise reaps orphaned processes, and restarts the service whenever it exits.
func supervise(service []string, ended <-chan os.Signal) {
	var due <-chan time.Time
	if len(service) > 0 {
		due = time.After(0)
	}
	for servicePID := -1; ; {
		select {
		case <-due:
			child, err := os.StartProcess(service[0], service, &os.ProcAttr{
				Env:   []string{"PATH=" + Path, "HOME=/root"},
				Files: []*os.File{os.Stdin, os.Stdout, os.Stderr},
			})
			switch {
			case errors.Is(err, fs.ErrNotExist):
				due = time.After(50 * time.Millisecond)
			case err != nil:
				fmt.Fprintln(os.Stderr, err)
				due = time.After(5 * time.Second)
			default:
				servicePID = child.Pid
				_ = child.Release()
			}
		case <-ended:
			for {
				pid, err := unix.Wait4(-1, nil, unix.WNOHANG, nil)
				if pid == servicePID && err == nil {
					servicePID, due = -1, time.After(time.Second)
				}
				if pid <= 0 && !errors.Is(err, unix.EINTR) {
					break
				}
			}
		}
	}
}
