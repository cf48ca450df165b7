package addons

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/internal/controllers/addons/helmchart"
	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/internal/security/egress"
	"slipway.dev/slipway/internal/text/jsonhash"
	"slipway.dev/slipway/internal/text/yamltree"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/store"
)

// Secrets reads the Secrets in a Cluster's namespace.
type Secrets interface {
	// Get returns the Secret with a name, if it has the given type.
	Get(ctx context.Context, name string, kind corev1.SecretType) (*corev1.Secret, error)
	// Login returns the username and password in a Secret, and has the password redacted. Both are empty if the name is.
	Login(ctx context.Context, name string, kind corev1.SecretType) (username, password string, err error)
	// Redact keeps values out of status, events and logs.
	Redact(values ...string)
}

// Resolver turns a Cluster's spec.addons into manifests.
type Resolver struct {
	Secrets Secrets
	// State holds the charts that have been rendered. It is not changed.
	State *store.State
	// Renderer is nil for a spec that is only planned. Fetching or rendering its charts would hand Secrets to whoever wrote their URLs or templates.
	Renderer *Renderer
	// KubeVersion is the version that charts are rendered for. They wait while it is empty.
	KubeVersion string
	// Route is the proxy and the CAs with which charts are fetched.
	Route egress.Route
	Now   time.Time
	// Retry fetches a chart that has failed again at once.
	Retry bool
}

// Resolved is spec.addons as manifests.
type Resolved struct {
	// Requested has one entry for each add-on of the spec. Plans and approvals are about these.
	// A chart that has not been rendered has its previous objects.
	Requested []drivers.Addon
	// Effective is what to apply now. It differs from Requested only while a chart is waited for.
	Effective []drivers.Addon
	// WaitingFor names the first chart that is not rendered yet, and says why. RetryAfter is when to resolve again.
	WaitingFor string
	RetryAfter time.Duration
}

// Resolve reads the add-ons' Secrets and starts to render the charts that have changed. A chart is rendered once for its inputs,
// so that the values which it generates at random stay the same. An add-on that can never work is drivers.ErrInvalidConfig.
func (r Resolver) Resolve(ctx context.Context, specs []v1.Addon) (Resolved, error) {
	var resolved Resolved
	var charts []chart
	for _, spec := range specs {
		addon, unrendered, err := r.read(ctx, spec)
		if err != nil {
			return Resolved{}, err
		}
		resolved.Requested = append(resolved.Requested, addon)
		if unrendered != nil {
			charts = append(charts, *unrendered)
		}
	}

	pending := map[string]bool{}
	outcomes := r.render(ctx, charts)
	for i, addon := range resolved.Requested {
		outcome, unrendered := outcomes[addon.Name]
		switch {
		case !unrendered:
		case errors.Is(outcome.err, helmchart.ErrRefused):
			return Resolved{}, drivers.InvalidConfig(fmt.Errorf("the chart of addon %s: %w", addon.Name, outcome.err))
		case outcome.err != nil:
			pending[addon.Name] = true
			resolved.WaitingFor = cmp.Or(resolved.WaitingFor, fmt.Sprintf("the chart of addon %s: %v", addon.Name, outcome.err))
			resolved.RetryAfter = min(cmp.Or(resolved.RetryAfter, outcome.retryAfter), outcome.retryAfter)
		default:
			resolved.Requested[i].Manifest = outcome.manifest
		}
	}

	var err error
	resolved.Requested, resolved.Effective, err = keepPrevious(resolved.Requested, pending, previousAddons(r.State))
	if r.Renderer == nil {
		resolved = Resolved{Requested: resolved.Requested, Effective: resolved.Requested}
	}
	if err == nil && !slices.Equal(resolved.Effective, addonsOf(r.State.Applied)) {
		_, err = objectsOf(resolved.Effective, drivers.Info{})
	}
	if err != nil {
		return Resolved{}, drivers.InvalidConfig(err)
	}
	return resolved, nil
}

// render returns an outcome for each chart, by the name of its add-on.
func (r Resolver) render(ctx context.Context, charts []chart) map[string]outcome {
	if r.Renderer != nil && r.KubeVersion != "" {
		return r.Renderer.render(ctx, charts, r.Now, r.Retry)
	}
	outcomes := map[string]outcome{}
	for _, c := range charts {
		outcomes[c.release.Name] = outcome{err: errors.New("the cluster's Kubernetes version is not known yet"), retryAfter: time.Second}
	}
	return outcomes
}

