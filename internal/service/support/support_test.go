package support

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"slipway.dev/slipway/pkg/drivers"
)

const cluster = `
apiVersion: slipway.dev/v1
kind: Cluster
metadata:
  name: shop
  labels: {team: web}
  annotations:
    note: ask for SECRET-01
    slipway.dev/paused: "true"
    kubectl.kubernetes.io/last-applied-configuration: '{"kind":"Cluster","spec":{"version":"v1.33.4","files":[{"path":"/old","content":"SECRET-02"}]}}'
  managedFields: [{manager: kubectl, fieldsV1: {"f:spec": {"v:\"MANAGED-FIELD\"": {}}}}]
spec:
  version: v1.34.3
  engine: {driver: native, config: {name: SECRET-03, pin: 12345678}}
  files: [{path: /etc/cloud.conf, content: "[Global]\nlogin = SECRET-04\nadmin_pass: opensesame\n"}]
  components:
    apiServer:
      args: {v: "4", etcd-prefix: SECRET-05, unlock-pin: "4711"}
      repeatedArgs: [{name: header, values: [SECRET-06]}]
      pin: {version: v1.34.3, url: "https://ops:SECRET-07@mirror.example.com/apiserver?sig=SECRET-08"}
  controlPlane:
    machine: {driver: ssh, config: {selector: {host: SECRET-09}}}
    components: {kubelet: {configPatch: "clusterDomain: SECRET-10"}}
  pools:
    - name: w
      replicas: 3
      files: [{path: /etc/tokens.csv, content: "SECRET-11,ada,1"}]
      components: {containerd: {env: [{name: DB, value: SECRET-12}]}}
  addons:
    - {name: db, chart: {repository: "oci://charts.example.com", name: db, values: {name: SECRET-13, users: [{host: SECRET-14}]}}}
    - {name: app, manifest: "{kind: ConfigMap, data: {dsn: 'db://u:SECRET-15@db'}}"}
    - {name: web, dependsOn: [db], timeout: 10m, chart: {secret: web, namespace: shop, takeOver: true, values: {team: shop, onError: Failed}}}
  fieldOfALaterVersion: {name: SECRET-16}
status:
  phase: Failed
  addons: [{name: web, state: Failed, version: 1.2.3, namespace: shop, revision: 4, message: "cannot reach SECRET-14"}]
  failure: {message: 'line 2: "login = SECRET-04"', process: {name: kubelet, log: "DB=SECRET-12"}}
`

func learned(t *testing.T) (*Filter, *unstructured.Unstructured) {
	object := &unstructured.Unstructured{}
	if err := yaml.Unmarshal([]byte(cluster), object); err != nil {
		t.Fatal(err)
	}
	filter := &Filter{}
	filter.Learn(object)
	return filter, object
}

func TestOnlyListedFieldsGoIn(t *testing.T) {
	filter, object := learned(t)
	values := filter.Describe(object)
	if leak := regexp.MustCompile(`SECRET-\d+|opensesame|12345678|4711|MANAGED-FIELD`).FindString(fmt.Sprint(values)); leak != "" {
		t.Errorf("%s is in %v", leak, values)
	}
	for path, want := range map[string]string{
		"metadata.labels.team":                    "web",
		"metadata.annotations.slipway.dev/paused": "true",
		"spec.version":                            "v1.34.3",
		"spec.pools[w].replicas":                  "3",
		"spec.files[/etc/cloud.conf].content":     LeftOut,
		"spec.components.apiServer.args.v":        "4",
		"spec.components.apiServer.pin.url":       "https://mirror.example.com/apiserver",
		"spec.controlPlane.machine.driver":        "ssh",
		"spec.addons[db].chart.values":            LeftOut,
		"spec.addons[web].dependsOn[0]":           "db",
		"spec.addons[web].timeout":                "10m",
		"spec.addons[web].chart.takeOver":         "true",
		"status.addons[web].state":                "Failed",
		"status.addons[web].version":              "1.2.3",
		"status.addons[web].namespace":            "shop",
		"status.addons[web].revision":             "4",
		"status.addons[web].message":              "cannot reach " + LeftOut,
		"status.phase":                            "Failed",
		"status.failure.process.log":              "DB=" + LeftOut,
	} {
		if values[path] != want {
			t.Errorf("%s is %q, want %q", path, values[path], want)
		}
	}
}

func TestWhatIsLeftOutIsMaskedWhereALogRepeatsIt(t *testing.T) {
	filter, _ := learned(t)
	filter.LearnConfiguration(drivers.Configuration{Groups: map[string]drivers.NodeConfig{"w": {Files: []drivers.File{{Content: []byte("removed: SECRET-17")}}}}})
	secrets := []string{"opensesame", "12345678"}
	for i := 1; i <= 17; i++ {
		secrets = append(secrets, fmt.Sprintf("SECRET-%02d", i))
	}
	for _, secret := range secrets {
		if masked := filter.Mask("cannot use " + secret + " here"); strings.Contains(masked, secret) {
			t.Error(masked)
		}
	}
	const ordinary = "kubelet v1.33.4 has read clusterDomain from /etc/cloud.conf: true"
	if masked := filter.Mask(ordinary); masked != ordinary {
		t.Error(masked)
	}
}
