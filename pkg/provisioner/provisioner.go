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
	"time"

	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"

	"slipway.dev/slipway/internal/controllers/fleet"
	"slipway.dev/slipway/internal/driverargs"
	"slipway.dev/slipway/internal/lifecycle"
	"slipway.dev/slipway/internal/workload"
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
	// blocked is true while the engine cannot go on until some machine recovers or goes.
	blocked bool
	// warning is the last that the engine gave.
	warning string
	// removeFailure spaces the calls to a driver that fails to remove something.
	removeFailure *store.Failure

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
			// One that has state and has lost its ID gets that one back. Until then its parts do nothing.
			if c.Status.Driver == "" {
				driverargs.EnsureID(&c.ObjectMeta)
			}
		},
		Change: p.handler((*pass).change),
		Remove: p.handler((*pass).remove),
		Gone: func(namespace, name string) {
			p.memos.Delete(namespace + "/" + name)
			p.workloads.Forget(namespace, name)
			expiry.DeletePartialMatch(prometheus.Labels{"namespace": namespace, "cluster": name})
		},
	})
	watchPart(r, r.Machines, func(o *v1.Machine) string { return o.Spec.ClusterName })
	watchPart(r, r.MachineSets, func(o *v1.MachineSet) string { return o.Spec.ClusterName })
	watchPart(r, r.MachineDeployments, func(o *v1.MachineDeployment) string { return o.Spec.ClusterName })
	watchPart(r, r.ControlPlanes, func(o *v1.ControlPlane) string { return o.Spec.ClusterName })
	watchPart(r, r.EtcdSnapshots, func(o *v1.EtcdSnapshot) string { return o.Spec.ClusterName })
	watchPart(r, r.Operations, func(o *v1.Operation) string { return o.Spec.ClusterName })
	p.labelRequests()
	p.workloads.WatchNodes(func(cluster drivers.Ref, _ string) { r.Clusters.Enqueue(cluster.Namespace, cluster.Name) })
	r.Secrets.Watch(func(namespace, name string) {
		for _, cluster := range r.Clusters.InNamespace(namespace) {
			if slices.Contains(secretsOf(cluster), name) || slices.ContainsFunc(r.Machines.InCluster(namespace, cluster.Name), func(m *v1.Machine) bool { return m.Spec.Bootstrap.Secret == name }) {
				r.Clusters.Enqueue(namespace, cluster.Name)
			}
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

func secretsOf(cluster *v1.Cluster) []string {
	names := []string{v1.KubeconfigSecretName(cluster.Name), cluster.Spec.Engine.CredentialSecret}
	if names = append(names, snapshotKeyName(cluster)); cluster.Spec.Snapshots != nil && cluster.Spec.Snapshots.S3 != nil {
		names = append(names, cluster.Spec.Snapshots.S3.CredentialSecret)
	}
	for _, registry := range cluster.Spec.Registries {
		names = append(names, registry.CredentialSecret)
	}
	for _, addon := range cluster.Spec.Addons {
		names = append(names, addon.Secret)
	}
	for _, config := range cluster.Spec.Machines() {
		names = append(names, config.CredentialSecret)
	}
	return names
}

func (p *Provisioner) env() fleet.Env {
	return fleet.Env{Runtime: p.runtime, Drivers: p.drivers, Clock: p.clock}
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
			s.report(before, err)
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
