package nativefake

import (
	"context"
	"errors"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"slipway.dev/slipway/internal/drivers/native/model"
	"slipway.dev/slipway/internal/kube/workload"
)

// Client is a cluster's API with nothing but Nodes. Its other methods panic.
type Client struct {
	workload.Client
	Registered map[string]*corev1.Node
	// Pods are in the way of every drain.
	Pods  []workload.Obstacle
	calls *Calls
}

// NewClient returns a client with a Ready Node for each name.
func NewClient(calls *Calls, names ...string) *Client {
	client := &Client{Registered: map[string]*corev1.Node{}, calls: calls}
	for _, name := range names {
		node := &corev1.Node{}
		node.Name = name
		node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
		node.Status.NodeInfo.KubeletVersion = Version
		client.Registered[name] = node
	}
	return client
}

// API is the client as a model.API.
func (c *Client) API() (workload.Client, error) { return c, nil }

// NoAPI is the model.API of a cluster without an API server.
var NoAPI model.API = func() (workload.Client, error) { return nil, errors.New("no API server is ready") }

// Version returns the clusters' version.
func (*Client) Version(context.Context) (string, error) { return Version, nil }

// Node returns a Node, or nil.
func (c *Client) Node(_ context.Context, name string) (*corev1.Node, error) {
	return c.Registered[name], nil
}

// Nodes returns all Nodes.
func (c *Client) Nodes(context.Context) ([]*corev1.Node, error) {
	return slices.Collect(maps.Values(c.Registered)), nil
}

// EditNode changes a Node in place.
func (c *Client) EditNode(_ context.Context, name string, edit func(*corev1.Node)) error {
	if c.Registered[name] == nil {
		return apierrors.NewNotFound(corev1.Resource("nodes"), name)
	}
	edit(c.Registered[name])
	return nil
}

// DeleteNode records "delete Node NAME".
func (c *Client) DeleteNode(_ context.Context, name string) error {
	return c.calls.record("delete Node %s", name)
}

// Drain records "drain NAME".
func (c *Client) Drain(_ context.Context, name string) ([]workload.Obstacle, error) {
	return c.Pods, c.calls.record("drain %s", name)
}

// RewriteSecrets records "rewrite Secrets", and has one page.
func (c *Client) RewriteSecrets(context.Context, string) (string, error) {
	return "", c.calls.record("rewrite Secrets")
}
