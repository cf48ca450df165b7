package controllers

import (
	"strings"
	"time"

	"slipway.dev/slipway/internal/drivers/simulated/simulation"
	"slipway.dev/slipway/internal/kube/workload"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
)

func (e *env) breakKubelets(names ...string) {
	e.onMachines(func(m *simulation.Machine) { m.Broken = true }, names...)
	for _, name := range names {
		e.awaitCondition(name, v1.ConditionNodeReady, "False")
	}
}

// These rows are about removals, rollouts and remediation that are stuck.
func init() {
	plain := spec(1, twoWorkers)
	older, newer := plain+"version: v1.33.4", plain+"version: v1.34.3"
	brokenClusters = append(brokenClusters, []brokenCluster{{
		name: "too many workers are down for remediation",
		breakIt: func(e *env) {
			e.breakKubelets(e.Names("a-w")...)
			e.Advance(6 * time.Minute)
		},
		reason: "RemediationStopped", cause: "more than maxUnhealthy allows", remedy: "repair the unhealthy machines",
		fix: func(e *env) { e.onMachines(func(m *simulation.Machine) { m.Broken = false }) },
	}, {
		name: "the only member is unhealthy",
		breakIt: func(e *env) {
			e.breakKubelets(e.Names(plane)...)
			e.Advance(6 * time.Minute)
		},
		reason: "OnlyMemberUnhealthy", cause: "only member", remedy: "delete it", command: "slipway delete machine ",
	}, {
		name: "the last member is deleted and its replacement does not start",
		breakIt: func(e *env) {
			only := e.Names(plane)[0]
			e.Apply("Cluster", "a", strings.Replace(plain, "driver: simulated", "driver: simulated, config: {delay: 100h}", 1))
			// A replacement that is created before the ControlPlane has the new config would start.
			await.Nil(e.T, func() error { return expect(len(e.Names(plane)) == 2, "the new config has not created a Machine") })
			e.Delete("Machine", only)
		},
		reason: "LastEtcdMember", cause: "the last etcd member", remedy: "correct the control plane's machine config", selfHealing: true,
		fix: applying(plain),
	}, {
		name: "a machine in maintenance holds up a change", spec: spec(3, twoWorkers),
		breakIt: func(e *env) {
			e.Apply("Operation", "out", "{clusterName: a, type: Maintain, machine: "+e.Names(plane)[0]+"}")
			e.awaitOperation("out")
			e.Apply("Cluster", "a", spec(3, twoWorkers)+verbose)
		},
		reason: "BlockedByMaintenance", cause: "which is in maintenance", remedy: "return it to service", command: "slipway node resume ",
	}, {
		name: "a PodDisruptionBudget holds up an upgrade", spec: older,
		breakIt: func(e *env) {
			pods := map[string][]workload.Obstacle{e.firstWorker(): {{Pod: "shop/db-0", Budget: "db"}}}
			e.Simulate("a", func(c *simulation.Cluster) { c.Obstacles = pods })
			e.Apply("Cluster", "a", newer)
		},
		reason: "DrainBlocked", cause: "shop/db-0", remedy: "skip the drain", selfHealing: true, command: "kubectl annotate ",
	}, {
		name: "a lifecycle hook holds up an upgrade", spec: older,
		breakIt: func(e *env) {
			e.Patch("Machine", e.firstWorker(), "spec: {lifecycleHooks: {preDrain: [{name: backup, owner: storage}]}}")
			e.Apply("Cluster", "a", newer)
		},
		reason: "LifecycleHook", cause: "backup (of storage)", remedy: "hook's owner", selfHealing: true, command: "kubectl patch ",
	}}...)
}
