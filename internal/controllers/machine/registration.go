package machine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/internal/controllers/policy"
	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/kube/lifecycle"
	"slipway.dev/slipway/internal/kube/workload"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// admitEvery is how often an unchanged allowlist is applied again, in case someone has edited it.
const admitEvery = 10 * time.Minute

// registrar maintains each cluster's allowlist of kubelets that may register, which has one entry for each Machine.
// A certificate cannot be revoked, so without it the kubelet of a deleted machine could join again and be given pods.
type registrar struct {
	*controller
	queue *lifecycle.Queue
	// lists maps a Cluster's namespace/name to its *admittedList.
	lists sync.Map
}

// admittedList is the allowlist last applied to a cluster. Its lock keeps an older list from overwriting a newer one.
type admittedList struct {
	sync.Mutex
	names []string
}

func newRegistrar(c *controller) *registrar {
	r := &registrar{controller: c}
	r.queue = c.NewQueue("registration", r.reconcile)
	c.Machines.Watch(func(before, after *v1.Machine) {
		if m := cmp.Or(after, before); mayRegister(before) != mayRegister(after) {
			r.queue.Enqueue(m.Namespace, m.Spec.ClusterName)
		}
	})
	c.Clusters.Watch(func(before, after *v1.Cluster) {
		if before == nil || after == nil || before.Status.Phase != after.Status.Phase ||
			before.Status.APIEndpoint != after.Status.APIEndpoint || before.Status.Operation != after.Status.Operation {
			cluster := cmp.Or(after, before)
			r.queue.Enqueue(cluster.Namespace, cluster.Name)
		}
	})
	// A cluster that becomes reachable again may have been restored from a snapshot with an older allowlist.
	c.Workloads.WatchNodes(func(cluster drivers.Ref, node string) {
		if node == "" {
			r.queue.Enqueue(cluster.Namespace, cluster.Name)
		}
	})
	return r
}

// mayRegister returns true until a Machine has been both deleted and drained. It returns false for nil.
func mayRegister(m *v1.Machine) bool {
	return m != nil && (m.DeletionTimestamp == nil || !conditions.True(m.Status.Conditions, v1.ConditionDrained))
}

func (r *registrar) reconcile(ctx context.Context, namespace, name string) (lifecycle.Result, error) {
	cluster, ok := r.Clusters.Get(namespace, name)
	if !ok || cluster.DeletionTimestamp != nil {
		r.lists.Delete(namespace + "/" + name)
		return lifecycle.Result{}, nil
	}
	if policy.Paused(cluster, nil) || !r.issuesCertificates(cluster) {
		return lifecycle.Result{}, nil
	}
	err := r.admit(ctx, cluster, true)
	if errors.Is(err, workload.ErrUnreachable) {
		return lifecycle.Result{After: pollInterval / 10}, nil
	}
	if _, refused := errors.AsType[*apierrors.StatusError](err); refused {
		r.Events.Event(cluster, corev1.EventTypeWarning, "RegistrationPolicyFailed", err.Error())
	}
	return lifecycle.Result{After: admitEvery}, err
}

// issuesCertificates reports whether the kubelets get their certificates from Slipway's own engine.
func (r *registrar) issuesCertificates(cluster *v1.Cluster) bool {
	engine, err := r.Drivers.Engine(cluster.Spec.Engine.Driver)
	_, plugin := engine.(drivers.Forwarder)
	return err == nil && !plugin && engine.Info().Machines == drivers.MachinesRequired
}

// admit applies a cluster's allowlist if it has changed, or if always is set.
func (r *registrar) admit(ctx context.Context, cluster *v1.Cluster, always bool) error {
	client, err := r.workload(ctx, cluster)
	if errors.Is(err, errNoAPI) || !r.issuesCertificates(cluster) {
		return nil
	}
	if err == nil {
		// The Node cache fails fast while the cluster is unreachable, and triggers a reconcile when it is back.
		_, err = client.Node(ctx, "")
	}
	if err != nil {
		return err
	}
	found, _ := r.lists.LoadOrStore(cluster.Namespace+"/"+cluster.Name, &admittedList{})
	applied := found.(*admittedList)
	applied.Lock()
	defer applied.Unlock()
	var names []string
	for _, m := range r.Machines.InCluster(cluster.Namespace, cluster.Name) {
		if mayRegister(m) {
			names = append(names, m.Name)
		}
	}
	if !always && applied.names != nil && slices.Equal(names, applied.names) {
		return nil
	}
	applied.names = nil
	if err := client.AdmitNodes(ctx, names); err != nil {
		return fmt.Errorf("tell the cluster which kubelets may register: %w", err)
	}
	applied.names = names
	return nil
}
