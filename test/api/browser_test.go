package api

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/await"
	"slipway.dev/slipway/test/support/issuer"
	"slipway.dev/slipway/test/support/prereq"
)

const markup = `<img src=x onerror=alert(1)><script>alert(2)</script>`

func TestAClustersLifeInTheBrowser(t *testing.T) {
	p, s := openBrowser(t), newSite(t)
	for _, step := range []struct {
		name string
		run  func(*page, *site)
	}{
		{"log in", logInBySSO}, {"create by form", createByForm}, {"edit with the plan", editWithThePlan}, {"conflict", meetAConflict}, {"YAML", editAsYAML},
		{"upkeep", upkeep}, {"rollout", watchARollout}, {"failure", readAFailure}, {"other pages", otherPages},
		{"plugin", useAPluginsForm}, {"viewer", lookAsAViewer}, {"delete", deleteThroughSlipwayUI},
	} {
		t.Log(step.name)
		step.run(p, s)
	}
}

func logInBySSO(p *page, s *site) {
	s.issuer.LogIn(issuer.Claims{Email: "editor@example.com", Groups: []string{s.Namespace + "-editor"}})
	p.open(s.url)
	p.logIn("wrong")
	p.sees(".notice", "does not accept this token")
	p.check("login")
	p.press("single sign-on")
	p.sees("body", "editor@example.com", "No clusters yet", "New cluster")
	p.check("empty")
}

func createByForm(p *page, s *site) {
	p.press("New cluster")
	p.enter(field("metadata.name"), "shop")
	p.choose("spec.controlPlane.machine.driver", "simulated")
	p.choose("spec.pools.0.machine.driver", "simulated")
	p.enter(field("spec.controlPlane.replicas"), "2")
	// This field is there only because the driver's schema has it.
	p.enter(field("spec.pools.0.machine.config.delay"), markup)
	p.click(`[data-path="metadata.labels"] button`, "Add")
	p.keys("team" + kb.Tab + markup + kb.Enter)
	p.sees(`[data-path="spec.controlPlane.replicas"] .fault`, "odd")
	p.sees(`[data-path="spec.pools.0.machine.config.delay"] .fault`, markup)
	p.sees(`[data-path="metadata.labels"] .fault`, "label")
	p.check("form-faults")
	p.enter(field("spec.controlPlane.replicas"), "3")
	p.enter(field("spec.pools.0.machine.config.delay"), "1s")
	p.enter(`[data-path="metadata.labels"] input`, "web")
	p.press("Review the plan")
	p.sees("dialog", "Plan for shop", "2 machines of pool/shop-workers")
	p.check("plan-new")
	if len(s.Machines("")) > 0 {
		s.T.Error("the plan has made machines")
	}
	p.click("dialog button", "Create")
	p.sees("main", "Ready, and waiting for nothing", "5 of 5 ready", "3 of 3 ready", "2 of 2 ready", "team=web")
	p.check("cluster")
}

func editWithThePlan(p *page, s *site) {
	p.press("Edit")
	p.press("everything else")
	p.press("Components")
	p.press("Kubelet")
	p.click(`[data-path="spec.components.kubelet.args"] button`, "Add")
	p.keys("max-pods" + kb.Tab + "200")
	p.check("form-more")
	p.keys(kb.Enter)
	p.sees("dialog", "spec.components.kubelet.args.max-pods", "Restart kubelet on machine/shop-workers-", "Disruptive")
	if p.check("plan-edit"); s.Cluster("shop").Generation != 1 {
		s.T.Error("the change was saved before its plan was accepted")
	}
	p.click("dialog button", "Apply")
	p.sees("main", "Certificates expire")
	if got := s.Await("shop", v1.ClusterReady, "").Spec.Components.Kubelet.Args["max-pods"]; got != "200" {
		s.T.Errorf("max-pods is %q", got)
	}
}

func meetAConflict(p *page, s *site) {
	p.press("Edit")
	p.enter(field("spec.pools.0.replicas"), "3")
	s.Patch("Cluster", "shop", "{metadata: {annotations: {note: '"+markup+"'}}, spec: {approval: Automatic}}")
	p.press("Review the plan")
	p.sees(".notice", "Someone else has changed this cluster", "spec.approval", markup)
	p.sees(field("spec.pools.0.replicas"), "3")
	p.check("conflict")
	p.press("Combine and review")
	p.sees("dialog", "spec.pools[workers].replicas", "!spec.approval")
	p.click("dialog button", "Apply")
	p.sees(`[data-group="workers"]`, "3 of 3 ready")
	if c := s.Cluster("shop"); c.Spec.Approval != v1.ApprovalAutomatic || c.Annotations["note"] != markup {
		s.T.Errorf("the other's change is lost: %+v", c)
	}
}

