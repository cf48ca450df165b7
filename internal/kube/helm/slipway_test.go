package helm

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"testing"

	"slipway.dev/slipway/internal/kube/workload"
	"slipway.dev/slipway/test/support/company"
)

func TestSlipwaysOwnChartHasAProxyAndMonitoringWhenAsked(t *testing.T) {
	files, dir := map[string]string{}, os.DirFS("../../../charts/slipway")
	err := fs.WalkDir(dir, ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			var content []byte
			content, err = fs.ReadFile(dir, path)
			files[path] = string(content)
		}
		return err
	})
	root := company.Root(t)
	text, renderErr := template(t, request(t, files, fmt.Sprintf(`{trustedCAs: %q, proxy: {secret: way-out, noProxy: [.corp.test]},
monitoring: {serviceMonitor: {enabled: true}, rules: {enabled: true}, dashboard: {enabled: true}, labels: {release: watcher}}}`, root.Cert)))
	objects, parseErr := workload.ParseObjects(text)
	if err := errors.Join(err, renderErr, parseErr); err != nil {
		t.Fatal(err)
	}
	wants := map[string][]string{
		"Deployment apps/slipway": {
			`{"name":"HTTPS_PROXY","valueFrom":{"secretKeyRef":{"key":"url","name":"way-out"}}}`, `"$(KUBERNETES_SERVICE_HOST),.svc,`, `/7,.corp.test"`,
			`"SSL_CERT_DIR","value":"/etc/slipway/trusted-cas:`, `"mountPath":"/etc/slipway/trusted-cas"`, `"configMap":{"name":"slipway-trusted-cas"}`,
		},
		"ConfigMap apps/slipway-trusted-cas": {strings.ReplaceAll(root.Cert, "\n", `\n`)},
		"ServiceMonitor apps/slipway":        {`"honorLabels":true`, `"release":"watcher"`, `"app.kubernetes.io/component":"metrics"`},
		"Service apps/slipway-metrics":       {`"app.kubernetes.io/component":"metrics"`, `"name":"metrics"`},
		"PrometheusRule apps/slipway":        {`"spec":{"groups":[`, `"alert":"SlipwayDeletionStuck"`, "{{ $labels.cluster }}"},
		"ConfigMap apps/slipway-dashboard":   {`"grafana_dashboard":"1"`, `\"panels\"`},
	}
	rendered := map[string]string{}
	for _, object := range objects {
		text, _ := json.Marshal(object.Object)
		rendered[workload.RefOf(object).String()] = string(text)
	}
	for name, texts := range wants {
		for _, want := range texts {
			if !strings.Contains(rendered[name], want) {
				t.Errorf("%s lacks %s", name, want)
			}
		}
	}
	plain, err := template(t, request(t, files))
	if err != nil || strings.Contains(plain, "monitoring.coreos.com/v1\",\"kind") || strings.Contains(plain, `"HTTPS_PROXY"`) {
		t.Errorf("want neither unasked: %v", err)
	}
	for values, want := range map[string]string{
		"proxy: {url: 'http://a:b@proxy.test'}":      "/proxy/url",
		fmt.Sprintf("trustedCAs: %q", root.Bundle()): "holds a private key",
	} {
		if _, err := template(t, request(t, files, values)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("want %q: %v", want, err)
		}
	}
}
