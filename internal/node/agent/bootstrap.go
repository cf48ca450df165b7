package agent

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/kballard/go-shellquote"

	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/node/hostclean"
	"slipway.dev/slipway/internal/sys/process"
	"slipway.dev/slipway/internal/sys/statefile"
)

// bootstrapRecord lets a later try start at the step that failed, so that no command runs twice and no file is appended to twice.
type bootstrapRecord struct {
	// Taken identifies each step that is done.
	Taken []string `json:"taken,omitempty"`
	// Succeeded is the success marker.
	Succeeded bool `json:"succeeded,omitempty"`
}

// job is work that takes longer than a call may.
type job struct {
	done chan struct{}
	err  error
}

// await starts the job with a name unless it runs, and reports its outcome once.
func (a *Agent) await(name string, work func() error) (done bool, err error) {
	a.mu.Lock()
	running := a.jobs[name]
	if running == nil {
		running = &job{done: make(chan struct{})}
		a.jobs[name] = running
		go func() {
			defer close(running.done)
			running.err = work()
		}()
	}
	a.mu.Unlock()
	select {
	case <-running.done:
		a.note(func() {
			// Another caller may have collected it, and a third started the next.
			if a.jobs[name] == running {
				delete(a.jobs, name)
			}
		})
		return running.err == nil, running.err
	case <-time.After(poll):
		return false, nil
	}
}

// Bootstrap implements agentapi.Agent.
func (a *Agent) Bootstrap(_ context.Context, data agentapi.Bootstrap) (done bool, err error) {
	return a.await("bootstrap", func() error {
		ctx, cancel := context.WithTimeoutCause(context.Background(), data.Timeout, fmt.Errorf("timed out after %s", data.Timeout))
		defer cancel()
		// The steps may change what a plan depends on, such as the name servers.
		defer a.note(func() { a.facts = gatherFacts() })
		err := a.bootstrap(ctx, data.Steps)
		if err != nil {
			err = errors.Join(err, a.logBootstrapFailure(err))
		}
		return err
	})
}

func (a *Agent) openBootstrapLog() (*os.File, error) {
	return os.OpenFile(filepath.Join(a.options.LogDir, "bootstrap.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}

func (a *Agent) logBootstrapFailure(failure error) error {
	log, err := a.openBootstrapLog()
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(log, "slipway:", failure)
	return errors.Join(err, log.Close())
}

func (a *Agent) bootstrap(ctx context.Context, steps []agentapi.BootstrapStep) error {
	file := filepath.Join(a.options.DataDir, "bootstrap.json")
	record, err := statefile.Read[bootstrapRecord](file, stateVersion)
	if record.Succeeded || err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	here := map[bool]string{true: agentapi.WithSystemd, false: agentapi.WithoutSystemd}[gatherFacts().Systemd]
	steps = slices.DeleteFunc(steps, func(step agentapi.BootstrapStep) bool { return cmp.Or(step.Only, here) != here })
	if i := slices.IndexFunc(steps, func(step agentapi.BootstrapStep) bool { return step.Refusal != "" }); i >= 0 {
		return errors.New(steps[i].Refusal)
	}
	for i, step := range steps {
		identity := fmt.Sprintf("%.12x", sha256.Sum256(fmt.Appendf(nil, "%#v", step)))
		if i < len(record.Taken) && record.Taken[i] == identity {
			continue
		}
		if len(step.Command) > 0 {
			err = a.runStep(ctx, step.Command)
		} else {
			err = a.makePath(step)
		}
		if record.Taken = append(record.Taken[:i], identity); err == nil {
			err = statefile.Write(file, stateVersion, record)
		}
		if err != nil {
			return err
		}
	}
	return statefile.Write(file, stateVersion, bootstrapRecord{Succeeded: true})
}

// runStep gives the command a file and not a pipe, which a daemon that it starts would hold open.
func (a *Agent) runStep(ctx context.Context, command []string) error {
	log, err := a.openBootstrapLog()
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = "/", []string{"PATH=" + systemPath, "HOME=/root"}, log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return process.SignalGroup(cmd.Process.Pid, syscall.SIGKILL) }
	if err = cmd.Run(); err == nil {
		return nil
	}
	return fmt.Errorf("`%.400s`: %w", shellquote.Join(command...), cmp.Or(context.Cause(ctx), err))
}

// makePath first records a file that is new to the host, for hostclean.
func (a *Agent) makePath(step agentapi.BootstrapStep) error {
	if _, err := os.Lstat(step.Path); errors.Is(err, fs.ErrNotExist) && !step.Directory && step.Link == "" {
		if err := hostclean.Remember(a.options.DataDir, step.Path, step.Content); err != nil {
			return err
		}
	}
	uid, gid, err := lookUpOwner(step.Owner)
	if err == nil {
		err = os.MkdirAll(filepath.Dir(step.Path), 0o755)
	}
	switch {
	case err != nil:
	case step.Link != "":
		return errors.Join(symlink(step.Link, step.Path), os.Lchown(step.Path, uid, gid))
	case step.Directory:
		err = os.MkdirAll(step.Path, 0o700)
	default:
		// In place, since a file such as /etc/hosts may be a mount point.
		var file *os.File
		if file, err = os.OpenFile(step.Path, os.O_WRONLY|os.O_CREATE|map[bool]int{true: os.O_APPEND, false: os.O_TRUNC}[step.Append], 0o600); err == nil {
			_, err = file.Write(step.Content)
			err = errors.Join(err, file.Close())
		}
	}
	if err == nil {
		err = errors.Join(os.Chown(step.Path, uid, gid), syscall.Chmod(step.Path, step.Mode))
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", step.Path, err)
	}
	return nil
}

// lookUpOwner returns -1 for what is left out.
func lookUpOwner(owner string) (uid, gid int, err error) {
	name, group, _ := strings.Cut(owner, ":")
	if uid, err = strconv.Atoi(cmp.Or(name, "-1")); err != nil {
		found, err := user.Lookup(name)
		if err != nil {
			return 0, 0, err
		}
		uid, _ = strconv.Atoi(found.Uid)
	}
	if gid, err = strconv.Atoi(cmp.Or(group, "-1")); err != nil {
		found, err := user.LookupGroup(group)
		if err != nil {
			return 0, 0, err
		}
		gid, _ = strconv.Atoi(found.Gid)
	}
	return uid, gid, nil
}
