package agent

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/sync/errgroup"

	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/node/supervisor"
)

const (
	// repairEvery is how often the agent puts back what has drifted from its plan.
	repairEvery = 30 * time.Second
	retryAfter  = 2 * time.Second
	// quietTries is how often a plan fails before that is reported, since the server backs off on hearing it.
	quietTries = 3
	// poll is the pause while something that is starting is waited for.
	poll = 50 * time.Millisecond
)

// LogName is the agent's own log, beside those of its processes.
const LogName = "agent"

// Run keeps the host as its plan says until ctx ends. The plan's processes run on after that.
func (a *Agent) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return a.supervisor.Run(ctx) })
	group.Go(func() error { a.keepSchedule(ctx); return nil })
	group.Go(func() error { a.guardAPIServer(ctx); return nil })
	group.Go(func() error {
		services := newServices(ctx, func(problem string) { a.note(func() { a.networkProblem = problem }) })
		defer services.stop()
		for ctx.Err() == nil {
			next := time.After(a.pass(ctx, services))
			select {
			case <-ctx.Done():
			case <-a.wake:
			case <-next:
			}
		}
		return nil
	})
	return group.Wait()
}

// pass works towards the plan once, and says when to do so again.
func (a *Agent) pass(ctx context.Context, services *services) time.Duration {
	plan, hash := a.current()
	if plan == nil {
		return repairEvery
	}
	err := a.place(ctx, plan, hash, services)
	if err == nil {
		a.note(func() { a.placed = hash })
		err = a.loadImages(ctx, plan, hash)
	}
	if err == nil {
		var swept bool
		if swept, err = a.sweepProxyRules(ctx, plan); !swept {
			return poll
		}
	}
	if errors.Is(err, errSuperseded) || ctx.Err() != nil {
		return 0
	}
	if err != nil {
		logrus.WithError(err).Error("The plan is not applied")
		a.note(func() {
			if a.tries++; a.hash == hash && a.tries >= quietTries {
				a.failure = err.Error()
			}
		})
		return retryAfter
	}
	if a.loaded != hash {
		// The node's other processes are still starting, and what the agent does for them is to be shed too.
		time.AfterFunc(repairEvery/2, shed)
	}
	a.note(func() { a.loaded, a.failure, a.tries = hash, "", 0 })
	a.scanSnapshots()
	if err := errors.Join(a.collectBlobs(plan), a.supervisor.Rotate(LogName)); err != nil {
		logrus.WithError(err).Warn("Tidying up failed")
	}
	return repairEvery
}

func (a *Agent) place(ctx context.Context, plan *agentapi.NodeConfig, hash string, services *services) error {
	if plan.Agent != "" && plan.Agent != a.options.SHA256 {
		program, _ := a.blobPath(plan.Agent)
		self := filepath.Join(a.options.DataDir, filepath.Base(agentapi.Binary))
		if err := symlink(program, self); err != nil {
			return err
		}
		logrus.Infof("Becoming agent %s", plan.Agent)
		return fmt.Errorf("become agent %s: %w", plan.Agent, a.options.Replace(self))
	}
	if err := errors.Join(tuneKernel(ctx, plan), labelForSELinux(ctx, a.blobs)); err != nil {
		return err
	}
	if !a.held() {
		a.noteDrift(plan, hash)
		if err := a.placeFiles(plan); err != nil {
			return err
		}
	}
	if err := services.set(plan); err != nil {
		return err
	}
	var reset resetRecord
	a.note(func() { reset = a.reset })
	if err := a.supervisor.Set(slices.DeleteFunc(a.specs(plan, hash), func(s supervisor.Spec) bool { return reset.halts(plan, s.Name) })); err != nil {
		return err
	}
	a.note(func() { a.haltedFor = reset.Halted })
	return nil
}

func (a *Agent) specs(plan *agentapi.NodeConfig, hash string) []supervisor.Spec {
	specs := make([]supervisor.Spec, len(plan.Processes))
	for i, process := range plan.Processes {
		fingerprint := sha256.New()
		for _, program := range plan.Programs {
			if program.Path == process.Command[0] {
				_, _ = fmt.Fprintln(fingerprint, program.SHA256)
			}
		}
		for _, file := range plan.Files {
			if slices.Contains(process.Reads, file.Path) {
				_, _ = fmt.Fprintf(fingerprint, "%q %x\n", file.Path, sha256.Sum256(file.Content))
			}
		}
		if process.Name == "kube-apiserver" && founding(plan) {
			// It takes longer to come to its first dial than a new etcd takes to answer.
			process.After = nil
		}
		specs[i] = supervisor.Spec{Process: process, Fingerprint: fmt.Sprintf("%x", fingerprint.Sum(nil))}
		if process.AfterImages {
			specs[i].Gate = func() string {
				a.mu.Lock()
				defer a.mu.Unlock()
				if a.loaded != hash {
					return "the system images to load"
				}
				return ""
			}
		}
	}
	return specs
}

// founding is true until the etcd that this host is to found has started.
func founding(plan *agentapi.NodeConfig) bool {
	if plan.Etcd == nil || plan.Restored != "" {
		return false
	}
	_, err := os.Stat(filepath.Join(plan.Etcd.DataDir, "member"))
	return errors.Is(err, fs.ErrNotExist) && slices.ContainsFunc(plan.Processes, func(p agentapi.Process) bool { return slices.Contains(p.StartArgs, "--initial-cluster-state=new") })
}
