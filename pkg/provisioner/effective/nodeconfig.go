package effective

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

	"slipway.dev/slipway/internal/controllers/references"
	"slipway.dev/slipway/internal/controllers/validation"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/provisioner/scope"
	"slipway.dev/slipway/pkg/store"
)

const (
	// maxNodeConfigBytes bounds all of a cluster's files and variables together, since its state holds them.
	maxNodeConfigBytes = 2 << 20
	maxVariableBytes   = 32 << 10
)

// resolveNodeConfig reads files and variables into the configuration. It changes spec, which must be a copy.
func (r *resolver) resolveNodeConfig(ctx context.Context, spec *v1.ClusterSpec, desired *store.Spec) (err error) {
	version := desired.FinalVersion()
	if hold := r.spec.versionHold; hold != nil {
		// The pins were written for spec.version. The engine leaves out those that do not suit the version that runs.
		version = hold.SpecVersion
	}
	if problems := validation.Skew(spec, version); len(problems) > 0 {
		return drivers.InvalidConfig(errors.New(validation.Text(problems)))
	}
	config := &desired.Config
	reader := valueReader{scope: r.scope}
	if config.Files, err = reader.read(ctx, spec.Files, references.Components(&spec.Components)); err != nil {
		return err
	}
	config.Components = spec.Components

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
	earlier := r.locked.EngineConfig().Groups
	for _, m := range r.scope.Machines() {
		name := references.GroupOf(r.scope.Cluster.Name, m)
		if former, ok := earlier[name]; ok && groups[name] == nil {
			desired.FormerGroups = withGroup(desired.FormerGroups, name, former)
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

// valueReader reads the files and variables of one spec, and counts their size.
type valueReader struct {
	scope *scope.Scope
	total int
}

// read returns the files, and fills in the components' variables. It sorts every list whose order has no meaning, since a merge may change it.
func (r *valueReader) read(ctx context.Context, files []v1.File, components []*v1.Component) (resolved []drivers.File, err error) {
	for _, file := range files {
		entry := drivers.File{
			Path:   file.Path,
			Mode:   0o644,
			Secret: references.FromSecret(file.ContentFrom),
			Roles:  slices.Sorted(slices.Values(file.Roles)),
			UsedBy: slices.Sorted(slices.Values(file.UsedBy)),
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

func (r *valueReader) value(ctx context.Context, inline string, from *v1.ValueSource) (value []byte, err error) {
	value = []byte(inline)
	if from != nil {
		if value, err = r.fetch(ctx, from); err != nil {
			return nil, err
		}
	}
	r.total += len(value)
	if r.total > maxNodeConfigBytes {
		const message = "with it, the cluster's files and variables are past the limit of %d MiB in all"
		return nil, drivers.InvalidConfig(fmt.Errorf(message, maxNodeConfigBytes>>20))
	}
	return value, nil
}

func (r *valueReader) fetch(ctx context.Context, from *v1.ValueSource) ([]byte, error) {
	if ref := from.SecretKeyRef; ref != nil {
		secret, err := r.scope.Secret(ctx, ref.Name, v1.SecretTypeConfig)
		if err != nil {
			return nil, err
		}
		return lookUp("Secret", ref, secret.Data)
	}
	configMap, err := r.scope.Runtime.ConfigMaps.Get(ctx, r.scope.Cluster.Namespace, from.ConfigMapKeyRef.Name)
	if err != nil {
		return nil, err
	}
	data := map[string][]byte{}
	maps.Copy(data, configMap.BinaryData)
	for key, text := range configMap.Data {
		data[key] = []byte(text)
	}
	return lookUp("ConfigMap", from.ConfigMapKeyRef, data)
}

func lookUp(kind string, ref *v1.KeyRef, data map[string][]byte) ([]byte, error) {
	value, ok := data[ref.Key]
	if !ok {
		return nil, drivers.InvalidConfig(fmt.Errorf("the %s %q has no key %q; it has %q", kind, ref.Name, ref.Key, slices.Sorted(maps.Keys(data))))
	}
	return value, nil
}
