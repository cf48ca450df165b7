package provisioner

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"slipway.dev/slipway/internal/artifacts/release"
	"slipway.dev/slipway/internal/controllers/validation"
	"slipway.dev/slipway/internal/drivers/driverargs"
	"slipway.dev/slipway/internal/kube/lifecycle"
	"slipway.dev/slipway/internal/kube/workload"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/settings"
	"slipway.dev/slipway/pkg/store"
)

const defaultAPIPort = 6443

// resolve sets s.engine and s.desired, or says why it cannot.
func (s *pass) resolve(ctx context.Context) error {
	spec := &s.cluster.Spec
	// An unknown driver is the validation's to report.
	s.engine, _ = s.drivers.Engine(cmp.Or(s.state.Driver, spec.Engine.Driver))
	refuse := func(reason, message string) {
		s.invalid = &store.Failure{Hash: digest(s.state.Salt, spec), Reason: reason, Message: s.secrets.Text(message), Attempts: 1}
	}
	if s.state.Driver != "" && s.state.Driver != spec.Engine.Driver {
		refuse("DriverChanged", fmt.Sprintf("spec.engine.driver: the cluster was made by %s and cannot change to %s; create a new Cluster", s.state.Driver, spec.Engine.Driver))
		return nil
	}
	problems, tolerated := s.specProblems()
	s.warnings = append(s.warnings, toleratedWaits(tolerated)...)
	if slices.ContainsFunc(problems, func(p *field.Error) bool { return validation.UnknownDriver(p) == "" }) {
		refuse(reasonInvalid, validation.Text(problems))
		return nil
	}
	if missing := cmp.Or(validation.Text(problems), s.awaitedDriver()); missing != "" {
		s.pend("Driver", "a driver: "+missing)
		return nil
	}
	if s.engine == nil {
		// It has arrived since it was looked for.
		s.pend("Driver", "its driver")
		s.again(0)
		return nil
	}
	desired, err := s.resolveSpec(ctx)
	switch {
	case errors.Is(err, lifecycle.ErrNoSecret):
		s.pend("Configuration", "its configuration: "+err.Error())
	case errors.As(err, &notYet{}):
		s.pend("Chart", err.Error())
	case errors.Is(err, drivers.ErrInvalidConfig):
		refuse(reasonInvalid, err.Error())
	case err != nil:
		return err
	default:
		s.desired = desired
	}
	return nil
}

// pinned is the spec whose defaults still hold. One that failed before it made anything pins nothing.
func pinned(state *store.State) store.Spec {
	switch {
	case state.Applied != nil:
		return *state.Applied
	case state.Attempt != nil && (state.Initialized || state.Failure == nil):
		return *state.Attempt
	}
	return store.Spec{}
}

func (s *pass) resolveSpec(ctx context.Context) (resolved *store.Spec, err error) {
	spec, base := s.cluster.Spec.DeepCopy(), pinned(&s.state.State)
	resolved = &store.Spec{CredentialSecret: spec.Engine.CredentialSecret, DefaultRegistry: base.DefaultRegistry}
	config := &resolved.Config
	*config = drivers.Configuration{Driver: spec.Engine.Driver, DriverConfig: driverargs.Config(spec.Engine.Config), Components: spec.Components, Network: spec.Network, PKI: spec.PKI}
	if config.Pools = s.enginePools(); !s.engine.Info().Adopts && !s.engine.Info().VersionInConfig {
		if config.Version, err = release.NormalizeVersion(cmp.Or(spec.Version, base.Config.Version, settings.KubernetesVersion.Get(s.runtime.Setting))); err != nil {
			return nil, drivers.InvalidConfig(err)
		}
		config.Version = versionToRun(&s.state.State, s.cluster, config.Version, s.now)
		if _, walks := drivers.As[drivers.Planner](s.engine); walks && s.state.Applied != nil {
			if hop := release.NextHop(base.Config.Version, config.Version); hop != config.Version {
				resolved.Target, config.Version = config.Version, hop
			}
		}
		if base.Hash == "" {
			resolved.DefaultRegistry = settings.SystemDefaultRegistry.Get(s.runtime.Setting)
		}
		if config.ImagePrefix = resolved.DefaultRegistry; len(spec.Registries) > 0 {
			config.ImagePrefix = spec.Registries[0].Host
		}
	}
	if endpoint := spec.Endpoint; endpoint != nil {
		config.ExtraSANs = slices.Sorted(slices.Values(endpoint.ExtraSANs))
		if endpoint.Host != "" {
			resolved.Endpoint = net.JoinHostPort(endpoint.Host, strconv.Itoa(int(cmp.Or(endpoint.Port, defaultAPIPort))))
		}
	}
	if pinner, ok := drivers.As[drivers.Pinner](s.engine); ok {
		if config.Pins, err = pinner.Pins(*spec, base.Config.Pins); err != nil {
			return nil, err
		}
	}
	if err := s.resolveNodeConfig(ctx, spec, resolved, base); err != nil {
		return nil, err
	}
	if config.Registries, err = s.resolveRegistries(ctx, spec.Registries); err != nil {
		return nil, err
	}
	if config.Addons, err = s.resolveAddons(ctx, spec.Addons); err != nil {
		return nil, err
	}
	if config.Snapshots, err = s.resolveSnapshots(ctx); err != nil {
		return nil, err
	}
	credential, err := s.credential(ctx, s.engine.Info(), resolved.CredentialSecret)
	if err != nil {
		return nil, err
	}
	if err := s.resolveTrust(ctx, spec, config); err != nil {
		return nil, err
	}
	if err := s.resolveCharts(ctx, spec.Addons, resolved); err != nil {
		return nil, err
	}
	s.hide(resolved)
	// The credential counts, so that a corrected one is tried at once.
	resolved.Hash = digest(s.state.Salt, struct {
		Config     drivers.Configuration `json:"config"`
		Target     string                `json:"target,omitempty"`
		Endpoint   string                `json:"endpoint,omitempty"`
		Secret     string                `json:"secret,omitempty"`
		Credential drivers.Credential    `json:"credential,omitempty"`
	}{identifying(*config), resolved.Target, resolved.Endpoint, resolved.CredentialSecret, credential})
	return resolved, nil
}

