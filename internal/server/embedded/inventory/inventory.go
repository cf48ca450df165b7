// Package inventory says what depends on an embedded management plane, beyond the machine that it runs on.
package inventory

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/kube/client"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
	"slipway.dev/slipway/pkg/store"
)

// Inventory is what a management plane manages.
type Inventory struct {
	Clusters []v1.Cluster
	Machines []v1.Machine
}

// Read lists all namespaces. A management plane without CRDs manages nothing.
func Read(ctx context.Context, api *client.Client) (Inventory, error) {
	clusters, err := api.Clusters("").List(ctx, metav1.ListOptions{})
	if apierrors.IsNotFound(err) {
		return Inventory{}, nil
	}
	if err != nil {
		return Inventory{}, err
	}
	machines, err := api.Machines("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return Inventory{}, err
	}
	return Inventory{clusters.Items, machines.Items}, nil
}

func sorted(texts []string) []string { return slices.Compact(slices.Sorted(slices.Values(texts))) }

// Elsewhere names the clusters that run on other machines than this one. A driver that is not in the registry counts as one that works elsewhere.
func (i Inventory) Elsewhere(registry *drivers.Registry) (reasons []string) {
	for _, cluster := range i.Clusters {
		var info drivers.Info
		engine, err := registry.Engine(cluster.Spec.Engine.Driver)
		if err == nil {
			info = engine.Info()
		}
		neverRan := err != nil && cluster.Status.AppliedSpecHash == "" && cluster.Status.Driver == ""
		if !info.Local && !info.Adopts && info.Machines != drivers.MachinesRequired && !neverRan {
			reasons = append(reasons, fmt.Sprintf("%s/%s is run by the %s engine", cluster.Namespace, cluster.Name, cluster.Spec.Engine.Driver))
		}
	}
	for _, m := range i.Machines {
		driver, err := registry.MachineDriver(m.Spec.Driver)
		if err == nil && !driver.Info().Local || err != nil && m.Spec.ProviderID != "" {
			reasons = append(reasons, fmt.Sprintf("%s/%s has %s machines", m.Namespace, m.Spec.ClusterName, m.Spec.Driver))
		}
	}
	return sorted(reasons)
}

// ReachesElsewhere reports whether any cluster runs on other machines than this one, or is about to.
func (i Inventory) ReachesElsewhere(registry *drivers.Registry) bool {
	for _, cluster := range i.Clusters {
		if _, err := registry.Engine(cluster.Spec.Engine.Driver); err != nil {
			return true
		}
		for _, config := range cluster.Spec.Machines() {
			if driver, err := registry.MachineDriver(config.Driver); err != nil || !driver.Info().Local {
				return true
			}
		}
	}
	return len(i.Elsewhere(registry)) > 0
}

// Keys names the Secrets whose keys may be needed elsewhere: by an orphaned cluster, or for the snapshots in a bucket.
func (i Inventory) Keys(ctx context.Context, api *client.Client) (reasons []string, err error) {
	// ids holds the IDs of the existing Clusters, whose Secrets are checked together with them.
	ids := map[string]string{}
	for _, cluster := range i.Clusters {
		state, err := store.New(api.Kube.CoreV1()).Load(ctx, cluster.Namespace, cluster.Name)
		if err != nil {
			return nil, err
		}
		// State with another ID was left by an earlier cluster of this name.
		if id := cluster.Annotations[v1.AnnotationID]; state.ClusterID == id {
			ids[cluster.Namespace+"/"+cluster.Name] = id
		}
		if hasBucket(cluster, state.State) {
			reasons = append(reasons, fmt.Sprintf("%s/%s has snapshots in a bucket", cluster.Namespace, cluster.Name))
		}
	}
	for secretType, holds := range map[corev1.SecretType]string{
		v1.SecretTypeState:       "the keys of an orphaned cluster",
		v1.SecretTypeSnapshotKey: "a key of snapshots",
	} {
		secrets, err := api.Kube.CoreV1().Secrets("").List(ctx, metav1.ListOptions{FieldSelector: "type=" + string(secretType)})
		if err != nil {
			return nil, err
		}
		for _, secret := range secrets.Items {
			id, exists := ids[secret.Namespace+"/"+secret.Labels[v1.LabelCluster]]
			if !exists || cmp.Or(secret.Annotations[v1.AnnotationClusterID], id) != id {
				reasons = append(reasons, fmt.Sprintf("Secret %s/%s has %s", secret.Namespace, secret.Name, holds))
			}
		}
	}
	return sorted(reasons), nil
}

func hasBucket(cluster v1.Cluster, state store.State) bool {
	inSpec := cluster.Spec.Snapshots != nil && cluster.Spec.Snapshots.S3 != nil
	applied := state.Applied != nil && state.Applied.Config.Snapshots.S3 != nil
	return inSpec || applied || state.HadBucket
}
