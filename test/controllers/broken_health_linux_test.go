package controllers

import (
	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/drivers/simulated/simulation"
)

func simulating(edit func(*simulation.Cluster)) func(*env) {
	return func(e *env) { e.Simulate("a", edit) }
}

// These rows are about what the native engine observes: processes, etcd's quorum, DNS, and the health probe.
func init() {
	plain, beforeUpgrade := spec(1, twoWorkers), at("v1.33.4", 3, twoWorkers)
	wake := func(e *env) { e.idle("") }
	upgradeAfter := func(edit func(c *simulation.Cluster, last string)) func(*env) {
		return func(e *env) {
			last := e.Names(plane)[2]
			e.Simulate("a", func(c *simulation.Cluster) { edit(c, last) })
			e.Apply("Cluster", "a", at("v1.34.3", 3, twoWorkers))
		}
	}
	brokenClusters = append(brokenClusters, []brokenCluster{{
		name:    "the controller manager runs and does nothing",
		breakIt: func(e *env) { e.idle(nodeconfig.ControllerManager) },
		reason:  "ControllersNotReconciling", cause: "a new Deployment gets no pod", remedy: "kube-controller-manager -n ", fix: wake,
	}, {
		name:    "CoreDNS runs and does not answer",
		breakIt: func(e *env) { e.idle(nodeconfig.CoreDNS) },
		reason:  "DNSNotAnswering", cause: "a new Service", remedy: "correct the Corefile", fix: wake,
	}, {
		name:    "CoreDNS is crash-looping",
		breakIt: simulating(func(c *simulation.Cluster) { c.Health.DNSCrash = "Unknown directive 'cahce'" }),
		reason:  "DNSCrashLooping", cause: "Unknown directive 'cahce'", remedy: "correct its Corefile",
		fix: simulating(func(c *simulation.Cluster) { c.Health.DNSCrash = "" }),
	}, {
		name:    "a Corefile is mistyped",
		breakIt: applying(plain + withCorefile("cahce")),
		reason:  "DNSConfigRejected", cause: "Unknown directive 'cahce'", remedy: "correct the Corefile", fix: applying(plain + withCorefile("cache")),
	}, {
		name:    "an add-on's kind is mistyped",
		breakIt: applying(plain + withManifest("{apiVersion: apps/v1, kind: Deploymnet, metadata: {name: web}}")),
		reason:  "AddonKindUnknown", cause: "Deploymnet", remedy: "correct the kind",
		fix: applying(plain + withManifest("{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}}")),
	}, {
		name:    "a machine is left in maintenance",
		breakIt: func(e *env) { e.slipway("node", "maintain", e.firstWorker()) },
		reason:  "NodeInMaintenance", cause: "is in maintenance", remedy: "resume it", command: "slipway node resume a-w-",
	}, {
		name:    "a rotation is held",
		breakIt: func(e *env) { e.slipway("rotate-certs", "a", "--yes", "--encryption-key", "--hold-after", "Trust") },
		reason:  "RotationHeld", cause: "held after its phase Trust", remedy: "continue it", command: "slipway rotate-certs a --continue -n ",
	}, {
		name: "a scheduler is crash-looping", spec: spec(3, twoWorkers),
		breakIt: func(e *env) {
			e.onMachines(func(m *simulation.Machine) { m.Crashes = "/" + nodeconfig.Scheduler + " " }, e.Names(plane)[1])
		},
		reason: "ProcessCrashLooping", cause: "kube-scheduler on machine a-control-plane-", selfHealing: true, command: "slipway delete machine a-control-plane-",
	}, {
		name: "a control-plane machine does not answer", spec: spec(3, twoWorkers),
		breakIt: func(e *env) { e.stop(e.Names(plane)[1]) },
		reason:  "AgentUnreachable", cause: "does not answer", remedy: "start the machine", selfHealing: true, command: "slipway delete machine a-control-plane-",
	}, {
		name: "two of three etcd members are corrupt", spec: spec(3, twoWorkers),
		breakIt: func(e *env) {
			e.slipway("snapshot", "create", "a", "good")
			e.onMachines(func(m *simulation.Machine) { m.BreakEtcd(simulation.EtcdCorrupt) }, e.Names(plane)[1:]...)
		},
		reason: "EtcdNoQuorum", cause: "2 of its 3 members are down", remedy: "restore the newest snapshot", command: "slipway snapshot restore a ",
	}, {
		name: "only the last API server has served an API that the upgrade removes", spec: beforeUpgrade,
		breakIt: upgradeAfter(func(c *simulation.Cluster, last string) {
			c.Health.DeprecatedAPIs = map[string]map[string]string{last: {"example.com/v1beta1/widgets": "1.34"}}
		}),
		reason: "RemovedAPIsInUse", cause: "example.com/v1beta1/widgets", remedy: "move the clients", command: "slipway upgrade a --to v1.34.3 --force -n ",
	}, {
		name: "an API server cannot be asked for removed APIs", spec: beforeUpgrade,
		breakIt: upgradeAfter(func(c *simulation.Cluster, last string) { c.Health.Unaskable = last }),
		reason:  "RemovedAPIsUnknown", cause: "cannot be asked", remedy: "keeps asking", selfHealing: true, command: "slipway upgrade a --to v1.34.3 --force -n ",
	}}...)
}
