package controllers

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"slipway.dev/slipway/internal/drivers/simulated/simulation"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
)

// noRemediation is a spec whose control plane machines only a user deletes.
const noRemediation = "controlPlane: {replicas: 3, healthCheck: {enabled: false}, machine: {driver: simulated}}\npools: [{name: w, " + twoWorkers + "}]\n"

func (e *env) inject(fault func(*simulation.Cluster) bool) {
	e.T.Helper()
	e.Simulate("a", func(c *simulation.Cluster) {
		if !fault(c) {
			e.T.Error("the fault did not fire")
		}
	})
}

// breakEtcd returns once the Cluster's status says that the member has failed.
func (e *env) breakEtcd(name string, fault simulation.EtcdFault) {
	e.T.Helper()
	e.inject(func(c *simulation.Cluster) bool { return c.Machine(name).BreakEtcd(fault) })
	e.Settle()
	failed := func(m v1.MemberStatus) bool { return m.Name == name && m.FailedSince != nil }
	if members := e.Cluster("a").Status.Members; !slices.ContainsFunc(members, failed) {
		e.T.Fatalf("%s has not failed: %+v", name, members)
	}
}

func (e *env) deleteNode(name string) {
	e.T.Helper()
	e.inject(func(c *simulation.Cluster) bool { return c.DeleteNode(name) })
}

func (e *env) awaitNode(name string) {
	e.T.Helper()
	await.Nil(e.T, func() error {
		if nodes := e.nodes(); !slices.Contains(nodes, name) {
			return fmt.Errorf("%s is not among the Nodes %v: %s", name, nodes, e.Cluster("a").Status.Message)
		}
		return nil
	})
}

// deleteTogether deletes Machines before the controllers can react to any of them.
func (e *env) deleteTogether(names ...string) {
	e.T.Helper()
	e.Stop()
	for _, name := range names {
		e.Delete("Machine", name)
	}
	e.Start()
}

func TestAllControlPlaneMachinesCanBeDeletedAtOnce(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(3, twoWorkers))
	old := e.Names(plane)
	e.deleteTogether(old...)
	e.awaitReplaced(plane, 3, old...)
	e.wantEtcd(3, 0)

	// etcd accepts no replacement until the dead member has been removed.
	old = e.Names(plane)
	e.breakEtcd(old[2], simulation.EtcdDataLost)
	e.deleteTogether(old...)
	e.awaitReplaced(plane, 3, old...)
	e.wantEtcd(3, 0)
}

func TestALearnerStartsAfterAnotherMemberHasBeenRemoved(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(3, twoWorkers))
	leaver := e.Names(plane)[0]
	e.fault("start etcd", errors.New("the host is slow"))
	e.Apply("Cluster", "a", spec(5, twoWorkers))
	e.wantEtcd(3, 1)
	e.AwaitEvent("the host is slow")
	e.Delete("Machine", leaver)
	e.wantEtcd(2, 1)
	e.fault("start etcd", nil)
	e.Apply("Cluster", "a", spec(3, twoWorkers))
	e.Advance(time.Minute)
	e.awaitReplaced(plane, 3, leaver)
	e.wantEtcd(3, 0)
}

func TestAMachineWithABrokenMemberCanBeDeleted(t *testing.T) {
	t.Parallel()
	e := setUp(t, noRemediation)
	names := e.Names(plane)
	e.breakEtcd(names[0], simulation.EtcdDataLost)
	e.Advance(time.Hour)
	e.wantUntouched(plane, names)
	e.Delete("Machine", names[0])
	e.awaitReplaced(plane, 3, names[0])
	e.wantEtcd(3, 0)
}

func TestRemediationReplacesABrokenMemberWhoseNodeIsReady(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(3, twoWorkers))
	for _, fault := range []simulation.EtcdFault{simulation.EtcdDataLost, simulation.EtcdCorrupt, simulation.EtcdDown} {
		names := e.Names(plane)
		e.breakEtcd(names[0], fault)
		e.Advance(2 * time.Minute)
		e.wantUntouched(plane, names)
		e.Advance(4 * time.Minute)
		e.awaitReplaced(plane, 3, names[0])
		e.wantEtcd(3, 0)
	}
}

