package provisioner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/artifacts/snapshot"
	"slipway.dev/slipway/internal/controllers/references"
	"slipway.dev/slipway/internal/controllers/validation"
	"slipway.dev/slipway/internal/kube/lifecycle"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/store"
)

const (
	// maxNodeConfigBytes bounds all of a cluster's files and variables together, since its state holds them.
	maxNodeConfigBytes = 2 << 20
	maxVariableBytes   = 32 << 10
)

// valueReader reads the values of one spec.
type valueReader struct {
	*pass
	total int
}

// resolveNodeConfig reads files and variables into the configuration. It may change spec, which is a copy.
func (s *pass) resolveNodeConfig(ctx context.Context, spec *v1.ClusterSpec, resolved *store.Spec, base store.Spec) (err error) {
	config, reader := &resolved.Config, &valueReader{pass: s}
	goal := cmp.Or(resolved.Target, config.Version)
	if hold := s.state.VersionHold; hold != nil {
		// The pins were written for spec.version. The engine leaves out those that do not suit the version that runs.
		goal = hold.SpecVersion
	}
	if problems := validation.Skew(spec, goal); len(problems) > 0 {
		return drivers.InvalidConfig(errors.New(validation.Text(problems)))
	}
	if config.Files, err = reader.read(ctx, spec.Files, references.Components(&spec.Components)); err != nil {
		return err
	}
	config.Components, config.CloudProvider = spec.Components, spec.CloudProvider
	groups := references.Groups(spec)
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		group := groups[name]
		files, err := reader.read(ctx, group.Files, references.NodeComponents(&group.Components))
		if err != nil {
			return err
		}
		if len(files) > 0 || !reflect.ValueOf(group.Components).IsZero() {
			config.Groups = withGroup(config.Groups, name, drivers.NodeConfig{Files: files, Components: group.Components})
		}
	}
	for _, m := range s.machines() {
		if name := s.groupName(m); groups[name] == nil {
			if former, ok := withFormerGroups(&base).Groups[name]; ok {
				resolved.FormerGroups = withGroup(resolved.FormerGroups, name, former)
			}
		}
	}
	return nil
}

func withGroup(groups map[string]drivers.NodeConfig, name string, group drivers.NodeConfig) map[string]drivers.NodeConfig {
	if groups == nil {
		groups = map[string]drivers.NodeConfig{}
	}
	groups[name] = group
	return groups
}

// withFormerGroups is the configuration that the engine gets. It restarts no machine that is only on its way out.
func withFormerGroups(spec *store.Spec) drivers.Configuration {
	config := spec.Config
	config.Groups = maps.Clone(config.Groups)
	for name, group := range spec.FormerGroups {
		config.Groups = withGroup(config.Groups, name, group)
	}
	return config
}

// groupName goes by labels, which a Machine has from its first moment to its last.
func (s *pass) groupName(m *v1.Machine) string {
	switch m.Labels[v1.LabelControlPlane] {
	case v1.ControlPlaneName(s.cluster.Name):
		return references.ControlPlaneGroup
	case v1.EtcdName(s.cluster.Name):
		return references.EtcdGroup
	}
	if pool := m.Labels[v1.LabelPool]; pool != references.ControlPlaneGroup && pool != references.EtcdGroup {
		return pool
	}
	return ""
}

