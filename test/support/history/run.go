package history

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"slipway.dev/slipway/internal/drivers/driverargs"
	"slipway.dev/slipway/internal/drivers/simulated/simulation"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// Run executes one History. The server's client must use its Transport, and the server must be passed to Observe.
type Run struct {
	history History
	cluster Cluster
	// helpAfter is how long etcd can be without a quorum before the operator intervenes.
	helpAfter time.Duration

	// mu is held during each of the server's calls to a machine, so that a fault never happens in the middle of one.
	mu    sync.Mutex
	world *simulation.World
	ref   drivers.Ref
	wish  wish
	// started is zero until Start.
	started time.Time
	// steps counts the server's writes to the API server and its changes to machines.
	steps    int
	lastStep time.Time
	// injected are the faults so far.
	injected []*injection
	// lastEvent is the time of the last fault or operator action.
	lastEvent time.Time
	// quorumLost is when etcd was first seen without a quorum, or zero while it has one.
	quorumLost time.Time
	// helped is true once the operator has had to restore the quorum.
	helped    bool
	exception Exception
	// logStart is the length of the simulation's log at the start.
	logStart int
	// lastRestore names the Operation of the newest restore.
	lastRestore                                 string
	dataLostSinceRestore, snapshotWasOutOfReach bool
	safety                                      safety
	errs                                        []error
	journal                                     []string
}

// NewRun returns a Run that does nothing until Start.
func NewRun(history History, cluster Cluster, helpAfter time.Duration) *Run {
	return &Run{history: history, cluster: cluster, helpAfter: helpAfter, wish: initialWish(history.Shape, cluster.HealthCheck)}
}

// Start begins the activity on a cluster that Prepare has created.
func (r *Run) Start(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	cluster, err := r.cluster.get(ctx)
	if err != nil {
		return err
	}
	r.ref, r.started = driverargs.Ref(cluster), r.cluster.Clock.Now()
	r.lastStep = r.started
	r.view(func(c *simulation.Cluster) {
		r.safety, r.logStart = newSafety(c, r.history.Activity == Rotate), len(c.Log)
	})
	r.event("the operator starts: " + string(r.history.Activity))
	if err := r.startActivity(ctx); err != nil {
		return err
	}
	r.injectDue(ctx)
	return nil
}

func (r *Run) startActivity(ctx context.Context) error {
	version := startVersion
	r.wish.replaceWorkers = r.history.ReplaceWorkers
	switch r.history.Activity {
	case ScaleControlPlane:
		r.wish.ControlPlane = map[int]int{1: 3, 3: 1}[r.wish.ControlPlane]
	case ScalePool:
		r.wish.workers++
	case ChangeFlags:
		r.wish.changedFlags = true
	case ChangeInstanceType:
		r.wish.instanceType = "large"
	case Upgrade:
		version = newVersion
	case Refresh:
		return r.cluster.refresh(ctx)
	}
	err := r.cluster.edit(ctx, func(spec *v1.ClusterSpec) {
		r.wish.writeTo(spec)
		spec.Version = version
	})
	if err != nil {
		return err
	}
	switch r.history.Activity {
	case Restore:
		return r.restore(ctx, startSnapshot)
	case RestoreBeforeUpgrade:
		return r.restore(ctx, oldSnapshot)
	case Rotate:
		_, err = r.cluster.operate(ctx, v1.OperationSpec{Type: v1.OperationRotate, Keys: []v1.Key{v1.KeyAuthorities, v1.KeyEncryption, v1.KeyServiceAccount}})
	}
	return err
}

func (r *Run) restore(ctx context.Context, snapshot string) error {
	operation, err := r.cluster.operate(ctx, v1.OperationSpec{Type: v1.OperationRestore, Snapshot: snapshot})
	if err != nil {
		return err
	}
	r.lastRestore, r.dataLostSinceRestore, r.safety.restoreRequested = operation.Name, false, true
	return nil
}

// step counts one server step, and injects the faults that are due after it. The caller must hold mu.
func (r *Run) step(ctx context.Context) {
	r.steps++
	r.lastStep = r.cluster.Clock.Now()
	r.injectDue(context.WithoutCancel(ctx))
}

// ErrNotFired means that a fault of the history has not taken effect.
var ErrNotFired = errors.New("a fault has not fired")

// Poll does whatever is due. It returns nil once every fault has fired, the spec is valid, and the cluster has converged.
func (r *Run) Poll(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.injectDue(ctx)
	r.endFaults(ctx)
	r.helpWithoutQuorum(ctx)
	r.repeatRefusedRestore(ctx)
	r.helpInExceptions(ctx)
	unconverged := r.converged(ctx)
	if len(r.injected) < len(r.history.Faults) {
		next := r.history.Faults[len(r.injected)]
		// The server has nothing left to do, so no more steps will come.
		if unconverged == nil {
			r.inject(ctx, next)
		}
		return errors.Join(unconverged, fmt.Errorf("%w: %s", ErrNotFired, next.Variant))
	}
	for _, fault := range r.injected {
		if fault.firedAt.IsZero() {
			return errors.Join(unconverged, fmt.Errorf("%w: %s", ErrNotFired, fault.Variant))
		}
	}
	if unconverged == nil && len(r.wish.mistakes) > 0 {
		return errors.New("the spec is not corrected yet")
	}
	return unconverged
}

// Harms returns Slipway's violations of the safety invariants, and the errors of the Run itself.
func (r *Run) Harms() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return errors.Join(slices.Concat(r.safety.harms, r.errs)...)
}

// Progress describes the state of a Run.
type Progress struct {
	Steps int
	// LastStep is the time of the server's last step. LastEvent is the time of the last fault or operator action.
	LastStep, LastEvent time.Time
	// Helped is true if the faults have destroyed the quorum, and the operator has brought a member back or restored a snapshot.
	Helped bool
	// Exception is set if the operator had to intervene although there was a quorum.
	Exception Exception
}

// Progress returns the Run's current state.
func (r *Run) Progress() Progress {
	r.mu.Lock()
	defer r.mu.Unlock()
	return Progress{Steps: r.steps, LastStep: r.lastStep, LastEvent: r.lastEvent, Helped: r.helped, Exception: r.exception}
}

// event records a fault or an operator action.
func (r *Run) event(line string) {
	r.lastEvent = r.cluster.Clock.Now()
	r.note(">>> " + line)
}

func (r *Run) note(line string) {
	r.journal = append(r.journal, fmt.Sprintf("%9s step %3d  %s", r.cluster.Clock.Since(r.started).Round(100*time.Millisecond), r.steps, line))
}

func (r *Run) check(err error) {
	if err != nil {
		r.errs = append(r.errs, err)
	}
}

func (r *Run) view(read func(*simulation.Cluster)) {
	r.check(r.world.View(r.ref, func(c *simulation.Cluster) error {
		read(c)
		return nil
	}))
}

func (r *Run) change(edit func(*simulation.Cluster)) {
	r.check(r.world.Edit(r.ref, func(c *simulation.Cluster) error {
		edit(c)
		return nil
	}))
}
