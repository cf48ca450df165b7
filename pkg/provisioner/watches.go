package provisioner

import (
	"cmp"
	"context"
	"fmt"

	"slipway.dev/slipway/internal/controllers/machinegroup"
	"slipway.dev/slipway/internal/controllers/references"
	"slipway.dev/slipway/internal/kube/lifecycle"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// watchInputs enqueues a Cluster when something changes that its reconcile reads.
func watchInputs(options Options) {
	r := options.Runtime
	watchOwned(r, r.Machines, func(o *v1.Machine) string { return o.Spec.ClusterName })
	watchOwned(r, r.MachineSets, func(o *v1.MachineSet) string { return o.Spec.ClusterName })
	watchOwned(r, r.MachineDeployments, func(o *v1.MachineDeployment) string { return o.Spec.ClusterName })
	watchOwned(r, r.ControlPlanes, func(o *v1.ControlPlane) string { return o.Spec.ClusterName })
	watchOwned(r, r.EtcdSnapshots, func(o *v1.EtcdSnapshot) string { return o.Spec.ClusterName })
	watchOwned(r, r.Operations, func(o *v1.Operation) string { return o.Spec.ClusterName })
	options.Workloads.WatchNodes(func(cluster drivers.Ref, _ string) { r.Clusters.Enqueue(cluster.Namespace, cluster.Name) })

	byConfigMap := r.Clusters.Index("configmap", func(c *v1.Cluster) []string { return references.Of(c).ConfigMaps })
	r.ConfigMaps.Watch(func(namespace, name string) {
		for _, cluster := range byConfigMap(namespace, name) {
			r.Clusters.Enqueue(namespace, cluster.Name)
		}
	})
	bySecret := r.Clusters.Index("secret", func(c *v1.Cluster) []string { return references.Of(c).Secrets })
	byBootstrapSecret := r.Machines.Index("bootstrap", func(m *v1.Machine) []string { return []string{m.Spec.Bootstrap.Secret} })
	r.Secrets.Watch(func(namespace, name string) {
		for _, cluster := range bySecret(namespace, name) {
			r.Clusters.Enqueue(namespace, cluster.Name)
		}
		for _, m := range byBootstrapSecret(namespace, name) {
			r.Clusters.Enqueue(namespace, m.Spec.ClusterName)
		}
	})
	// Defaults are locked at the first apply, so a changed setting matters only to clusters that have had none.
	r.Settings.Watch(func(_, _ *v1.Setting) {
		for _, cluster := range r.Clusters.List() {
			if cluster.Status.AppliedSpecHash == "" {
				r.Clusters.Enqueue(cluster.Namespace, cluster.Name)
			}
		}
	})
}

func watchOwned[T lifecycle.Object](r *lifecycle.Runtime, kind *lifecycle.Kind[T], cluster func(T) string) {
	kind.Watch(func(before, after T) {
		object := cmp.Or(after, before)
		r.Clusters.Enqueue(object.GetNamespace(), cluster(object))
	})
}

// handleRequests ties Operations and EtcdSnapshots to their Cluster, whose reconciles do the rest.
func handleRequests(options Options) {
	r := options.Runtime
	env := machinegroup.Env{Runtime: r, Drivers: options.Drivers, Clock: options.Clock}
	awaitCluster := func(namespace, cluster string, phase *v1.OperationPhase, message *string) (lifecycle.Result, error) {
		if _, exists := r.Clusters.Get(namespace, cluster); !exists && *phase == "" {
			*phase = v1.OperationPending
			*message = fmt.Sprintf("waiting for Cluster %s to exist", cluster)
		}
		return lifecycle.Result{}, nil
	}
	r.Operations.Handle(lifecycle.Handlers[*v1.Operation]{
		Prepare: func(o *v1.Operation) { machinegroup.Belong(env, &o.ObjectMeta, o.Spec.ClusterName) },
		Change: func(_ context.Context, o *v1.Operation) (lifecycle.Result, error) {
			return awaitCluster(o.Namespace, o.Spec.ClusterName, &o.Status.Phase, &o.Status.Message)
		},
	})
	r.EtcdSnapshots.Handle(lifecycle.Handlers[*v1.EtcdSnapshot]{
		Prepare: func(o *v1.EtcdSnapshot) { machinegroup.Belong(env, &o.ObjectMeta, o.Spec.ClusterName) },
		Change: func(_ context.Context, o *v1.EtcdSnapshot) (lifecycle.Result, error) {
			return awaitCluster(o.Namespace, o.Spec.ClusterName, &o.Status.Phase, &o.Status.Message)
		},
	})
}
