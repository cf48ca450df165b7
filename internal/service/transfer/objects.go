// Package transfer takes clusters from one management cluster to another: directly, which is
// a move, or by way of a backup file. Neither touches a node, and either can be run again.
package transfer

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"

	"slipway.dev/slipway/internal/drivers/join/jointoken"
	"slipway.dev/slipway/internal/kube/client"
	"slipway.dev/slipway/internal/service/manifest"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// object is untyped, so that the fields of a newer Slipway are carried too.
type object = *unstructured.Unstructured

const (
	kindCluster   = "Cluster"
	kindSecret    = "Secret"
	kindConfigMap = "ConfigMap"
	kindHost      = "Host"
	kindMachine   = "Machine"
	kindOperation = "Operation"

	prefix   = "slipway.dev/"
	pageSize = 250
)

// order has each kind after those that own it, and after those that its controller reads.
var order = []string{
	kindCluster, kindSecret, kindConfigMap, kindHost, "ControlPlane", "MachineDeployment", "MachineSet", kindMachine, "EtcdSnapshot",
	kindOperation,
}

func inOrder(a, b object) int {
	return cmp.Or(cmp.Compare(slices.Index(order, a.GetKind()), slices.Index(order, b.GetKind())), cmp.Compare(describe(a), describe(b)))
}

func describe(o object) string {
	return o.GetKind() + " " + strings.TrimPrefix(o.GetNamespace()+"/"+o.GetName(), "/")
}

func text(o object, path ...string) string {
	value, _, _ := unstructured.NestedString(o.Object, path...)
	return value
}

func idOf(o object) string { return text(o, "metadata", "annotations", v1.AnnotationID) }

func ofKind(all []object, kind string) []object {
	return slices.DeleteFunc(slices.Clone(all), func(o object) bool { return o.GetKind() != kind })
}

// kinds returns those that the management state is made of.
func kinds() (map[string]manifest.Kind, error) {
	all, err := manifest.Kinds()
	if err != nil {
		return nil, err
	}
	all = maps.Clone(all)
	delete(all, "Namespace")
	return all, nil
}

// plane is a management cluster.
type plane struct {
	*client.Client
	kinds map[string]manifest.Kind
}

func open(c *client.Client) (plane, error) {
	known, err := kinds()
	return plane{c, known}, err
}

func (p plane) resource(kind, namespace string) dynamic.ResourceInterface {
	return p.Dynamic.Resource(p.kinds[kind].Resource).Namespace(namespace)
}

func (p plane) of(o object) dynamic.ResourceInterface {
	return p.resource(o.GetKind(), o.GetNamespace())
}

// find returns nil for an object that does not exist.
func (p plane) find(ctx context.Context, kind, namespace, name string) (object, error) {
	found, err := p.resource(kind, namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return found, err
}

// ours leaves out the Secrets and ConfigMaps of other software.
func ours(o object) bool {
	switch o.GetKind() {
	case kindSecret:
		return strings.HasPrefix(text(o, "type"), prefix)
	case kindConfigMap:
		return slices.ContainsFunc(slices.Collect(maps.Keys(o.GetLabels())), func(label string) bool { return strings.HasPrefix(label, prefix) })
	}
	return true
}

// portable is false for objects that must not be copied elsewhere: a token that may have been
// revoked since, a request that is not finished, and a driver that each server declares for itself.
func portable(o object) bool {
	builtin, _, _ := unstructured.NestedBool(o.Object, "spec", "builtin")
	return !builtin && text(o, "type") != string(jointoken.TypeToken) && (o.GetKind() != kindOperation || v1.OperationPhase(text(o, "status", "phase")).Final())
}

// read returns the state of one namespace, or all of it, as it was at one moment.
func (p plane) read(ctx context.Context, namespace string) (all []object, err error) {
	first, err := p.resource(kindCluster, namespace).List(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return nil, fmt.Errorf("list the Clusters: %w", err)
	}
	for name, kind := range p.kinds {
		options := metav1.ListOptions{Limit: pageSize, ResourceVersion: first.GetResourceVersion(), ResourceVersionMatch: metav1.ResourceVersionMatchExact}
		for more := kind.Namespaced || namespace == ""; more; more = options.Continue != "" {
			page, err := p.resource(name, namespace).List(ctx, options)
			if apierrors.IsNotFound(err) {
				// The management cluster has no CRD for this kind.
				break
			}
			if err != nil {
				return nil, fmt.Errorf("list the %ss: %w", name, err)
			}
			for _, item := range page.Items {
				if ours(&item) {
					all = append(all, &item)
				}
			}
			options = metav1.ListOptions{Limit: pageSize, Continue: page.GetContinue()}
		}
	}
	slices.SortFunc(all, inOrder)
	return all, nil
}
