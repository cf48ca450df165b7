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
	"k8s.io/apimachinery/pkg/types"

	"slipway.dev/slipway/internal/controllers/fleet"
	"slipway.dev/slipway/internal/preview"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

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

// Group finds the group of a name among some kinds.
func (s *Service) Group(ctx context.Context, namespace, name string, kinds []string) (Group, error) {
	for _, kind := range kinds {
		object, err := Resource(s.Caller, kind, namespace).Get(ctx, name, metav1.GetOptions{})
		if err == nil {
			return Group{Object: object, Cluster: fleet.ControllerName(object, "Cluster")}, nil
		}
		if !apierrors.IsNotFound(err) {
			return Group{}, err
		}
	}
	clusters, err := s.Caller.Clusters(namespace).List(ctx, metav1.ListOptions{})
	if err != nil && !apierrors.IsForbidden(err) {
		return Group{}, err
	}
	for _, c := range clusters.Items {
		if slices.ContainsFunc(c.Spec.Pools, func(p v1.Pool) bool {
			return v1.PoolName(c.Name, p.Name) == name && p.Machine.Driver == c.Spec.Engine.Driver
		}) {
			object := &unstructured.Unstructured{Object: jsonObject{"kind": "MachineDeployment", "metadata": jsonObject{"namespace": namespace, "name": name}}}
			return Group{Object: object, Cluster: c.Name, OfEngine: true}, nil
		}
	}
	return Group{}, Refuse(ErrNotFound, "there is no pool or control plane %q in namespace %s; see `slipway get pools` and `slipway get controlplanes`", name, namespace)
}

// PatchGroup proposes a merge patch of the group itself.
func (s *Service) PatchGroup(ctx context.Context, g Group, patch string) (*Proposal, error) {
	return s.propose(ctx, func(ctx context.Context, dryRun ...string) (preview.Edit, error) {
		after, err := resourceOf(s.Caller, g.Object).Patch(ctx, g.Object.GetName(), types.MergePatchType, []byte(patch), metav1.PatchOptions{FieldManager: s.Manager, DryRun: dryRun})
		return preview.Edit{Before: g.Object, After: after}, err
	})
}

// EditGroup proposes a change to the group's entry in its Cluster. Of pool and plane, one is nil.
func (s *Service) EditGroup(ctx context.Context, g Group, edit func(pool *v1.Pool, plane *v1.ControlPlanePool) error) (*Proposal, error) {
	change := func(cluster *unstructured.Unstructured) error {
		name := g.Object.GetName()
		pools, _, _ := unstructured.NestedSlice(cluster.Object, "spec", "pools")
		for _, item := range pools {
			if pool, ok := item.(jsonObject); ok && v1.PoolName(g.Cluster, fmt.Sprint(pool["name"])) == name && g.IsPool() {
				if err := editAs(pool, func(p *v1.Pool) error { return edit(p, nil) }); err != nil {
					return err
				}
				return unstructured.SetNestedSlice(cluster.Object, pools, "spec", "pools")
			}
		}
		key := map[string]string{v1.ControlPlaneName(g.Cluster): "controlPlane", v1.EtcdName(g.Cluster): "etcd"}[name]
		found, _, _ := unstructured.NestedFieldNoCopy(cluster.Object, "spec", key)
		if plane, ok := found.(jsonObject); ok {
			return editAs(plane, func(p *v1.ControlPlanePool) error { return edit(nil, p) })
		}
		return Refuse(ErrState, "%s has left the spec of cluster %s", g, g.Cluster)
	}
	return s.propose(ctx, func(ctx context.Context, dryRun ...string) (preview.Edit, error) {
		return s.update(ctx, "Cluster", g.Object.GetNamespace(), g.Cluster, dryRun, change)
	})
}

// jsonObject is a JSON object as the API machinery's unstructured objects hold it.
type jsonObject = map[string]any

// editAs writes back only what the edit changes. The rest would come back in other words, 5m as 5m0s, and be taken from its manager.
func editAs[T any](stored jsonObject, edit func(*T) error) error {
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

// editBoth changes the Cluster's spec, if the group comes from there. To change it at once, it then patches the
// group too, which may have been changed by itself while the spec stayed as it was.
func (s *Service) editBoth(ctx context.Context, g Group, patch string, atOnce bool, edit func(*v1.Pool, *v1.ControlPlanePool) error) (*Proposal, error) {
	if g.Cluster == "" {
		return s.PatchGroup(ctx, g, patch)
	}
	spec, err := s.EditGroup(ctx, g, edit)
	if err != nil || g.OfEngine || !atOnce {
		return spec, err
	}
	same := len(preview.Diff(spec.Edits[0].Before, spec.Edits[0].After)) == 0
	own, err := s.PatchGroup(ctx, g, patch)
	if err != nil {
		return nil, err
	}
	edits := spec.Edits
	if same {
		edits = slices.Concat(edits, own.Edits)
	}
	return &Proposal{service: s, Edits: edits, Commit: func(ctx context.Context) ([]*unstructured.Unstructured, error) {
		stored, err := spec.Commit(ctx)
		if err != nil {
			return nil, err
		}
		more, err := own.Commit(ctx)
		return append(stored, more...), err
	}}, nil
}

// Scale proposes a number of machines. With atOnce it waits for no approval or maintenance window, whatever its plan says.
func (s *Service) Scale(ctx context.Context, g Group, replicas int32, atOnce bool) (*Proposal, error) {
	p, err := s.editBoth(ctx, g, fmt.Sprintf(`{"spec":{"replicas":%d}}`, replicas), atOnce, func(pool *v1.Pool, plane *v1.ControlPlanePool) error {
		switch {
		case plane != nil:
			plane.Replicas = &replicas
		case pool.Autoscale != nil:
			return Refuse(ErrInvalid, "the pool has autoscale, so its size is the autoscaler's; change its min and max")
		default:
			pool.Replicas = &replicas
		}
		return nil
	})
	if apierrors.IsInvalid(err) {
		err = refusal{ErrInvalid, err}
	}
	return p, err
}

// Pause proposes to hold a group's rollouts, or to let them go on.
func (s *Service) Pause(ctx context.Context, g Group, paused bool) (*Proposal, error) {
	if !g.IsPool() {
		return s.PatchGroup(ctx, g, fmt.Sprintf(`{"metadata":{"annotations":{%q:%s}}}`, v1.AnnotationPaused, map[bool]string{true: `"true"`, false: "null"}[paused]))
	}
	return s.editBoth(ctx, g, fmt.Sprintf(`{"spec":{"paused":%t}}`, paused), true, func(pool *v1.Pool, _ *v1.ControlPlanePool) error {
		pool.Paused = paused
		return nil
	})
}
