package cli

import (
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"

	"slipway.dev/slipway/internal/cli/target"
	"slipway.dev/slipway/internal/service"
	"slipway.dev/slipway/internal/service/why"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// serviceOf acts with the rights of the kubeconfig, and no others.
func serviceOf(to *target.Target) *service.Service {
	return &service.Service{Caller: to.Client, Manager: fieldManager, Agents: func(ctx context.Context) why.Agents { return agents(ctx, to) }}
}

func resourceOf(to *target.Target, object *unstructured.Unstructured) dynamic.ResourceInterface {
	return service.Resource(to.Client, object.GetKind(), object.GetNamespace())
}

func requireServer(to *target.Target) error { return service.Installed(to.Client) }

func retryMachines(ctx context.Context, to *target.Target, namespace, cluster string) error {
	return serviceOf(to).RetryMachines(ctx, namespace, cluster)
}

// findCluster connects and reads a Cluster.
func (a *app) findCluster(ctx context.Context, name string) (*target.Target, *v1.Cluster, error) {
	to, err := a.flags.Connect()
	if err != nil {
		return nil, nil, err
	}
	cluster, err := serviceOf(to).Cluster(ctx, to.Namespace, name)
	return to, cluster, err
}
