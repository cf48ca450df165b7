package controllers

import (
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway.dev/slipway/internal/drivers/simulated/simulation"
	"slipway.dev/slipway/internal/kube/workload"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/pkg/drivers"
)

const (
	threeWorkers = "replicas: 3, machine: {driver: simulated}"
	// unremediated prevents remediation from fixing the fault while the test advances the clock.
	unremediated = twoWorkers + ", healthCheck: {enabled: false}"
	verbose      = "components: {kubelet: {args: {v: '2'}}}\n"
)

func (e *env) firstWorker() string { return e.Names("a-w")[0] }

func applying(spec string) func(*env) { return func(e *env) { e.Apply("Cluster", "a", spec) } }

// These rows are about the spec, the machine drivers, deletions and holds.
func init() {
	plain := spec(1, twoWorkers)
	var lostState *corev1.Secret
	brokenClusters = append(brokenClusters, []brokenCluster{{
		name: "the provider's quota is used up",
		breakIt: func(e *env) {
			e.fault("Create", errors.New("the quota of cores is exceeded"))
			e.Apply("Cluster", "a", spec(1, threeWorkers))
		},
		reason: "DriverError", cause: "the quota of cores is exceeded", remedy: "fix the cause",
		fix: func(e *env) { e.fault("Create", nil) }, command: "slipway retry a -n ",
	}, {
		name: "the provider refuses the machine's config",
		breakIt: func(e *env) {
			e.fault("Create", drivers.InvalidConfig(errors.New("no such image")))
			e.Apply("Cluster", "a", spec(1, twoBigWorkers))
		},
		reason: "InvalidMachineConfiguration", cause: "no such image", remedy: "correct the machine's config",
		fix: func(e *env) {
			e.fault("Create", nil)
			e.Apply("Cluster", "a", plain)
		},
	}, {
		name: "the provider limits requests",
		breakIt: func(e *env) {
			e.fault("Create", drivers.RetryAfter(time.Minute, errors.New("slow down")))
			e.Apply("Cluster", "a", spec(1, threeWorkers))
		},
		reason: "Throttled", cause: "slow down", remedy: "nothing while", selfHealing: true,
		fix: func(e *env) {
			e.fault("Create", nil)
			e.Advance(2 * time.Minute)
		},
	}, {
		name: "the provider's credential is revoked",
		breakIt: func(e *env) {
			e.fault("Get", errors.New("the token is revoked"))
			e.Advance(time.Minute)
		},
		reason: "DriverError", cause: "the token is revoked", remedy: "fix the cause",
		fix: func(e *env) {
			e.fault("Get", nil)
			e.Advance(time.Minute)
		},
	}, {
		name: "an instance is stopped",
		breakIt: func(e *env) {
			e.onMachines(func(m *simulation.Machine) { m.Stopped = true }, e.firstWorker())
		},
		reason: v1.ConditionInstanceStopped, cause: "is stopped", remedy: "start the instance", command: "slipway delete machine a-w-",
	}, {
		name: "a worker stays down and remediation is off", spec: spec(1, unremediated),
		breakIt: func(e *env) {
			e.stop(e.firstWorker())
			e.Await("a", v1.ClusterDegraded, "")
			e.Advance(11 * time.Minute)
		},
		reason: "NodeNotReady", cause: "a-w-", command: "slipway delete machine a-w-",
	}, {
		name: "a flag keeps the API server from starting", spec: spec(3, twoWorkers),
		breakIt: applying(spec(3, twoWorkers) + "components: {apiServer: {args: {" + simulation.CrashFlag + ": x}}}"),
		reason:  v1.ReasonInvalidConfiguration, cause: "kube-apiserver", remedy: "correct the spec",
		fix: applying(spec(3, twoWorkers)),
	}, {
		name:    "the spec is invalid",
		breakIt: applying(spec(1, "replicas: 2, machine: {driver: simulated, config: {dealy: 1s}}")),
		reason:  v1.ReasonInvalidConfiguration, cause: "dealy", remedy: "correct the spec", fix: applying(plain),
	}, {
		name:    "a Secret is missing",
		breakIt: applying(plain + "addons: [{name: app, secret: app-manifests}]"),
		reason:  "Configuration", cause: "app-manifests", remedy: "create what is missing",
		fix: func(e *env) {
			e.PutSecret("app-manifests", v1.SecretTypeAddon, map[string]string{"a": "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}"})
		},
	}, {
		name: "a driver is not installed",
		breakIt: func(e *env) {
			e.Apply("Cluster", "a", spec(1, "replicas: 2, machine: {driver: acme}"))
			e.Await("a", v1.ClusterUpdating, "acme")
			e.Advance(2 * time.Minute)
		},
		reason: "Driver", cause: "acme", remedy: "add the driver", fix: applying(plain),
	}, {
		name: "the state Secret is deleted",
		breakIt: func(e *env) {
			var err error
			lostState, err = e.API.Kube.CoreV1().Secrets(e.Namespace).Get(e.T.Context(), "a-state", metav1.GetOptions{})
			e.Must(err)
			e.Patch("Secret", "a-state", "metadata: {finalizers: null}")
			e.Delete("Secret", "a-state")
		},
		reason: "StateMissing", cause: "a-state", remedy: "restore the Secret",
		fix: func(e *env) {
			lostState.ResourceVersion = ""
			_, err := e.API.Kube.CoreV1().Secrets(e.Namespace).Create(e.T.Context(), lostState, metav1.CreateOptions{})
			e.Must(err)
		},
	}, {
		name: "another object has a pool's name",
		breakIt: func(e *env) {
			e.Apply("MachineDeployment", "a-x", "{clusterName: a, replicas: 0, selector: {matchLabels: {a: b}}, "+
				"template: {metadata: {labels: {a: b}}, spec: {driver: simulated}}}")
			e.Settle()
			e.Apply("Cluster", "a", spec(1, twoWorkers+"}, {name: x, replicas: 1, machine: {driver: simulated}"))
		},
		reason: "Conflict", cause: "a-x", remedy: "rename or delete", fix: func(e *env) { e.Delete("MachineDeployment", "a-x") },
	}, {
		name:    "the cluster is paused",
		breakIt: applying(plain + verbose + "paused: true"),
		reason:  "Paused", cause: "is paused", remedy: "end the pause", command: "kubectl patch clusters.slipway.dev a ",
	}, {
		name: "a machine is paused",
		breakIt: func(e *env) {
			e.Patch("Machine", e.firstWorker(), fmt.Sprintf("metadata: {annotations: {%s: 'true'}}", v1.AnnotationPaused))
			e.Delete("Machine", e.firstWorker())
		},
		reason: "MachinePaused", cause: "is paused", remedy: "end the pause", command: "kubectl annotate machines.slipway.dev a-w-",
	}, {
		name: "a pool is paused",
		breakIt: func(e *env) {
			e.Patch("MachineDeployment", "a-w", fmt.Sprintf("metadata: {annotations: {%s: 'true'}}", v1.AnnotationPaused))
			e.Apply("Cluster", "a", spec(1, threeWorkers))
		},
		reason: "GroupPaused", cause: "pool a-w is paused", remedy: "end the pause", command: "kubectl annotate machinedeployments.slipway.dev a-w ",
	}, {
		name: "a rollout is paused",
		breakIt: func(e *env) {
			e.slipway("rollout", "pause", "a", "w")
			e.Apply("Cluster", "a", spec(1, twoBigWorkers))
		},
		reason: "RolloutPaused", cause: "pool a-w is paused", remedy: "resume the rollout", command: "slipway rollout resume a-w -n ",
	}, {
		name: "a change is not approved", spec: plain + "approval: Manual",
		breakIt: applying(plain + verbose + "approval: Manual"),
		reason:  "Approval", cause: "is held until it is approved", remedy: "approve", command: "slipway approve a ",
	}, {
		name: "no maintenance window is open",
		breakIt: func(e *env) {
			window := "maintenance: {windows: [{start: '" + time.Now().UTC().Add(3*time.Hour).Format("15:04") + "', duration: 2h}]}\n"
			e.change(plain + window)
			e.Apply("Cluster", "a", plain+window+verbose)
		},
		reason: "MaintenanceWindow", cause: "the maintenance window that opens", remedy: "starts when the window opens", selfHealing: true,
		fix: func(e *env) { e.Advance(3*time.Hour + time.Minute) },
	}, {
		name: "a PodDisruptionBudget blocks a deletion",
		breakIt: func(e *env) {
			worker := e.firstWorker()
			e.Simulate("a", func(c *simulation.Cluster) {
				c.Obstacles = map[string][]workload.Obstacle{worker: {{Pod: "shop/db-0", Budget: "db"}}}
			})
			e.Delete("Machine", worker)
			e.awaitCondition(worker, v1.ConditionDrained, "shop/db-0")
			e.Advance(11 * time.Minute)
		},
		reason: "DrainBlocked", cause: "PodDisruptionBudget db", remedy: "skip the drain", command: "kubectl annotate machines.slipway.dev a-w-",
	}, {
		name: "nobody removes a lifecycle hook",
		breakIt: func(e *env) {
			e.Apply("Machine", "m", "{clusterName: a, driver: simulated, lifecycleHooks: {preDrain: [{name: backup, owner: storage}]}}")
			e.awaitCondition("m", v1.ConditionReady, "True")
			e.Delete("Machine", "m")
			e.Advance(11 * time.Minute)
		},
		reason: "LifecycleHook", cause: "backup (of storage)", remedy: "remove the hook",
		fix: func(e *env) { e.Patch("Machine", "m", "spec: {lifecycleHooks: {preDrain: null}}") },
	}, {
		name: "a local volume holds a rollout", spec: spec(1, "replicas: 1, machine: {driver: simulated}"),
		breakIt: func(e *env) {
			e.bindVolume("shop/data-0", e.firstWorker())
			e.Apply("Cluster", "a", spec(1, "replicas: 1, machine: {driver: simulated, config: {instanceType: big}}"))
		},
		reason: v1.ReasonLocalVolumes, cause: "shop/data-0", remedy: "move the data", command: "slipway delete machine a-w-",
	}, {
		name: "another Secret has the kubeconfig's name",
		breakIt: func(e *env) {
			e.Stop()
			e.Patch("Secret", "a-kubeconfig", "metadata: {finalizers: null}")
			e.Delete("Secret", "a-kubeconfig")
			e.AwaitGone("Secret", "a-kubeconfig")
			e.PutSecret("a-kubeconfig", corev1.SecretTypeOpaque, map[string]string{"mine": "yes"})
			e.Start()
		},
		reason: "Conflict", cause: "a-kubeconfig", remedy: "rename or delete", fix: func(e *env) { e.Delete("Secret", "a-kubeconfig") },
	}, {
		name: "a protected cluster is deleted", spec: plain + "deletionProtection: true",
		breakIt: func(e *env) {
			e.Patch("Cluster", "a", "spec: {deletionProtection: false}")
			e.Await("a", v1.ClusterReady, "")
			e.Stop()
			e.Delete("Cluster", "a")
			e.Patch("Cluster", "a", "spec: {deletionProtection: true}")
			e.Start()
		},
		reason: "DeletionProtection", cause: "nothing is destroyed", remedy: "deletionProtection",
		deleted: true, fix: func(e *env) { e.Patch("Cluster", "a", "spec: {deletionProtection: false}") },
	}}...)
}
