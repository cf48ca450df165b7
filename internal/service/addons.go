package service

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// noAddonStatus is the message of an add-on that is in a Cluster's spec and not yet in its status.
const noAddonStatus = "no status has been reported yet"

// Addon is the state of one add-on of one cluster.
type Addon struct {
	// Namespace is the Cluster's.
	Namespace string        `json:"namespace"`
	Cluster   string        `json:"cluster"`
	Name      string        `json:"name"`
	State     v1.AddonState `json:"state"`
	Message   string        `json:"message,omitempty"`
	// Version, ReleaseNamespace and Revision describe a chart's Helm release.
	Version          string `json:"version,omitempty"`
	ReleaseNamespace string `json:"releaseNamespace,omitempty"`
	Revision         int32  `json:"revision,omitempty"`
}

// Addons lists the add-ons of the named Clusters. Without names, it reads every Cluster in the namespace, or in all namespaces if that is empty.
// To the selector, an add-on has its Cluster's labels, and the label that names the cluster, as a Machine has.
func (c Clusters) Addons(ctx context.Context, namespace string, names []string, selector labels.Selector) ([]Addon, error) {
	clusters, err := c.namedOrAll(ctx, namespace, names)
	if err != nil {
		return nil, err
	}
	addons := []Addon{}
	for _, cluster := range clusters {
		inherited := labels.Merge(cluster.Labels, labels.Set{v1.LabelCluster: cluster.Name})
		if selector.Matches(inherited) {
			addons = append(addons, addonsOf(&cluster)...)
		}
	}
	return addons, nil
}

func (c Clusters) namedOrAll(ctx context.Context, namespace string, names []string) (clusters []v1.Cluster, err error) {
	if len(names) == 0 {
		all, err := c.caller.Clusters(namespace).List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, err
		}
		return all.Items, nil
	}
	for _, name := range names {
		cluster, err := c.Get(ctx, namespace, name)
		if err != nil {
			return nil, err
		}
		clusters = append(clusters, *cluster)
	}
	return clusters, nil
}

// addonsOf returns the add-ons of the spec in its order, and then those that only the status still has, which are being removed.
func addonsOf(cluster *v1.Cluster) (addons []Addon) {
	add := func(status v1.AddonStatus) {
		addons = append(addons, Addon{
			Namespace: cluster.Namespace, Cluster: cluster.Name, Name: status.Name, State: status.State, Message: status.Message,
			Version: status.Version, ReleaseNamespace: status.Namespace, Revision: status.Revision,
		})
	}
	reported := cluster.Status.Addons
	for _, addon := range cluster.Spec.Addons {
		if i := slices.IndexFunc(reported, func(status v1.AddonStatus) bool { return status.Name == addon.Name }); i >= 0 {
			add(reported[i])
		} else {
			add(v1.AddonStatus{Name: addon.Name, State: v1.AddonProgressing, Message: noAddonStatus})
		}
	}
	for _, status := range reported {
		if !slices.ContainsFunc(cluster.Spec.Addons, func(addon v1.Addon) bool { return addon.Name == status.Name }) {
			add(status)
		}
	}
	return addons
}
