// Package workload gives the server a cached, shared client for each cluster that it manages.
package workload

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/kube/health"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

// ErrUnreachable means that the cluster cannot be seen now. It says nothing about its nodes.
var ErrUnreachable = errors.New("cannot see the cluster")

// Client is what Slipway does in a managed cluster. Every call is short.
// Errors of the API server keep their type.
type Client interface {
	Inspector
	// Version returns the API server's version, if it says that it is ready.
	Version(ctx context.Context) (string, error)
	// Nodes returns all Nodes from a cache, sorted by name and shared. It
	// returns ErrUnreachable rather than a view that may be out of date.
	Nodes(ctx context.Context) ([]*corev1.Node, error)
	// Node returns one Node as Nodes does, or nil if there is none.
	Node(ctx context.Context, name string) (*corev1.Node, error)
	// EditNode writes the changes that edit makes to a Node's labels, annotations and spec, if it makes any.
	EditNode(ctx context.Context, name string, edit func(*corev1.Node)) error
	// LocalData returns, from a cache, what is lost with a node. Its Node need not exist.
	LocalData(ctx context.Context, node string) (v1.LocalData, error)
	// LocalClaims returns the claims of LocalData, and asks the API server for the volumes.
	LocalClaims(ctx context.Context, node string) ([]string, error)
	// AdmitNodes has the API server refuse the registration of every kubelet but those of the named nodes.
	AdmitNodes(ctx context.Context, names []string) error
	// DeleteNode deletes a Node, if it exists, and the pods that are bound to its name.
	DeleteNode(ctx context.Context, name string) error
	// Drain cordons a Node, asks once for each of its pods to be evicted, and
	// returns what is still in the way. It does not wait.
	Drain(ctx context.Context, node string) ([]Obstacle, error)
	// Apply creates or updates an object by server-side apply. A namespaced one without a namespace goes to default.
	Apply(ctx context.Context, object *unstructured.Unstructured) error
	// Delete deletes an object, if it and its kind exist.
	Delete(ctx context.Context, object ObjectRef) error
	// RewriteSecrets has a page of Secrets stored again, and returns where the next starts, or "" after the last.
	RewriteSecrets(ctx context.Context, from string) (next string, err error)
	// Health returns what finds out whether the cluster does its job.
	Health() health.Cluster
}

// Obstacle is a pod that keeps a drain from ending.
type Obstacle struct {
	// Pod is namespace/name.
	Pod string
	// Budget names the PodDisruptionBudget that refuses the eviction, if one does.
	Budget string
	// Reason says why the pod is still there.
	Reason string
}

// ObjectRef names an object in a managed cluster.
type ObjectRef struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace,omitempty"`
	Name       string `json:"name"`
	// IfNamespaced has Delete pass over an object whose kind has no namespaces.
	IfNamespaced bool `json:"-"`
}

// Simulator stands in for the clusters that are made of simulated machines.
type Simulator interface {
	// Workload returns the client of a simulated cluster, or false for any other.
	Workload(cluster drivers.Ref) (Client, bool)
	// WatchNodes calls changed for each change to a simulated Node.
	WatchNodes(changed func(cluster drivers.Ref, node string))
}

// Source hands out clients. *Pool is one.
type Source interface {
	// Get returns the cluster's client without dialling. It is the same one for as long as the kubeconfig is.
	Get(cluster drivers.Ref, kubeconfig []byte) (Client, error)
}

// Ready reports whether a Node's Ready condition is True.
func Ready(node *corev1.Node) bool { return ReadyCondition(node).Status == corev1.ConditionTrue }

// ReadyCondition returns a Node's Ready condition, or the zero value.
func ReadyCondition(node *corev1.Node) corev1.NodeCondition {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition
		}
	}
	return corev1.NodeCondition{}
}
