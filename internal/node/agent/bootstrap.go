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

	"github.com/kballard/go-shellquote"

	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/node/hostclean"
	"slipway.dev/slipway/internal/sys/atomicfile"
	"slipway.dev/slipway/internal/sys/process"
	"slipway.dev/slipway/internal/sys/statefile"
)

// bootstrapRecord lets a retry start at the step that failed, so that no command runs twice and no file is appended to twice.
type bootstrapRecord struct {
	// Taken holds the hash of each completed step.
	Taken []string `json:"taken,omitempty"`
	// Succeeded is the success marker.
	Succeeded bool `json:"succeeded,omitempty"`
}

// Bootstrap implements agentapi.Agent.
func (a *Agent) Bootstrap(_ context.Context, data agentapi.Bootstrap) (done bool, err error) {
	return a.jobs.await("bootstrap", func() error {
		ctx, cancel := context.WithTimeoutCause(context.Background(), data.Timeout, fmt.Errorf("timed out after %s", data.Timeout))
		defer cancel()
		// The steps may change facts that the node config depends on, such as the name servers.
		defer a.withLock(func() { a.facts = gatherFacts() })
		b := bootstrapper{dataDir: a.options.DataDir, logDir: a.options.LogDir}
		err := b.run(ctx, data.Steps)
		if err != nil {
			err = errors.Join(err, b.logFailure(err))
		}
		return err
	})
}

// bootstrapper runs the steps of a machine's bootstrap data.
type bootstrapper struct{ dataDir, logDir string }

func (b bootstrapper) openLog() (*os.File, error) {
	return os.OpenFile(filepath.Join(b.logDir, "bootstrap.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}

func (b bootstrapper) logFailure(failure error) error {
	log, err := b.openLog()
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(log, "slipway:", failure)
	return errors.Join(err, log.Close())
}

func (b bootstrapper) run(ctx context.Context, steps []agentapi.BootstrapStep) error {
	file := filepath.Join(b.dataDir, "bootstrap.json")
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
		// The hash is stored on the node, and covers the Go names of BootstrapStep and its fields.
		identity := fmt.Sprintf("%.12x", sha256.Sum256(fmt.Appendf(nil, "%#v", step)))
		if i < len(record.Taken) && record.Taken[i] == identity {
			continue
		}
		if len(step.Command) > 0 {
			err = b.runStep(ctx, step.Command)
		} else {
			err = b.makePath(step)
		}
		record.Taken = append(record.Taken[:i], identity)
		if err == nil {
			err = statefile.Write(file, stateVersion, record)
		}
		if err != nil {
			return err
		}
	}
	return statefile.Write(file, stateVersion, bootstrapRecord{Succeeded: true})
}

// runStep sends the command's output to a file. A pipe would be held open by any daemon that the command starts.
func (b bootstrapper) runStep(ctx context.Context, command []string) error {
	log, err := b.openLog()
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Dir = "/"
	cmd.Env = []string{"PATH=" + systemPath, "HOME=/root"}
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return process.SignalGroup(cmd.Process.Pid, syscall.SIGKILL) }
	if err = cmd.Run(); err == nil {
		return nil
	}
	return fmt.Errorf("`%.400s`: %w", shellquote.Join(command...), cmp.Or(context.Cause(ctx), err))
}

// makePath creates a step's file, directory or link. A file that is new to the host is first recorded for hostclean.
func (b bootstrapper) makePath(step agentapi.BootstrapStep) error {
	if _, err := os.Lstat(step.Path); errors.Is(err, fs.ErrNotExist) && !step.Directory && step.Link == "" {
		if err := hostclean.Remember(b.dataDir, step.Path, step.Content); err != nil {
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
		return errors.Join(atomicfile.Symlink(step.Link, step.Path), os.Lchown(step.Path, uid, gid))
	case step.Directory:
		err = os.MkdirAll(step.Path, 0o700)
	default:
		// Write in place, because a file such as /etc/hosts may be a mount point.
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

// lookUpOwner resolves user:group, and returns -1 for a part that is omitted.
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
