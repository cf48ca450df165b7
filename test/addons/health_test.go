package addons

import (
	"strings"
	"testing"
	"time"

	"slipway.dev/slipway/internal/kube/conditions"
	v1 "slipway.dev/slipway/pkg/apis/v1"
)

func TestAnAddonWhosePodsCannotStartFailsTheWaitAndRecoversByItself(t *testing.T) {
	e := setUp(t)
	file := fileOf(e.manifest("web", deployment("web", imageMissing), "timeout: 2s"), e.manifest("other", configMap("other", "1")))
	cause := "pod " + e.name + "/web-0: container main cannot start: ErrImagePull"
	e.slipway(file, "apply -f - --wait", 1, "addon web is not ready", cause)

	status := e.Await("a", v1.ClusterDegraded, cause).Status
	if !conditions.True(status.Conditions, v1.ConditionNeedsAttention) || conditions.True(status.Conditions, v1.ConditionReady) || status.Waits[0].Addon != "web" {
		t.Errorf("the status is %+v", status)
	}
	e.slipway("", "get addons", 0, "web", "Failed", "other", "Ready")
	e.slipway("", "why a", 0, "addon/web: Failed", "pod/"+e.name+"/web-0", "slipway retry a")
	e.Restart()
	e.awaitAddon("web", v1.AddonFailed, cause)

	e.pods.setPullable(true)
	e.Await("a", v1.ClusterReady, "")
	e.slipway(file, "apply -f - --wait", 0)
}

func TestAnAddonThatWasReadyGetsItsTimeoutBeforeItDegradesTheCluster(t *testing.T) {
	e := setUp(t)
	e.pods.setPullable(true)
	e.putChart("app", templates(deployment("web", imageMissing)))
	e.change(e.chart("app", "{a: 1}"))
	e.pods.setPullable(false)
	e.awaitField("Deployment", "web", "status.readyReplicas", "")
	e.Advance(time.Minute)
	e.awaitAddon("app", v1.AddonProgressing, "ErrImagePull")
	e.Await("a", v1.ClusterReady, "")
	e.Advance(5 * time.Minute)
	e.Await("a", v1.ClusterDegraded, "ErrImagePull")

	// There is no good revision to return to, so an upgrade that does not help stays.
	e.set(e.chart("app", "{a: 2}", "timeout: 1s"))
	e.Await("a", v1.ClusterDegraded, "ErrImagePull")
	e.wantHistory("app", "superseded deployed")
}

func TestAFailedUpgradeIsBackedOffAndBlocksOnlyItsDependents(t *testing.T) {
	e := setUp(t)
	e.putChart("db", templates(configMap("db", "{{ .Values.tag }}"), hook("migrate", "{{ .Values.tag }}", "pre-upgrade", 0, "before-hook-creation,hook-failed")))
	e.putChart("app", templates(configMap("app", "{{ .Values.tag }}")))
	addons := func(db, others string) []string {
		return []string{
			e.chart("app", "{tag: "+others+"}", "dependsOn: [db]"), e.chart("db", "{tag: "+db+"}"),
			e.manifest("jobs", configMap("jobs", others), "dependsOn: [app]"), e.manifest("free", configMap("free", others)),
		}
	}
	values := func() string {
		return strings.Join([]string{e.field("ConfigMap", "db", "data.value"), e.field("ConfigMap", "app", "data.value"),
			e.field("ConfigMap", "jobs", "data.value"), e.field("ConfigMap", "free", "data.value")}, " ")
	}
	e.change(append(addons("v1", "v1"), e.manifest("gone", configMap("gone", "v1")))...)

	e.set(addons(imageFails, "v2")...)
	failure := e.Await("a", v1.ClusterFailed, "the upgrade has failed, and was rolled back").Status.Failure
	e.awaitAddon("app", v1.AddonProgressing, "it waits for addon db")
	e.awaitAddon("free", v1.AddonReady, "")
	e.slipway("", "why a", 0, "addon/db: Failed", "pod/"+e.name+"/migrate-0: container main has exited with code 3")
	e.Restart()
	e.Settle()
	if got := values(); got != "v1 v1 v1 v2" || failure.NextRetry == nil || e.pods.takeRuns() != "migrate:fails" {
		t.Fatalf("the values are %s, and the failure is %+v", got, failure)
	}
	e.wantHistory("db", "superseded failed deployed")

	// The revision that it was rolled back to is still looked after.
	e.remove("ConfigMap", "db")
	e.Advance(31 * time.Second)
	e.awaitAttempts(2)
	e.awaitField("ConfigMap", "db", "data.value", "v1")

	e.change(addons("v2", "v2")...)
	if got := values(); got != "v2 v2 v2 v2" || e.get("ConfigMap", "gone") != nil {
		t.Errorf("the values are %s, and the removed add-on has left %v", got, e.get("ConfigMap", "gone"))
	}
}

