package simulation

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway.dev/slipway/internal/nodeplan"
	"slipway.dev/slipway/internal/workload"
	"slipway.dev/slipway/pkg/drivers"
)

func (m *Machine) version() string {
	_, version, _ := strings.Cut(m.Plan.Images[0].Name, "/slipway/pause:")
	return version
}

func (c *Cluster) apiUp() bool {
	return c.Hosted || slices.ContainsFunc(c.sorted(), func(m *Machine) bool { return c.healthy(m, nodeplan.APIServer) })
}

func (c *Cluster) reachable() bool { return !c.Unreachable && c.apiUp() }

// settle works out what the machines' plans and states lead to.
func (c *Cluster) settle() {
	c.startEtcd()
	if !c.apiUp() {
		return
	}
	alive := map[string]bool{}
	for _, m := range c.sorted() {
		if alive[m.Ref.Name] = c.Hosted && !m.Stopped || m.runs(nodeplan.Kubelet); m.runs(nodeplan.Kubelet) {
			c.Register(m.Ref.Name, m.version())
		}
		if c.healthy(m, nodeplan.APIServer) {
			c.Version = m.version()
		}
	}
	for name := range c.Nodes {
		status := corev1.ConditionUnknown
		if up, simulated := alive[name]; up || !simulated && c.Hosted && c.Made == 0 {
			status = corev1.ConditionTrue
		}
		c.editNode(name, func(node *corev1.Node) {
			node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: status}}
		})
	}
}

// Register makes a Node, unless there is one, and sets its version.
func (c *Cluster) Register(name, version string) {
	if c.Nodes[name] == nil {
		c.Nodes[name] = &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
	}
	c.editNode(name, func(node *corev1.Node) { node.Status.NodeInfo.KubeletVersion = version })
}

func (c *Cluster) editNode(name string, edit func(*corev1.Node)) {
	next := c.Nodes[name].DeepCopy()
	if edit(next); !equality.Semantic.DeepEqual(next, c.Nodes[name]) {
		c.Nodes[name] = next
	}
}

// WatchNodes implements workload.Simulator.
func (w *World) WatchNodes(changed func(cluster drivers.Ref, node string)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.watchers = append(w.watchers, changed)
}

// Workload implements workload.Simulator.
func (w *World) Workload(cluster drivers.Ref) (workload.Client, bool) {
	simulated := false
	_ = w.View(cluster, func(c *Cluster) error {
		simulated = c.Hosted || c.Etcd.Foundings > 0
		return nil
	})
	return api{w, cluster}, simulated
}

// api is the model of a cluster's API server.
type api struct {
	world   *World
	cluster drivers.Ref
}

func (a api) on(access func(drivers.Ref, func(*Cluster) error) error, do func(*Cluster) error) error {
	return access(a.cluster, func(c *Cluster) error {
		if !c.reachable() {
			return fmt.Errorf("%w: its simulated API server does not answer", workload.ErrUnreachable)
		}
		return do(c)
	})
}

func (a api) Version(context.Context) (version string, err error) {
	err = a.on(a.world.View, func(c *Cluster) error { version = c.Version; return nil })
	return version, err
}

func (a api) Nodes(context.Context) (nodes []*corev1.Node, err error) {
	err = a.on(a.world.View, func(c *Cluster) error { nodes = workload.SortedNodes(c.Nodes); return nil })
	return nodes, err
}

func (a api) Node(_ context.Context, name string) (node *corev1.Node, err error) {
	err = a.on(a.world.View, func(c *Cluster) error { node = c.Nodes[name]; return nil })
	return node, err
}

func (a api) EditNode(_ context.Context, name string, edit func(*corev1.Node)) error {
	return a.on(a.world.Edit, func(c *Cluster) error {
		if c.Nodes[name] == nil {
			return apierrors.NewNotFound(corev1.Resource("nodes"), name)
		}
		c.editNode(name, edit)
		return nil
	})
}

func (a api) DeleteNode(_ context.Context, name string) error {
	return a.on(a.world.Edit, func(c *Cluster) error { delete(c.Nodes, name); return nil })
}

func (a api) Drain(_ context.Context, name string) (obstacles []workload.Obstacle, err error) {
	err = a.on(a.world.Edit, func(c *Cluster) error {
		if c.Nodes[name] != nil {
			c.editNode(name, func(node *corev1.Node) { node.Spec.Unschedulable = true })
			obstacles = c.Obstacles[name]
			c.log("Drain " + name)
		}
		if !slices.Contains(c.Drained, name) {
			c.Drained = append(c.Drained, name)
		}
		return nil
	})
	return obstacles, err
}

func (a api) Apply(_ context.Context, object *unstructured.Unstructured) error {
	ref := workload.RefOf(object)
	return a.on(a.world.Edit, func(c *Cluster) error { c.Objects[ref.Key()] = ref; return nil })
}

func (a api) Delete(_ context.Context, object workload.ObjectRef) error {
	return a.on(a.world.Edit, func(c *Cluster) error { delete(c.Objects, object.Key()); return nil })
}

func (a api) Available(_ context.Context, namespace, deployment string) (available bool, err error) {
	ref := workload.ObjectRef{APIVersion: "apps/v1", Kind: "Deployment", Namespace: namespace, Name: deployment}
	err = a.on(a.world.View, func(c *Cluster) error { _, available = c.Objects[ref.Key()]; return nil })
	return available, err
}
