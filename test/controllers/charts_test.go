package controllers

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"slipway.dev/slipway/internal/drivers/simulated/simulation"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/company"
)

// putChart stores the chart "app", which has a Deployment with the value name. The value crash makes its pod crash with that log line.
func (e *env) putChart() {
	const template = `{{ with .Values.complain }}{{ fail . }}{{ end }}
{apiVersion: apps/v1, kind: Deployment, metadata: {name: '{{ .Values.name }}',
  annotations: { {{ with .Values.crash }}` + simulation.AnnotationCrash + `: '{{ . }}'{{ end }} }}}
---
{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {password: a-precious-value}}`
	e.PutSecret("app", v1.SecretTypeAddon, map[string]string{"a.tgz": string(company.Chart(e.T, map[string]string{"templates/a.yaml": template}))})
}

func chartAddon(values string) string {
	return "{name: app, chart: {secret: app, values: {" + values + "}}}"
}

func TestASickAddonNeedsAttentionAndReplacesNoMachine(t *testing.T) {
	t.Parallel()
	base := spec(1, loneWorker+", healthCheck: {notReadyTimeout: 1s, maxUnhealthy: 100%}")
	e := setUp(t, base)
	e.putChart()
	machines := e.Names("a-")
	e.Apply("Cluster", "a", base+withAddons(chartAddon("name: web, crash: cannot log in with a-precious-value")))
	e.Await("a", v1.ClusterUpdating, "is crash-looping")
	e.Advance(2 * time.Minute)
	if wait := e.awaitFirstWait("AddonProgressing"); !wait.NeedsAttention || wait.Addon != "app" {
		t.Errorf("the wait is %+v", wait)
	}
	e.Advance(time.Hour)
	status := e.Await("a", v1.ClusterDegraded, "addon app is not ready").Status
	e.says(0, "why a", "pod/default/web-0", "| cannot log in with [redacted]")
	if now := e.Names("a-"); !slices.Equal(now, machines) || strings.Contains(fmt.Sprint(status, e.Events()), "cannot log in") {
		t.Errorf("the machines were %q and are %q, or the log is in the status: %+v", machines, now, status)
	}

	// It holds up no other change.
	e.Apply("Cluster", "a", spec(1, twoWorkers)+withAddons(chartAddon("name: web, crash: cannot log in with a-precious-value")))
	await.Nil(t, func() error {
		if nodes := e.Await("a", v1.ClusterDegraded, "addon app is not ready").Status.Nodes; nodes.Summary != "3/3" {
			return fmt.Errorf("the nodes are %s", nodes.Summary)
		}
		return nil
	})
	e.change(spec(1, twoWorkers) + withAddons(chartAddon("name: web")))
}

func TestAChartThatFailsRollsBackOnlyAChangeThatDisablesWhatItMayReplace(t *testing.T) {
	t.Parallel()
	base := spec(1, loneWorker)
	e := setUp(t, base)
	e.putChart()
	e.Apply("Cluster", "a", base+withArg("scheduler", "v: '3'")+withAddons(chartAddon("complain: broken")))
	e.Await("a", v1.ClusterFailed, "broken")
	e.Settle()
	if state := e.State("a"); state.Attempt != nil || state.Failure != nil {
		t.Fatalf("the change to the nodes has not gone through: %+v", state.Failure)
	}

	const withoutDNS = "components: {dns: {disabled: true}, scheduler: {args: {v: '3'}}}\n"
	e.Apply("Cluster", "a", base+withoutDNS+withAddons(chartAddon("complain: still broken")))
	e.Await("a", v1.ClusterFailed, "may replace a component that the spec disables")
	e.Advance(time.Hour)
	e.wantObjects(true, "Deployment kube-system/coredns")
	e.change(base + withoutDNS + withAddons(chartAddon("name: dns")))
	e.wantObjects(true, "Deployment default/dns")
	e.wantObjects(false, "Deployment kube-system/coredns")
}

func TestAChartIsDeployedAgainAfterARestore(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(1, loneWorker))
	e.putChart()
	e.says(0, "snapshot create a before")
	e.change(spec(1, loneWorker) + withAddons(chartAddon("name: web")))
	e.Stop()
	e.Simulate("a", func(c *simulation.Cluster) {
		delete(c.Objects, "apps/Deployment/default/web")
		delete(c.Objects, "/Secret/default/sh.helm.release.v1.app")
	})
	e.Start()
	e.says(0, "snapshot restore a before --yes")
	e.Await("a", v1.ClusterReady, "")
	e.wantObjects(true, "Deployment default/web", "Secret default/sh.helm.release.v1.app")
}

func TestAFailedUpgradeIsRetriedOnlyInAMaintenanceWindow(t *testing.T) {
	t.Parallel()
	e := setUp(t, spec(1, loneWorker))
	e.putChart()
	opens := e.Now().UTC().Add(-time.Minute)
	base := spec(1, loneWorker) + fmt.Sprintf("maintenance: {windows: [{start: '%s', duration: 1h}]}\n", opens.Format("15:04"))
	e.change(base + withAddons(chartAddon("name: web")))
	e.Apply("Cluster", "a", base+withAddons(chartAddon("name: web, crash: oops")))
	e.Await("a", v1.ClusterUpdating, "is crash-looping")

	// The rollback needs no window.
	e.Advance(2 * time.Hour)
	e.Await("a", v1.ClusterFailed, "it was rolled back")
	e.Advance(time.Hour)
	if addon := e.Cluster("a").Status.Addons[0]; addon.Revision != 3 || addon.State != v1.AddonFailed {
		t.Fatalf("outside the window it is %+v", addon)
	}
	e.Advance(21*time.Hour + time.Minute)
	await.Nil(t, func() error {
		if addon := e.Cluster("a").Status.Addons[0]; addon.Revision != 4 {
			return fmt.Errorf("in the window it is %+v", addon)
		}
		return nil
	})
}

func TestAChangeThatResumesAndStillLacksItsReplacementFailsForGood(t *testing.T) {
	t.Parallel()
	base := spec(1, loneWorker)
	e := setUp(t, base)
	e.putChart()
	const dns = "{name: dns, dependsOn: [app], manifest: '{apiVersion: apps/v1, kind: Deployment, metadata: {name: dns}}'}"
	e.Apply("Cluster", "a", base+"components: {dns: {disabled: true}}\n"+withAddons(chartAddon("name: web, crash: oops"), dns))
	e.awaitObject("Deployment default/web")
	await.Nil(t, func() error {
		e.Advance(6 * time.Minute)
		if status := e.Cluster("a").Status; status.Failure == nil || status.Failure.NextRetry != nil {
			return fmt.Errorf("the cluster is %s: %s", status.Phase, status.Message)
		}
		return nil
	})
	e.wantObjects(true, "Deployment kube-system/coredns")
}
