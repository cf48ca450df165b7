package service

import (
	"cmp"
	"context"
	"errors"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/controllers/policy"
	"slipway.dev/slipway/internal/kube/client"
	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/text/remedy"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// Clusters reads clusters, upgrades them, and releases the work that they hold back.
type Clusters struct{ proposer }

// Get reads a Cluster.
func (c Clusters) Get(ctx context.Context, namespace, name string) (*v1.Cluster, error) {
	return getCluster(ctx, c.caller, namespace, name)
}

func getCluster(ctx context.Context, from *client.Client, namespace, name string) (*v1.Cluster, error) {
	cluster, err := from.Clusters(namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		err = cmp.Or(Installed(from), Refuse(ErrNotFound, "there is no cluster %q in namespace %s; `slipway get -A` lists all", name, namespace))
	}
	return cluster, err
}

// HeldPlan returns the plan that waits for approval. If a hash is given, it must be that plan's.
func HeldPlan(cluster *v1.Cluster, hash string) (*v1.Plan, error) {
	switch plan := cluster.Status.Plan; {
	case plan == nil || !cluster.NeedsApproval():
		return nil, Refuse(ErrState, "cluster %s has nothing that waits for approval", cluster.Name)
	case hash != "" && hash != plan.Hash:
		return nil, Refuse(ErrConflict, "the plan of cluster %s is %s by now; `%s` shows it",
			cluster.Name, plan.Hash, remedy.Command(cluster.Namespace, "why", cluster.Name))
	default:
		return plan, nil
	}
}

// Approve lets the plan of a hash be carried out.
func (c Clusters) Approve(ctx context.Context, cluster *v1.Cluster, hash string) (*unstructured.Unstructured, error) {
	plan, err := HeldPlan(cluster, hash)
	if err != nil {
		return nil, err
	}
	return c.annotate(ctx, "Cluster", cluster, map[string]string{v1.AnnotationApprovedPlan: plan.Hash})
}

// Retry retries everything that has failed in a cluster now.
func (c Clusters) Retry(ctx context.Context, cluster *v1.Cluster) (*unstructured.Unstructured, error) {
	object, err := c.annotate(ctx, "Cluster", cluster, map[string]string{v1.AnnotationRetry: "true"})
	if err != nil {
		return nil, err
	}
	return object, c.RetryMachines(ctx, cluster.Namespace, cluster.Name)
}

// RetryMachines ends the backoff of the Machines, of one cluster or of all, whose driver has failed.
func (c Clusters) RetryMachines(ctx context.Context, namespace, cluster string) error {
	machines, err := c.caller.Machines(namespace).List(ctx, metav1.ListOptions{LabelSelector: strings.TrimSuffix(v1.LabelCluster+"="+cluster, "=")})
	if err != nil {
		return nil //nolint:nilerr // If the caller may not list them, they are retried when their backoff ends.
	}
	for _, m := range machines.Items {
		if conditions.Get(m.Status.Conditions, v1.ConditionReady).Reason == v1.ReasonError {
			_, patchErr := c.annotate(ctx, "Machine", &m, map[string]string{v1.AnnotationRetry: "true"})
			err = errors.Join(err, patchErr)
		}
	}
	return err
}

// Paused reports whether a Cluster, or the given part of it, is paused. Either may be nil.
func Paused(cluster *v1.Cluster, part metav1.Object) bool { return policy.Paused(cluster, part) }
