package service

import (
	"context"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/controllers/policy"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// Operations requests restores and rotations.
type Operations struct{ writer }

// refusePaused refuses a request for a paused cluster, which would otherwise run unexpectedly when the pause ends.
func refusePaused(cluster *v1.Cluster) error {
	if policy.Paused(cluster, nil) {
		return Refuse(ErrState, "cluster %s is paused", cluster.Name)
	}
	return nil
}

// Open returns a cluster's unfinished Operation that matches, or nil.
func (o Operations) Open(ctx context.Context, namespace, cluster string, match func(v1.OperationSpec) bool) (*v1.Operation, error) {
	all, err := o.caller.Operations(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for i, operation := range all.Items {
		if operation.Spec.ClusterName == cluster && !operation.Status.Phase.Final() && match(operation.Spec) {
			return &all.Items[i], nil
		}
	}
	return nil, nil
}

// Request asks for an operation, unless the same is under way, so that a request which was interrupted can be repeated.
func (o Operations) Request(ctx context.Context, namespace string, spec v1.OperationSpec) (*v1.Operation, error) {
	cluster, err := getCluster(ctx, o.caller, namespace, spec.ClusterName)
	if err != nil {
		return nil, err
	}
	if err := refusePaused(cluster); err != nil {
		return nil, err
	}
	operation, err := o.Open(ctx, namespace, spec.ClusterName, func(other v1.OperationSpec) bool { return equality.Semantic.DeepEqual(spec, other) })
	// Only a new restore ends one that keeps failing, as when the machine that it has seeded loses its data.
	if operation != nil && spec.Type == v1.OperationRestore && strings.HasPrefix(operation.Status.Message, v1.RetryingAfter) {
		operation = nil
	}
	if operation == nil && err == nil {
		meta := metav1.ObjectMeta{GenerateName: spec.ClusterName + "-" + strings.ToLower(string(spec.Type)) + "-"}
		operation, err = o.caller.Operations(namespace).Create(ctx, &v1.Operation{ObjectMeta: meta, Spec: spec}, metav1.CreateOptions{FieldManager: o.manager})
	}
	if apierrors.IsInvalid(err) {
		err = refusal{ErrInvalid, err}
	}
	return operation, err
}
