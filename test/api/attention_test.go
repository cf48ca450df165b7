package api

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"slipway.dev/slipway/internal/drivers/simulated/simulation"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/clitest"
)

// cli runs a command against the site's namespace, whatever its exit status.
func (s *site) cli(args string, texts ...string) string {
	s.T.Helper()
	output, _ := clitest.Run(s.T, "", append(strings.Fields(args), "--kubeconfig", s.Kubeconfig, "-n", s.Namespace)...)
	for _, text := range texts {
		if !strings.Contains(output, text) {
			s.T.Errorf("slipway %s does not print %q:\n%s", args, text, output)
		}
	}
	return output
}

func TestEveryFrontEndShowsWhatNeedsAttention(t *testing.T) {
	p, s := openBrowser(t), newSite(t)
	p.open(s.url)
	p.logIn(s.editor)
	for _, step := range []struct {
		name string
		run  func(*page, *site)
	}{
		{"quota", findTheClustersOverQuota}, {"maintenance", seeANodeInMaintenance}, {"restore", restoreToBeforeAnUpgrade},
	} {
		t.Log(step.name)
		step.run(p, s)
	}
}

func findTheClustersOverQuota(p *page, s *site) {
	const overQuota = "{driver: simulated, config: {fail: 'the quota of 32 cores is used up'}}"
	s.Apply("Cluster", "shop", strings.Replace(small, "{", "{version: v1.33.4, ", 1))
	s.Apply("Cluster", "slow", "{controlPlane: {machine: {driver: simulated, config: {delay: 1h}}}}")
	for i := range 34 {
		s.Apply("Cluster", fmt.Sprintf("store-%02d", i), "{engine: {driver: simulated}}")
	}
	for i := range 2 {
		s.Apply("Cluster", fmt.Sprint("new-", i), "{controlPlane: {machine: "+overQuota+"}}")
		s.Apply("Cluster", fmt.Sprint("no-workers-", i), "{controlPlane: {machine: {driver: simulated}}, pools: [{name: w, machine: "+overQuota+"}]}")
	}
	p.sees(".tiles", "All clusters\n40", "Ready\n35", "In progress\n1", "Need attention\n4")
	p.check("fleet-attention")
	p.press("Need attention")
	p.sees("tbody", "new-0", "new-1", "no-workers-0", "no-workers-1", "quota of 32 cores", "!slow")
	p.click("tbody a", "no-workers-1")
	retry := "slipway retry no-workers-1 -n " + s.Namespace
	p.sees("#situation", "Needs attention", "quota of 32 cores", "Began", "What to do", retry, "!Being created")
	p.check("attention")
	p.press("Try again now")
	p.sees("#toasts", "It is tried again")

	s.cli("retry no-workers-1 --wait --timeout 3s", "needs attention", "quota of 32 cores", retry)
	s.cli("get cluster new-0", "True", "DriverError")
	s.call(s.viewer, "GET", s.in+"/clusters?condition=NeedsAttention", "").want(200, `"new-0"`, `"no-workers-0"`, `!"slow"`, `!"shop"`)
}

func seeANodeInMaintenance(p *page, s *site) {
	worker := s.Names("shop-w")[0]
	p.open(s.url + "/clusters/" + s.Namespace + "/shop")
	s.cli("node maintain "+worker, "succeeded")
	p.sees(`[data-group="w"]`, "In maintenance")
	p.sees("#situation", "slipway node resume "+worker+" -n "+s.Namespace)
	p.check("maintenance")
	s.cli("get machine "+worker, "InMaintenance")
	s.call(s.viewer, "GET", s.in+"/machines?condition=Maintenance", "").want(200, worker, "!shop-control-plane")
	s.cli("node resume "+worker, "succeeded")
	p.sees(`[data-group="w"]`, "Ready", "!In maintenance")
}

func restoreToBeforeAnUpgrade(p *page, s *site) {
	restore := func(snapshot string) {
		p.sees("tbody", snapshot)
		all := parse[v1.EtcdSnapshotList](s.call(s.viewer, "GET", s.in+"/clusters/shop/snapshots", "")).Items
		for _, listed := range all {
			if listed.Name == snapshot {
				p.click(`[data-key="`+string(listed.UID)+`"] button`, "Restore")
			}
		}
		p.enter("#confirm-name", "shop"+kb.Enter)
	}
	s.cli("snapshot create shop good")
	s.cli("snapshot create shop torn")
	s.Simulate("shop", func(c *simulation.Cluster) {
		for _, m := range c.Machines {
			if content := m.Snapshots["torn"]; content != nil {
				m.Snapshots["torn"] = bytes.Replace(content, []byte(`"nodes"`), []byte(`"modes"`), 1)
			}
		}
	})
	s.cli("upgrade shop --yes --to v1.34.3", "runs v1.34.3")
	p.press("Snapshots")

	restore("torn")
	p.sees("#operations", "The restore of torn has failed", "nothing was stopped")
	p.check("restore-refused")
	p.press("Dismiss")
	p.sees("#operations", "!has failed")

	restore("good")
	p.sees("#situation", "stays on v1.33.4", "slipway upgrade shop --to v1.34.3", "!Try again")
	if c := s.Await("shop", v1.ClusterReady, ""); c.Status.Version != "v1.33.4" {
		s.T.Errorf("the restored cluster runs %s", c.Status.Version)
	}
	p.check("version-held")
	p.press("Keep v1.33.4")
	p.press("Review the plan")
	p.click("dialog.wide button", "Save")
	p.sees("main", "Ready, and waiting for nothing", "v1.33.4")
}
