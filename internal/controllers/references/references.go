// Package references lists the Secrets and ConfigMaps that a Cluster refers to. A change
// to one of them has the Cluster reconciled, and a move or a backup takes them along.
package references

import (
	"slices"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// Set holds names in the Cluster's namespace, sorted.
type Set struct {
	Secrets    []string
	ConfigMaps []string
}

// Of returns what a Cluster refers to, whether it exists or not.
func Of(cluster *v1.Cluster) Set {
	spec := &cluster.Spec
	s := Set{Secrets: []string{v1.KubeconfigSecretName(cluster.Name), SnapshotKey(cluster), spec.Engine.CredentialSecret}}
	if spec.Snapshots != nil && spec.Snapshots.S3 != nil {
		s.Secrets = append(s.Secrets, spec.Snapshots.S3.CredentialSecret)
	}
	for _, registry := range spec.Registries {
		s.Secrets = append(s.Secrets, registry.CredentialSecret)
	}
	for _, addon := range spec.Addons {
		s.Secrets = append(s.Secrets, addon.Secret)
		if addon.Chart != nil {
			s.Secrets = append(s.Secrets, addon.Chart.Secret, addon.Chart.ValuesSecret, addon.Chart.CredentialSecret)
		}
	}
	s.Secrets = append(s.Secrets, spec.PKI.CASecret)
	if spec.Proxy != nil {
		s.Secrets = append(s.Secrets, spec.Proxy.CredentialSecret)
	}
	for _, machine := range spec.Machines() {
		s.Secrets = append(s.Secrets, machine.CredentialSecret, machine.Bootstrap.Secret)
	}
	values := Values(spec)
	return Set{Secrets: sortedSet(append(s.Secrets, values.Secrets...)), ConfigMaps: values.ConfigMaps}
}

// SnapshotKey names the Secret with the key of a Cluster's snapshots.
func SnapshotKey(cluster *v1.Cluster) string {
	if given := cluster.Spec.Snapshots; given != nil && given.KeySecret != "" {
		return given.KeySecret
	}
	return v1.SnapshotKeySecretName(cluster.Name)
}

func sortedSet(names []string) []string {
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == "" })
}
