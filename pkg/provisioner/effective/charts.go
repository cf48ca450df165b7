package effective

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/internal/controllers/addons/helmchart"
	"slipway.dev/slipway/internal/security/egress"
	"slipway.dev/slipway/internal/text/yamltree"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/provisioner/scope"
	"slipway.dev/slipway/pkg/store"
)

const (
	// chartLimit ends the download of a chart that has stalled.
	chartLimit = 10 * time.Minute
	// chartMoment is how long a reconcile waits for one.
	chartMoment = 500 * time.Millisecond
)

// notYet is something that the configuration waits for, and that no watch reports.
type notYet struct{ error }

// Charts holds the renderings of one cluster's charts between reconciles. The zero value is empty.
type Charts struct {
	// renderings are by add-on.
	renderings map[string]*rendering
}

// rendering is the work on one addon's chart, which goes on between reconciles.
type rendering struct {
	// inputs also covers the way to the chart, so that a corrected password is tried at once.
	inputs string
	cancel func()
	done   chan struct{}
	// before is why the try before this one failed.
	before error
	// These may be read once done is closed.
	manifest string
	err      error
	// retryAt is set when a failure is first seen.
	retryAt time.Time
}

func (r *rendering) failed() bool {
	select {
	case <-r.done:
		return r.err != nil
	default:
		return false
	}
}

// resolveCharts fills in the addons that are charts. Each is rendered once for its inputs, so that
// what it makes up at random stays, and a repository that is down holds up only a change to its chart.
func (r *resolver) resolveCharts(ctx context.Context, addons []v1.Addon, resolved *store.Spec) (failures error) {
	s, renderings := r.scope, map[string]*rendering{}
	defer func() {
		if r.charts == nil {
			return
		}
		for name, old := range r.charts.renderings {
			if renderings[name] != old {
				old.cancel()
			}
		}
		r.charts.renderings = renderings
	}()
	moment, cancel := context.WithTimeout(ctx, chartMoment)
	defer cancel()
	for i, addon := range addons {
		if addon.Chart == nil {
			continue
		}
		source, release, err := readChart(ctx, s, addon)
		if err != nil {
			return err
		}
		entry := &resolved.Config.Addons[i]
		entry.Namespace = release.Namespace
		entry.Chart = scope.Digest(s.State.Salt, []string{source.Repository, source.Name, source.Version, source.URL, source.SHA256, scope.Digest(nil, release)})
		if stored, ok := rendered(&s.State.State, entry.Chart); ok {
			entry.Manifest = stored
			continue
		}
		if r.charts == nil {
			// Fetching or rendering it would hand the Secrets to whoever wrote its URL or templates.
			entry.Manifest = appliedAddon(s.State.Applied, addon.Name).Manifest
			continue
		}
		release.KubeVersion = cmp.Or(resolved.Target, resolved.Config.Version)
		route := egress.Of(resolved.Config)
		inputs := scope.Digest(nil, []string{entry.Chart, release.KubeVersion, source.Username, source.Password, scope.Digest(nil, route)})
		work := r.charts.renderings[addon.Name]
		if work == nil || work.inputs != inputs || work.failed() && s.Cluster.Annotations[v1.AnnotationRetry] != "" {
			work = render(ctx, inputs, source, release, route)
		} else if !work.retryAt.IsZero() && !s.Now.Before(work.retryAt) {
			before := work.err
			work = render(ctx, inputs, source, release, route)
			work.before = before
		}
		renderings[addon.Name] = work
		if entry.Manifest, err = r.awaitChart(moment, addon.Name, work); failures == nil || errors.Is(err, drivers.ErrInvalidConfig) {
			failures = err
		}
	}
	return failures
}

func appliedAddon(applied *store.Spec, name string) drivers.Addon {
	if applied != nil {
		if i := slices.IndexFunc(applied.Config.Addons, func(a drivers.Addon) bool { return a.Name == name }); i >= 0 {
			return applied.Config.Addons[i]
		}
	}
	return drivers.Addon{}
}

// ChartActions takes any change to a chart that runs for disruptive, so that a plan can tell without rendering it.
func ChartActions(current, desired *store.Spec) (actions []v1.Action) {
	for _, addon := range desired.Config.Addons {
		switch applied := appliedAddon(current, addon.Name); {
		case addon.Chart == "", addon.Chart == applied.Chart:
		case applied.Name == "":
			actions = append(actions, v1.Action{Verb: v1.VerbCreate, Target: "addon/" + addon.Name, Reason: "its chart is rendered and applied"})
		default:
			actions = append(actions, v1.Action{Verb: v1.VerbUpdate, Target: "addon/" + addon.Name, Reason: "its chart is rendered anew, and objects that leave it are deleted", Disruptive: true})
		}
	}
	return actions
}

