package workload

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
)

const (
	listTimeout = 30 * time.Second
	// firstLook is how long a caller waits for a cache that has only just been started.
	firstLook = 3 * time.Second
)

// nodeCache follows a cluster's Nodes. Unlike an informer it knows when it has lost touch.
type nodeCache struct {
	life    context.Context
	api     typedcorev1.NodeInterface
	changed func(node string)
	start   sync.Once
	tried   chan struct{}

	mu    sync.Mutex
	nodes map[string]*corev1.Node
	// problem is nil while nodes is current.
	problem error
}

func (c *nodeCache) view(ctx context.Context, read func(map[string]*corev1.Node)) error {
	c.start.Do(func() {
		go c.run()
		select {
		case <-c.tried:
		case <-ctx.Done():
		case <-time.After(firstLook):
		}
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.problem != nil {
		return fmt.Errorf("%w: %w", ErrUnreachable, c.problem)
	}
	read(c.nodes)
	return nil
}

func (c *nodeCache) run() {
	tried := sync.OnceFunc(func() { close(c.tried) })
	for pause := time.Duration(0); c.life.Err() == nil; {
		listing, cancel := context.WithTimeout(c.life, listTimeout)
		list, err := c.api.List(listing, metav1.ListOptions{})
		cancel()
		c.replace(list, err)
		tried()
		if err == nil {
			c.follow(list.ResourceVersion)
			pause = 0
		}
		pause = min(pause+50*time.Millisecond, 5*time.Second)
		select {
		case <-c.life.Done():
		case <-time.After(pause):
		}
	}
	c.replace(nil, c.life.Err())
}

func (c *nodeCache) replace(list *corev1.NodeList, err error) {
	c.mu.Lock()
	before, flipped := c.nodes, (c.problem == nil) != (err == nil)
	c.problem, c.nodes = err, map[string]*corev1.Node{}
	if err == nil {
		for i := range list.Items {
			c.nodes[list.Items[i].Name] = slim(&list.Items[i])
		}
	}
	same := maps.EqualFunc(before, c.nodes, alike)
	c.mu.Unlock()
	if flipped || !same {
		c.changed("")
	}
}

// follow returns when the watch ends, for whatever reason. The next list tells which.
func (c *nodeCache) follow(from string) {
	stream, err := c.api.Watch(c.life, metav1.ListOptions{ResourceVersion: from})
	if err != nil {
		return
	}
	defer stream.Stop()
	for event := range stream.ResultChan() {
		node, ok := event.Object.(*corev1.Node)
		if !ok {
			return
		}
		c.mu.Lock()
		before := c.nodes[node.Name]
		if c.nodes[node.Name] = slim(node); event.Type == watch.Deleted {
			delete(c.nodes, node.Name)
		}
		c.mu.Unlock()
		if before == nil || event.Type == watch.Deleted || !alike(before, node) {
			c.changed(node.Name)
		}
	}
}

func slim(node *corev1.Node) *corev1.Node {
	node.ManagedFields, node.Status.Images = nil, nil
	return node
}

// alike is true across a heartbeat.
func alike(a, b *corev1.Node) bool {
	return ReadyCondition(a).Status == ReadyCondition(b).Status && LacksNetworkPlugin(a) == LacksNetworkPlugin(b) && a.Status.NodeInfo == b.Status.NodeInfo && maps.Equal(a.Labels, b.Labels) &&
		maps.Equal(a.Annotations, b.Annotations) && equality.Semantic.DeepEqual(a.Spec, b.Spec)
}

// SortedNodes returns the Nodes of a map, by name.
func SortedNodes(nodes map[string]*corev1.Node) []*corev1.Node {
	return slices.SortedFunc(maps.Values(nodes), func(a, b *corev1.Node) int { return strings.Compare(a.Name, b.Name) })
}
