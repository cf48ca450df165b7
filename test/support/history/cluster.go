package history

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/clock"

	"slipway.dev/slipway/internal/kube/client"
	"slipway.dev/slipway/internal/service"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// Cluster is the operator's access to the Cluster of a history.
type Cluster struct {
	API       *client.Client
	Namespace string
	// Clock is the controllers' clock.
	Clock clock.PassiveClock
	// HealthCheck configures remediation for the control plane and the pool. Nil means the default.
	HealthCheck *v1.HealthCheck
}

// Prepare creates the cluster that a history starts from, which is Ready and has a snapshot. If upgraded is true, it also has a snapshot
// from before an upgrade, which RestoreBeforeUpgrade needs. await must return once its argument returns nil.
func (c Cluster) Prepare(ctx context.Context, shape Shape, upgraded bool, await func(func() error)) error {
	cluster := &v1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: Name}, Spec: v1.ClusterSpec{Version: startVersion}}
	if upgraded {
		cluster.Spec.Version = oldVersion
	}
	initialWish(shape, c.HealthCheck).writeTo(&cluster.Spec)
	if _, err := c.API.Clusters(c.Namespace).Create(ctx, cluster, metav1.CreateOptions{}); err != nil {
		return err
	}
	if upgraded {
		if err := c.takeSnapshot(ctx, oldSnapshot, await); err != nil {
			return err
		}
		if err := c.edit(ctx, func(spec *v1.ClusterSpec) { spec.Version = startVersion }); err != nil {
			return err
		}
	}
	return c.takeSnapshot(ctx, startSnapshot, await)
}

func (c Cluster) takeSnapshot(ctx context.Context, name string, await func(func() error)) error {
	await(func() error {
		_, err := c.ready(ctx)
		return err
	})
	snapshots := c.API.EtcdSnapshots(c.Namespace)
	request := &v1.EtcdSnapshot{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1.EtcdSnapshotSpec{ClusterName: Name}}
	if _, err := snapshots.Create(ctx, request, metav1.CreateOptions{}); err != nil {
		return err
	}
	await(func() error {
		taken, err := snapshots.Get(ctx, name, metav1.GetOptions{})
		if err == nil && taken.Status.Phase != v1.OperationSucceeded {
			return fmt.Errorf("the snapshot %s is %s: %s", name, taken.Status.Phase, taken.Status.Message)
		}
		return err
	})
	return nil
}

// Outdated returns nil once the Cluster's status offers a refresh.
func (c Cluster) Outdated(ctx context.Context) error {
	_, err := c.refreshID(ctx)
	return err
}

func (c Cluster) refreshID(ctx context.Context) (string, error) {
	cluster, err := c.ready(ctx)
	if err != nil {
		return "", err
	}
	defaults := cluster.Status.Defaults
	if defaults == nil || defaults.RefreshID == "" {
		return "", fmt.Errorf("the cluster offers no refresh: %+v", defaults)
	}
	return defaults.RefreshID, nil
}

// refresh sets the annotation that `slipway upgrade --refresh` sets.
func (c Cluster) refresh(ctx context.Context) error {
	id, err := c.refreshID(ctx)
	if err != nil {
		return err
	}
	patch := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: %q}}}`, v1.AnnotationRefresh, id)
	_, err = c.API.Clusters(c.Namespace).Patch(ctx, Name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

func (c Cluster) get(ctx context.Context) (*v1.Cluster, error) {
	return c.API.Clusters(c.Namespace).Get(ctx, Name, metav1.GetOptions{})
}

// ready returns the Cluster, with an error unless its status is current and Ready.
func (c Cluster) ready(ctx context.Context) (*v1.Cluster, error) {
	cluster, err := c.get(ctx)
	if err == nil && (cluster.Status.Phase != v1.ClusterReady || cluster.Status.ObservedGeneration != cluster.Generation) {
		err = fmt.Errorf("the cluster is %s: %s", cluster.Status.Phase, cluster.Status.Message)
	}
	return cluster, err
}

func (c Cluster) edit(ctx context.Context, change func(*v1.ClusterSpec)) error {
	backoff := retry.DefaultRetry
	// An edit can happen while a server step is blocked, so it must not wait for time to pass.
	backoff.Steps, backoff.Duration = 100, 0
	return retry.RetryOnConflict(backoff, func() error {
		cluster, err := c.get(ctx)
		if err != nil {
			return err
		}
		change(&cluster.Spec)
		_, err = c.API.Clusters(c.Namespace).Update(ctx, cluster, metav1.UpdateOptions{})
		return err
	})
}

// operate creates an Operation like the CLI and the UI do, and does not wait for it.
func (c Cluster) operate(ctx context.Context, spec v1.OperationSpec) (*v1.Operation, error) {
	spec.ClusterName = Name
	frontEnd := &service.Service{Caller: c.API, Manager: "test"}
	return frontEnd.Operations().Request(ctx, c.Namespace, spec)
}

func (c Cluster) machines(ctx context.Context) ([]v1.Machine, error) {
	list, err := c.API.Machines(c.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

func (c Cluster) operations(ctx context.Context) ([]v1.Operation, error) {
	list, err := c.API.Operations(c.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}
