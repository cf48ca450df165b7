package helm

import (
	"encoding/json"
	"fmt"
	"slices"

	releasev1 "helm.sh/helm/v4/pkg/release/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/util/retry"

	"slipway.dev/slipway/internal/kube/applyset"
	"slipway.dev/slipway/internal/kube/applyset/prune"
	"slipway.dev/slipway/internal/kube/workload"
)

// The metadata with which Helm marks the objects of a release.
const (
	labelManagedBy      = "app.kubernetes.io/managed-by"
	annotationName      = "meta.helm.sh/release-name"
	annotationNamespace = "meta.helm.sh/release-namespace"
)

// annotationClaimed marks an object that existed before it belonged to its release.
const annotationClaimed = "slipway.dev/claimed"

// ownerOf returns the release that an object belongs to, or the zero value.
func ownerOf(object metav1.Object) Ref {
	return Ref{Name: object.GetAnnotations()[annotationName], Namespace: object.GetAnnotations()[annotationNamespace]}
}

func foreignRelease(r Ref) error {
	return foreignError{fmt.Errorf("a Helm release %s exists, and Slipway did not install it", r)}
}

func markOwned(object *unstructured.Unstructured, r Ref) {
	object.SetLabels(labels.Merge(object.GetLabels(), map[string]string{labelManagedBy: "Helm"}))
	object.SetAnnotations(labels.Merge(object.GetAnnotations(), map[string]string{annotationName: r.Name, annotationNamespace: r.Namespace}))
}

func appliedAsManifest(live *unstructured.Unstructured) bool {
	return slices.ContainsFunc(live.GetManagedFields(), prune.AppliedBySlipway)
}

// admit refuses a revision that has an object which the release may not have. It takes the place of Helm's own check,
// which would also refuse the objects that move into the chart from a manifest, or from a release that is being uninstalled.
func (s *session) admit(revision *releasev1.Release) error {
	described, err := s.describe(revision)
	if err != nil {
		return err
	}
	s.result.Rendered = &Rendered{Deployed: *described}
	s.report(Progress{Message: fmt.Sprintf("revision %d is being applied", revision.Version)})
	objects, err := workload.ParseObjects(described.Manifest)
	if err != nil {
		return err
	}
	// An object that the release already has stays its own if someone has removed Helm's marks from it.
	known := map[string]bool{}
	if s.Previous != nil {
		previous, _ := workload.ParseObjects(s.Previous.Manifest)
		for _, object := range previous {
			known[workload.RefOf(object).Key()] = true
		}
	}
	for _, object := range objects {
		ref := workload.RefOf(object)
		if reason, reserved := s.Reserved[ref.Key()]; reserved {
			return fmt.Errorf("%s %s", ref, reason)
		}
		live, err := s.cluster.Get(s.ctx, ref)
		if err != nil {
			return fmt.Errorf("read %s: %w", ref, err)
		}
		if live == nil || appliedAsManifest(live) || known[ref.Key()] {
			continue
		}
		switch owner := ownerOf(live); {
		case owner == s.Ref, slices.Contains(s.Leaving, owner):
		case s.OfOthers[ref.Key()] != "":
			return fmt.Errorf("%s is also in addon %s", ref, s.OfOthers[ref.Key()])
		case s.TakeOver:
		case owner != Ref{}:
			return foreignError{fmt.Errorf("%s exists, and belongs to the release %s", ref, owner)}
		default:
			return foreignError{fmt.Errorf("%s exists, and belongs to no Helm release", ref)}
		}
	}
	return s.applyCRDs(s.crdUpdates)
}

// claim makes an existing object the release's own, and changes none of its content. Helm becomes the manager of the fields that a manifest has set,
// so that an upgrade can remove them. An object that neither Slipway nor Helm has created is marked to be kept.
func (s *session) claim(live *unstructured.Unstructured) error {
	if ownerOf(live) == s.Ref && !appliedAsManifest(live) {
		return nil
	}
	client, err := dynamic.NewForConfig(s.access.config)
	if err != nil {
		return err
	}
	ref := workload.RefOf(live)
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		live, err := s.cluster.Get(s.ctx, ref)
		if err != nil || live == nil {
			return err
		}
		marks := &unstructured.Unstructured{}
		marks.SetResourceVersion(live.GetResourceVersion())
		annotations := map[string]string{annotationClaimed: "true"}
		if unknownOrigin := ownerOf(live) == (Ref{}) && !prune.CreatedBySlipway(live); unknownOrigin {
			annotations[workload.AnnotationResourcePolicy] = workload.PolicyKeep
		}
		marks.SetAnnotations(annotations)
		markOwned(marks, s.Ref)
		if appliedAsManifest(live) {
			marks.SetManagedFields(handedToHelm(live.GetManagedFields()))
		}
		patch, err := json.Marshal(marks.Object)
		if err != nil {
			return err
		}
		mapping, err := s.access.mapper.RESTMapping(live.GroupVersionKind().GroupKind(), live.GroupVersionKind().Version)
		if err != nil {
			return err
		}
		options := metav1.PatchOptions{FieldManager: workload.FieldManager}
		_, err = client.Resource(mapping.Resource).Namespace(live.GetNamespace()).Patch(s.ctx, ref.Name, types.MergePatchType, patch, options)
		return err
	})
}

// disown removes the release's fields from an object that has moved into a manifest. Those that the manifest sets too stay.
func (s *session) disown(ref workload.ObjectRef) error {
	live, err := s.cluster.Get(s.ctx, ref)
	if err != nil || live == nil || ownerOf(live) != s.Ref || !appliedAsManifest(live) {
		return err
	}
	_, err = s.cluster.ApplyAs(s.ctx, workload.HelmFieldManager, applyset.Named(ref).Content)
	return err
}

// handedToHelm renames the entry of a manifest. It takes the place of an older entry of Helm's.
func handedToHelm(entries []metav1.ManagedFieldsEntry) (renamed []metav1.ManagedFieldsEntry) {
	for _, entry := range entries {
		if entry.Manager == workload.HelmFieldManager && entry.Operation == metav1.ManagedFieldsOperationApply {
			continue
		}
		if prune.AppliedBySlipway(entry) {
			entry.Manager = workload.HelmFieldManager
		}
		renamed = append(renamed, entry)
	}
	return renamed
}