func TestACorrectionDoesNotWaitForAHookThatCannotRun(t *testing.T) {
	e := setUp(t)
	e.putChart("app", templates(generatedKey, configMap("'{{ .Values.tag }}'", ""), hook("seed", "{{ .Values.tag }}", "post-install", 0, "before-hook-creation")))
	e.set(e.chart("app", "{tag: "+imageMissing+"}", "timeout: 1h"))
	e.awaitAddon("app", v1.AddonProgressing, "its hook Job "+e.name+"/seed is running; pod "+e.name+"/seed-0: container main cannot start")
	key := e.field("Secret", "db", "data.key")

	// The handlers are not blocked meanwhile.
	e.set(e.chart("app", "{tag: "+imageMissing+"}", "timeout: 1h"), e.manifest("other", configMap("other", "1")))
	e.awaitAddon("other", v1.AddonReady, "")

	e.change(e.chart("app", "{tag: v1}", "timeout: 1h"))
	e.wantHistory("app", "failed deployed")
	if runs := e.pods.takeRuns(); runs != "seed:v1" || e.field("Secret", "db", "data.key") != key || e.get("ConfigMap", imageMissing) != nil {
		t.Errorf("the hooks %q have run, or the key has changed, or the failed revision has left an object", runs)
	}
}

func TestAChartSeesTheCRDsOfOthersInAnyOrder(t *testing.T) {
	e := setUp(t)
	group := e.group()
	e.putChart("operator", templates("---\n"+crd(group)+"\n", hook("first", "ok", "pre-install", 0, "hook-succeeded")))
	e.putChart("early", templates("{apiVersion: "+group+"/v1, kind: Thing, metadata: {name: a}}"))
	e.putChart("late", templates(configMap("late", `{{ .Capabilities.APIVersions.Has "`+group+`/v1" }}`)))
	thing := e.manifest("plain", "{apiVersion: "+group+"/v1, kind: Thing, metadata: {name: b, namespace: NS}}")
	e.slipway(fileOf(thing, e.chart("early", "{a: 1}"), e.chart("operator", "{a: 1}"), e.chart("late", "{a: 1}")), "apply -f - --wait", 0)
	if got := e.field("ConfigMap", "late", "data.value"); got != "true" {
		t.Errorf("a chart that is listed after the CRD's sees it: %s", got)
	}
}

func TestAPauseStopsHelmAndRepairs(t *testing.T) {
	e := setUp(t)
	e.putChart("app", templates(configMap("app", "1"), hook("wait", imageMissing, "pre-install", 0, "before-hook-creation")))
	e.set(e.chart("app", "{a: 1}"), e.manifest("other", configMap("other", "1")))
	e.awaitAddon("app", v1.AddonProgressing, "ErrImagePull")
	e.awaitAddon("other", v1.AddonReady, "")
	e.Patch("Cluster", "a", "spec: {paused: true}")
	e.Await("a", v1.ClusterPaused, "")
	e.pods.setPullable(true)
	e.awaitField("Job", "wait", "status.succeeded", "1")
	e.remove("ConfigMap", "other")
	e.Advance(time.Hour)
	if e.wantHistory("app", "pending-install"); e.get("ConfigMap", "app") != nil || e.get("ConfigMap", "other") != nil {
		t.Error("a paused cluster was changed")
	}
	e.Patch("Cluster", "a", "spec: {paused: false}")
	e.Await("a", v1.ClusterReady, "")
	e.awaitField("ConfigMap", "other", "data.value", "1")
}

func TestAJobThatHasFailedKeepsItsAddonFailedUntilItHasRunAgain(t *testing.T) {
	e := setUp(t)
	e.set(e.manifest("migrate", job("migrate", imageFails, "")), e.manifest("app", configMap("app", "1"), "dependsOn: [migrate]"))
	e.awaitAddon("migrate", v1.AddonFailed, "exited with code 3")
	e.remove("Job", "migrate")
	e.Advance(time.Minute)
	e.awaitAddon("migrate", v1.AddonFailed, "had failed, and has been deleted")
	e.slipway("", "retry a", 0)
	e.awaitAddon("migrate", v1.AddonFailed, "exited with code 3")
	if runs := e.pods.takeRuns(); runs != "migrate:fails migrate:fails" || e.get("ConfigMap", "app") != nil {
		t.Errorf("the Jobs %q have run, or the add-on that depends on them was applied", runs)
	}
}
