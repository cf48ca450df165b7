// Package provisioner is the Cluster controller. It resolves a Cluster into a
// configuration and a membership, and calls the cluster's engine only when one
// of them differs from what was applied.
package provisioner

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"

	"slipway.dev/slipway/internal/controllers/machinegroup"
	"slipway.dev/slipway/internal/controllers/references"
	"slipway.dev/slipway/internal/controllers/waits"
	"slipway.dev/slipway/internal/drivers/driverargs"
	"slipway.dev/slipway/internal/kube/lifecycle"
	"slipway.dev/slipway/internal/kube/workload"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/store"
)

// Options are what the provisioner works with.
type Options struct {
	Runtime   *lifecycle.Runtime
	Drivers   *drivers.Registry
	Workloads *workload.Pool
	// Clock times backoff and maintenance.
	Clock clock.PassiveClock
}

// Provisioner handles Clusters.
type Provisioner struct {
	runtime   *lifecycle.Runtime
	drivers   *drivers.Registry
	workloads *workload.Pool
	clock     clock.PassiveClock
	store     *store.Store
	// memos maps namespace/name to a *memo.
	memos sync.Map
}

// memo is what this process remembers of a cluster. Losing it costs one round of checks.
type memo struct {
	infrastructureChecked time.Time
	// nextMaintain is when the engine is next asked to put back what drifted.
	nextMaintain    time.Time
	maintainProblem string
	// maintainFailure is set if that problem is an error.
	maintainFailure *store.Failure
	// maintainBy is when the engine has asked for that at the latest, or zero.
	maintainBy time.Time
	// maintenanceDue is what the last observation said. Only its turning true brings maintenance forward, so that cannot spin.
	maintenanceDue bool
	// engineWaits are those of the engine's last result.
	engineWaits []v1.Wait
	recentWaits waits.Recent
	// seen is the last observation.
	seen   drivers.Observation
	seenAt time.Time
	// blocked is true while the engine cannot go on until some machine recovers or goes.
	blocked bool
	// warning is the last that the engine gave.
	warning string
	// removeFailure spaces the calls to a driver that fails to remove something.
	removeFailure *store.Failure
	barrier       barrier
	// renderings are by addon.
	renderings map[string]*rendering
	calm       *calm
	// stateVersion is that of the state Secret as the last pass left it, and watchedVersion the last that its watch has brought.
	stateVersion   string
	watchedVersion atomic.Pointer[string]

	mu sync.Mutex
	// passes counts the passes, and quiet is true if the last one had nothing new to report.
	passes int
	quiet  bool
}

func newProvisioner(o Options) *Provisioner {
	return &Provisioner{runtime: o.Runtime, drivers: o.Drivers, workloads: o.Workloads, clock: o.Clock, store: store.New(o.Runtime.Client.Kube.CoreV1())}
}

// Register adds the provisioner to a Runtime.
func Register(options Options) *Provisioner {
	r := options.Runtime
	p := newProvisioner(options)
	r.Clusters.Handle(lifecycle.Handlers[*v1.Cluster]{
		Prepare: func(c *v1.Cluster) {
			c.MarkAdopted()
			disableGitOpsPruning(&c.ObjectMeta)
			// One that has state and has lost its ID gets that one back. Until then its parts do nothing.
			if c.Status.Driver == "" {
				driverargs.EnsureID(&c.ObjectMeta)
			}
		},
		Change: p.handler((*pass).change),
		Remove: p.handler((*pass).remove),
		Glance: p.glance, Progress: onlyProgress, Unbegun: unbegun,
		Gone: func(namespace, name string) {
			p.memos.Delete(namespace + "/" + name)
			p.workloads.Forget(namespace, name)
		},
	})
	watchPart(r, r.Machines, func(o *v1.Machine) string { return o.Spec.ClusterName })
	watchPart(r, r.MachineSets, func(o *v1.MachineSet) string { return o.Spec.ClusterName })
	watchPart(r, r.MachineDeployments, func(o *v1.MachineDeployment) string { return o.Spec.ClusterName })
	watchPart(r, r.ControlPlanes, func(o *v1.ControlPlane) string { return o.Spec.ClusterName })
	watchPart(r, r.EtcdSnapshots, func(o *v1.EtcdSnapshot) string { return o.Spec.ClusterName })
	watchPart(r, r.Operations, func(o *v1.Operation) string { return o.Spec.ClusterName })
	p.labelRequests()
	p.watchConfigMaps()
	p.watchState()
	p.workloads.WatchNodes(func(cluster drivers.Ref, _ string) { r.Clusters.Enqueue(cluster.Namespace, cluster.Name) })
	naming := r.Clusters.Index("secret", func(c *v1.Cluster) []string { return references.Of(c).Secrets })
	bootstrapped := r.Machines.Index("bootstrap", func(m *v1.Machine) []string { return []string{m.Spec.Bootstrap.Secret} })
	r.Secrets.Watch(func(namespace, name string) {
		for _, cluster := range naming(namespace, name) {
			r.Clusters.Enqueue(namespace, cluster.Name)
		}
		for _, m := range bootstrapped(namespace, name) {
			r.Clusters.Enqueue(namespace, m.Spec.ClusterName)
		}
	})
	// Settings are pinned at the first apply, so a change matters only to clusters that have had none.
	r.Settings.Watch(func(_, _ *v1.Setting) {
		for _, cluster := range r.Clusters.List() {
			if cluster.Status.AppliedSpecHash == "" {
				r.Clusters.Enqueue(cluster.Namespace, cluster.Name)
			}
		}
	})
	return p
}

func watchPart[T lifecycle.Object](r *lifecycle.Runtime, kind *lifecycle.Kind[T], cluster func(T) string) {
	kind.Watch(func(before, after T) {
		part := cmp.Or(after, before)
		r.Clusters.Enqueue(part.GetNamespace(), cluster(part))
	})
}

func (p *Provisioner) env() machinegroup.Env {
	return machinegroup.Env{Runtime: p.runtime, Drivers: p.drivers, Clock: p.clock}
}

func (p *Provisioner) memo(cluster metav1.Object) *memo {
	found, _ := p.memos.LoadOrStore(cluster.GetNamespace()+"/"+cluster.GetName(), &memo{})
	return found.(*memo)
}

func (p *Provisioner) handler(run func(*pass, context.Context) error) func(context.Context, *v1.Cluster) (lifecycle.Result, error) {
	return func(ctx context.Context, cluster *v1.Cluster) (lifecycle.Result, error) {
		before := cluster.Status.DeepCopy()
		s := &pass{Provisioner: p, cluster: cluster, memo: p.memo(cluster), now: p.clock.Now()}
		err := s.secrets.Error(run(s, ctx))
		if !s.removed {
			s.report(ctx, before, err)
			s.settle(err)
		}
		s.memo.mu.Lock()
		defer s.memo.mu.Unlock()
		s.memo.passes++
		s.memo.quiet = reflect.DeepEqual(before, &cluster.Status)
		return lifecycle.Result{After: s.after, Removed: s.removed}, err
	}
}

// CaughtUp reports whether every Cluster's status has been written by this
// process, or confirmed by it, and so is no longer that of a server before it.
func (p *Provisioner) CaughtUp() bool {
	return !slices.ContainsFunc(p.runtime.Clusters.List(), func(cluster *v1.Cluster) bool {
		m := p.memo(cluster)
		m.mu.Lock()
		defer m.mu.Unlock()
		return cluster.DeletionTimestamp == nil && !m.quiet && m.passes < 2
	})
}
