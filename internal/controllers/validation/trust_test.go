package validation

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/yaml"

	v1 "slipway.dev/slipway/pkg/apis/v1"
)

func TestABadProxyAuthorityOrChartIsNamedAndNotRepeated(t *testing.T) {
	for text, want := range map[string]string{
		"proxy: {url: 'http://ann:hush@proxy.test'}":                                          "spec.proxy.url: must hold no username",
		"proxy: {url: 'http://proxy.test', noProxy: [a.test, 'b.test,c.test']}":               "spec.proxy.noProxy[1]: must be one domain",
		"trustedCAs: /etc/ssl/ca.pem":                                                         "spec.trustedCAs: holds no PEM certificate",
		"trustedCAs: '-----BEGIN PRIVATE KEY----- hush'":                                      "spec.trustedCAs: holds a private key",
		"addons: [{name: a, chart: {url: 'http://charts.test/a.tgz'}}]":                       "spec.addons[0].chart.url: must be an https://",
		"addons: [{name: a, chart: {repository: 'oci://ann:hush@r.test', version: 1.0.0}}]":   "spec.addons[0].chart.repository: must be",
		"addons: [{name: a, chart: {repository: 'https://charts.test', version: '>=1.0.0'}}]": "spec.addons[0].chart.version: must be one version",
	} {
		var spec v1.ClusterSpec
		if err := yaml.UnmarshalStrict([]byte(text), &spec); err != nil {
			t.Fatal(err)
		}
		var p problems
		checkTrust(&p, field.NewPath("spec"), &spec)
		if got := Text(p.list); len(p.list) != 1 || !strings.Contains(got, want) || strings.Contains(got, "hush") {
			t.Errorf("%s: want %q: %s", text, want, got)
		}
	}
}