func rendered(state *store.State, chart string) (manifest string, ok bool) {
	for _, spec := range []*store.Spec{state.Applied, state.Attempt} {
		if spec == nil {
			continue
		}
		if i := slices.IndexFunc(spec.Config.Addons, func(a drivers.Addon) bool { return a.Chart == chart }); i >= 0 {
			return spec.Config.Addons[i].Manifest, true
		}
	}
	return "", false
}

func (r *resolver) awaitChart(ctx context.Context, name string, work *rendering) (string, error) {
	select {
	case <-work.done:
	case <-ctx.Done():
	}
	var cause error
	select {
	case <-work.done:
		if cause = work.err; cause == nil {
			return work.manifest, nil
		} else if errors.Is(cause, helmchart.ErrRefused) {
			return "", drivers.InvalidConfig(fmt.Errorf("the chart of addon %s: %w", name, cause))
		}
		if work.retryAt.IsZero() {
			work.retryAt = r.scope.Now.Add(scope.SpecBackoff)
		}
		r.out.Requeue(work.retryAt.Sub(r.scope.Now))
	default:
		cause = cmp.Or(work.before, errors.New("it is being read"))
		r.out.Requeue(chartMoment)
	}
	return "", notYet{fmt.Errorf("the chart of addon %s: %w", name, cause)}
}

// chartTurns bounds the memory that charts take: a repository's index may have 64 MiB.
var chartTurns = make(chan struct{}, 4)

func render(ctx context.Context, inputs string, source helmchart.Source, release helmchart.Release, route egress.Route) *rendering {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), chartLimit)
	work := &rendering{inputs: inputs, cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(work.done)
		defer cancel()
		select {
		case chartTurns <- struct{}{}:
			defer func() { <-chartTurns }()
		case <-ctx.Done():
			work.err = errors.New("the server is busy with other charts")
			return
		}
		transport := route.Transport()
		defer transport.CloseIdleConnections()
		if source.Transport = transport; source.Secret == "" {
			release.Archive, work.err = source.Fetch(ctx)
		}
		if work.err == nil {
			work.err = helmchart.Verify(release.Archive, source.SHA256)
		}
		if work.err == nil {
			work.manifest, work.err = helmchart.Render(ctx, release)
		}
	}()
	return work
}

// readChart gathers what the spec and its Secrets say of a chart.
func readChart(ctx context.Context, s *scope.Scope, addon v1.Addon) (source helmchart.Source, release helmchart.Release, err error) {
	chart := addon.Chart
	source.Chart = *chart
	release = helmchart.Release{Name: addon.Name, Namespace: cmp.Or(chart.Namespace, metav1.NamespaceDefault), APIVersions: slices.Sorted(slices.Values(chart.APIVersions))}
	if source.Username, source.Password, err = readLogin(ctx, s, chart.CredentialSecret, v1.SecretTypeRegistry); err != nil {
		return source, release, err
	}
	if chart.Values != nil {
		// Written anew, so that the order of keys makes no difference.
		values, err := yaml.YAMLToJSON(yamltree.FromJSON(chart.Values.Raw))
		if release.Values = [][]byte{values}; err != nil {
			return source, release, drivers.InvalidConfig(fmt.Errorf("the values of addon %s: %w", addon.Name, err))
		}
	}
	if chart.ValuesSecret != "" {
		secret, err := s.Secret(ctx, chart.ValuesSecret, v1.SecretTypeAddon)
		if err != nil {
			return source, release, err
		}
		for _, key := range slices.Sorted(maps.Keys(secret.Data)) {
			texts, ok := helmchart.Texts(secret.Data[key])
			if !ok {
				return source, release, drivers.InvalidConfig(fmt.Errorf("key %s of the Secret %q is not a YAML mapping of values", key, secret.Name))
			}
			s.Redactor.Add(texts...)
			release.Values = append(release.Values, secret.Data[key])
		}
	}
	if chart.Secret != "" {
		secret, err := s.Secret(ctx, chart.Secret, v1.SecretTypeAddon)
		if err != nil {
			return source, release, err
		}
		if len(secret.Data) != 1 {
			return source, release, drivers.InvalidConfig(fmt.Errorf("the Secret %q must have one key, with the chart's archive", secret.Name))
		}
		release.Archive = slices.Collect(maps.Values(secret.Data))[0]
	}
	return source, release, nil
}

// Identifying leaves out what charts were rendered to, which may differ between a plan and the real run.
func Identifying(config drivers.Configuration) drivers.Configuration {
	config.Addons = slices.Clone(config.Addons)
	for i, addon := range config.Addons {
		if addon.Chart != "" {
			config.Addons[i].Manifest = ""
		}
	}
	return config
}
