package references

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/kube/lifecycle"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/store"
)

// Recovery returns the spec in a cluster's state, which must have one, with those of its Secrets and ConfigMaps that exist.
func Recovery(ctx context.Context, r *lifecycle.Runtime, registry *drivers.Registry, namespace string, state *store.State) (drivers.Recovery, error) {
	saved := drivers.Recovery{Spec: *state.Written}
	for _, name := range Values(state.Written).ConfigMaps {
		found, err := r.ConfigMaps.Get(ctx, namespace, name)
		if errors.Is(err, lifecycle.ErrNoSecret) {
			continue
		}
		if err != nil {
			return saved, err
		}
		meta := metav1.ObjectMeta{Name: name, Labels: map[string]string{v1.LabelConfig: "true"}}
		saved.ConfigMaps = append(saved.ConfigMaps, corev1.ConfigMap{ObjectMeta: meta, Data: found.Data, BinaryData: found.BinaryData})
	}
	types := recoverySecrets(state.Written, registry)
	for _, name := range slices.Sorted(maps.Keys(types)) {
		found, err := r.Secrets.Get(ctx, namespace, name, types[name])
		if errors.Is(err, lifecycle.ErrNoSecret) {
			continue
		}
		if err != nil {
			return saved, err
		}
		saved.Secrets = append(saved.Secrets, corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Type: found.Type, Data: found.Data})
	}
	if state.Applied != nil {
		useAppliedValues(&saved, state.Applied.Config)
	}
	return saved, nil
}

// recoverySecrets maps the name of each Secret to save to its type.
// The company's CA is left out: it is worth more than the cluster, which does not need it to read its data.
func recoverySecrets(spec *v1.ClusterSpec, registry *drivers.Registry) map[string]corev1.SecretType {
	types := map[string]corev1.SecretType{}
	for _, images := range spec.Registries {
		types[images.CredentialSecret] = v1.SecretTypeRegistry
	}
	for _, addon := range spec.Addons {
		types[addon.Secret] = v1.SecretTypeAddon
		if chart := addon.Chart; chart != nil {
			types[chart.Secret] = v1.SecretTypeAddon
			types[chart.ValuesSecret] = v1.SecretTypeAddon
			types[chart.CredentialSecret] = v1.SecretTypeRegistry
		}
	}
	if spec.Proxy != nil {
		types[spec.Proxy.CredentialSecret] = v1.SecretTypeProxy
	}
	for _, machine := range spec.Machines() {
		if driver, err := registry.MachineDriver(machine.Driver); err == nil {
			types[machine.CredentialSecret] = cmp.Or(driver.Info().CredentialType, v1.SecretTypeCredential)
			types[machine.Bootstrap.Secret] = v1.SecretTypeBootstrap
		}
	}
	for _, name := range Values(spec).Secrets {
		types[name] = v1.SecretTypeConfig
	}
	delete(types, "")
	return types
}

// useAppliedValues gives the saved Secrets and ConfigMaps the values that the nodes have. The current ones may have failed, or be held.
func useAppliedValues(saved *drivers.Recovery, applied drivers.Configuration) {
	setAll := func(declared []v1.File, files []drivers.File, components []*v1.Component) {
		for _, component := range components {
			for _, variable := range component.Env {
				setValue(saved, variable.ValueFrom, []byte(variable.Value))
			}
		}
		for _, file := range declared {
			if i := slices.IndexFunc(files, func(f drivers.File) bool { return f.Path == file.Path }); i >= 0 {
				setValue(saved, file.ContentFrom, files[i].Content)
			}
		}
	}
	setAll(saved.Spec.Files, applied.Files, Components(&applied.Components))
	groups := Groups(&saved.Spec)
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		group := applied.Groups[name]
		setAll(groups[name].Files, group.Files, NodeComponents(&group.Components))
	}
}

func setValue(saved *drivers.Recovery, from *v1.ValueSource, value []byte) {
	if from == nil {
		return
	}
	for i := range saved.Secrets {
		secret, ref := &saved.Secrets[i], from.SecretKeyRef
		if ref != nil && secret.Name == ref.Name {
			secret.Data = withValue(secret.Data, ref.Key, value)
		}
	}
	for i := range saved.ConfigMaps {
		configMap, ref := &saved.ConfigMaps[i], from.ConfigMapKeyRef
		if ref != nil && configMap.Name == ref.Name && configMap.Data[ref.Key] != string(value) {
			configMap.BinaryData = withValue(configMap.BinaryData, ref.Key, value)
			configMap.Data = maps.Clone(configMap.Data)
			delete(configMap.Data, ref.Key)
		}
	}
}

// withValue returns a changed copy, since data belongs to the cache.
func withValue(data map[string][]byte, key string, value []byte) map[string][]byte {
	changed := map[string][]byte{}
	maps.Copy(changed, data)
	changed[key] = value
	return changed
}
