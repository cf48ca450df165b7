package api

import (
	"fmt"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
)

func TestTheBrowserAsksBeforeAnythingIsLost(t *testing.T) {
	t.Parallel()
	p, s := openBrowser(t), newSite(t)
	s.Apply("Cluster", "a", "{deletionProtection: true, controlPlane: {machine: "+
		"{driver: simulated}}, pools: [{name: w, replicas: 2, machine: {driver: simulated}}]}")
	s.Await("a", v1.ClusterReady, "")
	p.open(s.url + "/clusters/" + s.Namespace + "/a")
	p.logIn(s.editor)
	for _, step := range []struct {
		name string
		run  func(*page, *site)
	}{
		{"a plan that has changed", confirmAnOutdatedPlan}, {"a spec that the plan refuses", tryADowngrade}, {"a guard", dropAGuard},
		{"snapshots", seeTheSchedule}, {"local volumes", discardLocalVolumes},
	} {
		t.Log(step.name)
		step.run(p, s)
	}
}

func confirmAnOutdatedPlan(p *page, s *site) {
	p.click(`[data-group="w"] button`, "Scale")
	p.enter("dialog "+field("replicas"), "3"+kb.Enter)
	p.sees("dialog .diff", "2 → 3")
	s.Patch("Cluster", "a", "spec: {pools: [{name: w, replicas: 5, machine: {driver: simulated}}]}")
	p.sees(`[data-group="w"]`, "5 of 5 ready")
	s.Await("a", v1.ClusterReady, "")
	p.click("dialog.wide button", "Scale")
	p.sees("dialog.wide", "The plan has changed", "5 → 3", "Delete")
	p.check("plan-outdated")
	if replicas := *s.Cluster("a").Spec.Pools[0].Replicas; replicas != 5 {
		s.T.Errorf("the pool has been scaled to %d by a plan that nobody saw", replicas)
	}
	p.click("dialog.wide button", "Scale")
	p.sees(`[data-group="w"]`, "3 of 3 ready")
	s.Await("a", v1.ClusterReady, "")
}

func tryADowngrade(p *page, s *site) {
	generation := s.Cluster("a").Generation
	p.press("Edit")
	p.enter(field("spec.version"), "v1.32.3"+kb.Enter)
	p.sees(`[data-path="spec.version"] .fault`, "v1.32.3")
	if s.Cluster("a").Generation != generation {
		s.T.Error("the downgrade is stored")
	}
	p.enter(field("spec.version"), kb.Backspace)
	p.press("Cancel")
}

func dropAGuard(p *page, _ *site) {
	p.press("More")
	p.press("Delete")
	p.sees("dialog", "protected from deletion", "!to confirm")
	p.keys(kb.Escape)
	p.press("Edit")
	p.press("everything else")
	p.choose("spec.deletionProtection", "false")
	p.press("Review the plan")
	p.sees("dialog .actions", "Remove a guard of", "Disruptive")
	p.check("plan-guard")
	p.click("dialog button.danger", "Apply")
	p.sees(".facts", "Last snapshot", "!Protected")
}

func seeTheSchedule(p *page, s *site) {
	p.press("Kubeconfig")
	p.sees("dialog", "24 hours")
	p.check("kubeconfig")
	p.keys(kb.Escape)
	p.press("Snapshots")
	p.sees("main", "@every 12h", "last 5 are kept")
	s.Patch("Cluster", "a", "spec: {snapshots: {disabled: true}}")
	p.sees("main", "Scheduled snapshots are turned off", "schedule off")
}

// The statuses are written as the controllers would write them.
func discardLocalVolumes(p *page, s *site) {
	s.Await("a", v1.ClusterReady, "")
	s.Stop()
	defer s.Start()
	held, stopped := s.Names("a-w")[0], s.Names("a-w")[1]
	s.Patch("Machine", held, "status: {localData: {claims: [shop/data-db-0], unmanagedPods: [shop/debug]}}", "status")
	s.Patch("MachineDeployment", "a-w", "status: {heldMachines: ["+held+"]}", "status")
	s.Patch("Machine", stopped, "status: {conditions: [{type: InstanceStopped, status: 'True', "+
		"reason: Stopped, message: '', lastTransitionTime: '2027-01-04T00:00:00Z'}]}", "status")
	s.Patch("Cluster", "a", "status: {lastSnapshot: '"+time.Now().Add(-90*time.Minute).Format(time.RFC3339)+"'}", "status")
	p.sees(".facts", "Last snapshot", "1 hour ago")
	p.press("Overview")
	p.sees(`[data-group="w"]`, "Held", "Stopped")
	p.check("machines-held")
	p.click(".machine", "Held")
	p.sees("dialog", "shop/data-db-0", "shop/debug", "discard their data")
	p.click("dialog button", "Delete")
	for _, discard := range []bool{false, true} {
		if discard {
			p.click(".machine", "Held")
			p.click("dialog button", "Delete")
			p.click("dialog label", "Discard the data")
			p.check("machine-discard")
		}
		p.enter("#confirm-name", held+kb.Enter)
		p.sees("dialog", "!to confirm")
		await.Nil(s.T, func() error {
			machine, err := s.API.Machines(s.Namespace).Get(s.T.Context(), held, metav1.GetOptions{})
			if err == nil && (machine.DeletionTimestamp == nil || (machine.Annotations[v1.AnnotationDiscardData] != "") != discard) {
				err = fmt.Errorf("with discard %t, the machine has %+v", discard, machine.ObjectMeta)
			}
			return err
		})
	}
}
