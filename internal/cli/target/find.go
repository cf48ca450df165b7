package target

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"

	"slipway.dev/slipway/internal/service"
	"slipway.dev/slipway/internal/text/remedy"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// FieldManager is the field manager that the CLI writes as.
const FieldManager = "slipway-cli"

// Service returns a service that has only the rights of the kubeconfig.
func (t *Target) Service() *service.Service {
	return &service.Service{Caller: t.Client, Manager: FieldManager, Agents: t.Agents}
}

// Resource returns the client for an object's kind and namespace.
func (t *Target) Resource(object *unstructured.Unstructured) dynamic.ResourceInterface {
	return service.Resource(t.Client, object.GetKind(), object.GetNamespace())
}

// FindMachine connects and reads a Machine.
func (f *Flags) FindMachine(ctx context.Context, name string) (*Target, *v1.Machine, error) {
	to, err := f.Connect()
	if err != nil {
		return nil, nil, err
	}
	m, err := to.Machines(to.Namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		err = fmt.Errorf("there is no machine %q in namespace %s; `%s` lists them", name, to.Namespace, f.Suggest(to.Namespace, "get", "machines"))
	}
	return to, m, err
}

// FindCluster connects and reads a Cluster.
func (f *Flags) FindCluster(ctx context.Context, name string) (*Target, *v1.Cluster, error) {
	to, err := f.Connect()
	if err != nil {
		return nil, nil, err
	}
	cluster, err := to.Service().Clusters().Get(ctx, to.Namespace, name)
	return to, cluster, err
}

// SeenCluster is like FindCluster, but gives the server a moment to catch up with an edit.
func (f *Flags) SeenCluster(ctx context.Context, name string) (to *Target, cluster *v1.Cluster, err error) {
	_ = wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, 3*time.Second, true, func(context.Context) (bool, error) {
		to, cluster, err = f.FindCluster(ctx, name)
		return err == nil && cluster.Status.ObservedGeneration >= cluster.Generation, err
	})
	return to, cluster, err
}

// Suggest returns a slipway command that reaches the same management cluster as this one.
func (f *Flags) Suggest(namespace string, args ...string) string {
	return f.Complete(remedy.Command(namespace, args...))
}