func TestAMemberThatRecoveredUnobservedIsKept(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(3, twoWorkers))
	names := e.Names(plane)
	e.breakEtcd(names[0], simulation.EtcdDown)
	e.Patch("Cluster", "a", "spec: {paused: true}")
	e.Await("a", v1.ClusterPaused, "")
	e.Settle()
	e.onMachines((*simulation.Machine).Recover, names[0])
	e.Advance(time.Hour)
	e.Patch("Cluster", "a", "spec: {paused: false}")
	e.Await("a", v1.ClusterReady, "")
	e.wantUntouched(plane, names)
}

func TestACorruptMemberIsReplacedWhileAnotherHasNoNode(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(3, twoWorkers))
	names := e.Names(plane)
	// While its kubelet is down, the Node is not registered again.
	e.Simulate("a", func(c *simulation.Cluster) { c.Machine(names[0]).Broken = true })
	e.deleteNode(names[0])
	e.breakEtcd(names[1], simulation.EtcdCorrupt)
	e.Advance(10 * time.Minute)
	e.awaitReplaced(plane, 3, names[:2]...)
	e.wantEtcd(3, 0)
}

func TestADeletedNodeIsRegisteredAgain(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(3, "labels: {tier: gold}, taints: [{key: gold, effect: NoSchedule}], "+twoWorkers))
	names, worker, member := e.Names("a-"), e.Names("a-w")[0], e.Names(plane)[0]
	e.Simulate("a", func(c *simulation.Cluster) { c.AddUnmanagedPod("default/stale", worker) })
	e.Simulate("a", func(c *simulation.Cluster) { delete(c.Nodes, worker) })
	e.deleteNode(member)
	e.awaitNode(worker)
	e.awaitNode(member)
	e.wantUntouched("a-", names)
	e.Await("a", v1.ClusterReady, "")
	e.Simulate("a", func(c *simulation.Cluster) {
		if node := c.Nodes[worker]; node.Labels["tier"] != "gold" || len(node.Spec.Taints) != 1 {
			t.Errorf("the Node is %+v", node)
		}
		if len(c.UnmanagedPods) > 0 {
			t.Error("a pod with an address from the old pod range is still bound to the Node")
		}
	})
	want := []string{"Restart " + member + " kubelet", "Restart " + worker + " kubelet"}
	if got := slices.Sorted(slices.Values(e.log())); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTheNodeOfAMachineInMaintenanceReturnsCordoned(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(1, twoWorkers))
	worker := e.Names("a-w")[0]
	e.Apply("Operation", "out", "{clusterName: a, type: Maintain, machine: "+worker+"}")
	e.awaitOperation("out")
	e.deleteNode(worker)
	await.Nil(t, func() (err error) {
		e.Simulate("a", func(c *simulation.Cluster) {
			if node := c.Nodes[worker]; node == nil || !node.Spec.Unschedulable {
				err = fmt.Errorf("the Node is %+v", node)
			}
		})
		return err
	})
}

func (e *env) awaitOperation(name string) {
	e.T.Helper()
	await.Nil(e.T, func() error {
		if o, ok := e.Server.Operations.Get(e.Namespace, name); !ok || o.Status.Phase != v1.OperationSucceeded {
			return fmt.Errorf("operation %s has not succeeded: %s", name, e.Cluster("a").Status.Message)
		}
		return nil
	})
}

func TestTheNodeOfADeletedMachineDoesNotReturn(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(1, twoWorkers))
	worker := e.Names("a-w")[0]
	e.Patch("Machine", worker, "spec: {lifecycleHooks: {preDrain: [{name: backup, owner: me}]}}")
	e.Delete("Machine", worker)
	e.awaitCondition(worker, v1.ConditionDrainable, "False", "backup")
	e.Settle()
	e.deleteNode(worker)
	if e.Advance(20 * time.Minute); slices.Contains(e.nodes(), worker) {
		t.Error("the Node is back")
	}
}

