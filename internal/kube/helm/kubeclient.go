package helm

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"

	"helm.sh/helm/v4/pkg/kube"
	releasev1 "helm.sh/helm/v4/pkg/release/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/cli-runtime/pkg/resource"

	"slipway.dev/slipway/internal/kube/applyset"
	"slipway.dev/slipway/internal/kube/applyset/prune"
	"slipway.dev/slipway/internal/kube/workload"
)

// kubeClient is Helm's client with Slipway's rules added: it deletes nothing that pruning would keep, and leaves an autoscaler's replicas.
type kubeClient struct {
	*kube.Client
	session *session
}

func objectOf(info *resource.Info) *unstructured.Unstructured {
	return info.Object.(*unstructured.Unstructured)
}

func refsOf(resources kube.ResourceList) (refs []workload.ObjectRef) {
	for _, info := range resources {
		refs = append(refs, workload.RefOf(objectOf(info)))
	}
	return refs
}

// Build sees the CRDs that this action has created. Helm builds without validation what it has stored,
// and a kind that has been removed since must not block every later upgrade.
func (c kubeClient) Build(reader io.Reader, validate bool) (kube.ResourceList, error) {
	manifest, err := io.ReadAll(reader)
	if err != nil {
		return nil, err
	}
	// This has the values of Secrets masked before an error can quote them. Helm reports what cannot be parsed.
	_, _ = c.session.parse(string(manifest))
	resources, err := c.Client.Build(bytes.NewReader(manifest), validate)
	if meta.IsNoMatchError(err) {
		c.session.access.mapper.Reset()
		resources, err = c.Client.Build(bytes.NewReader(manifest), validate)
	}
	if !validate {
		err = utilerrors.FilterOut(err, meta.IsNoMatchError)
	}
	return resources, err
}

func (c kubeClient) Update(originals, targets kube.ResourceList, options ...kube.ClientUpdateOption) (*kube.Result, error) {
	deletable, err := c.deletable(originals, originals.Difference(targets), refsOf(targets))
	if err != nil {
		return &kube.Result{}, err
	}
	for _, target := range targets {
		if err := c.prepare(objectOf(target)); err != nil {
			return &kube.Result{}, fmt.Errorf("%s: %w", workload.RefOf(objectOf(target)), err)
		}
	}
	return c.Client.Update(slices.Concat(originals.Intersect(targets), deletable), targets, options...)
}

// prepare readies an object that may exist for being applied.
func (c kubeClient) prepare(object *unstructured.Unstructured) error {
	s, ref := c.session, workload.RefOf(object)
	if ref.Name == "" {
		return nil
	}
	live, err := s.cluster.Get(s.ctx, ref)
	if err != nil || live == nil {
		return err
	}
	if err := s.claim(live); err != nil {
		return err
	}
	return workload.KeepAutoscaledReplicas(s.ctx, s.cluster, object, live)
}

func (c kubeClient) Delete(resources kube.ResourceList, policy metav1.DeletionPropagation) (*kube.Result, []error) {
	isHook := slices.ContainsFunc(resources, func(info *resource.Info) bool { return objectOf(info).GetAnnotations()[releasev1.HookAnnotation] != "" })
	if isHook {
		return c.Client.Delete(resources, policy)
	}
	errs := c.deleteFrom(resources, resources)
	c.session.deleteErr = errors.Join(errs...)
	return &kube.Result{}, errs
}

// deleteFrom deletes those of a revision's objects that are leaving and may be deleted.
func (c kubeClient) deleteFrom(revision, leaving kube.ResourceList) (errs []error) {
	deletable, err := c.deletable(revision, leaving, nil)
	if err != nil {
		return []error{err}
	}
	if len(deletable) > 0 {
		_, errs = c.Client.Delete(deletable, metav1.DeletePropagationBackground)
	}
	return errs
}

func hasVolumes(revision kube.ResourceList) bool {
	var objects []*unstructured.Unstructured
	for _, info := range revision {
		objects = append(objects, objectOf(info))
	}
	return prune.HasVolumes(objects)
}

// deletable returns those of the objects that leave a revision which may be deleted, and records an event for those that stay.
func (c kubeClient) deletable(revision, leaving kube.ResourceList, staying []workload.ObjectRef) (kube.ResourceList, error) {
	const movedAway = "it no longer belongs to the release"
	s := c.session
	var candidates []prune.Candidate
	for _, ref := range refsOf(leaving) {
		if _, reserved := s.Reserved[ref.Key()]; reserved {
			if err := s.disown(ref); err != nil {
				return nil, fmt.Errorf("hand %s over to its manifest: %w", ref, err)
			}
		} else if ref.Name != "" && !applyset.IsBuiltInNamespace(ref) {
			candidates = append(candidates, prune.Candidate{Ref: ref})
		}
	}
	retainedBy := prune.Rule(s.uninstalling, s.uninstalling != nil)
	existing, err := prune.Inspect(s.ctx, s.cluster, candidates, staying, func(live *unstructured.Unstructured) string {
		switch {
		case ownerOf(live) != s.Ref || appliedAsManifest(live):
			return movedAway
		case s.undoing && live.GetAnnotations()[annotationClaimed] != "":
			return "it existed before the upgrade that was rolled back"
		case s.undoing && live.GetKind() == "Secret" && hasVolumes(revision):
			return "it may hold the key to a volume of the upgrade that was rolled back"
		}
		return retainedBy(live)
	})
	doomed := map[string]bool{}
	for _, candidate := range existing {
		doomed[candidate.Ref.Key()] = candidate.Retained == ""
	}
	retained := slices.DeleteFunc(existing, func(candidate prune.Candidate) bool { return cmp.Or(candidate.Retained, movedAway) == movedAway })
	s.result.Events = append(s.result.Events, applyset.RetainedEvents(retained)...)
	return leaving.Filter(func(info *resource.Info) bool { return doomed[workload.RefOf(objectOf(info)).Key()] }), err
}

func (c kubeClient) GetWaiterWithOptions(strategy kube.WaitStrategy, options ...kube.WaitOption) (kube.Waiter, error) {
	waiter, err := c.Client.GetWaiterWithOptions(strategy, options...)
	return hookWaiter{Waiter: waiter, session: c.session}, err
}