func editAsYAML(p *page, s *site) {
	p.press("Edit")
	p.click("#as-YAML", "")
	p.sees("#yaml", `max-pods: "200"`, "approval: Automatic", "!slipway.dev/id")
	p.replaceInYAML("approval: Automatic", "approvel: Manual")
	p.press("Review the plan")
	p.sees("#yaml-faults", "Line ", `did you mean "approval"`)
	p.check("yaml")
	p.replaceInYAML("approvel", "approval")
	p.click("#as-Form", "")
	p.press("Review the plan")
	p.sees("dialog .notice", "manages what you are changing", "spec.approval")
	p.sees("dialog .diff", `"Manual"`, "!note")
	p.check("takeover")
	p.click("dialog button", "Apply anyway")
	p.sees("main", "Certificates expire")
	s.Await("shop", v1.ClusterReady, "")
}

func upkeep(p *page, s *site) {
	p.click(`[data-group="control-plane"] button`, "Scale")
	p.enter("dialog "+field("replicas"), "4"+kb.Enter)
	p.sees("dialog .fault", "odd")
	p.keys(kb.Escape)
	p.click(`[data-group="workers"] button`, "Scale")
	p.enter("dialog "+field("replicas"), "2"+kb.Enter)
	p.click("dialog.wide button", "Scale")
	p.sees("#situation", "A change is held")
	p.check("held")
	p.press("Review and approve")
	p.click("dialog button", "Approve")
	p.sees("main", "2 of 2 ready", "Ready, and waiting for nothing")

	p.press("Upgrade")
	p.enter("dialog "+field("version"), "v1.32.3"+kb.Enter)
	p.sees("dialog .fault", "v1.32.3")
	p.keys(kb.Escape)

	p.press("Kubeconfig")
	p.click("dialog button", "Download")
	await.Nil(s.T, func() error {
		text, err := os.ReadFile(filepath.Join(p.downloads, "shop.kubeconfig"))
		if err == nil && !strings.Contains(string(text), "client-key-data") {
			err = fmt.Errorf("the download is %q", text)
		}
		return err
	})

	p.click(`[data-group="workers"] .machine`, "")
	p.check("machine")
	p.click("dialog a", "Logs")
	p.sees(".log", "kubelet has started", "[redacted]", "<b>bold</b>")
	p.check("logs")

	p.press("Snapshots")
	p.press("Take a snapshot")
	p.enter("dialog "+field("name"), "monday"+kb.Enter)
	p.sees("tbody", "monday", "Restore")
	p.check("snapshots")
	p.press("Restore")
	p.enter("#confirm-name", "shop"+kb.Enter)
	p.press("Timeline")
	p.sees(".timeline", "operation/shop-restore-", "Succeeded")
	s.Await("shop", v1.ClusterReady, "")
}

func watchARollout(p *page, s *site) {
	pools := func(config string) string {
		return "spec: {approval: Automatic, pools: [{name: workers, replicas: 3, machine: {driver: simulated, " +
			"config: {delay: 1s}}}, {name: batch, replicas: 2, machine: {driver: simulated, config: " + config + "}}]}"
	}
	p.press("Overview")
	s.Patch("Cluster", "shop", pools("{}"))
	// The edit drops approval, and so needs it one last time.
	p.press("Review and approve")
	p.sees("dialog", "Remove a guard")
	p.click("dialog button", "Approve")
	p.sees("main", "8 of 8 ready", "waiting for nothing")
	s.Patch("Cluster", "shop", pools("{delay: 1h}"))
	p.sees(`[data-group="batch"]`, "Rolling out: 0 of 2", "Starting")
	p.sees("#situation", "Being changed", "Began")
	p.check("rollout")
}

func readAFailure(p *page, s *site) {
	p.click("nav a", "Clusters")
	p.sees("tbody", "shop")
	s.Apply("Cluster", "broken", "{engine: {driver: simulated, config: {fail: 'the quota is used up "+markup+"'}}}")
	p.sees("tbody", "broken", "Failed")
	p.check("fleet")
	p.keys("/")
	p.enter("#search:focus", "team=web")
	p.sees("tbody", "shop", "!broken")
	p.enter("#search", kb.Backspace)
	p.press("Need attention")
	p.sees("tbody", "broken", "!shop")
	p.click("tbody a", "broken")
	p.sees("#situation", "quota is used up "+markup, "What to do", "Tried again in")
	p.check("failure")
}

func otherPages(p *page, _ *site) {
	p.click("nav a", "Hosts")
	p.sees("main", "No hosts yet")
	p.press("Add a host")
	p.enter("dialog "+field("metadata.name"), "rack1-a")
	p.enter("dialog "+field("spec.credentialSecret"), "key"+kb.Enter)
	p.sees("dialog .fault", "missing")
	p.check("host-form")
	p.enter("dialog "+field("spec.address"), "192.0.2.7"+kb.Enter)
	p.sees("tbody", "root@192.0.2.7", "Free")
	p.check("hosts")
	p.click("nav a", "Drivers")
	p.sees("main", "simulated", "Machine driver")
	p.check("drivers")
	p.click("nav a", "Settings")
	p.sees("main", "kubernetes-version", "Only an admin")
	p.check("settings")
}

