package machinegroup

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"slipway.dev/slipway/internal/kube/lifecycle"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

const (
	// AnnotationRevision numbers a pool's MachineSets in the order in which their templates were last rolled out.
	AnnotationRevision = "slipway.dev/revision"
	// AnnotationRetired keeps a MachineSet from replacing the Machines that are deleted.
	AnnotationRetired = "slipway.dev/retired"
)

// Belong labels an object with its cluster's name, and makes the Cluster its owner if it has none.
func Belong(e Env, part *metav1.ObjectMeta, clusterName string) {
	metav1.SetMetaDataLabel(part, v1.LabelCluster, clusterName)
	cluster, ok := e.Clusters.Get(part.Namespace, clusterName)
	if ok && len(part.OwnerReferences) == 0 && cluster.DeletionTimestamp == nil && cluster.Status.Driver != "" {
		part.OwnerReferences = []metav1.OwnerReference{{
			APIVersion: v1.GroupVersion.String(), Kind: "Cluster", Name: cluster.Name, UID: cluster.UID, BlockOwnerDeletion: new(true),
		}}
	}
}

// EnqueueClaimants enqueues the controller of a changed object or, for an orphan, every owner that could adopt it.
func EnqueueClaimants[Owner, Part lifecycle.Object](owners *lifecycle.Kind[Owner], kind, cluster string, before, after Part) {
	var none Part
	for _, part := range []Part{before, after} {
		if part == none {
			continue
		}
		if name := ControllerName(part, kind); name != "" {
			owners.Enqueue(part.GetNamespace(), name)
		} else if metav1.GetControllerOfNoCopy(part) == nil {
			for _, owner := range owners.InCluster(part.GetNamespace(), cluster) {
				owners.Enqueue(owner.GetNamespace(), owner.GetName())
			}
		}
	}
}

// Claim returns the objects that an owner controls. It first adopts the orphans that match the owner's selector,
// and releases the objects that no longer match.
func Claim[Owner, Part lifecycle.Object](ctx context.Context, e Env, owners *lifecycle.Kind[Owner], owner Owner, kind string,
	selector metav1.LabelSelector, parts *lifecycle.Kind[Part], cluster string,
) (claimed []Part, err error) {
	matcher, err := metav1.LabelSelectorAsSelector(&selector)
	if err != nil {
		return nil, err
	}
	for _, part := range parts.InCluster(owner.GetNamespace(), cluster) {
		matches := !matcher.Empty() && matcher.Matches(labels.Set(part.GetLabels()))
		own, deleting := metav1.IsControlledBy(part, owner), part.GetDeletionTimestamp() != nil
		if own && (matches || deleting) {
			claimed = append(claimed, part)
			continue
		}
		if !own && (!matches || deleting || metav1.GetControllerOfNoCopy(part) != nil) {
			continue
		}
		part = part.DeepCopyObject().(Part)
		references := slices.DeleteFunc(part.GetOwnerReferences(), func(r metav1.OwnerReference) bool { return r.UID == owner.GetUID() })
		event := "Released"
		if !own {
			// Read the owner from the API server. If it is being deleted, the garbage collector would delete what it adopts.
			fresh, err := owners.Fetch(ctx, owner.GetNamespace(), owner.GetName())
			if err != nil || fresh.GetUID() != owner.GetUID() || fresh.GetDeletionTimestamp() != nil {
				return nil, errors.Join(fmt.Errorf("%s %s may have been deleted, so it adopts nothing", kind, owner.GetName()), err)
			}
			references = slices.DeleteFunc(references, func(r metav1.OwnerReference) bool { return r.Kind == "Cluster" })
			references = append(references, *metav1.NewControllerRef(owner, v1.GroupVersion.WithKind(kind)))
			event = "Adopted"
		}
		part.SetOwnerReferences(references)
		if part, err = parts.Update(ctx, part); err != nil {
			return nil, err
		}
		e.Events.Event(owner, corev1.EventTypeNormal, event, event+" "+part.GetName())
		if !own {
			claimed = append(claimed, part)
		}
	}
	return claimed, nil
}
