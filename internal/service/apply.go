package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/kube/client"
	"slipway.dev/slipway/internal/service/manifest"
	"slipway.dev/slipway/internal/service/preview"
)

// Apply proposes to apply documents server-side, dependencies first.
func (r Resources) Apply(ctx context.Context, documents []*manifest.Document) (*Proposal, error) {
	documents = slices.Clone(documents)
	rank := func(d *manifest.Document) int {
		// A Cluster that found only some of its Machines would change their hosts before the others were checked.
		return -slices.Index([]string{"Cluster", "Machine", "Host", "Setting", "Driver", "ConfigMap", "Secret", "Namespace"}, d.Object.GetKind())
	}
	slices.SortStableFunc(documents, func(a, b *manifest.Document) int { return cmp.Compare(rank(a), rank(b)) })
	edits, err := r.dryRun(ctx, documents, documents, func(*manifest.Document) *client.Client { return r.caller })
	if err != nil {
		return nil, err
	}
	p := &Proposal{by: r.proposer, Edits: edits, documents: documents}
	p.Again = func(ctx context.Context) (*Proposal, error) { return r.Apply(ctx, documents) }
	for _, d := range documents {
		p.writes = append(p.writes, func(ctx context.Context, stored *unstructured.Unstructured, dryRun ...string) (*unstructured.Unstructured, error) {
			object := d.Object.DeepCopy()
			if stored != nil {
				object.SetResourceVersion(stored.GetResourceVersion())
			}
			after, err := r.put(ctx, r.caller, object, dryRun...)
			return after, place(d, err)
		})
	}
	return p, nil
}

// mayBeWriteOnly is true of the kinds that people may be allowed to create, and not to read or change.
func mayBeWriteOnly(object *unstructured.Unstructured) bool {
	return object.GetKind() == "Secret" || object.GetKind() == "ConfigMap"
}

// put applies an object, or creates one that its writer may not read.
func (r Resources) put(ctx context.Context, by *client.Client, object *unstructured.Unstructured, dryRun ...string) (*unstructured.Unstructured, error) {
	resource := resourceOf(by, object)
	if mayBeWriteOnly(object) {
		if _, denied := resource.Get(ctx, object.GetName(), metav1.GetOptions{}); apierrors.IsForbidden(denied) {
			made, err := resource.Create(ctx, object, metav1.CreateOptions{FieldManager: r.manager, DryRun: dryRun, FieldValidation: metav1.FieldValidationStrict})
			if apierrors.IsAlreadyExists(err) {
				err = fmt.Errorf("it exists already; leave it out, or give new content a new name: %w", denied)
			}
			return made, err
		}
	}
	return applyExactly(ctx, resource, object, metav1.ApplyOptions{FieldManager: r.manager, Force: true, DryRun: dryRun})
}

// dryRun asks the management cluster what it would store for each of the documents. all holds every document that is applied with them.
func (r Resources) dryRun(
	ctx context.Context, all, documents []*manifest.Document, by func(*manifest.Document) *client.Client,
) (edits []preview.Edit, refusals error) {
	if err := Installed(r.caller); err != nil {
		return nil, err
	}
	coming := map[string]bool{}
	for _, d := range all {
		if d.Object.GetKind() == "Namespace" {
			_, err := resourceOf(cmp.Or(r.access.server, r.caller), d.Object).Get(ctx, d.Object.GetName(), metav1.GetOptions{})
			coming[d.Object.GetName()] = apierrors.IsNotFound(err)
		}
	}
	for _, d := range documents {
		object := d.Object
		var edit preview.Edit
		present, err := resourceOf(by(d), object).Get(ctx, object.GetName(), metav1.GetOptions{})
		switch {
		case err == nil && present.GetDeletionTimestamp() != nil && object.GetKind() != "Cluster":
			err = apierrors.NewBadRequest("it is being deleted; apply it again when it is gone")
		case err == nil:
			edit.Before = present
		case apierrors.IsNotFound(err), apierrors.IsForbidden(err) && mayBeWriteOnly(object):
			err = nil
		default:
			return nil, err
		}
		// A dry run needs a namespace that exists.
		if coming[object.GetNamespace()] {
			object = object.DeepCopy()
			object.SetNamespace(metav1.NamespaceDefault)
			object.SetName(fmt.Sprintf("dry-run-%d", time.Now().UnixNano()))
		}
		if err == nil {
			edit.After, err = r.put(ctx, by(d), object, metav1.DryRunAll)
		}
		if err == nil {
			edit.After.SetNamespace(d.Object.GetNamespace())
			edit.After.SetName(d.Object.GetName())
		}
		edits = append(edits, edit)
		refusals = errors.Join(refusals, place(d, err))
	}
	return edits, refusals
}

// place adds the file, line and field to an error of the API server.
func place(d *manifest.Document, err error) error {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	switch {
	case !answered:
		return err
	case apierrors.IsInvalid(err) && status.ErrStatus.Details != nil && len(status.ErrStatus.Details.Causes) > 0:
		var problems error
		for _, cause := range status.ErrStatus.Details.Causes {
			problems = errors.Join(problems, d.Problem(cause.Field, cause.Message))
		}
		return refusal{ErrInvalid, problems}
	case apierrors.IsNotFound(err):
		return refusal{ErrInvalid, d.Problem("metadata.namespace", err.Error())}
	case apierrors.IsAlreadyExists(err):
		return refusal{err, d.Problem("metadata.name", d.String()+" exists already")}
	}
	return refusal{err, d.Problem("", d.String()+": "+err.Error())}
}