// read returns an add-on with its manifest. For a chart that has not been rendered with its present inputs, it returns those in place of the manifest.
func (r Resolver) read(ctx context.Context, spec v1.Addon) (addon drivers.Addon, unrendered *chart, err error) {
	addon = drivers.Addon{Name: spec.Name, Manifest: spec.Manifest}
	if spec.Secret != "" {
		manifest, err := r.readManifests(ctx, spec.Secret)
		addon.Manifest += manifest
		return addon, nil, err
	}
	if spec.Chart == nil {
		return addon, nil, nil
	}
	source, release, err := r.readChart(ctx, spec)
	if err != nil {
		return addon, nil, err
	}
	// This digest is part of the spec's hash. It leaves out the Kubernetes version and the way to the chart.
	inputs := []string{source.Repository, source.Name, source.Version, source.URL, source.SHA256, jsonhash.Keyed(nil, release).Hex(8)}
	addon.Chart = jsonhash.Keyed(r.State.Salt, inputs).Hex(8)
	addon.Namespace = release.Namespace
	for _, stored := range storedAddons(r.State) {
		if stored.Chart == addon.Chart {
			return stored, nil, nil
		}
	}
	release.KubeVersion = r.KubeVersion
	return addon, &chart{id: addon.Chart, source: source, release: release, route: r.Route}, nil
}

// readManifests joins the manifests in a Secret, in the order of their keys.
func (r Resolver) readManifests(ctx context.Context, name string) (string, error) {
	secret, err := r.Secrets.Get(ctx, name, v1.SecretTypeAddon)
	if err != nil {
		return "", err
	}
	var objects []*unstructured.Unstructured
	for _, key := range slices.Sorted(maps.Keys(secret.Data)) {
		parsed, err := workload.ParseObjects(string(secret.Data[key]))
		if err != nil {
			// The parser's error may quote the Secret.
			const format = "key %s of the Secret %q is not YAML documents that each have apiVersion, kind and metadata.name"
			return "", drivers.InvalidConfig(fmt.Errorf(format, key, name))
		}
		objects = append(objects, parsed...)
	}
	return manifestOf(objects)
}

func manifestOf(objects []*unstructured.Unstructured) (string, error) {
	var manifest strings.Builder
	for _, object := range objects {
		text, err := json.Marshal(object.Object)
		if err != nil {
			return "", err
		}
		manifest.WriteString("---\n" + string(text) + "\n")
	}
	return manifest.String(), nil
}

// readChart gathers what the spec and its Secrets say about a chart.
func (r Resolver) readChart(ctx context.Context, addon v1.Addon) (source helmchart.Source, release helmchart.Release, err error) {
	spec := addon.Chart
	source.Chart = *spec
	source.Username, source.Password, err = r.Secrets.Login(ctx, spec.CredentialSecret, v1.SecretTypeRegistry)
	if err != nil {
		return source, release, err
	}
	release = helmchart.Release{
		Name:        addon.Name,
		Namespace:   cmp.Or(spec.Namespace, metav1.NamespaceDefault),
		APIVersions: slices.Sorted(slices.Values(spec.APIVersions)),
	}
	if release.Values, err = r.readValues(ctx, addon); err != nil || spec.Secret == "" {
		return source, release, err
	}
	secret, err := r.Secrets.Get(ctx, spec.Secret, v1.SecretTypeAddon)
	if err != nil {
		return source, release, err
	}
	if len(secret.Data) != 1 {
		return source, release, drivers.InvalidConfig(fmt.Errorf("the Secret %q must have one key, with the chart's archive", secret.Name))
	}
	release.Archive = slices.Collect(maps.Values(secret.Data))[0]
	return source, release, nil
}

// readValues returns a chart's values files. The later ones override the earlier ones.
func (r Resolver) readValues(ctx context.Context, addon v1.Addon) (files [][]byte, err error) {
	if inline := addon.Chart.Values; inline != nil {
		// The values are encoded again, so that the order of their keys makes no difference.
		values, err := yaml.YAMLToJSON(yamltree.FromJSON(inline.Raw))
		if err != nil {
			return nil, drivers.InvalidConfig(fmt.Errorf("the values of addon %s: %w", addon.Name, err))
		}
		files = append(files, values)
	}
	if addon.Chart.ValuesSecret == "" {
		return files, nil
	}
	secret, err := r.Secrets.Get(ctx, addon.Chart.ValuesSecret, v1.SecretTypeAddon)
	if err != nil {
		return nil, err
	}
	for _, key := range slices.Sorted(maps.Keys(secret.Data)) {
		texts, ok := helmchart.Strings(secret.Data[key])
		if !ok {
			return nil, drivers.InvalidConfig(fmt.Errorf("key %s of the Secret %q is not a YAML mapping of values", key, secret.Name))
		}
		r.Secrets.Redact(texts...)
		files = append(files, secret.Data[key])
	}
	return files, nil
}
