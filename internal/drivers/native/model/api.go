package model

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"slipway.dev/slipway/internal/kube/workload"
)

// API returns the client of a cluster's Kubernetes API, or an error until an API server has been ready. It does not dial.
type API func() (workload.Client, error)

// Ready returns the client if an API server says that it is ready.
func (api API) Ready(ctx context.Context) (workload.Client, error) {
	client, err := api()
	if err == nil {
		_, err = client.Version(ctx)
	}
	return client, err
}

// Node returns a Node, or nil if there is none.
func (api API) Node(ctx context.Context, name string) (*corev1.Node, error) {
	client, err := api()
	if err != nil {
		return nil, err
	}
	return client.Node(ctx, name)
}

// NodeReady is true of a Node that exists and is Ready.
func NodeReady(registered *corev1.Node) bool { return registered != nil && workload.Ready(registered) }
