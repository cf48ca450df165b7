package e2e

import (
	"encoding/base64"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/google/go-cmp/cmp"

	v1 "slipway.dev/slipway/pkg/apis/v1"
	"slipway.dev/slipway/test/support/company"
	"slipway.dev/slipway/test/support/prereq"
)

// chartSecret returns a Secret with a chart's archive, as YAML.
func (s *site) chartSecret(name string, files map[string]string) string {
	archive := base64.StdEncoding.EncodeToString(company.Chart(s.t, files))
	return fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: %s}, type: slipway.dev/addon, data: {chart.tgz: %s}}", name, archive)
}

// helloChart returns the Secret with the example's chart. It also has a hook for installs, and a value that every rendering changes.
func (s *site) helloChart() string {
	files := map[string]string{"templates/more.yaml": `
{{- if .Release.IsInstall }}
{apiVersion: v1, kind: Secret, metadata: {name: random}, stringData: {key: '{{ randAlphaNum 20 }}'}}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata: {name: seed, annotations: {helm.sh/hook: post-install}}
spec: {template: {spec: {restartPolicy: Never, containers: [{name: seed, image: '{{ .Values.image }}', command: [echo]}]}}}`}
	dir := os.DirFS("../../examples/charts/hello")
	s.must(fs.WalkDir(dir, ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			var content []byte
			content, err = fs.ReadFile(dir, path)
			files[path] = string(content)
		}
		return err
	}))
	return s.chartSecret("hello-chart", files)
}

func helloAddon(greeting string) string {
	return fmt.Sprintf(`{"name": "hello", "chart": {"secret": "hello-chart", "namespace": "hello", "values": {"image": %q, "greeting": %q}}}`, busybox, greeting)
}

// helloObjects identifies the chart's objects with their generated values, its pods and the Jobs of its hooks.
func (s *site) helloObjects() []string {
	const each = `jsonpath={range .items[*]}{.kind} {.metadata.name} {.metadata.uid} {.data} {.spec.template}{"\n"}{end}`
	return strings.Split(s.kubectl("get", "secrets,services,deployments,jobs,pods", "-n", "hello", "-l", "owner!=helm", "-o", each), "\n")
}

func (s *site) helm(args ...string) string {
	s.t.Helper()
	output, err := s.try("", prereq.Program(s.t, "helm"), args...)
	s.must(err)
	return output
}

// setAddons patches spec.addons. addons is JSON.
func (s *site) setAddons(addons string) {
	s.t.Helper()
	s.kubectl("--kubeconfig", s.plane.Home.Kubeconfig(), "patch", "cluster", "dev", "--type", "merge", "-p", `{"spec": {"addons": [`+addons+`]}}`)
}

// wantHelloAdopted requires that the chart which the first release applied has become a Helm release, and that nothing has changed for that.
func (s *site) wantHelloAdopted(before []string) {
	if diff := cmp.Diff(before, s.helloObjects()); diff != "" || !strings.Contains(strings.Join(before, ""), `"password"`) {
		s.t.Errorf("the chart's objects have changed (-before +after), or have no password:\n%s", diff)
	}
	if list := s.helm("list", "-n", "hello"); !strings.Contains(list, "deployed") || !strings.Contains(list, "hello-1.0.0") {
		s.t.Errorf("helm lists\n%s", list)
	}
	if events := s.kubectl("--kubeconfig", s.plane.Home.Kubeconfig(), "get", "events"); strings.Contains(events, "Drift") {
		s.t.Errorf("the events are\n%s", events)
	}
}

// upgradeAndRemoveHello takes the adopted release through an upgrade, one whose pods crash, and its removal.
func (s *site) upgradeAndRemoveHello() {
	password := func() string {
		return s.kubectl("get", "secret", "hello", "-n", "hello", "-o", "jsonpath={.data.password}")
	}
	before := password()
	s.setAddons(helloAddon("Hi"))
	s.awaitReady()
	s.awaitOutput("migrating to revision 2", "logs", "job/hello-migrate", "-n", "hello")
	if left := s.kubectl("get", "secret", "random", "-n", "hello", "--ignore-not-found"); left != "" {
		s.t.Errorf("what has left the chart is still there: %s", left)
	}

	s.setAddons(strings.Replace(helloAddon(""), "{", `{"timeout": "20s", `, 1))
	s.awaitCluster("Failed", func(status v1.ClusterStatus) bool { return status.Phase == v1.ClusterFailed })
	why := s.slipway("why", "dev")
	for _, want := range []string{"it was rolled back", "pod/hello/hello-", "has exited with code 1", "| the greeting is empty"} {
		if !strings.Contains(why, want) {
			s.t.Errorf("want %q in\n%s", want, why)
		}
	}
	if status := fmt.Sprint(s.status()); strings.Contains(status, "the greeting is empty") {
		s.t.Errorf("the pod's log is in the status: %s", status)
	}
	s.setAddons(helloAddon("Hi"))
	s.awaitReady()
	if history := s.helm("history", "hello", "-n", "hello"); !strings.Contains(history, "Rollback to 2") || password() != before {
		s.t.Errorf("the password has changed, or the history is\n%s", history)
	}

	s.setAddons("")
	s.awaitReady()
	if left := s.kubectl("get", "secrets,deployments,services", "-n", "hello", "-o", "name"); left != "" {
		s.t.Errorf("the release has left %s", left)
	}
}

// deployAChart requires that a chart with a hook works over the server's route to the cluster.
func (s *site) deployAChart() {
	s.t.Helper()
	const objects = `{apiVersion: v1, kind: ConfigMap, metadata: {name: from-a-chart}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: hook, annotations: {helm.sh/hook: post-install, helm.sh/hook-delete-policy: hook-succeeded}}
spec: {template: {spec: {restartPolicy: Never, containers: [{name: hook, image: '` + busybox + `', command: [echo]}]}}}`
	s.slipway("apply", "-f", s.write("chart.yaml", s.chartSecret("small-chart", map[string]string{"templates/a.yaml": objects})))
	s.setAddons(`{"name": "small", "chart": {"secret": "small-chart"}}`)
	s.awaitCluster("Ready with its chart", func(status v1.ClusterStatus) bool {
		return status.Phase == v1.ClusterReady && len(status.Addons) == 1 && status.Addons[0].Revision == 1
	})
}
