package transfer

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"

	"slipway.dev/slipway/internal/controllers/references"
	"slipway.dev/slipway/internal/drivers/join/jointoken"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// holding is all the objects that a management cluster has for one cluster.
type holding struct {
	cluster object
	// own exists for this cluster alone. shared is what users have created and the cluster refers to.
	own, shared []object
}

func (h holding) all() []object { return slices.Concat([]object{h.cluster}, h.shared, h.own) }

// ownerOf names the cluster that an object exists for, or returns "".
func ownerOf(o object) string {
	label := text(o, "metadata", "labels", v1.LabelCluster)
	switch o.GetKind() {
	case kindSecret, kindConfigMap:
		// Users may put the label on objects of their own.
		if !slices.Contains(o.GetFinalizers(), v1.Finalizer) &&
			text(o, "metadata", "annotations", v1.AnnotationClusterID) == "" && text(o, "type") != string(jointoken.TypeToken) {
			return ""
		}
		return label
	case kindHost:
		if text(o, "metadata", "labels", prefix+"machine") == "" {
			return ""
		}
		return label
	}
	return text(o, "spec", "clusterName")
}

// secretsOf lists those that a Host, a Machine or a template of Machines names.
func secretsOf(o object) (names []string) {
	for _, path := range [][]string{{"spec"}, {"spec", "bastion"}, {"spec", "template", "spec"}} {
		names = append(names, text(o, append(path, "credentialSecret")...), text(o, append(path, "bootstrap", "secret")...))
	}
	return names
}

func holdingOf(all []object, cluster object) (holding, error) {
	h, typed := holding{cluster: cluster}, &v1.Cluster{}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(cluster.Object, typed); err != nil {
		return h, fmt.Errorf("%s: %w", describe(cluster), err)
	}
	named := references.Of(typed)
	var others []object
	for _, o := range all {
		if o.GetNamespace() != typed.Namespace {
			continue
		}
		if ownerOf(o) == typed.Name {
			h.own, named.Secrets = append(h.own, o), append(named.Secrets, secretsOf(o)...)
		} else {
			others = append(others, o)
		}
	}
	for _, o := range others {
		if o.GetKind() == kindSecret && slices.Contains(named.Secrets, o.GetName()) ||
			o.GetKind() == kindConfigMap && slices.Contains(named.ConfigMaps, o.GetName()) {
			h.shared = append(h.shared, o)
		}
	}
	return h, nil
}

// holding reads a cluster, and also returns all that is in its namespace. Without such a Cluster, the holding is empty.
func (p plane) holding(ctx context.Context, namespace, name string) (h holding, all []object, err error) {
	if all, err = p.read(ctx, namespace); err != nil {
		return h, nil, err
	}
	for _, cluster := range ofKind(all, kindCluster) {
		if cluster.GetName() == name {
			h, err = holdingOf(all, cluster)
		}
	}
	return h, all, err
}
