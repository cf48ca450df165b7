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

	"slipway.dev/slipway/internal/service/manifest"
	"slipway.dev/slipway/internal/service/preview"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// Create proposes a resource that must not exist yet.
func (s *Service) Create(ctx context.Context, d *manifest.Document) (*Proposal, error) {
	create := func(ctx context.Context, _ *unstructured.Unstructured, dryRun ...string) (*unstructured.Unstructured, error) {
		after, err := resourceOf(s.Caller, d.Object).Create(ctx, d.Object, metav1.CreateOptions{FieldManager: s.Manager, DryRun: dryRun})
		return after, place(d, err)
	}
	after, err := create(ctx, nil, metav1.DryRunAll)
	if err != nil {
		return nil, err
	}
	p := &Proposal{service: s, Edits: []preview.Edit{{After: after}}, writes: []write{create}, documents: []*manifest.Document{d}}
	p.Again = func(ctx context.Context) (*Proposal, error) { return s.Create(ctx, d) }
	return p, nil
}

// bookkeeping reports whether a label or an annotation is maintained by Slipway or kubectl, and not by users.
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
	replace := s.update(func(object *unstructured.Unstructured) error {
		object.SetLabels(merge(object.GetLabels(), d.Object.GetLabels()))
		object.SetAnnotations(merge(object.GetAnnotations(), d.Object.GetAnnotations()))
		object.Object["spec"] = d.Object.Object["spec"]
		return nil
	})
	p, err := s.propose(ctx, d.Object.GetKind(), d.Object.GetNamespace(), d.Object.GetName(),
		func(ctx context.Context, stored *unstructured.Unstructured, dryRun ...string) (*unstructured.Unstructured, error) {
			// The commit makes sure that nobody has edited it since the dry run.
			if len(dryRun) > 0 && !unchanged(stored) {
				return nil, Refuse(ErrConflict, "%s has been changed since you read it; read it again and repeat your edit", d)
			}
			after, err := replace(ctx, stored, dryRun...)
			if apierrors.IsInvalid(err) {
				err = place(d, err)
			}
			return after, err
		})
	if err != nil {
		return nil, err
	}
	p.documents = []*manifest.Document{d}
	return p, nil
}

// update returns the write that changes a resource in place. Fields that this version does not know are kept.
func (s *Service) update(change func(*unstructured.Unstructured) error) write {
	return func(ctx context.Context, stored *unstructured.Unstructured, dryRun ...string) (*unstructured.Unstructured, error) {
		next := stored.DeepCopy()
		if err := change(next); err != nil {
			return nil, err
		}
		return resourceOf(s.Caller, stored).Update(ctx, next, metav1.UpdateOptions{FieldManager: s.Manager, DryRun: dryRun})
	}
}

// mergePatch returns the write that applies a JSON merge patch.
func (s *Service) mergePatch(text string) write {
	return func(ctx context.Context, stored *unstructured.Unstructured, dryRun ...string) (*unstructured.Unstructured, error) {
		var patch unstructured.Unstructured
		if err := json.Unmarshal([]byte(text), &patch.Object); err != nil {
			return nil, err
		}
		patch.SetResourceVersion(stored.GetResourceVersion())
		conditional, err := json.Marshal(patch.Object)
		if err != nil {
			return nil, err
		}
		return resourceOf(s.Caller, stored).Patch(ctx, stored.GetName(), types.MergePatchType, conditional, metav1.PatchOptions{
			FieldManager: s.Manager,
			DryRun:       dryRun,
		})
	}
}

// mergeDocument is a merge patch of annotations, and of text fields of a spec.
type mergeDocument struct {
	Metadata struct {
		UID         types.UID         `json:"uid"`
		Annotations map[string]string `json:"annotations,omitempty"`
	} `json:"metadata"`
	Spec map[string]string `json:"spec,omitempty"`
}

// patchOf returns a merge patch that applies only to the given object, as identified by its UID.
func patchOf(object metav1.Object, annotations, spec map[string]string) string {
	patch := mergeDocument{Spec: spec}
	patch.Metadata.UID, patch.Metadata.Annotations = object.GetUID(), annotations
	// Strings can always be encoded.
	text, _ := json.Marshal(patch)
	return string(text)
}

// annotate sets annotations on the given object, as identified by its UID.
func (s *Service) annotate(ctx context.Context, kind string, object metav1.Object, annotations map[string]string) (*unstructured.Unstructured, error) {
	patch := []byte(patchOf(object, annotations, nil))
	return Resource(s.Caller, kind, object.GetNamespace()).Patch(ctx, object.GetName(), types.MergePatchType, patch, metav1.PatchOptions{FieldManager: s.Manager})
}
