package simulation

import (
	"cmp"
	"errors"
	"maps"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/pkg/drivers"
)

// Edit lets change modify a cluster, which is created if necessary, and then computes the consequences.
// A cluster that has no machine and is not Hosted leaves no file.
func (w *World) Edit(ref drivers.Ref, change func(*Cluster) error) error {
	return w.EditOne(ref, drivers.Ref{}, change)
}

// EditOne is like Edit, for a change that affects only the given machine or Node. The ID in one may be empty.
// For a worker, its cost does not grow with the size of the cluster.
func (w *World) EditOne(ref, one drivers.Ref, change func(*Cluster) error) error {
	c, err := w.find(ref, true)
	if err != nil {
		return err
	}
	changed, err := w.edit(c, one, change)
	w.mu.Lock()
	watchers := w.watchers
	w.mu.Unlock()
	for _, notify := range watchers {
		for _, name := range changed {
			notify(ref, name)
		}
	}
	return err
}

// edit returns the names of the changed Nodes, or just "" if the cluster's reachability or its workloads have changed.
func (w *World) edit(c *guarded, one drivers.Ref, change func(*Cluster) error) (changed []string, err error) {
	c.Lock()
	defer c.Unlock()
	before, wasUp, was := map[string]*corev1.Node{one.Name: c.Nodes[one.Name]}, c.reachable(), c.named[one.Name]
	if was != nil {
		one.ID = cmp.Or(one.ID, was.Ref.ID)
	}
	whole := one.Name == "" || was != nil && (was.Ref.ID != one.ID || was.core())
	var workloads Workloads
	if whole {
		before, workloads = maps.Clone(c.Nodes), c.clone()
	}
	err = change(c.Cluster)
	ids := []string{one.ID}
	if now := c.Machines[one.ID]; whole || now != nil && now.core() {
		if !whole {
			last := before[one.Name]
			before = maps.Clone(c.Nodes)
			before[one.Name] = last
		}
		c.index()
		c.settle()
		for name := range c.Nodes {
			if _, known := before[name]; !known {
				before[name] = nil
			}
		}
		ids = slices.Concat(slices.Collect(maps.Keys(c.Machines)), slices.Collect(maps.Keys(c.written)))
	} else {
		delete(c.named, one.Name)
		if now != nil {
			c.named[one.Name] = now
			now.noticeStoppedKubelet()
		}
		if c.apiUp() {
			c.settleNode(one.Name)
		}
	}
	// Comparing pointers is enough: Nodes are replaced and never modified, because readers share them.
	for name, node := range before {
		if c.Nodes[name] != node {
			changed = append(changed, name)
		}
	}
	if wasUp != c.reachable() || whole && !reflect.DeepEqual(workloads, c.Workloads) {
		changed = []string{""}
	}
	slices.Sort(ids)
	return changed, errors.Join(err, w.save(c, slices.DeleteFunc(slices.Compact(ids), func(id string) bool { return id == "" })))
}

// core reports whether a machine runs etcd or an API server, so that the rest of its cluster depends on it.
func (m *Machine) core() bool {
	_, etcd := m.process(nodeconfig.Etcd)
	_, api := m.process(nodeconfig.APIServer)
	return etcd || api || m.EtcdMember != 0
}

// index rebuilds the lookup tables.
func (c *Cluster) index() {
	c.named, c.cores = map[string]*Machine{}, nil
	for _, m := range c.sorted() {
		c.named[m.Ref.Name] = m
		m.configHash = ""
		if m.core() {
			c.cores = append(c.cores, m)
		}
	}
}
