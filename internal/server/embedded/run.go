package embedded

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"

	"slipway.dev/slipway/internal/node/agentapi"
	"slipway.dev/slipway/internal/node/supervisor"
	"slipway.dev/slipway/internal/sys/process"
	"slipway.dev/slipway/internal/sys/statefile"
)

// crashLimit is how many times in a row a process may exit before a start counts as failed.
const crashLimit = 3

// Supervise keeps the management plane's processes running until ctx ends, and does not stop them then.
// It is the main function of the background process that Start launches. It runs upkeep concurrently, and waits for it.
func (p Plane) Supervise(ctx context.Context, upkeep func(context.Context)) error {
	syscall.Umask(0o077)
	self, _, err := process.Inspect(os.Getpid())
	if err != nil {
		return err
	}
	// Start closes standard input once it has recorded this process, or when it dies before that.
	_, _ = os.Stdin.Read(make([]byte, 1))
	state, err := p.State()
	if err != nil || state.Supervisor != self {
		return errors.Join(errors.New("the management plane is started by `slipway up`"), err)
	}
	ctx, stop := context.WithCancel(ctx)
	var background sync.WaitGroup
	defer background.Wait()
	defer stop()
	background.Go(func() { upkeep(ctx) })
	keeper, ended := p.supervisor(), make(chan error, 1)
	go func() { ended <- keeper.Run(ctx) }()
	var reported string
	for renew := (time.Time{}); ; {
		if now := time.Now(); now.After(renew) {
			renew = now.Add(12 * time.Hour)
			if err := errors.Join(writeCredentials(p.Home, state.Ports, now), keeper.Set(p.specs(state, Etcd, APIServer, Server, ControllerManager))); err != nil {
				return err
			}
		}
		if status := keeper.Status(); fmt.Sprint(status) != reported {
			if statefile.Write(p.path("status.json"), formatVersion, report{self, status}) == nil {
				reported = fmt.Sprint(status)
			}
		}
		select {
		case err := <-ended:
			return err
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// report is how the background process publishes the status of the processes.
type report struct {
	Supervisor process.Identity         `json:"supervisor"`
	Processes  []agentapi.ProcessStatus `json:"processes"`
}

// Processes returns the status of each process. It is empty while the management plane is stopped.
func (p Plane) Processes() []agentapi.ProcessStatus {
	last, err := statefile.Read[report](p.path("status.json"), formatVersion)
	if err != nil || !last.Supervisor.Alive() {
		return nil
	}
	return last.Processes
}

// await returns once all processes are healthy, or one of them is crash-looping. A process that was already crash-looping gets another
// try, since the cause may be gone.
func await(ctx context.Context, logDir string, status func() ([]agentapi.ProcessStatus, error), waiting func(what string)) error {
	before := map[string]int{}
	for {
		processes, err := status()
		if err != nil {
			return err
		}
		what := ""
		for _, process := range processes {
			if crashes, seen := before[process.Name]; !seen || process.Crashes < crashes {
				before[process.Name] = process.Crashes
			}
			if process.Crashes >= crashLimit && process.Crashes > before[process.Name] && !process.Healthy {
				return fmt.Errorf("%s is crash-looping: %s (its log is in %s)", process.Name, process.Problem, logDir)
			}
			if !process.Healthy && what == "" {
				if what = process.Name; process.WaitingFor == "" && process.Problem != "" && process.PID == 0 {
					what += ": " + process.Problem
				}
			}
		}
		if what == "" && len(processes) > 0 {
			return nil
		}
		if what != "" {
			waiting(what)
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("wait for %s (the logs are in %s): %w", what, logDir, context.Cause(ctx))
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// Attended runs some of the processes of a stopped management plane in the foreground, supervised by this process.
type Attended struct {
	plane  Plane
	state  State
	keeper *supervisor.Supervisor
	cancel context.CancelFunc
}

// Attend prepares a stopped management plane to be run in the foreground. Call Stop when done.
func (p Plane) Attend(ctx context.Context, state State) (*Attended, error) {
	if err := p.stopProcesses(ctx); err != nil {
		return nil, err
	}
	if err := p.Prepare(&state); err != nil {
		return nil, err
	}
	life, cancel := context.WithCancel(context.Background())
	a := &Attended{plane: p, state: state, keeper: p.supervisor(), cancel: cancel}
	go func() { _ = a.keeper.Run(life) }()
	return a, nil
}

// Run starts the named processes, and returns once they are healthy.
func (a *Attended) Run(ctx context.Context, names ...string) error {
	if err := a.keeper.Set(a.plane.specs(a.state, names...)); err != nil {
		return err
	}
	return await(ctx, a.plane.LogDir(), func() ([]agentapi.ProcessStatus, error) { return a.keeper.Status(), nil }, func(string) {})
}

// Processes reports on the processes.
func (a *Attended) Processes() []agentapi.ProcessStatus { return a.keeper.Status() }

// Stop ends the processes.
func (a *Attended) Stop(ctx context.Context) error {
	defer a.cancel()
	return a.keeper.StopAll(ctx)
}