func TestAMemberThatWasBrokenBeforeAChangeDoesNotFailIt(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(3, twoWorkers))
	broken := e.Names(plane)[0]
	e.breakEtcd(broken, simulation.EtcdCorrupt)
	e.Apply("Cluster", "a", spec(3, twoWorkers)+"components: {etcd: {args: {log-level: warn}}}")
	e.AwaitEvent("MachineFailed")
	e.Advance(10 * time.Minute)
	e.awaitReplaced(plane, 3, broken)
	e.wantEtcd(3, 0)
}

func TestARestoreReplacesAMachineThatItWaitsFor(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(3, twoWorkers))
	e.says(0, "snapshot create a first")
	e.awaitCopies("first", 1, 3)
	dead := e.Names(plane)[1]
	e.stop(dead)
	e.Apply("Operation", "back", "{clusterName: a, type: Restore, snapshot: first}")
	e.Await("a", v1.ClusterUpdating, dead+" to answer")
	e.Settle()
	e.Advance(10 * time.Minute)
	e.awaitOperation("back")
	e.awaitReplaced(plane, 3, dead)
}

func TestARotationWaitsForDeletedMachinesThatStillServe(t *testing.T) {
	t.Parallel()
	withoutRoom := strings.Replace(spec(3, twoWorkers), "machine: {driver: simulated}", "machine: {driver: simulated, config: {fail: no quota}}", 1)
	e := setUp(t, spec(3, twoWorkers))
	old := e.Names(plane)
	e.Apply("Cluster", "a", withoutRoom)
	e.Await("a", v1.ClusterUpdating, "no quota")
	e.deleteTogether(old...)
	// One machine is removed to make room for the replacement, and two stay.
	e.wantEtcd(2, 0)
	e.Apply("Operation", "keys", "{clusterName: a, type: Rotate, keys: [Encryption]}")
	e.Await("a", v1.ClusterUpdating, "the rotation (Trust): "+old[1]+" to leave")

	e.Apply("Cluster", "a", spec(3, twoWorkers))
	e.awaitOperation("keys")
	e.awaitReplaced(plane, 3, old...)
	e.wantEtcd(3, 0)
}

func TestACorrectedSpecGetsThroughAnUpgradeByReplacement(t *testing.T) {
	t.Parallel()
	cluster := func(version, pool string) string {
		return "version: " + version + "\n" + spec(1, "replicas: 1, strategy: {upgrade: Replace}, "+pool)
	}
	const good = "machine: {driver: simulated}"
	for name, mistake := range map[string]string{
		"config": "machine: {driver: simulated, config: {fail: no such image}}",
		"paused": "paused: true, " + good,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := setUp(t, cluster("v1.33.4", good))
			old := e.Names("a-w")
			e.Apply("Cluster", "a", cluster("v1.34.3", mistake))
			e.Await("a", v1.ClusterUpdating, "to be replaced by its pool")
			e.Settle()
			e.Apply("Cluster", "a", cluster("v1.34.3", good))
			e.awaitReplaced("a-w", 1, old...)
			e.wantVersion("v1.34.3")
		})
	}
}

func TestACorrectedConfigReplacesAnUnhealthyOnlyMember(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(1, twoWorkers))
	only := e.Names(plane)
	e.Simulate("a", func(c *simulation.Cluster) { c.Machine(only[0]).Broken = true })
	e.awaitCondition(only[0], v1.ConditionNodeReady, "False")
	e.Advance(10 * time.Minute)
	e.wantUntouched(plane, only)
	e.Apply("Cluster", "a", strings.Replace(spec(1, twoWorkers), "driver: simulated", "driver: simulated, config: {instanceType: large}", 1))
	e.awaitReplaced(plane, 1, only...)
	e.wantEtcd(1, 0)
}
