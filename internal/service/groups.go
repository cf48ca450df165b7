package service

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"slipway.dev/slipway/internal/controllers/machinegroup"
	"slipway.dev/slipway/internal/text/remedy"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// Groups finds and changes pools and control planes.
type Groups struct{ proposer }

// GroupKinds are the kinds that a Group can be.
var GroupKinds = []string{"MachineDeployment", "ControlPlane"}

// Group is a MachineDeployment or a ControlPlane.
type Group struct {
	Object *unstructured.Unstructured
	// Cluster names the Cluster whose spec the group comes from, if one does.
	Cluster string
	// OfEngine marks a pool that its engine runs. It is only an entry in the Cluster, and Object only names it.
	OfEngine bool
}

func (g Group) String() string {
	if g.OfEngine {
		return "pool/" + g.Object.GetName()
	}
	return strings.ToLower(g.Object.GetKind()) + "/" + g.Object.GetName()
}

// IsPool is false for a ControlPlane.
func (g Group) IsPool() bool { return g.Object.GetKind() == "MachineDeployment" }

// Find finds the group of a name among some kinds.
func (gs Groups) Find(ctx context.Context, namespace, name string, kinds []string) (Group, error) {
	for _, kind := range kinds {
		object, err := Resource(gs.caller, kind, namespace).Get(ctx, name, metav1.GetOptions{})
		if err == nil {
			return Group{Object: object, Cluster: machinegroup.ControllerName(object, "Cluster")}, nil
		}
		if !apierrors.IsNotFound(err) {
			return Group{}, err
		}
	}
	clusters, err := gs.caller.Clusters(namespace).List(ctx, metav1.ListOptions{})
	if err != nil && !apierrors.IsForbidden(err) {
		return Group{}, err
	}
	for _, c := range clusters.Items {
		if slices.ContainsFunc(c.Spec.Pools, func(p v1.Pool) bool {
			return v1.PoolName(c.Name, p.Name) == name && p.Machine.Driver == c.Spec.Engine.Driver
		}) {
			object := &unstructured.Unstructured{Object: jsonMap{"kind": "MachineDeployment", "metadata": jsonMap{"namespace": namespace, "name": name}}}
			return Group{Object: object, Cluster: c.Name, OfEngine: true}, nil
		}
	}
	return Group{}, Refuse(ErrNotFound, "there is no pool or control plane %q in namespace %s; see `%s` and `%s`",
		name, namespace, remedy.Command(namespace, "get", "pools"), remedy.Command(namespace, "get", "controlplanes"))
}

// patch proposes a merge patch of the group itself.
func (gs Groups) patch(ctx context.Context, g Group, patch string) (*Proposal, error) {
	return gs.proposeForGroup(ctx, g, gs.mergePatch(patch))
}

func (gs Groups) proposeForGroup(ctx context.Context, g Group, w write) (*Proposal, error) {
	return gs.propose(ctx, g.Object.GetKind(), g.Object.GetNamespace(), g.Object.GetName(), w)
}

// editInCluster proposes a change to the group's entry in its Cluster. Exactly one of pool and controlPlane is nil.
func (gs Groups) editInCluster(ctx context.Context, g Group, edit func(pool *v1.Pool, controlPlane *v1.ControlPlanePool) error) (*Proposal, error) {
	change := func(cluster *unstructured.Unstructured) error {
		name := g.Object.GetName()
		pools, _, _ := unstructured.NestedSlice(cluster.Object, "spec", "pools")
		for _, item := range pools {
			if pool, ok := item.(jsonMap); ok && v1.PoolName(g.Cluster, fmt.Sprint(pool["name"])) == name && g.IsPool() {
				if err := editAs(pool, func(p *v1.Pool) error { return edit(p, nil) }); err != nil {
					return err
				}
				return unstructured.SetNestedSlice(cluster.Object, pools, "spec", "pools")
			}
		}
		key := map[string]string{v1.ControlPlaneName(g.Cluster): "controlPlane", v1.EtcdName(g.Cluster): "etcd"}[name]
		found, _, _ := unstructured.NestedFieldNoCopy(cluster.Object, "spec", key)
		if entry, ok := found.(jsonMap); ok {
			return editAs(entry, func(p *v1.ControlPlanePool) error { return edit(nil, p) })
		}
		return Refuse(ErrState, "%s has left the spec of cluster %s", g, g.Cluster)
	}
	return gs.propose(ctx, "Cluster", g.Object.GetNamespace(), g.Cluster, gs.update(change))
}

// editAs writes back only what the edit changes. Other fields could come back in another form, such as 5m0s for 5m, and so change their field manager.
func editAs[T any](stored jsonMap, edit func(*T) error) error {
	var value T
	converter := runtime.DefaultUnstructuredConverter
	if err := converter.FromUnstructured(stored, &value); err != nil {
		return err
	}
	before, err := converter.ToUnstructured(&value)
	if err != nil {
		return err
	}
	if err := edit(&value); err != nil {
		return err
	}
	after, err := converter.ToUnstructured(&value)
	for key := range before {
		if _, kept := after[key]; !kept {
			delete(stored, key)
		}
	}
	for key, now := range after {
		if !equality.Semantic.DeepEqual(before[key], now) {
			stored[key] = now
		}
	}
	return err
}