// No plugin runs here: the Driver's status is written as the server would write it.
func useAPluginsForm(p *page, s *site) {
	s.Stop()
	defer s.Start()
	s.Apply("Driver", "acme", "{url: 'file:///acme', sha256: '"+strings.Repeat("a", 64)+"'}")
	defer s.Delete("Driver", "acme")
	s.Patch("Driver", "acme", `status: {description: '`+markup+`', engine: {needsCredential: true,
  configSchema: {type: object, required: [region], properties: {region: {type: string, enum: [north, south]}, apiToken: {type: string, writeOnly: true}}},
  poolSchema: {type: object, properties: {diskSize: {type: integer, minimum: 10}}}}}`, "status")
	p.open(s.url + "/new")
	p.enter(field("metadata.name"), "hosted")
	p.choose("spec.engine.driver", "acme")
	p.sees("main", markup, "Region", "Disk size", "!API token", "!Control plane")
	p.press("New…")
	p.enter("dialog "+field("name"), "acme")
	p.enter("dialog "+field("data.apiToken"), "a-token-of-acme"+kb.Enter)
	p.sees(field("spec.engine.credentialSecret"), "acme")
	p.choose("spec.engine.config.region", "south")
	p.enter(field("spec.pools.0.machine.config.diskSize"), "5"+kb.Enter)
	p.sees(`[data-path="spec.pools.0.machine.config.diskSize"] .fault`, "10")
	p.check("plugin")
	p.enter(field("spec.pools.0.machine.config.diskSize"), "50"+kb.Enter)
	p.sees("dialog", "acme engine builds", "!cannot say")
	p.click("dialog button", "Create")
	p.click(".group button", "Scale")
	p.enter("dialog "+field("replicas"), "4"+kb.Enter)
	p.click("dialog.wide button", "Scale")
	p.sees(".group", "4 machines")
	if spec := s.Cluster("hosted").Spec; string(spec.Engine.Config.Raw)+string(spec.Pools[0].Machine.Config.Raw) != `{"region":"south"}{"diskSize":50}` {
		s.T.Errorf("the form has stored %s and %s", spec.Engine.Config.Raw, spec.Pools[0].Machine.Config.Raw)
	}
	s.Delete("Cluster", "hosted")
}

func lookAsAViewer(p *page, s *site) {
	p.press("editor@example.com")
	p.press("Log out")
	p.logIn(s.viewer)
	p.click("tbody a", "shop")
	p.sees("main :is(button, a, summary)", "Timeline", "!Edit", "!Kubeconfig", "!Scale", "!Logs", "!More")
}

func deleteThroughSlipwayUI(p *page, s *site) {
	p.open(s.ui())
	p.enter("#search", s.Namespace+" shop")
	p.sees("tbody", "!broken")
	p.click("tbody a", "shop")
	p.press("More")
	p.press("Delete")
	p.enter("#confirm-name", "sho"+kb.Enter)
	if p.check("delete"); s.Cluster("shop").DeletionTimestamp != nil {
		s.T.Error("half a name has deleted it")
	}
	p.keys("p" + kb.Enter)
	p.sees("main", "shop has been deleted")
	if left := s.Instances(); len(left) > 0 {
		s.T.Errorf("machines are left: %v", left)
	}
}

func TestTheFleetOfThousandsDrawsOnlyAPage(t *testing.T) {
	prereq.All(t)
	p, s := openBrowser(t), newSite(t)
	s.Stop()
	for i := range 3000 {
		_, err := s.API.Clusters(s.Namespace).Create(t.Context(),
			&v1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("edge-%04d", i)}}, metav1.CreateOptions{})
		s.Must(err)
	}
	p.open(s.url)
	started := time.Now()
	p.logIn(s.viewer)
	p.sees("main", "1–50 of 3,000 clusters", "edge-0049", "!edge-0050")
	t.Logf("from login to the list: %s", time.Since(started))
	p.press("Next")
	p.sees("main", "edge-0050", "!edge-0049")
	t.Logf("a search takes %.0f ms", until[float64](p, `() => {
		const e = document.querySelector('#search'), started = performance.now();
		e.value = 'edge-2';
		e.dispatchEvent(new Event('input'));
		return document.body.offsetHeight && performance.now() - started;
	}`))
	p.sees("main", "1–50 of 1,000 clusters")
	s.Delete("Cluster", "edge-2000")
	p.sees("main", "of 999 clusters")
}
