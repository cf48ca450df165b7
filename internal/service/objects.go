package service

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/service/manifest"
	"slipway.dev/slipway/internal/service/preview"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// Resources applies, creates and replaces resources of any kind, and plans that.
type Resources struct{ proposer }

// Create proposes a resource that must not exist yet.
func (r Resources) Create(ctx context.Context, d *manifest.Document) (*Proposal, error) {
	create := func(ctx context.Context, _ *unstructured.Unstructured, dryRun ...string) (*unstructured.Unstructured, error) {
		after, err := resourceOf(r.caller, d.Object).Create(ctx, d.Object, metav1.CreateOptions{FieldManager: r.manager, DryRun: dryRun})
		return after, place(d, err)
	}
	after, err := create(ctx, nil, metav1.DryRunAll)
	if err != nil {
		return nil, err
	}
	p := &Proposal{by: r.proposer, Edits: []preview.Edit{{After: after}}, writes: []write{create}, documents: []*manifest.Document{d}}
	p.Again = func(ctx context.Context) (*Proposal, error) { return r.Create(ctx, d) }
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
func (r Resources) Replace(ctx context.Context, d *manifest.Document, unchanged func(*unstructured.Unstructured) bool) (*Proposal, error) {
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
	replace := r.update(func(object *unstructured.Unstructured) error {
		object.SetLabels(merge(object.GetLabels(), d.Object.GetLabels()))
		object.SetAnnotations(merge(object.GetAnnotations(), d.Object.GetAnnotations()))
		object.Object["spec"] = d.Object.Object["spec"]
		return nil
	})
	p, err := r.propose(ctx, d.Object.GetKind(), d.Object.GetNamespace(), d.Object.GetName(),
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
