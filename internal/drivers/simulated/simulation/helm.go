package simulation

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/kube/applyset"
	"slipway.dev/slipway/internal/kube/applyset/prune"
	"slipway.dev/slipway/internal/kube/helm"
	"slipway.dev/slipway/internal/kube/workload"
)

// The model has no API server for Helm to talk to. It renders a chart as `helm template` does, runs no hook,
// and keeps a release's revisions in an annotation of a Secret.
const annotationRevisions = "simulated.slipway.dev/revisions"

func historyRef(release helm.Ref) workload.ObjectRef {
	return workload.ObjectRef{APIVersion: "v1", Kind: "Secret", Namespace: release.Namespace, Name: "sh.helm.release.v1." + release.Name}
}

// revisions returns a release's history, the newest revision first.
func (a api) revisions(ctx context.Context, release helm.Ref) (history []helm.Deployed, err error) {
	secret, err := a.Get(ctx, historyRef(release))
	if secret != nil {
		err = json.Unmarshal([]byte(secret.GetAnnotations()[annotationRevisions]), &history)
	}
	return history, err
}

// Latest implements helm.Cluster.
func (a api) Latest(ctx context.Context, release helm.Ref) (helm.Revision, error) {
	history, err := a.revisions(ctx, release)
	if len(history) == 0 {
		return helm.Revision{}, err
	}
	return helm.Revision{Number: history[0].Revision, Deployed: true}, nil
}

// Run implements helm.Cluster.
func (a api) Run(ctx context.Context, request helm.Request, _ func(helm.Progress)) (result helm.Result, err error) {
	history, err := a.revisions(ctx, request.Ref)
	if err != nil {
		return result, err
	}
	release := &simulatedRelease{api: a, request: request, history: history}
	if previous := request.Previous; len(history) == 0 && previous != nil && previous.Revision == 0 && request.Action != helm.Preview {
		err = release.deploy(ctx, *previous)
	}
	isWanted := len(release.history) > 0 && release.history[0].Inputs == request.Inputs
	switch {
	case err != nil:
	case request.Action == helm.Uninstall:
		return result, errors.Join(release.prune(ctx, nil), a.Delete(ctx, historyRef(request.Ref)))
	case request.Action == helm.RollBack && isWanted:
		if i := slices.IndexFunc(history, func(d helm.Deployed) bool { return d.Revision == request.To }); i >= 0 {
			err = release.deploy(ctx, history[i])
		}
	case request.Archive != nil && !isWanted:
		result, err = release.render(ctx)
	}
	if len(release.history) > 0 {
		result.Deployed = &release.history[0]
	}
	return result, err
}

// simulatedRelease is a release during one request.
type simulatedRelease struct {
	api
	request helm.Request
	history []helm.Deployed
}

// render renders the request's chart, and deploys it unless the request is a preview.
func (r *simulatedRelease) render(ctx context.Context) (result helm.Result, err error) {
	version, err := r.Version(ctx)
	if err == nil {
		result, err = helm.Template(ctx, r.request, version)
	}
	if err != nil || result.Problem != nil || r.request.Action == helm.Preview {
		return result, err
	}
	for _, ref := range append(result.Rendered.CRDs, workload.ObjectRef{APIVersion: "v1", Kind: "Namespace", Name: r.request.Namespace}) {
		if err := r.Apply(ctx, applyset.Named(ref).Content); err != nil {
			return result, err
		}
	}
	result.Rendered.Inputs = r.request.Inputs
	if err := r.deploy(ctx, result.Rendered.Deployed); errors.Is(err, workload.ErrUnreachable) {
		return result, err
	} else if err != nil {
		result.Problem = &helm.Problem{Message: err.Error()}
	}
	return result, nil
}

func (r *simulatedRelease) deploy(ctx context.Context, revision helm.Deployed) error {
	objects, err := workload.ParseObjects(revision.Manifest)
	for _, object := range objects {
		err = errors.Join(err, r.Apply(ctx, object))
	}
	if err == nil {
		err = r.prune(ctx, objects)
	}
	if err != nil {
		return err
	}
	revision.Revision = 1
	if len(r.history) > 0 {
		revision.Revision = r.history[0].Revision + 1
	}
	r.history = append([]helm.Deployed{revision}, r.history[:min(len(r.history), 9)]...)
	text, err := json.Marshal(r.history)
	if err != nil {
		return err
	}
	secret := applyset.Named(historyRef(r.request.Ref)).Content
	secret.SetAnnotations(map[string]string{annotationRevisions: string(text)})
	return r.Apply(ctx, secret)
}

// prune deletes the objects of the newest revision that do not stay, and hold no data.
func (r *simulatedRelease) prune(ctx context.Context, staying []*unstructured.Unstructured) error {
	if len(r.history) == 0 {
		return nil
	}
	objects, err := workload.ParseObjects(r.history[0].Manifest)
	for _, object := range objects {
		ref := workload.RefOf(object)
		stays := slices.ContainsFunc(staying, func(other *unstructured.Unstructured) bool { return workload.RefOf(other).Key() == ref.Key() })
		if !stays && prune.ByManifest(object) == "" && r.request.Reserved[ref.Key()] == "" {
			err = errors.Join(err, r.Delete(ctx, ref))
		}
	}
	return err
}