// read returns the files, and fills in the components' variables. It sorts all that has no order, which a merge may change.
func (r *valueReader) read(ctx context.Context, files []v1.File, components []*v1.Component) (resolved []drivers.File, err error) {
	for _, file := range files {
		entry := drivers.File{
			Path: file.Path, Mode: 0o644, Secret: fromSecret(file.ContentFrom),
			Roles: slices.Sorted(slices.Values(file.Roles)), UsedBy: slices.Sorted(slices.Values(file.UsedBy)),
		}
		if mode, err := strconv.ParseUint(file.Mode, 8, 9); err == nil {
			entry.Mode = fs.FileMode(mode)
		} else if entry.Secret {
			entry.Mode = 0o600
		}
		if entry.Content, err = r.value(ctx, file.Content, file.ContentFrom); err != nil {
			return nil, fmt.Errorf("the file %s: %w", file.Path, err)
		}
		resolved = append(resolved, entry)
	}
	slices.SortFunc(resolved, func(a, b drivers.File) int { return cmp.Compare(a.Path, b.Path) })
	for _, component := range components {
		slices.Sort(component.RemoveArgs)
		slices.SortFunc(component.RepeatedArgs, func(a, b v1.RepeatedArg) int { return cmp.Compare(a.Name, b.Name) })
		slices.SortFunc(component.Env, func(a, b v1.EnvVar) int { return cmp.Compare(a.Name, b.Name) })
		for i, variable := range component.Env {
			if component.Env[i].Value, err = r.variable(ctx, variable); err != nil {
				return nil, fmt.Errorf("the variable %s: %w", variable.Name, err)
			}
		}
	}
	return resolved, nil
}

func fromSecret(from *v1.ValueSource) bool { return from != nil && from.SecretKeyRef != nil }

func (r *valueReader) variable(ctx context.Context, variable v1.EnvVar) (string, error) {
	value, err := r.value(ctx, variable.Value, variable.ValueFrom)
	switch {
	case err != nil || variable.ValueFrom == nil:
		return variable.Value, err
	case len(value) > maxVariableBytes || slices.Contains(value, 0) || !utf8.Valid(value):
		return "", drivers.InvalidConfig(fmt.Errorf("its value must be UTF-8 text of up to %d KiB", maxVariableBytes>>10))
	}
	return strings.TrimRight(strings.TrimPrefix(string(value), "\ufeff"), "\r\n"), nil
}

func (r *valueReader) value(ctx context.Context, inline string, from *v1.ValueSource) ([]byte, error) {
	value := []byte(inline)
	if from != nil {
		kind, ref, data := "ConfigMap", cmp.Or(from.SecretKeyRef, from.ConfigMapKeyRef), map[string][]byte{}
		if fromSecret(from) {
			secret, err := r.runtime.Secrets.Get(ctx, r.cluster.Namespace, ref.Name, v1.SecretTypeConfig)
			if err != nil {
				return nil, err
			}
			kind, data = "Secret", secret.Data
		} else {
			found, err := r.runtime.ConfigMaps.Get(ctx, r.cluster.Namespace, ref.Name)
			if err != nil {
				return nil, err
			}
			maps.Copy(data, found.BinaryData)
			for key, text := range found.Data {
				data[key] = []byte(text)
			}
		}
		var ok bool
		if value, ok = data[ref.Key]; !ok {
			return nil, drivers.InvalidConfig(fmt.Errorf("the %s %q has no key %q; it has %q", kind, ref.Name, ref.Key, slices.Sorted(maps.Keys(data))))
		}
	}
	if r.total += len(value); r.total > maxNodeConfigBytes {
		return nil, drivers.InvalidConfig(fmt.Errorf("with it, the cluster's files and variables are past the limit of %d MiB in all", maxNodeConfigBytes>>20))
	}
	return value, nil
}

// hideNodeConfig hides the files and variables that came from Secrets.
func (s *pass) hideNodeConfig(spec *store.Spec) {
	config := withFormerGroups(spec)
	files, components := slices.Clone(config.Files), references.Components(&config.Components)
	for _, group := range config.Groups {
		files, components = append(files, group.Files...), append(components, references.NodeComponents(&group.Components)...)
	}
	for _, file := range files {
		if file.Secret {
			s.secrets.AddFile(string(file.Content))
		}
	}
	for _, component := range components {
		for _, variable := range component.Env {
			if fromSecret(variable.ValueFrom) {
				s.secrets.Add(variable.Value)
			}
		}
	}
}

