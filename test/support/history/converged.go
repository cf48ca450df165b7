package history

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/drivers/simulated/simulation"
	"slipway.dev/slipway/internal/kube/conditions"
	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/internal/node/agentapi"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

// converged returns an error that says how the cluster differs from the desired state. It inspects the machines, and does not rely on
// Ready.
func (r *Run) converged(ctx context.Context) error {
	cluster, err := r.cluster.ready(ctx)
	if err != nil {
		return err
	}
	machines, machinesErr := r.cluster.machines(ctx)
	operations, operationsErr := r.cluster.operations(ctx)
	if err := errors.Join(machinesErr, operationsErr); err != nil {
		return err
	}
	for _, o := range operations {
		superseded := o.Spec.Type == v1.OperationRestore && o.Name != r.lastRestore && o.Status.Phase.Final()
		if o.Status.Phase != v1.OperationSucceeded && !superseded {
			return fmt.Errorf("the cluster is Ready, and the operation %s is %s: %s", o.Name, o.Status.Phase, o.Status.Message)
		}
	}
	r.view(func(c *simulation.Cluster) { err = r.wish.compare(c, machines, r.wantedVersion(cluster)) })
	if err == nil && r.history.Activity == Rotate {
		err = r.safety.rotated(cluster.Status.CACert)
	}
	if err == nil && r.history.Activity == Refresh {
		err = refreshed(cluster, machines)
	}
	if err != nil {
		return fmt.Errorf("the cluster is Ready, and %w", err)
	}
	return nil
}

// wantedVersion returns the expected version, which after a restore is the snapshot's.
func (r *Run) wantedVersion(cluster *v1.Cluster) string {
	switch {
	case r.lastRestore == "":
		return cluster.Spec.Version
	case r.snapshotToRestore() == oldSnapshot:
		return oldVersion
	}
	return startVersion
}

func (w wish) compare(c *simulation.Cluster, machines []v1.Machine, version string) error {
	members := w.Etcd
	if members == 0 {
		members = w.ControlPlane
	}
	wanted := w.ControlPlane + w.Etcd + w.workers
	if len(machines) != wanted || len(c.Machines) != wanted || len(c.Nodes) != wanted {
		return fmt.Errorf("it has %d Machines, %d instances and %d Nodes, not %d of each", len(machines), len(c.Machines), len(c.Nodes), wanted)
	}
	if len(c.Etcd.Members) != members || voters(c) != members {
		return fmt.Errorf("etcd has %d members and %d voters, not %d", len(c.Etcd.Members), voters(c), members)
	}
	for _, m := range machines {
		if problem := w.machineProblem(c, m, version); problem != "" {
			return fmt.Errorf("the machine %s %s", m.Name, problem)
		}
	}
	return nil
}

func (w wish) machineProblem(c *simulation.Cluster, m v1.Machine, version string) string {
	instance, node := c.Machines[m.Annotations[v1.AnnotationID]], c.Nodes[m.Name]
	switch {
	case m.DeletionTimestamp != nil || m.Status.Phase != v1.MachineRunning:
		return "is not Running"
	case instance == nil:
		return "has no instance"
	case m.Labels[corev1.LabelInstanceTypeStable] != w.instanceType:
		return "has another instance type"
	case m.Spec.HasRole(v1.RoleEtcd) && !isSoundMember(c, instance):
		return "is no working member of etcd"
	case node == nil || !workload.Ready(node):
		return "has no Ready Node"
	case node.Spec.Unschedulable:
		return "is cordoned"
	case node.Status.NodeInfo.KubeletVersion != version:
		return fmt.Sprintf("runs %s, not %s", node.Status.NodeInfo.KubeletVersion, version)
	}
	for _, p := range instance.NodeConfig.Processes {
		if w.hasWrongFlags(p) {
			return "runs " + p.Name + " with other flags than the spec's"
		}
	}
	return ""
}

func (w wish) hasWrongFlags(p agentapi.Process) bool {
	wantsChangedFlag := w.changedFlags && (p.Name == nodeconfig.APIServer || p.Name == nodeconfig.Kubelet)
	return wantsChangedFlag && !slices.Contains(p.Command, changedFlag) || strings.Contains(strings.Join(p.Command, " "), simulation.CrashFlag)
}

// refreshed returns an error if the cluster or one of its machines has yet to move to NewAgent.
func refreshed(cluster *v1.Cluster, machines []v1.Machine) error {
	if conditions.True(cluster.Status.Conditions, v1.ConditionOutdated) {
		return errors.New("it is still Outdated")
	}
	for _, m := range machines {
		if agent := m.Status.Versions.Agent; agent != NewAgent {
			return fmt.Errorf("the machine %s has the agent %q", m.Name, agent)
		}
	}
	return nil
}

// rotated returns an error if the CAs have not been replaced.
func (s *safety) rotated(published string) error {
	for path, keys := range s.authorities {
		if keys.Len() != s.allowedPerBundle {
			return fmt.Errorf("no node has been given a new CA in %s", path)
		}
	}
	if strings.Count(published, "BEGIN CERTIFICATE") != 1 {
		return errors.New("the old CA is still trusted")
	}
	return nil
}