func (s *pass) credential(ctx context.Context, driver drivers.Info, name string) (drivers.Credential, error) {
	credential, err := driverargs.Credential(ctx, s.runtime.Secrets, driver, s.cluster.Namespace, name)
	s.secrets.AddData(credential)
	return credential, err
}

func (s *pass) resolveRegistries(ctx context.Context, registries []v1.Registry) (resolved []drivers.ImageRegistry, err error) {
	for _, registry := range registries {
		entry := drivers.ImageRegistry{Registry: registry}
		if entry.Username, entry.Password, err = s.login(ctx, registry.CredentialSecret, v1.SecretTypeRegistry); err != nil {
			return nil, err
		}
		resolved = append(resolved, entry)
	}
	return resolved, nil
}

func (s *pass) resolveAddons(ctx context.Context, addons []v1.Addon) (resolved []drivers.Addon, err error) {
	for _, addon := range addons {
		entry := drivers.Addon{Name: addon.Name, Manifest: addon.Manifest}
		if addon.Secret != "" {
			secret, err := s.runtime.Secrets.Get(ctx, s.cluster.Namespace, addon.Secret, v1.SecretTypeAddon)
			if err != nil {
				return nil, err
			}
			for _, key := range slices.Sorted(maps.Keys(secret.Data)) {
				objects, err := workload.ParseObjects(string(secret.Data[key]))
				if err != nil {
					// The parser's own words may quote the Secret.
					return nil, drivers.InvalidConfig(fmt.Errorf("key %s of the Secret %q is not YAML documents that each have apiVersion, kind and metadata.name", key, addon.Secret))
				}
				for _, object := range objects {
					text, err := json.Marshal(object.Object)
					if err != nil {
						return nil, err
					}
					entry.Manifest += "---\n" + string(text) + "\n"
				}
			}
		}
		resolved = append(resolved, entry)
	}
	return resolved, nil
}

// hide keeps a spec's credentials out of all that this pass reports.
func (s *pass) hide(spec *store.Spec) {
	if spec == nil {
		return
	}
	s.hideNodeConfig(spec)
	s.secrets.Add(spec.Config.Snapshots.Key, spec.Config.Snapshots.SecretKey)
	s.hideTrust(spec.Config)
	for _, registry := range spec.Config.Registries {
		if registry.Password != "" {
			s.secrets.Add(registry.Password, registry.Username+":"+registry.Password)
		}
	}
	for _, addon := range spec.Config.Addons {
		if !strings.Contains(addon.Manifest, "Secret") {
			continue
		}
		objects, _ := workload.ParseObjects(addon.Manifest)
		for _, object := range objects {
			for _, field := range []string{"data", "stringData"} {
				if values, _, _ := unstructured.NestedStringMap(object.Object, field); object.GetKind() == "Secret" {
					s.secrets.Add(slices.Collect(maps.Values(values))...)
				}
			}
		}
	}
}
