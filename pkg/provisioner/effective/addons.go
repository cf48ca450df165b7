package effective

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"slipway.dev/slipway/internal/controllers/addons"
	"slipway.dev/slipway/internal/security/egress"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/provisioner/scope"
	"slipway.dev/slipway/pkg/store"
)

func (r *resolver) resolveAddons(ctx context.Context, specs []v1.Addon, desired *store.Spec) error {
	resolved, err := addons.Resolver{Secrets: addonSecrets{r.scope}, State: &r.scope.State.State, Route: egress.Of(desired.Config)}.Resolve(ctx, specs)
	desired.Config.Addons, desired.AddonOptions, r.spec.Charts = resolved.Addons, resolved.Options, resolved.Sources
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
