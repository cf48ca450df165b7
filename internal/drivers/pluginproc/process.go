// Package pluginproc runs a plugin's binary: in a clean environment and a directory of its own, with
// a bounded log, and for no longer than the server runs.
package pluginproc

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"

	"slipway.dev/slipway/internal/artifacts/blobs"
	"slipway.dev/slipway/internal/sys/process"
)

// passedOn lists the variables for the server's proxy and trusted CAs, which a plugin must use too.
var passedOn = []string{"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy", "SSL_CERT_FILE", "SSL_CERT_DIR"}

// Program is a plugin on the server's disk.
type Program struct{ Name, Path, SHA256 string }

// Process is a plugin's process, before and after its start.
type Process struct {
	Cmd *exec.Cmd
	Log *Log

	closed  chan struct{}
	closing sync.Once
}

// New verifies the binary's checksum and prepares its command. The Process must be closed.
func New(program Program, args ...string) (*Process, error) {
	if sum, _, err := blobs.Sum(program.Path); err != nil {
		return nil, err
	} else if sum != program.SHA256 {
		return nil, fmt.Errorf("%w: the program's SHA-256 is %s, not %s", blobs.ErrMismatch, sum, program.SHA256)
	}
	dir, err := os.MkdirTemp("", "slipway-plugin-")
	if err != nil {
		return nil, err
	}
	p := &Process{Cmd: exec.Command(program.Path, args...), Log: newLog(program.Name), closed: make(chan struct{})}
	p.Cmd.Dir, p.Cmd.SysProcAttr = dir, attributes()
	p.Cmd.Env = []string{"PATH=/usr/local/bin:/usr/bin:/bin", "HOME=" + dir, "TMPDIR=" + dir}
	for _, name := range passedOn {
		if value, set := os.LookupEnv(name); set {
			p.Cmd.Env = append(p.Cmd.Env, name+"="+value)
		}
	}
	return p, nil
}

// Start calls what starts Cmd, on a thread that lasts until Close: the kernel kills the child when the thread that created it exits.
func (p *Process) Start(start func() error) error {
	started := make(chan error)
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		started <- start()
		<-p.closed
	}()
	return <-started
}

// Close kills the process and those that it started, and deletes its directory.
func (p *Process) Close() {
	p.closing.Do(func() {
		if p.Cmd.Process != nil {
			_ = process.SignalGroup(p.Cmd.Process.Pid, syscall.SIGKILL)
		}
		close(p.closed)
		p.Log.close()
		_ = os.RemoveAll(p.Cmd.Dir)
	})
}
