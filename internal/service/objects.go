package service

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"slipway.dev/slipway/internal/manifest"
	"slipway.dev/slipway/internal/preview"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// Create proposes a resource that must not exist yet.
func (s *Service) Create(ctx context.Context, d *manifest.Document) (*Proposal, error) {
	return s.propose(ctx, func(ctx context.Context, dryRun ...string) (preview.Edit, error) {
		after, err := resourceOf(s.Caller, d.Object).Create(ctx, d.Object, metav1.CreateOptions{FieldManager: s.Manager, DryRun: dryRun})
		return preview.Edit{After: after}, place(d, err)
	})
}

// bookkeeping tells the labels and annotations that programs keep from those that people write.
func bookkeeping(key, _ string) bool {
	return strings.HasPrefix(key, v1.GroupVersion.Group+"/") && key != v1.AnnotationPaused || key == corev1.LastAppliedConfigAnnotation
}

// Tag identifies what people have written of a resource. Unlike its resourceVersion, it stays while only the status moves.
func Tag(object *unstructured.Unstructured) string {
	sum := sha256.New()
	for _, written := range []map[string]string{object.GetLabels(), object.GetAnnotations()} {
		maps.DeleteFunc(written, bookkeeping)
		_, _ = fmt.Fprintf(sum, "%q", written)
	}
	return fmt.Sprintf("%.8s-%d-%.6x", object.GetUID(), object.GetGeneration(), sum.Sum(nil))
}

// Replace proposes a document's spec, labels and annotations in place of those of a resource
// that is still as its author has seen it. Slipway's own labels and annotations stay.
func (s *Service) Replace(ctx context.Context, d *manifest.Document, unchanged func(*unstructured.Unstructured) bool) (*Proposal, error) {
	merge := func(stored, written map[string]string) map[string]string {
		merged := maps.Collect(maps.All(stored))
		maps.DeleteFunc(merged, func(key, value string) bool { return !bookkeeping(key, value) })
		for key, value := range written {
			// A copy of these may be older than what is stored, or than their removal.
			if !bookkeeping(key, value) {
				merged[key] = value
			}
		}
		return merged
	}
	return s.propose(ctx, func(ctx context.Context, dryRun ...string) (preview.Edit, error) {
		edit, err := s.update(ctx, d.Object.GetKind(), d.Object.GetNamespace(), d.Object.GetName(), dryRun, func(object *unstructured.Unstructured) error {
			if !unchanged(object) {
				return Refuse(ErrConflict, "%s has been changed since you read it; read it again and repeat your edit", d)
			}
			object.SetLabels(merge(object.GetLabels(), d.Object.GetLabels()))
			object.SetAnnotations(merge(object.GetAnnotations(), d.Object.GetAnnotations()))
			object.Object["spec"] = d.Object.Object["spec"]
			return nil
		})
		if apierrors.IsInvalid(err) {
			err = place(d, err)
		}
		return edit, err
	})
}

// update reads, changes and writes a resource. Fields that this version does not know are kept.
func (s *Service) update(ctx context.Context, kind, namespace, name string, dryRun []string, change func(*unstructured.Unstructured) error) (edit preview.Edit, err error) {
	api := Resource(s.Caller, kind, namespace)
	backoff := retry.DefaultRetry
	backoff.Steps = 10
	err = retry.RetryOnConflict(backoff, func() (err error) {
		if edit.Before, err = api.Get(ctx, name, metav1.GetOptions{}); err != nil {
			return err
		}
		next := edit.Before.DeepCopy()
		if err = change(next); err == nil {
			edit.After, err = api.Update(ctx, next, metav1.UpdateOptions{FieldManager: s.Manager, DryRun: dryRun})
		}
		return err
	})
	return edit, err
}

// Deletable reads an object, and refuses one whose deletion would fail or be undone.
func (s *Service) Deletable(ctx context.Context, kind, namespace, name string) (*unstructured.Unstructured, error) {
	object, err := Resource(s.Caller, kind, namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	if protected, _, _ := unstructured.NestedBool(object.Object, "spec", "deletionProtection"); protected {
		return nil, Refuse(ErrState, "cluster %s has deletionProtection; set it to false first", name)
	}
	if owner := metav1.GetControllerOf(object); owner != nil && owner.Kind == "Cluster" && (kind == "MachineDeployment" || kind == "ControlPlane") {
		return nil, Refuse(ErrState, "%s %s comes from the spec of cluster %s, which would make it again; take it out there", kind, name, owner.Name)
	}
	return object, nil
}

// Delete starts the deletion of the very object that Deletable has returned.
func (s *Service) Delete(ctx context.Context, object *unstructured.Unstructured, abandon bool) error {
	propagation := metav1.DeletePropagationForeground
	// The server takes these apart itself, in order.
	if kind := object.GetKind(); kind == "Cluster" || kind == "Machine" || object.GetNamespace() == "" {
		propagation = metav1.DeletePropagationBackground
	}
	err := resourceOf(s.Caller, object).Delete(ctx, object.GetName(), metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(object.GetUID())), PropagationPolicy: &propagation})
	if err == nil && abandon {
		_, err = s.annotate(ctx, object.GetKind(), object, map[string]string{v1.AnnotationAbandon: "true"}, nil)
	}
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// annotate sets annotations on the very object that it is given, and text fields of its spec.
func (s *Service) annotate(ctx context.Context, kind string, object metav1.Object, annotations, spec map[string]string, dryRun ...string) (*unstructured.Unstructured, error) {
	var patch struct {
		Metadata struct {
			UID         types.UID         `json:"uid"`
			Annotations map[string]string `json:"annotations,omitempty"`
		} `json:"metadata"`
		Spec map[string]string `json:"spec,omitempty"`
	}
	patch.Metadata.UID, patch.Metadata.Annotations, patch.Spec = object.GetUID(), annotations, spec
	text, _ := json.Marshal(patch)
	return Resource(s.Caller, kind, object.GetNamespace()).Patch(ctx, object.GetName(), types.MergePatchType, text, metav1.PatchOptions{FieldManager: s.Manager, DryRun: dryRun})
}
