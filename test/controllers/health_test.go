package controllers

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"slipway.dev/slipway/internal/drivers/native/nodeconfig"
	"slipway.dev/slipway/internal/drivers/simulated/simulation"
	"slipway.dev/slipway/internal/kube/conditions"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
)

func withArg(component, arg string) string {
	return "components: {" + component + ": {args: {" + arg + "}}}\n"
}

func withManifest(manifest string) string {
	return fmt.Sprintf("addons: [{name: x, manifest: %q}]\n", manifest)
}

func withCorefile(plugin string) string {
	text := ".:1053 {\n" + plugin + "\n}\n"
	return withManifest(fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, "+
		"metadata: {name: coredns, namespace: kube-system, annotations: {plugin: %s}}, data: {Corefile: %q}}", plugin, text))
}

// corefilePlugin returns the plugin, as passed to withCorefile, of the Corefile that is in the cluster.
func (e *env) corefilePlugin() (plugin string) {
	e.Simulate("a", func(c *simulation.Cluster) { plugin = c.Annotations["/ConfigMap/kube-system/coredns"]["plugin"] })
	return plugin
}

// awaitFirstWait triggers health polls until the cluster's first wait has the given reason.
func (e *env) awaitFirstWait(reason string) (wait v1.Wait) {
	e.T.Helper()
	await.Nil(e.T, func() error {
		e.Server.Clusters.Enqueue(e.Namespace, "a")
		status := e.Cluster("a").Status
		if len(status.Waits) == 0 || status.Waits[0].Reason != reason {
			return fmt.Errorf("want the reason %s; the cluster is %s, with %+v", reason, status.Phase, status.Waits)
		}
		wait = status.Waits[0]
		return nil
	})
	return wait
}

func (e *env) idle(process string) {
	e.Simulate("a", func(c *simulation.Cluster) { c.Health.Idle = process })
	e.Advance(3 * time.Minute)
}

func TestAChangeThatFailsTheHealthProbeReachesOneMachineAndIsRolledBack(t *testing.T) {
	t.Parallel()
	base := spec(3, twoWorkers)
	issuer := func(name string) string { return withArg("apiServer", "service-account-issuer: https://"+name) }
	e := setUp(t, base+issuer("first"))
	for _, c := range []struct{ components, trace, reason string }{
		{"controllerManager: {args: {" + simulation.IdleFlag + ": a}}", simulation.IdleFlag, "ControllersNotReconciling"},
		{"scheduler: {args: {" + simulation.IdleFlag + ": b}}", simulation.IdleFlag, "SchedulerNotScheduling"},
		{"kubelet: {args: {" + simulation.WrongDNSFlag + ": c}}", simulation.WrongDNSFlag, "DNSNotAnswering"},
		{"", "https://second", "TokensRejected"},
	} {
		bad := strings.Replace(issuer("first"), "{apiServer", "{"+c.components+", apiServer", 1)
		if c.components == "" {
			bad = issuer("second")
		}
		e.log()
		e.Apply("Cluster", "a", base+bad)
		e.Await("a", v1.ClusterFailed, "after the change")
		wait := e.awaitFirstWait(c.reason)
		e.awaitServing()
		restarts := e.log()
		elsewhere := slices.ContainsFunc(restarts, func(line string) bool { return !strings.Contains(line, wait.Machine) })
		if len(restarts) != 2 || elsewhere || wait.Machine == "" || !wait.NeedsAttention {
			t.Errorf("%s: want a change and a rollback on the machine of %+v: %v", c.reason, wait, restarts)
		}
		for _, m := range e.Instances() {
			if strings.Contains(fmt.Sprint(m.NodeConfig.Processes), c.trace) {
				t.Errorf("%s: %s keeps the change", c.reason, m.Ref.Name)
			}
		}
	}
}

