package api

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"slipway.dev/slipway/internal/service"
	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/clitest"
	"slipway.dev/slipway/test/support/company"
)

func TestOnlyThePlanOfAnEditorDownloadsAndRendersAChart(t *testing.T) {
	t.Parallel()
	s, root := newSite(t), company.Root(t)
	archive := company.Chart(t, map[string]string{"templates/a.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: from-the-chart}}"})
	var downloads atomic.Int32
	origin := company.Serve(t, company.Secure(t, company.Listen(t), root, "charts.test"), http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		downloads.Add(1)
		_, _ = w.Write(archive)
	}))
	proxy := company.Serve(t, company.Listen(t), company.Proxy("u", "password", origin))
	s.PutSecret("proxy", v1.SecretTypeProxy, map[string]string{"username": "u", "password": "password"})
	s.Apply("Cluster", "a", small)
	s.Await("a", v1.ClusterReady, "")
	const format = "{trustedCAs: %q, proxy: {url: 'http://%s', credentialSecret: proxy}, addons: [{name: app, chart: {url: 'https://charts.test/a.tgz'}}], "
	spec := strings.Replace(small, "{", fmt.Sprintf(format, root.Cert, proxy), 1)

	plan := func(token string) (plan service.Plan) {
		output, code := clitest.Run(t, resource("Cluster", "a", spec),
			"plan", "-f", "-", "-o", "json", "-n", s.Namespace, "--api-url", s.url, "--api-ca-file", s.file(s.ca), "--api-token-file", s.file(token))
		if err := json.Unmarshal([]byte(output), &plan); err != nil || code != 0 {
			t.Fatalf("%v: %s", err, output)
		}
		return plan
	}
	viewers := plan(s.viewer)
	if len(viewers.Changes[0].Charts) > 0 || downloads.Load() > 0 {
		t.Errorf("a viewer's plan has made %d downloads, and has %+v", downloads.Load(), viewers.Changes[0].Charts)
	}
	editors := plan(s.editor)
	if charts := fmt.Sprint(editors.Changes[0].Charts); !strings.Contains(charts, "Create ConfigMap default/from-the-chart") || editors.ID != viewers.ID {
		t.Errorf("an editor's plan has %s and the ID %s, and a viewer's the ID %s", charts, editors.ID, viewers.ID)
	}
}
