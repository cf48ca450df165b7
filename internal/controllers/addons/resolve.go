package addons

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/internal/controllers/addons/helmchart"
	"slipway.dev/slipway/internal/controllers/addons/releases"
	"slipway.dev/slipway/internal/kube/helm"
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

// Resolver reads a Cluster's spec.addons and the Secrets that they name. It downloads and renders nothing.
type Resolver struct {
	Secrets Secrets
	// State is not changed.
	State *store.State
	// Route is the proxy and the CAs with which charts are downloaded.
	Route egress.Route
}

// Resolved is spec.addons with its Secrets filled in. The maps are by the name of the add-on.
type Resolved struct {
	Addons  []drivers.Addon
	Options map[string]store.AddonOptions
	Sources map[string]releases.Source
}

// Resolve reads the add-ons. One that can never work is drivers.ErrInvalidConfig.
func (r Resolver) Resolve(ctx context.Context, specs []v1.Addon) (Resolved, error) {
	resolved := Resolved{Options: map[string]store.AddonOptions{}, Sources: map[string]releases.Source{}}
	for _, spec := range specs {
		addon := drivers.Addon{Name: spec.Name, Manifest: spec.Manifest}
		var err error
		switch {
		case spec.Secret != "":
			addon.Manifest, err = r.readManifests(ctx, spec.Secret)
		case spec.Chart != nil:
			addon, resolved.Sources[spec.Name], err = r.readChart(ctx, spec)
		}
		if err != nil {
			return Resolved{}, err
		}
		resolved.Addons = append(resolved.Addons, addon)
		if options, given := optionsOf(spec); given {
			resolved.Options[spec.Name] = options
		}
	}
	if !slices.Equal(resolved.Addons, addonsOf(r.State.Applied)) {
		if _, err := objectsOf(resolved.Addons, drivers.Info{}); err != nil {
			return Resolved{}, drivers.InvalidConfig(err)
		}
	}
	return resolved, nil
}

func optionsOf(spec v1.Addon) (options store.AddonOptions, given bool) {
	options = store.AddonOptions{DependsOn: slices.Sorted(slices.Values(spec.Dependencies())), TakeOver: spec.Chart != nil && spec.Chart.TakeOver}
	if spec.Timeout != nil {
		options.Timeout = spec.Timeout.Duration
	}
	return options, len(options.DependsOn) > 0 || options.TakeOver || options.Timeout != 0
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
	return workload.EncodeObjects(objects)
}

// hashedChart is what the templates of a chart get. Its JSON encoding is part of a spec's hash, so its fields must not change.
type hashedChart struct {
	Archive         []byte
	Name, Namespace string
	Values          [][]byte
	// KubeVersion is always empty.
	KubeVersion string
	APIVersions []string
}

// readChart gathers what the spec and its Secrets say about a chart.
func (r Resolver) readChart(ctx context.Context, spec v1.Addon) (addon drivers.Addon, source releases.Source, err error) {
	origin := helmchart.Source{Chart: *spec.Chart}
	if origin.Username, origin.Password, err = r.Secrets.Login(ctx, origin.CredentialSecret, v1.SecretTypeRegistry); err != nil {
		return addon, source, err
	}
	chart := hashedChart{Name: spec.Name, Namespace: cmp.Or(origin.Namespace, metav1.NamespaceDefault)}
	chart.APIVersions = slices.Sorted(slices.Values(origin.APIVersions))
	if chart.Values, err = r.readValues(ctx, spec); err != nil {
		return addon, source, err
	}
	if chart.Archive, err = r.readArchive(ctx, origin.Secret); err != nil {
		return addon, source, err
	}

	// These digests leave out the way to the chart. The one that is stored with the release has no salt,
	// so that a Cluster which is created again for the same cluster finds its releases up to date.
	inputs := []string{origin.Repository, origin.Name, origin.Version, origin.URL, origin.SHA256, jsonhash.Keyed(nil, chart).Hex(8)}
	addon = drivers.Addon{Name: spec.Name, Namespace: chart.Namespace, Chart: jsonhash.Keyed(r.State.Salt, inputs).Hex(8)}
	source = releases.Source{ID: addon.Chart, Origin: origin, Route: r.Route}
	source.Chart = helm.Chart{Inputs: jsonhash.Of(inputs).Hex(16), Archive: chart.Archive, Values: chart.Values, APIVersions: chart.APIVersions}
	// What the first release has rendered stays in the spec until the chart changes, so that the engine's configuration stays the same.
	for _, rendered := range renderedCharts(r.State) {
		if rendered.Chart == addon.Chart {
			addon = rendered
		}
	}
	return addon, source, nil
}

// readArchive returns the only value of a Secret, or nil if the name is empty.
func (r Resolver) readArchive(ctx context.Context, name string) ([]byte, error) {
	if name == "" {
		return nil, nil
	}
	secret, err := r.Secrets.Get(ctx, name, v1.SecretTypeAddon)
	if err != nil {
		return nil, err
	}
	if len(secret.Data) != 1 {
		return nil, drivers.InvalidConfig(fmt.Errorf("the Secret %q must have one key, with the chart's archive", name))
	}
	return slices.Collect(maps.Values(secret.Data))[0], nil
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
		texts, ok := helm.ValueStrings(secret.Data[key])
		if !ok {
			return nil, drivers.InvalidConfig(fmt.Errorf("key %s of the Secret %q is not a YAML mapping of values", key, secret.Name))
		}
		r.Secrets.Redact(texts...)
		files = append(files, secret.Data[key])
	}
	return files, nil
}
