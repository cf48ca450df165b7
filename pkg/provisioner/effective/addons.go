package effective

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"

	"slipway.dev/slipway/internal/controllers/addons"
	"slipway.dev/slipway/internal/security/egress"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/provisioner/scope"
	"slipway.dev/slipway/pkg/store"
)

// resolveAddons fills in the add-ons. A chart that is not rendered yet gives a wait, and the rest of the spec goes ahead without it.
func (r *resolver) resolveAddons(ctx context.Context, specs []v1.Addon, desired *store.Spec) error {
	s := r.scope
	resolved, err := addons.Resolver{
		Secrets:  addonSecrets{s},
		State:    &s.State.State,
		Renderer: r.charts,
		// An engine that takes no version from the spec reports the one that its cluster runs.
		KubeVersion: cmp.Or(desired.FinalVersion(), s.Cluster.Status.Version),
		Route:       egress.Of(desired.Config),
		Now:         s.Now,
		Retry:       s.Cluster.Annotations[v1.AnnotationRetry] != "",
	}.Resolve(ctx, specs)
	desired.Config.Addons = resolved.Effective
	r.spec.RequestedAddons = resolved.Requested
	if resolved.WaitingFor != "" {
		r.spec.AwaitsChart = true
		r.out.Wait("Chart", resolved.WaitingFor)
		r.out.Requeue(resolved.RetryAfter)
	}
	return err
}

// addonSecrets implements addons.Secrets.
type addonSecrets struct{ scope *scope.Scope }

func (a addonSecrets) Get(ctx context.Context, name string, kind corev1.SecretType) (*corev1.Secret, error) {
	return a.scope.Secret(ctx, name, kind)
}

func (a addonSecrets) Login(ctx context.Context, name string, kind corev1.SecretType) (username, password string, err error) {
	return readLogin(ctx, a.scope, name, kind)
}

func (a addonSecrets) Redact(values ...string) { a.scope.Redactor.Add(values...) }
