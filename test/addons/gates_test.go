package addons

import (
	"fmt"
	"testing"
	"time"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
)

// setWith is set with a further field of the spec.
func (e env) setWith(field string, addons ...string) {
	e.T.Helper()
	e.Apply("Cluster", "a", "{"+field+", "+specOf(addons...)[1:])
}

func TestRemovingAChartWhoseInstallHasFailedNeedsApproval(t *testing.T) {
	e := setUp(t)
	e.putChart("app", templates(generatedKey, hook("seed", imageFails, "post-install", 0, "before-hook-creation")))
	e.setWith("approval: Manual", e.chart("app", "{a: 1}"))
	e.Await("a", v1.ClusterFailed, "seed")
	e.slipway(fileOf(), "plan -f - --field-manager test", 0, "Delete Secret "+e.name+"/db")
	e.setWith("approval: Manual")
	await.Nil(t, func() error {
		if status := e.Cluster("a").Status; status.Plan == nil {
			return fmt.Errorf("nothing is held: %s", status.Message)
		}
		return nil
	})
	e.Settle()
	e.wantHistory("app", "failed")
	e.slipway("", "approve a "+e.Cluster("a").Status.Plan.Hash, 0)
	e.Await("a", v1.ClusterReady, "")
	e.wantHistory("app", "")
}

func TestARollbackByHandIsUndoneOnlyInAMaintenanceWindow(t *testing.T) {
	e := setUp(t)
	e.putChart("app", templates(configMap("app", "{{ .Values.tag }}")))
	e.change(e.chart("app", "{tag: v1}"))
	e.change(e.chart("app", "{tag: v2}"))
	e.setWith("maintenance: {windows: [{start: '"+e.Now().UTC().Add(6*time.Hour).Format("15:04")+"', duration: 2h}]}", e.chart("app", "{tag: v2}"))
	e.Await("a", v1.ClusterReady, "")
	e.helm("rollback", "app", "1")
	e.Advance(time.Minute)
	e.awaitAddon("app", v1.AddonProgressing, "its upgrade waits for the maintenance window")
	e.wantHistory("app", "superseded superseded deployed")
	e.Advance(6 * time.Hour)
	e.awaitField("ConfigMap", "app", "data.value", "v2")
}