// namedConfigMaps returns those that a spec names and that exist, fit to be made again elsewhere.
func (s *pass) namedConfigMaps(ctx context.Context, spec *v1.ClusterSpec) (saved []corev1.ConfigMap, err error) {
	for _, name := range references.Values(spec).ConfigMaps {
		if found, err := s.runtime.ConfigMaps.Get(ctx, s.cluster.Namespace, name); err == nil {
			saved = append(saved, corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{v1.LabelConfig: "true"}}, Data: found.Data, BinaryData: found.BinaryData})
		} else if !errors.Is(err, lifecycle.ErrNoSecret) {
			return nil, err
		}
	}
	return saved, nil
}

// behind reports whether a machine still has the release from before an upgrade. A pinned kubelet's version does not tell.
func (s *pass) behind(m *v1.Machine) bool {
	runs := m.Status.Versions.Release
	pinned := slices.ContainsFunc([]*store.Spec{s.state.Applied, s.state.Attempt}, func(spec *store.Spec) bool {
		return cmp.Or(spec.Config.Groups[s.groupName(m)].Components.Kubelet.Pin, spec.Config.Components.Kubelet.Pin) != nil
	})
	if !pinned {
		runs = m.Status.Version
	}
	return runs != "" && !strings.HasPrefix(runs, s.state.NodeVersion)
}

// takeNodeReports passes on what the engine has seen of each machine's versions, and of what the cluster lacks.
func (s *pass) takeNodeReports(seen drivers.Observation) {
	for _, member := range s.members {
		if versions := seen.Members[member.Name].Versions; versions != (v1.MachineVersions{}) {
			s.runtime.ReportVersions(s.cluster.Namespace, member.Name, member.ID, versions)
		}
	}
	if seen.WaitingFor != "" {
		s.wait("AddonMissing", seen.WaitingFor)
	}
}

func (p *Provisioner) watchConfigMaps() {
	naming := p.runtime.Clusters.Index("configmap", func(c *v1.Cluster) []string { return references.Of(c).ConfigMaps })
	p.runtime.ConfigMaps.Watch(func(namespace, name string) {
		for _, cluster := range naming(namespace, name) {
			p.runtime.Clusters.Enqueue(namespace, cluster.Name)
		}
	})
}

// asApplied gives the saved Secrets and ConfigMaps the values that the nodes have. The present ones may have failed, or be held.
func asApplied(saved *snapshot.Recovery, applied drivers.Configuration) {
	put := func(from *v1.ValueSource, value []byte) {
		for i := range saved.Secrets {
			if secret := &saved.Secrets[i]; fromSecret(from) && secret.Name == from.SecretKeyRef.Name {
				secret.Data = withValue(secret.Data, from.SecretKeyRef.Key, value)
			}
		}
		for i := range saved.ConfigMaps {
			if m := &saved.ConfigMaps[i]; from != nil && from.ConfigMapKeyRef != nil && m.Name == from.ConfigMapKeyRef.Name && m.Data[from.ConfigMapKeyRef.Key] != string(value) {
				m.Data, m.BinaryData = maps.Clone(m.Data), withValue(m.BinaryData, from.ConfigMapKeyRef.Key, value)
				delete(m.Data, from.ConfigMapKeyRef.Key)
			}
		}
	}
	putAll := func(written []v1.File, files []drivers.File, components []*v1.Component) {
		for _, component := range components {
			for _, variable := range component.Env {
				put(variable.ValueFrom, []byte(variable.Value))
			}
		}
		for _, file := range written {
			if i := slices.IndexFunc(files, func(f drivers.File) bool { return f.Path == file.Path }); i >= 0 {
				put(file.ContentFrom, files[i].Content)
			}
		}
	}
	putAll(saved.Spec.Files, applied.Files, references.Components(&applied.Components))
	groups := references.Groups(&saved.Spec)
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		group := applied.Groups[name]
		putAll(groups[name].Files, group.Files, references.NodeComponents(&group.Components))
	}
}

// withValue leaves data as it is, since that is the cache's.
func withValue(data map[string][]byte, key string, value []byte) map[string][]byte {
	changed := map[string][]byte{}
	maps.Copy(changed, data)
	changed[key] = value
	return changed
}
