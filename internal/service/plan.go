package service

import (
	"context"
	"encoding/base64"
	"maps"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/kube/client"
	"slipway.dev/slipway/internal/service/manifest"
	"slipway.dev/slipway/internal/service/preview"
)

// PlanDocuments says what Apply would do. A dry run needs write permission, so the server, if there
// is one, makes it for a caller who may read the resource and its plans. Nothing is compared with
// what the caller may not read: whether a Secret would change tells whether a guess at it is right.
func (r Resources) PlanDocuments(ctx context.Context, documents []*manifest.Document) (Plan, error) {
	p := &Proposal{by: r.proposer, documents: documents}
	by := map[*manifest.Document]*client.Client{}
	var withDryRun []*manifest.Document
	for _, d := range documents {
		var err error
		if by[d], err = r.dryRunClient(ctx, d.Object); err != nil {
			return Plan{}, err
		}
		if by[d] != nil {
			withDryRun = append(withDryRun, d)
			continue
		}
		stored, err := resourceOf(r.caller, d.Object).Get(ctx, d.Object.GetName(), metav1.GetOptions{})
		if apierrors.IsForbidden(err) && d.Object.GetNamespace() != "" {
			// A resource that does not exist yet reveals nothing, and a new cluster may need it.
			if _, absent := resourceOf(r.access.server, d.Object).Get(ctx, d.Object.GetName(), metav1.GetOptions{}); apierrors.IsNotFound(absent) {
				err = absent
			}
		}
		switch {
		case apierrors.IsForbidden(err):
			p.notes = append(p.notes, d.String()+" is left out of the plan, since you may not read it")
		case apierrors.IsNotFound(err):
			p.Edits = append(p.Edits, assume(nil, d.Defaulted))
		case err != nil:
			return Plan{}, err
		default:
			p.Edits = append(p.Edits, assume(stored, d.Defaulted))
		}
	}
	edits, err := r.dryRun(ctx, documents, withDryRun, func(d *manifest.Document) *client.Client { return by[d] })
	if err != nil {
		return Plan{}, err
	}
	p.Edits = append(p.Edits, edits...)
	return p.Plan(ctx)
}

// dryRunClient returns the client that makes the dry run of an object, or nil if there is to be none.
func (r Resources) dryRunClient(ctx context.Context, object *unstructured.Unstructured) (*client.Client, error) {
	if r.access.server == nil {
		return r.caller, nil
	}
	kinds, err := manifest.Kinds()
	if err != nil {
		return nil, err
	}
	kind, namespace, name := kinds[object.GetKind()], object.GetNamespace(), object.GetName()
	read := Right{"get", kind.Resource.Group, kind.Resource.Resource, ""}
	change := Right{"patch", kind.Resource.Group, kind.Resource.Resource, ""}
	if kind.Namespaced {
		if err := r.access.Require(ctx, RightPlan, namespace, clusterName(object)); err != nil {
			return nil, err
		}
	}
	if kind.Namespaced && kind.Resource.Group != "" {
		return r.access.server, r.access.Require(ctx, read, namespace, name)
	}
	for _, right := range []Right{read, change} {
		if allowed, err := r.access.May(ctx, right, namespace, name); !allowed {
			return nil, err
		}
	}
	return r.caller, nil
}

// assume stands in for a dry run: the content becomes what is written, and labels and annotations are added.
func assume(stored, written *unstructured.Unstructured) preview.Edit {
	after := written.DeepCopy()
	texts, _, _ := unstructured.NestedStringMap(after.Object, "stringData")
	for key, value := range texts {
		_ = unstructured.SetNestedField(after.Object, base64.StdEncoding.EncodeToString([]byte(value)), "data", key)
	}
	delete(after.Object, "stringData")
	if stored == nil {
		return preview.Edit{After: after}
	}
	for _, key := range []string{"type", "spec"} {
		if after.Object[key] == nil && stored.Object[key] != nil {
			after.Object[key] = stored.Object[key]
		}
	}
	over := func(lower, upper map[string]string) map[string]string {
		// An empty map would show as a change.
		if len(upper) == 0 {
			return lower
		}
		all := maps.Collect(maps.All(lower))
		maps.Copy(all, upper)
		return all
	}
	after.SetLabels(over(stored.GetLabels(), after.GetLabels()))
	after.SetAnnotations(over(stored.GetAnnotations(), after.GetAnnotations()))
	after.SetManagedFields(stored.GetManagedFields())
	return preview.Edit{Before: stored, After: after}
}
