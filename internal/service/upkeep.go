package service

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/controllers/policy"
	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/text/remedy"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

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
func (s *Service) Approve(ctx context.Context, cluster *v1.Cluster, hash string) (*unstructured.Unstructured, error) {
	plan, err := HeldPlan(cluster, hash)
	if err != nil {
		return nil, err
	}
	return s.annotate(ctx, "Cluster", cluster, map[string]string{v1.AnnotationApprovedPlan: plan.Hash})
}

// Retry retries everything that has failed in a cluster now.
func (s *Service) Retry(ctx context.Context, cluster *v1.Cluster) (*unstructured.Unstructured, error) {
	object, err := s.annotate(ctx, "Cluster", cluster, map[string]string{v1.AnnotationRetry: "true"})
	if err != nil {
		return nil, err
	}
	return object, s.RetryMachines(ctx, cluster.Namespace, cluster.Name)
}

// RetryMachines ends the backoff of the Machines, of one cluster or of all, whose driver has failed.
func (s *Service) RetryMachines(ctx context.Context, namespace, cluster string) error {
	machines, err := s.Caller.Machines(namespace).List(ctx, metav1.ListOptions{LabelSelector: strings.TrimSuffix(v1.LabelCluster+"="+cluster, "=")})
	if err != nil {
		return nil //nolint:nilerr // If the caller may not list them, they are retried when their backoff ends.
	}
	for _, m := range machines.Items {
		if conditions.Get(m.Status.Conditions, v1.ConditionReady).Reason == v1.ReasonError {
			_, patchErr := s.annotate(ctx, "Machine", &m, map[string]string{v1.AnnotationRetry: "true"})
			err = errors.Join(err, patchErr)
		}
	}
	return err
}

// Paused reports whether a Cluster, or the given part of it, is paused. Either may be nil.
func Paused(cluster *v1.Cluster, part metav1.Object) bool { return policy.Paused(cluster, part) }

// refusePaused refuses a request for a paused cluster, which would otherwise run unexpectedly when the pause ends.
func refusePaused(cluster *v1.Cluster) error {
	if policy.Paused(cluster, nil) {
		return Refuse(ErrState, "cluster %s is paused", cluster.Name)
	}
	return nil
}

// OpenOperation returns a cluster's unfinished Operation that matches, or nil.
func (s *Service) OpenOperation(ctx context.Context, namespace, cluster string, match func(v1.OperationSpec) bool) (*v1.Operation, error) {
	all, err := s.Caller.Operations(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for i, o := range all.Items {
		if o.Spec.ClusterName == cluster && !o.Status.Phase.Final() && match(o.Spec) {
			return &all.Items[i], nil
		}
	}
	return nil, nil
}

// Operate asks for an operation, unless the same is under way, so that a request which was interrupted can be repeated.
func (s *Service) Operate(ctx context.Context, namespace string, spec v1.OperationSpec) (*v1.Operation, error) {
	cluster, err := s.Cluster(ctx, namespace, spec.ClusterName)
	if err != nil {
		return nil, err
	}
	if err := refusePaused(cluster); err != nil {
		return nil, err
	}
	o, err := s.OpenOperation(ctx, namespace, spec.ClusterName, func(other v1.OperationSpec) bool { return equality.Semantic.DeepEqual(spec, other) })
	// Only a new restore ends one that keeps failing, as when the machine that it has seeded loses its data.
	if o != nil && spec.Type == v1.OperationRestore && strings.HasPrefix(o.Status.Message, v1.RetryingAfter) {
		o = nil
	}
	if o == nil && err == nil {
		meta := metav1.ObjectMeta{GenerateName: spec.ClusterName + "-" + strings.ToLower(string(spec.Type)) + "-"}
		o, err = s.Caller.Operations(namespace).Create(ctx, &v1.Operation{ObjectMeta: meta, Spec: spec}, metav1.CreateOptions{FieldManager: s.Manager})
	}
	if apierrors.IsInvalid(err) {
		err = refusal{ErrInvalid, err}
	}
	return o, err
}

// TakeSnapshot asks for a snapshot. With no name, it is named for the cluster and the time.
func (s *Service) TakeSnapshot(ctx context.Context, cluster *v1.Cluster, name string) (*v1.EtcdSnapshot, error) {
	name = cmp.Or(name, snapshot.NewName(cluster.Name, time.Now()))
	if err := snapshot.CheckName(name); err != nil {
		return nil, Invalid("name", err.Error())
	}
	if err := refusePaused(cluster); err != nil {
		return nil, err
	}
	// Taking a snapshot needs only the permission to create one.
	own, listErr := s.Snapshots(ctx, cluster)
	if listErr != nil && !apierrors.IsForbidden(listErr) {
		return nil, listErr
	}
	if slices.ContainsFunc(own, func(other v1.EtcdSnapshot) bool { return other.SnapshotName() == name }) {
		return nil, apierrors.NewAlreadyExists(v1.GroupVersion.WithResource("etcdsnapshots").GroupResource(), name)
	}
	resources, options := s.Caller.EtcdSnapshots(cluster.Namespace), metav1.CreateOptions{FieldManager: s.Manager}
	request := &v1.EtcdSnapshot{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1.EtcdSnapshotSpec{ClusterName: cluster.Name}}
	created, err := resources.Create(ctx, request, options)
	if !apierrors.IsAlreadyExists(err) || listErr != nil {
		return created, err
	}
	// Another cluster of the namespace has a snapshot of that name.
	request.Name, request.Spec.SnapshotName = snapshot.ResourceName(cluster.Name, name), name
	return resources.Create(ctx, request, options)
}

// Snapshots lists a cluster's snapshots, oldest first.
func (s *Service) Snapshots(ctx context.Context, cluster *v1.Cluster) ([]v1.EtcdSnapshot, error) {
	list, err := s.Caller.EtcdSnapshots(cluster.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return OldestFirst(slices.DeleteFunc(list.Items, func(s v1.EtcdSnapshot) bool { return s.Spec.ClusterName != cluster.Name })), nil
}

// OldestFirst sorts snapshots.
func OldestFirst(all []v1.EtcdSnapshot) []v1.EtcdSnapshot {
	slices.SortStableFunc(all, func(a, b v1.EtcdSnapshot) int {
		return cmp.Or(a.Status.TakenAt, &metav1.Time{}).Compare(cmp.Or(b.Status.TakenAt, &metav1.Time{}).Time)
	})
	return all
}

// Snapshot reads one of a cluster's snapshots, by its own name or that of its EtcdSnapshot.
func (s *Service) Snapshot(ctx context.Context, cluster *v1.Cluster, name string) (*v1.EtcdSnapshot, error) {
	resources := s.Caller.EtcdSnapshots(cluster.Namespace)
	found, err := resources.Get(ctx, snapshot.ResourceName(cluster.Name, name), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		found, err = resources.Get(ctx, name, metav1.GetOptions{})
	}
	if err == nil && found.Spec.ClusterName != cluster.Name {
		err = Refuse(ErrNotFound, "snapshot %s belongs to cluster %s", found.Name, found.Spec.ClusterName)
	}
	return found, err
}

// DeleteSnapshot has every copy of a snapshot deleted.
func (s *Service) DeleteSnapshot(ctx context.Context, found *v1.EtcdSnapshot) (*unstructured.Unstructured, error) {
	return s.annotate(ctx, "EtcdSnapshot", found, map[string]string{v1.AnnotationDeleteSnapshot: "true"})
}