func TestAnUpgradeWhoseControllersStopIsRolledBack(t *testing.T) {
	t.Parallel()
	e := setUp(t, at("v1.33.4", 3, twoWorkers))
	e.Apply("Cluster", "a", at("v1.34.3", 3, twoWorkers)+withArg("controllerManager", simulation.IdleFlag+": a"))
	e.Await("a", v1.ClusterFailed, "is undone")
	e.awaitServing()
	e.wantVersion("v1.33.4")
}

func TestReadyFollowsTheProbeAndAFailingCheckBlocksNoChange(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(1, twoWorkers))
	e.idle(nodeconfig.Scheduler)
	e.awaitFirstWait("SchedulerNotScheduling")
	if conditions.True(e.Cluster("a").Status.Conditions, v1.ConditionReady) {
		t.Error("a cluster that schedules nothing is Ready")
	}
	e.Apply("Cluster", "a", spec(1, "replicas: 3, machine: {driver: simulated}")+withArg("scheduler", "v: '3'"))
	await.Nil(t, func() error {
		if cluster := e.Cluster("a"); cluster.Status.ObservedGeneration < cluster.Generation ||
			!conditions.True(cluster.Status.Conditions, v1.ConditionUpdated) || cluster.Status.Nodes.Ready != 4 {
			return fmt.Errorf("the change is not applied: %s", cluster.Status.Message)
		}
		return nil
	})
	e.idle("")
	e.Await("a", v1.ClusterReady, "")
}

func TestAClusterThatRejectsProbesIsReadyAndAcceptsChanges(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(1, twoWorkers))
	e.Simulate("a", func(c *simulation.Cluster) { c.Health.RefusesProbes = true })
	e.change(spec(1, twoWorkers) + withArg("scheduler", "v: '3'") + withCorefile("log"))
	e.AwaitEvent("ChangeUnverified")
	e.Advance(time.Hour)
	e.Await("a", v1.ClusterReady, "")
}

func TestDNSIsTestedBeforeAChangeRolledBackIfItFailsAndRecreatedIfDeleted(t *testing.T) {
	t.Parallel()
	base := spec(1, twoWorkers)
	e := setUp(t, base)
	e.change(base + withCorefile("log"))
	e.Apply("Cluster", "a", base+withCorefile("cahce"))
	e.Await("a", v1.ClusterFailed, "Unknown directive 'cahce'")
	if plugin := e.corefilePlugin(); plugin != "log" {
		t.Errorf("the cluster's Corefile has %q", plugin)
	}

	// That spec stays failed, but DNS is still repaired.
	e.Simulate("a", (*simulation.Cluster).DeleteDNS)
	e.Advance(time.Second)
	await.Nil(t, func() (err error) {
		e.Simulate("a", func(c *simulation.Cluster) {
			if !c.HasDNS() {
				err = fmt.Errorf("CoreDNS is not back: %+v", e.Cluster("a").Status.Waits)
			}
		})
		return err
	})

	policy := "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {namespace: kube-system, name: " + simulation.BlockDNS.Name + "}}"
	e.Apply("Cluster", "a", base+strings.Replace(withCorefile("errors"), "}]", fmt.Sprintf("}, {name: policy, manifest: %q}]", policy), 1))
	e.Await("a", v1.ClusterFailed, "after the change the cluster's DNS")
	await.Nil(t, func() error {
		if plugin := e.corefilePlugin(); plugin != "log" {
			return fmt.Errorf("the cluster's Corefile has %q", plugin)
		}
		return nil
	})
	e.change(base + withCorefile("cache"))
}

func TestARestoreEndsWithAWarningIfEndpointsStayWrong(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(1, twoWorkers))
	e.says(0, "snapshot create a s")
	e.Simulate("a", func(c *simulation.Cluster) { c.Health.StaleEndpoints = "shop/web" })
	e.says(0, "snapshot restore a s --yes")
	e.AwaitEvent("RestoreUnverified: The restore has ended before the cluster passed its health checks: the Service shop/web")
}
