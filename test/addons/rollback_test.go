package addons

import (
	"fmt"
	"strings"
	"testing"
	"time"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
)

func onlyWith(value, objects string) string {
	return "{{ if .Values." + value + " }}\n" + objects + "{{ end }}\n"
}

var finalHook = hook("after", "{{ .Values.tag }}", "post-upgrade", 0, "before-hook-creation")

func TestARollbackKeepsTheKeyOfAVolumeThatItKeeps(t *testing.T) {
	e := setUp(t)
	e.putChart("app", templates(finalHook, onlyWith("db", generatedKey+claim+configMap("db", "1"))))
	e.change(e.chart("app", "{tag: v1}"))
	e.set(e.chart("app", "{db: true, tag: "+imageFails+"}"))
	e.Await("a", v1.ClusterFailed, "rolled back")
	key := e.field("Secret", "db", "data.key")
	if key == "" || e.get("PersistentVolumeClaim", "data") == nil || e.get("ConfigMap", "db") != nil {
		t.Fatal("want the rollback to keep the key and the volume, and nothing else")
	}
	e.change(e.chart("app", "{db: true, tag: v2}"))
	e.awaitField("Secret", "db", "data.key", key)
}

func TestARollbackKeepsWhatHasMovedIntoTheChart(t *testing.T) {
	e := setUp(t)
	e.putChart("app", templates(finalHook, onlyWith("all", generatedKey+configMap("moves", "chart"))))
	e.putChart("old", templates(generatedKey))
	before := []string{e.chart("app", "{tag: v1}"), e.chart("old", "{a: 1}"), e.manifest("plain", configMap("moves", "plain"))}
	e.change(before...)
	uids := func() string {
		return e.field("Secret", "db", "metadata.uid") + " " + e.field("ConfigMap", "moves", "metadata.uid")
	}
	want := uids()

	e.set(e.chart("app", "{all: true, tag: "+imageFails+"}"))
	e.Await("a", v1.ClusterFailed, "rolled back")
	e.change(before...)
	if got := uids(); got != want || e.field("ConfigMap", "moves", "data.value") != "plain" {
		t.Errorf("the objects were %s and are %s, or the manifest has not been applied again", want, got)
	}
}

func (e env) awaitAttempts(count int32) {
	e.T.Helper()
	await.Nil(e.T, func() error {
		if failure := e.Cluster("a").Status.Failure; failure == nil || failure.Attempts < count {
			return fmt.Errorf("want %d attempts: %+v", count, failure)
		}
		return nil
	})
}

func TestTheHistoryOfAnInstallThatKeepsFailingIsLimited(t *testing.T) {
	e := setUp(t)
	e.putChart("app", templates("---\n{apiVersion: v1, kind: Service, metadata: {name: db}, spec: {type: Wrong}}\n"))
	e.set(e.chart("app", "{a: 1}"))
	for attempt := range int32(11) {
		e.awaitAttempts(attempt + 1)
		e.Advance(15 * time.Minute)
	}
	e.awaitAttempts(12)
	e.wantHistory("app", strings.TrimSpace(strings.Repeat("failed ", 10)))
}

func TestAChartThatCrashesHelmIsBackedOffAndItsReleaseIsStillRepaired(t *testing.T) {
	e := setUp(t)
	e.putChart("app", templates(configMap("app", `{{ repeat (int .Values.size) "x" | len }}`)))
	e.change(e.chart("app", "{size: 1}"))
	e.set(e.chart("app", "{size: 100000000000000}"))
	if failure := e.Await("a", v1.ClusterFailed, "its process was aborted").Status.Failure; failure.NextRetry == nil {
		t.Errorf("the failure is %+v", failure)
	}
	e.remove("ConfigMap", "app")
	e.Advance(31 * time.Second)
	e.awaitField("ConfigMap", "app", "data.value", "1")
}

func TestAnAddonThatIsPutBackAfterAFailedUninstallationIsNotInstalledAgain(t *testing.T) {
	e := setUp(t)
	e.putChart("app", templates(configMap("random", "{{ randAlpha 12 }}"), hook("export", imageFails, "pre-delete", 0, "before-hook-creation")))
	e.change(e.chart("app", "{a: 1}"))
	value := e.field("ConfigMap", "random", "data.value")
	e.set()
	e.Await("a", v1.ClusterFailed, "cannot be uninstalled")
	e.change(e.chart("app", "{a: 1}"))
	e.wantHistory("app", "deployed")
	e.awaitField("ConfigMap", "random", "data.value", value)
}

func TestAnAddonThatIsPutBackWhileItIsBeingUninstalledIsInstalledAfterwards(t *testing.T) {
	e := setUp(t)
	e.putChart("app", templates(configMap("app", "1"), hook("export", imageSlow, "pre-delete", 0, "hook-succeeded")))
	e.change(e.chart("app", "{a: 1}"))
	e.set()
	e.awaitAddon("app", v1.AddonProgressing, "its hook Job")
	e.set(e.chart("app", "{a: 1}"))
	e.Settle()
	e.pods.setPullable(true)
	e.AwaitEvent("was uninstalled")
	e.Await("a", v1.ClusterReady, "")
	e.wantHistory("app", "deployed")
	e.awaitField("ConfigMap", "app", "data.value", "1")
}
