package api

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"slipway.dev/slipway/internal/service/preview"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/testenv"
)

// No controllers run here: the Cluster's status is written as the server would write it.
func TestTheBrowserListsAClustersAddonsLive(t *testing.T) {
	t.Parallel()
	p, s := openBrowser(t), newSite(t)
	s.Stop()
	s.Apply("Cluster", "a", "{engine: {driver: simulated}}")
	p.open(s.url + "/clusters/" + s.Namespace + "/a")
	p.logIn(s.viewer)
	p.press("Add-ons")
	p.sees("main", "No add-ons", "spec.addons")
	p.sees(".facts", "!Add-ons")
	p.check("addons-empty")

	row := func(name string) string { return `tr[data-key="` + name + `"]` }
	long := strings.Repeat("long", 50)
	s.Patch("Cluster", "a", `spec: {addons: [
  {name: web, dependsOn: [db, policies], chart: {repository: 'https://charts.example.com/', name: storefront, version: 2.0.0}},
  {name: db, chart: {url: 'https://example.com/`+long+markup+`.tgz'}}, {name: cache, chart: {secret: archive}},
  {name: keys, secret: api-keys}, {name: policies, manifest: '{apiVersion: v1, kind: Namespace, metadata: {name: shop}}'}]}`)
	p.sees(row("web"), "https://charts.example.com/storefront", "Progressing", "db, policies", "No status has been reported yet")
	p.sees(row("db"), markup+".tgz")
	p.sees(row("cache"), "Chart in Secret archive")
	p.sees(row("keys"), "Manifest in Secret api-keys")
	p.sees(row("policies"), "Manifest", "!Secret")

	s.Patch("Cluster", "a", `status: {addons: [{name: web, state: Ready, version: 1.9.0, namespace: shop, revision: 17},
  {name: db, state: Failed, message: 'the hook has failed: `+markup+long+`'}, {name: old, state: Progressing, message: it is being uninstalled}]}`, "status")
	p.sees(row("web"), "Ready", "1.9.0", "17", "!No status")
	p.sees(row("db"), "Failed", "The hook has failed: "+markup)
	p.sees("tbody tr:last-child", "old", "Removed from the spec", "It is being uninstalled")
	p.sees(".facts", "Add-ons\n1 of 6 ready")
	p.check("addons")

	watch := "/v1/watch?namespace=" + s.Namespace
	s.call(s.viewer, "GET", watch, "").want(200, "being uninstalled")
	s.call(s.viewer, "GET", watch+"&summary=true", "").want(200, `"name":"a"`, "!being uninstalled")
}

func TestTheBrowserShowsWhatAPlansChartsWouldDo(t *testing.T) {
	t.Parallel()
	p, s := openBrowser(t), newSite(t)
	s.Apply("Cluster", "a", small)
	s.Await("a", v1.ClusterReady, "")
	p.open(s.url + "/clusters/" + s.Namespace + "/a")
	p.logIn(s.editor)
	p.click(`[data-group="w"] button`, "Scale")
	addChartsToPlans(p, []preview.ChartChange{
		{
			Addon: "web",
			Objects: []preview.ObjectChange{
				{Verb: v1.VerbCreate, Object: "Service shop/web"},
				{Verb: v1.VerbUpdate, Object: "Deployment shop/web", Fields: []preview.Field{
					{Path: "spec.replicas", From: "2", To: "3"}, {Path: "note", To: markup},
				}},
				{Verb: v1.VerbDelete, Object: "Ingress shop/" + markup},
				{Verb: v1.VerbKeep, Object: "PersistentVolumeClaim shop/data"},
			},
			Hooks: []preview.Hook{{Event: "pre-upgrade", Object: "Job shop/migrate"}, {Event: "post-upgrade", Object: "Job shop/announce"}},
		},
		{Addon: "cache"},
		{Addon: "db", Note: "the chart cannot be rendered: " + markup},
	})
	p.enter("dialog "+field("replicas"), "2"+kb.Enter)
	p.sees(".chart:nth-of-type(1)", "Chart of add-on web", "Create Service shop/web", "Delete Ingress shop/"+markup, "Keep PersistentVolumeClaim shop/data")
	p.sees(`.chart [data-mark="~"]`, "Update Deployment shop/web", "spec.replicas", "2 → 3", markup)
	p.sees(".chart ol", "pre-upgrade Job shop/migrate\npost-upgrade Job shop/announce")
	p.sees(".chart:nth-of-type(2)", "No object would change", "!Hooks")
	p.sees(".chart:nth-of-type(3)", "The chart cannot be rendered: "+markup, "!No object would change")
	p.check("plan-charts")
}

// addChartsToPlans has the page receive these charts with the first change of every plan, so that no real chart or cluster is needed.
func addChartsToPlans(p *page, charts []preview.ChartChange) {
	text, err := json.Marshal(charts)
	p.must(err)
	until[bool](p, `(charts) => {
		const real = window.fetch;
		window.fetch = async (url, options) => {
			const response = await real(url, options);
			if (!url.includes('dryRun')) return response;
			const plan = await response.json();
			plan.changes[0].charts = JSON.parse(charts);
			return Response.json(plan);
		};
		return true;
	}`, string(text))
}

// One stored value that Go cannot decode would stop the server from listing any Cluster.
func TestAnAddonsTimeoutIsStoredOnlyIfItIsADuration(t *testing.T) {
	t.Parallel()
	e := testenv.Namespace(t)
	apply := func(timeout string) error {
		return e.TryApply("Cluster", "a", "{addons: [{name: a, secret: a, timeout: "+timeout+"}]}")
	}
	for _, timeout := range []string{"5", "'5'", "soon", "''", "1d", "-5m", "9999999999h"} {
		if err := apply(timeout); err == nil || !strings.Contains(err.Error(), "timeout") {
			t.Errorf("timeout: %s: the error is %v", timeout, err)
		}
	}
	for _, timeout := range []string{"90s", "1m30s", "99999h99999h99999h99999h"} {
		e.Must(apply(timeout))
		if e.Cluster("a").Spec.Addons[0].Timeout.Duration <= 0 {
			t.Errorf("timeout: %s is not read back", timeout)
		}
	}
}
